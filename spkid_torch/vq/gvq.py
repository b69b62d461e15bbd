"""Group vector quantisation (Fan and Rosca, Section 1.3), many groups at a time."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.frames import Frames
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Report, Stage, Training
from spkid_torch.vq.model import Codebooks

_STEPS = 128
_MOST_STEPS = 10_000_000
_MOST_GROUPS, _MOST_FRAMES = 4096, 1 << 20  # In a step.
_SMALLEST_EARLY_POOL = 64


@dataclass(frozen=True)
class GVQ(Stage, name="gvq"):
    """Pulls a speaker's codes toward groups of their frames, and pushes a rival's away."""

    discriminative = True

    alpha: float = 0.2
    """α, the learning rate."""
    schedule: str = "linear"
    """`linear` lowers α to 0 over the stage, and `constant` keeps it."""
    group: int = 4
    """N, the frames in a group."""
    window: float = 0.3
    """W: a group that is wrong by more than this fraction is taken for an outlier."""
    epsilon: float = 0.1
    """ε, the share of α for groups that push no rival."""
    margin: float = 0.12
    """A group that is right by less than this fraction counts as wrong. Paper: 0."""
    passes: float = 8.0
    """The frames drawn in all, as a multiple of the training frames."""
    batch: int | None = None
    """Groups a step. The paper takes 1, and `None` fits it to the corpus."""
    pool: int | None = 1024
    """The most speakers in a step, drawn anew for each, so that cost is linear. Paper: all."""
    early: float = 0.75
    """The share of the steps that draw only a third of the `pool`, or 64 speakers. Paper: 0."""

    def __post_init__(self) -> None:
        self.check("alpha", 0 < self.alpha < 1, "between 0 and 1")
        self.check("schedule", self.schedule in ("linear", "constant"), "linear or constant")
        self.check("group", 1 <= self.group <= 256, "from 1 to 256")
        self.check("window", self.window > 0, "above 0")
        self.check("epsilon", 0 <= self.epsilon <= 1, "from 0 to 1")
        self.check("margin", self.margin >= 0, "0 or more")
        self.check("passes", 0 < self.passes <= 1000, "above 0 and at most 1000")
        most = _MOST_FRAMES // self.group
        self.check("batch", self.batch is None or 1 <= self.batch <= most, f"1 to {most}, or null")
        self.check("pool", self.pool is None or self.pool >= 2, "2 or more, or null")
        self.check("early", 0 <= self.early <= 1, "from 0 to 1")

    def steps(self, speech: Labelled) -> int:
        steps = math.ceil(self._groups(speech) / self._batch(speech))
        self.check("passes", steps <= _MOST_STEPS, f"lower, or model.batch higher: {steps:,} steps")
        return steps

    def frames_a_step(self, speech: Labelled) -> int:
        return self._batch(speech) * self.group

    def step(self, training: Training, index: int) -> Report:
        speech, books = training.speech, training.current(Codebooks)
        random = training.generator(index)
        done = index / self.steps(speech)
        alpha = self.alpha * (1 - done if self.schedule == "linear" else 1)
        members, pool = speech.everyone, books
        if (count := self._pool(books.speakers, done)) < books.speakers:
            members = torch.randperm(len(members), generator=random, device=members.device)[:count]
            pool = books.only(members)
        speakers, groups = draw(speech.by_speaker, members, self._batch(speech), self.group, random)
        report = self.update(pool, speakers, groups, alpha)
        if pool is not books:
            books.codes.index_copy_(0, members, pool.codes)
        return report

    def update(self, books: Codebooks, speakers: Tensor, groups: Tensor, alpha: float) -> Report:
        """Steps 3 to 5, for `groups` `(batch, N, dim)` of the `speakers` `(batch,)`."""
        form, own = books.form(), speakers.unsqueeze(1)

        # Step 3: the error of every codebook, and whether the best rival is within the window.
        offsets = torch.arange(len(groups) + 1, device=groups.device) * groups.shape[1]
        scores = kernels.score(Frames(groups.flatten(0, 1), offsets), form, rough=True)
        own_error = -scores.gather(1, own).squeeze(1)
        rival_score, rivals = scores.scatter_(1, own, -torch.inf).max(1)
        excess = (own_error + rival_score) / own_error
        confused = (excess > -self.margin) & (excess < self.window)

        # Step 4 pulls the own codes and pushes the rival's. Otherwise step 5 pulls gently.
        pull = torch.where(confused, alpha, self.epsilon * alpha)
        push = -alpha * confused
        terms, _ = form.expand(groups)
        cells = torch.cat([nearest(form, terms, speakers), nearest(form, terms, rivals)], 1)
        rates = torch.stack([pull, push], 1).repeat_interleave(groups.shape[1], 1)
        move(books, cells.flatten(), groups.repeat(1, 2, 1).flatten(0, 1), rates.flatten())
        return {
            "update_rate": confused.float().mean(),
            "distortion": own_error.mean() / groups.shape[1],
        }

    def _pool(self, speakers: int, done: float) -> int:
        """Any rival serves while the codes are far from settled. The last steps need the best."""
        if self.pool is None:
            return speakers
        whole = min(self.pool, speakers)
        return min(whole, max(whole // 3, _SMALLEST_EARLY_POOL)) if done < self.early else whole

    def _groups(self, speech: Labelled) -> float:
        return self.passes * len(speech.frames.values) / self.group

    def _batch(self, speech: Labelled) -> int:
        return self.batch or min(math.ceil(self._groups(speech) / _STEPS), _MOST_GROUPS)


def draw(
    frames: Frames, members: Tensor, batch: int, group: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Steps 1 and 2: places among `members` `(batch,)`, and frames of each `(batch, N, dim)`."""
    places = torch.randint(len(members), (batch,), generator=generator, device=frames.device)
    speakers = members[places]
    draws = torch.randint(2**62, (batch, group), generator=generator, device=frames.device)
    chosen = frames.offsets[speakers, None] + draws % frames.lengths[speakers, None]
    return places, frames.values.index_select(0, chosen.flatten()).unflatten(0, chosen.shape)


def nearest(form: kernels.Form, terms: Tensor, speakers: Tensor) -> Tensor:
    """For each frame of each group, the speaker's nearest code as an index into all codes."""
    return speakers.unsqueeze(1) * form.bias.shape[1] + kernels.nearest(terms, form, speakers)


def move(books: Codebooks, cells: Tensor, targets: Tensor, rates: Tensor) -> None:
    """Do `code += rate * (target - code)` for each of `cells`, as if one after another.

    The rates that meet in a code are scaled to sum to at most 1, since they were all judged
    from where it stood before the step.
    """
    codes = books.codes.view(-1, targets.shape[1])
    cells, order = cells.sort(stable=True)
    rates = rates[order].double()
    load = rates.new_zeros(len(codes)).index_add_(0, cells, rates.abs())
    rates = rates / load[cells].clamp_min(1)
    # Each later move of the same code keeps `1 - rate` of an earlier one.
    kept = torch.log1p(-rates).cumsum(0)
    last = torch.searchsorted(cells, cells, right=True) - 1
    shares = (rates * (kept[last] - kept).exp()).float().unsqueeze(1)
    moves = targets.index_select(0, order).sub_(codes.index_select(0, cells)).mul_(shares)
    codes.index_add_(0, cells, moves)
