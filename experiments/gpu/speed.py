"""Scoring, training and MFCCs beside their peers. Speed does not mind random input."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from experiments.benchmark.torchaudio_mfcc import torchaudio_mfcc
from experiments.gpu import plain
from experiments.gpu.meter import Setup, measured
from experiments.gpu.rows import Row
from spkid_torch import MFCC, FeatureSettings, Frames, kernels
from spkid_torch.gmm.em import EM
from spkid_torch.gmm.mmd import MMD
from spkid_torch.gmm.model import Mixtures
from spkid_torch.kernels.agreement import Case
from spkid_torch.models.base import SpeakerModel
from spkid_torch.models.frame_model import FrameModel
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.recipe import run
from spkid_torch.models.stage import Stage, Training
from spkid_torch.vq import lbg
from spkid_torch.vq.gvq import GVQ
from spkid_torch.vq.lbg import LBG
from spkid_torch.vq.model import Codebooks
from spkid_torch.vq.pndm import PNDM

type Job = Callable[[], Any]

_SCORED = [
    Case(630, 16, 36, "vq"),
    Case(630, 16, 36, "gmm"),
    Case(630, 64, 90, "vq"),
    Case(630, 64, 90, "pndm"),
    Case(5000, 64, 36, "gmm"),
]


def race(
    work: str,
    setup: Setup,
    peers: list[Job],
    job: Job,
    answer: Callable[[Any], Tensor],
    tolerance: float,
) -> Iterator[Row]:
    """The fastest of any `peers`, and then each back end. All must give the first's answer."""
    entries = [measured(work, "plain PyTorch", setup.device, peer) for peer in peers]
    first = min(entries, key=lambda entry: entry[0].wall) if peers else None
    if first:
        yield first[0]
    for backend in "torch", setup.fused:
        with kernels.use(backend):
            row, result = measured(work, backend, setup.device, job)
        if first is None:
            first = row, result
            yield row
            continue
        with kernels.use("torch"):
            gap = float((answer(result) / answer(first[1]) - 1).abs().max())
        note = f"differs by {gap:.0e}"
        yield row._replace(speed_up=first[0].wall / row.wall, note=note, passed=gap < tolerance)


