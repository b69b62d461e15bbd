"""Fits `spkid_torch/calibration/fitted.json`: `python -m experiments.calibrator DATA [MODEL]`.

It names as many of the enrolled speakers' clips as it can while, in every corpus, condition and
size of roster, no more impostors pass than were asked for. It also prints how a fit does on a
corpus that it has not seen. DATA holds the `corpora/` and `field/` that docs/results.md describes.
"""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from experiments import field
from experiments.field import RATE
from experiments.timing import print_table
from spkid_torch import background, scoring
from spkid_torch.audio.conditions import Conditions
from spkid_torch.calibration import Roster, fitted
from spkid_torch.corpora import manifest
from spkid_torch.embedding.model import likeness_of
from spkid_torch.errors import AudioError

CORPORA = "corpora/libri-cross", "corpora/an4-8-2", "field/adults", "field/children"
SPEAKERS, ROSTERS, TRIALS = 30, 24, 48
STRIDES = {"campplus": 1, "supervector": 2}
"""Through a long list's speakers. AN4 lists its women first, and the supervector needs both."""
MARGINS = {"campplus": 0.0, "supervector": 0.5}
"""Added to μ after the fit. The supervector's impostors vary more from one group to the next."""
COUNTS, RATES = (1, 2, 5, 20), (0.01, 0.05, 0.2)
AMOUNTS = "one clip", "three clips", "all", "all, as one"
FIXED = {
    "campplus": {"unit": 0.1, "unlike": 0.4, "alike": 0.7, "cohort": 0, "skew": 0.0},
    "supervector": {"unit": 1.0, "unlike": 3.0, "alike": 7.0, "cohort": 123, "skew": 0.2},
}
# The conditions of enrolment and test. In `shared`, all have one room and one microphone.
WIDE = [("clean", each) for each in ("clean", "short", "room", "no_bass")]
WIDE += [(each, each) for each in ("room", "no_bass", "shared")]
NARROW = [("clean", "telephone"), ("clean", "telephone short"), ("telephone", "telephone")]
NARROW += [("shared", "shared telephone")]


class Trials(NamedTuple):
    """For rosters of one size. The axes are cells, rosters, clips and speakers."""

    predictors: Tensor
    seconds: Tensor
    scores: Tensor
    """The first `TRIALS` clips are impostors', and the rest the roster's own."""
    owners: Tensor


def cells(data: Path, kind: str, line: bool) -> Iterator[tuple[tuple[str, ...], list[Trials]]]:
    stored, places = background.new(kind), field.conditions(data, reported=False)
    extractor, band = scoring.extractor_for(stored, None), stored.bands[line]
    extractor, model = scoring.for_telephone(extractor, band) if line else extractor, band.model
    for corpus in CORPORA:
        clips = manifest.read(data / f"{corpus}.csv")
        names = sorted({clip.speaker for clip in clips})
        names = names[: -24 : STRIDES[kind]][:SPEAKERS] if len(names) > SPEAKERS else names
        clips = sorted((c for c in clips if c.speaker in names), key=lambda c: c.speaker)
        labels = torch.tensor([names.index(clip.speaker) for clip in clips])
        tested = torch.tensor([clip.split == "test" for clip in clips])
        place = torch.cat([(~tested[labels == n]).cumsum(0) for n in range(len(names))])
        clean, heard = list(map(field.samples, clips)), {}
        for condition in {each for pair in (NARROW if line else WIDE) for each in pair}:
            audio = [(_played(places, condition, x, corpus, n), RATE) for n, x in enumerate(clean)]
            speech = [each for batch in extractor.batches(audio) for each in batch]
            found = torch.tensor([not isinstance(each, AudioError) for each in speech])
            frames = extractor.frames([each for each in speech if not isinstance(each, AudioError)])
            rows = model.encoder.statistics(frames)
            heard[condition] = rows.new_zeros(len(clips), *rows.shape[1:]).index_put_([found], rows)
        for (first, second), amount in product(NARROW if line else WIDE, AMOUNTS):
            used = ~tested & (place <= {"one clip": 1, "three clips": 3}.get(amount, 99))
            used &= model.encoder.lengths(heard[first]) > 0
            members = (labels == torch.arange(len(names))[:, None]) & used
            singly = model.vectors(heard[first][used])
            among, own = model.scorer(singly, singly).fill_diagonal_(0), members[:, used].float()
            pairs = torch.stack([(own @ among * own).sum(1), own.sum(1) * (own.sum(1) - 1)], 1)
            enrolled = model.replace(
                statistics=torch.tensordot(members.float(), heard[first], 1),
                pairs=pairs * (amount != "all, as one"),
            )
            seconds = model.encoder.lengths(heard[second]) / 100
            scores = model.scorer(model.vectors(heard[second]), enrolled.voices())
            mutual = model.scorer(enrolled.voices(), enrolled.voices()).fill_diagonal_(torch.nan)
            given = enrolled.roster(), mutual, scores, seconds, labels, tested, FIXED[kind]["unit"]
            yield (
                (Path(corpus).name, f"{first} / {second}", amount),
                [_drawn(n, *given) for n in COUNTS],
            )


def _played(places: Conditions, condition: str, x: Tensor, corpus: str, number: int) -> Tensor:
    for name in condition.split():
        shared = name == "shared"
        x = places.apply("anywhere" if shared else name, x, RATE, corpus if shared else number)
    return x


def _drawn(
    count: int,
    everyone: Roster,
    mutual: Tensor,
    scores: Tensor,
    seconds: Tensor,
    labels: Tensor,
    tested: Tensor,
    unit: float,
) -> Trials:
    drawn = []
    for _ in range(ROSTERS):
        chosen = torch.randperm(len(mutual))[:count]
        likeness = likeness_of(mutual[chosen][:, chosen], torch.arange(count))
        roster = Roster(
            everyone.frames[chosen],
            everyone.consistency[chosen],
            *likeness,
            everyone.traits[chosen],
        )
        inside = torch.isin(labels, chosen)
        sides = (~inside & (seconds > 0), TRIALS), (inside & tested & (seconds > 0), TRIALS // 3)
        rows = torch.cat([(side + 1e-9).multinomial(n, replacement=True) for side, n in sides])
        owners = (labels[rows, None] == chosen).float()
        drawn.append(
            (fitted.predictors(roster, unit), seconds[rows], scores[rows][:, chosen] / unit, owners)
        )
    return Trials(*map(torch.stack, zip(*drawn, strict=True)))


def margins(
    weights: Tensor, trials: Trials, rate: float, claimed: bool, skew: float
) -> tuple[Tensor, Tensor]:
    """By how much impostors pass, and the enrolled are named rightly: `(cells, trials)`."""
    mean, spread = fitted.impostors(weights, trials.predictors, trials.seconds)
    scores, count = trials.scores, trials.scores.shape[-1]
    over = scores - mean - spread * fitted.deviations(rate, 1 if claimed else count, skew)
    if claimed:
        return over[:, :, :TRIALS].flatten(1), (over * trials.owners)[:, :, TRIALS:].sum(3).flatten(
            1
        )
    best = scores.argmax(3, keepdim=True)
    over, right = over.gather(3, best), trials.owners.gather(3, best) > 0
    return over[:, :, :TRIALS].flatten(1), over.where(right, -99)[:, :, TRIALS:].flatten(1)


def fit(groups: list[Trials], skew: float, steps: int = 500) -> Tensor:
    """Descent on smoothed misses and false accepts. A cell that accepts too many gains weight."""
    weights = torch.zeros(2, 13)
    weights[0, 4] = 2
    optimiser = torch.optim.Adam([weights.requires_grad_()], 0.05)
    tasks = list(product(range(len(groups)), RATES, (False, True)))
    prices = defaultdict(lambda: torch.zeros(len(groups[0].scores)))
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / steps)
        loss = 0.002 * weights[:, [*range(4), *range(5, 13)]].square().sum()
        for task in tasks[step % 5 :: 5]:
            size, rate, claimed = task
            rosters = torch.randperm(ROSTERS)[: ROSTERS // 2]
            wrong, right = margins(
                weights, Trials(*(x[:, rosters] for x in groups[size])), rate, claimed, skew
            )
            excess = (wrong > 0).float().mean(1) / rate - 1
            prices[task] = (prices[task] + 0.15 * excess.clamp_max(1)).clamp(-2, 2.5)
            accepted = (4 * wrong).sigmoid().mean(1) / rate
            loss = (
                loss
                + (0.05 * prices[task].exp() * accepted + (-2 * right).sigmoid().mean(1)).mean()
            )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return weights.detach()


def odds(weights: Tensor, groups: list[Trials]) -> Tensor:
    """Logistic regression for the best speaker being right, where half the clips are impostors'."""
    inputs, targets, shares = [], [], []
    for trials in groups:
        mean, spread = fitted.impostors(weights, trials.predictors, trials.seconds)
        best = trials.scores.argmax(3, keepdim=True)
        z = ((trials.scores - mean) / spread).gather(3, best).flatten()
        inputs.append(torch.stack([z, z**0, z**0 * math.log(trials.scores.shape[-1])], 1))
        targets.append(trials.owners.gather(3, best).flatten())
        shares.append(
            (1 + 2 * (torch.arange(best.shape[2]) >= TRIALS)).expand(best.shape[:3]).flatten()
        )
    x, y, share, found = *map(torch.cat, (inputs, targets, shares)), torch.zeros(3)
    for _ in range(12):  # Newton's method.
        p = (x @ found).sigmoid()
        found += torch.linalg.solve(x.T * (share * p * (1 - p)) @ x, x.T @ (share * (y - p)))
    return found


def report(weights: Tensor, groups: list[Trials], skew: float) -> list[str]:
    """At 5%: impostors who pass on average and in the worst cell, and clips that are named."""
    found = [
        margins(weights, each, 0.05, claimed, skew) for each in groups for claimed in (False, True)
    ]
    wrong, right = (torch.cat([(x[side] > 0).float().mean(1) for x in found]) for side in (0, 1))
    figures = wrong.mean(), (wrong > 0.1).float().mean(), wrong.max(), right.mean()
    return [f"{100 * each:.1f}" for each in figures]


def main(data: Path, kinds: list[str]) -> None:
    shipped, rows = json.loads(fitted.SHIPPED.read_bytes()), []
    for kind, line in product(kinds, (False, True)):
        torch.manual_seed(0)
        name = kind + "-telephone" * line
        with torch.no_grad():
            found = list(cells(data, kind, line))

        def groups(*corpora: str, found: list = found) -> list[Trials]:
            chosen = [sizes for key, sizes in found if key[0] in corpora]
            return [
                Trials(*map(torch.stack, zip(*size, strict=True)))
                for size in zip(*chosen, strict=True)
            ]

        corpora = [Path(corpus).name for corpus in CORPORA]
        weights = fit(groups(*corpora), skew := FIXED[kind]["skew"])
        raised = weights.clone()
        raised[0, 4] += MARGINS[kind]
        numbers = {"weights": raised, "odds": odds(weights, groups(*corpora))}
        shipped[name] = FIXED[kind] | {
            k: v.double().round(decimals=3).tolist() for k, v in numbers.items()
        }
        for corpus in corpora:
            unseen = fit(groups(*set(corpora) - {corpus}), skew)
            rows.append(
                [
                    name,
                    corpus,
                    *report(unseen, groups(corpus), skew),
                    *report(weights, groups(corpus), skew),
                ]
            )
    fitted.SHIPPED.write_text(
        "{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in shipped.items()) + "\n}\n"
    )
    figures = ["impostors pass", "cells over 10%", "worst cell", "named"]
    print_table(
        ["calibrator", "corpus", *(f"left out: {each}" for each in figures), *figures], rows
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or list(FIXED))