def scoring(setup: Setup) -> Iterator[Row]:
    small = [Case(3, 2, 4, "vq"), Case(3, 2, 4, "gmm")]
    for case in setup.sized(_SCORED, _SCORED, small):
        clips = setup.sized(630_000 // case.speakers, 2, 2)
        lengths = tuple(100 + 37 * clip % 200 for clip in range(clips))
        frames, form, _, _ = case._replace(lengths=lengths).on(setup.device)
        peers = [
            partial(peer, frames, form, max(1, scores // form.bias.numel()))
            for peer in [plain.scores, *[plain.cdist_scores] * (case.kind == "vq")]
            for scores in (1 << 23, 1 << 28)
        ]
        work = "scoring {4} clips, {3}, {0} speakers, S={1}, D={2}".format(*case[:4], clips)
        yield from race(work, setup, peers, partial(kernels.score, frames, form), torch.clone, 1e-3)


def _speech(setup: Setup, dim: int) -> Labelled:
    """Clips of one length, which suits the peer: at full size, 630 speakers of 24 s."""
    speakers, clips, length = setup.sized((630, 8, 188), (20, 8, 188), (2, 1, 20))
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(speakers, clips * length, dim, generator=generator)
    values += 0.3 * torch.randn(speakers, 1, dim, generator=generator)
    frames = Frames(values.flatten(0, 1), torch.arange(speakers * clips + 1) * length)
    labels = torch.arange(speakers).repeat_interleave(clips)
    return Labelled(frames.to(setup.device), labels.to(setup.device))


def _trained(stages: list[Stage], speech: Labelled, start: SpeakerModel | None) -> SpeakerModel:
    return run(stages, Training(speech, model=deepcopy(start)))


def _fit(speech: Labelled, model: FrameModel) -> Tensor:
    """How well the speakers' models fit their own frames."""
    return speech.accumulate(model.form()).totals.sum()


def training(setup: Setup) -> Iterator[Row]:
    size, dim = setup.sized((64, 90), (64, 90), (2, 3))
    speech, first = _speech(setup, dim), LBG(size, 1 if setup.tiny else 20)
    gvq = GVQ(passes=1, batch=8) if setup.tiny else GVQ()
    books, x = _trained([LBG(size, 1)], speech, None), _padded(speech)

    def kmeans() -> Codebooks:
        lbg.kmeans(moved := deepcopy(books), speech, 10, 0)
        return moved

    def plain_kmeans() -> Codebooks:
        return Codebooks(plain.kmeans(x, books.codes, 10), books.weights, books.origin)

    stages = {"LBG and GVQ": ([first, gvq], None), "LBG": ([first], None)}
    stages |= {"GVQ": ([gvq], books), "PNDM": ([PNDM()], books)}
    yield from _stages(
        setup, speech, size, ("k-means, 10 iterations", plain_kmeans, kmeans), stages
    )

    size, dim = setup.sized((16, 36), (16, 36), (2, 3))
    voices, iterations = _speech(setup, dim), 1 if setup.tiny else 5
    start, padded = _trained([LBG(size, 1), EM(0)], voices, None), _padded(voices)

    def em() -> SpeakerModel:
        state = Training(voices, model=deepcopy(start))
        for index in range(iterations):
            EM().step(state, 1 + index)
        return state.current(Mixtures)

    def plain_em() -> Mixtures:
        given = start.weights, start.means, start.variances, EM.floor * voices.spread.float()
        return Mixtures(*plain.em(padded, *given, iterations), start.origin)

    mmd = {"MMD": ([MMD(1) if setup.tiny else MMD()], start)}
    yield from _stages(setup, voices, size, (f"EM, {iterations} iterations", plain_em, em), mmd)


def _padded(speech: Labelled) -> Tensor:
    return speech.frames.values.view(speech.speakers, -1, speech.frames.dim)


def _stages(
    setup: Setup,
    speech: Labelled,
    size: int,
    raced: tuple[str, Job, Job],
    stages: Mapping[str, tuple[list[Stage], SpeakerModel | None]],
) -> Iterator[Row]:
    shape = f"{speech.speakers} speakers, S={size}, D={speech.frames.dim}"
    fit = partial(_fit, speech)
    name, peer, job = raced
    yield from race(f"{name}, {shape}", setup, [peer], job, fit, 1e-3)
    for name, (recipe, start) in stages.items():
        job = partial(_trained, recipe, speech, start)
        yield from race(f"{name}, {shape}", setup, [], job, fit, 1e-2)


def mfcc(setup: Setup) -> Iterator[Row]:
    """The audio lies on the device for both, and is already padded for torchaudio."""
    device, generator = setup.device, torch.Generator().manual_seed(0)
    lengths = torch.randint(24_000, 72_000, (setup.sized(1000, 100, 2),), generator=generator)
    signal = 0.1 * torch.randn(int(lengths.sum()), generator=generator)
    clips = signal.to(device).split(lengths.tolist())
    padded = pad_sequence(list(clips), batch_first=True)
    for settings in FeatureSettings(), FeatureSettings.htk():
        work = f"MFCC, {len(clips)} clips, D={settings.dim}"
        peer = torchaudio_mfcc(settings, device)
        batchings = [padded.split(count) for count in (16, 128, len(clips))]
        peers = [
            measured(work, "torchaudio", device, partial(_each, peer, b))[0] for b in batchings
        ]
        yield (best := min(peers, key=lambda row: row.wall))
        row, frames = measured(work, "spkid", device, partial(MFCC(settings).to(device), clips))
        expected = MFCC(settings)([clip.cpu() for clip in clips[:20]]).values
        gap = float((frames.values[: len(expected)].cpu() - expected).abs().max())
        note = f"{gap:.0e} from the CPU"
        yield row._replace(speed_up=best.wall / row.wall, note=note, passed=gap < 1e-2)


def _each(transform: Callable[[Tensor], Tensor], batches: tuple[Tensor, ...]) -> list[Tensor]:
    return list(map(transform, batches))
