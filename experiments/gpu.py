"""The CUDA checks and the GPU benchmark: `python -m experiments.gpu`.

It needs only torch, torchaudio and triton. The frames are random, which speed does not mind.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from experiments import agreement
from experiments.timing import print_table, timed
from spkid_torch import MFCC, FeatureSettings, Frames, kernels
from spkid_torch.algorithms.em import EM
from spkid_torch.algorithms.gvq import GVQ
from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.lbg import LBG
from spkid_torch.algorithms.mmd import MMD
from spkid_torch.algorithms.pndm import PNDM
from spkid_torch.algorithms.stage import Stage, Training, run
from spkid_torch.frames import offsets_of
from spkid_torch.models import Codebooks, FrameModel

BACKENDS = "torch", "triton"
BUDGET_SECONDS = 420
"""No row begins after this, so that the command ends within eight minutes."""

Row = list[Any]


def speech(
    speakers: int, clips: int, length: int, dim: int, device: torch.device, seed: int = 0
) -> Labelled:
    """Clips of unequal length. A speaker is the same under every seed."""
    voices = 0.3 * torch.randn(speakers, dim, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(1 + seed)
    labels = torch.arange(speakers).repeat_interleave(clips)
    lengths = torch.randint(length // 2, 3 * length // 2, labels.shape, generator=generator)
    values = torch.randn(int(lengths.sum()), dim, generator=generator)
    values += voices[labels.repeat_interleave(lengths)]
    return Labelled(Frames(values, offsets_of(lengths)).to(device), labels.to(device))


def seconds(work: Callable[[], Any], backend: str = "torch") -> tuple[float, Any]:
    def waited() -> Any:
        result = work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    with kernels.use(backend):
        waited()  # Compiles.
        return timed(waited)


def checks(device: torch.device, tiny: bool) -> Iterator[Row]:
    """Each row ends with its errors, one a back end, as multiples of the tolerance."""
    waveforms = [0.1 * torch.randn(length) for length in (600, 16000, 40001)]
    for settings in FeatureSettings(), FeatureSettings.htk():
        here, there = (
            MFCC(settings).to(place)(waveforms).values.cpu() for place in ("cpu", device)
        )
        yield [f"MFCC, D={settings.dim}", float((here - there).abs().max() / 1e-2), "-"]
    for case in agreement.CASES[: 2 if tiny else None]:
        errors = [agreement.error(case, name, device) / agreement.TOLERANCE for name in BACKENDS]
        yield [f"{case.kind}, {case.speakers} speakers, S={case.size}, D={case.dim}", *errors]
    shape = (2, 1, 10, 3) if tiny else (40, 3, 200, 36)
    test, stages = (
        speech(*shape, device, seed=1),
        [LBG(2, 1), EM(1), MMD(1)] if tiny else [LBG(), EM(), MMD()],
    )
    expected = []
    for name, place in [("torch", torch.device("cpu"))] + [(name, device) for name in BACKENDS]:
        with kernels.use(name):
            model = run(stages, Training(speech(*shape, place)))
            expected.append(
                model(test.frames.to(place)).gather(1, test.labels.to(place)[:, None]).mean().item()
            )
    yield [
        "gmm_mmd, against the CPU",
        *(abs(each / expected[0] - 1) / 0.01 for each in expected[1:]),
    ]


def plain(model: FrameModel, frames: Frames, span: int) -> Tensor:
    """Chunked plain PyTorch: `cdist` for plain codebooks, and else one matrix product a chunk."""
    form, parts = model.form(), []
    for x in frames.values.split(span):
        if isinstance(model, Codebooks) and not form.squares:
            roots = model.weights.sqrt()
            distances = torch.cdist(x * roots, model.codes.flatten(0, 1) * roots)
            parts.append(-distances.unflatten(1, form.bias.shape).amin(2).square())
        else:
            parts.append(form.dense(x))
    return torch.segment_reduce(torch.cat(parts), "mean", lengths=frames.lengths)


def scoring(device: torch.device, tiny: bool) -> Iterator[Row]:
    shapes = [
        (630, 16, 36, "vq"),
        (630, 16, 36, "gmm"),
        (630, 64, 90, "vq"),
        (630, 64, 90, "pndm"),
        (5000, 64, 36, "gmm"),
    ]
    for shape in [(3, 2, 4, "vq"), (3, 2, 4, "gmm")] if tiny else shapes:
        model = agreement.random_model(*shape).to(device)
        frames = speech(
            *((3, 1, 8) if tiny else (315_000 // shape[0], 2, 200)), shape[2], device
        ).frames
        frames.values.add_(5)
        spans = [max(1, scores // (shape[0] * shape[1])) for scores in (1 << 23, 1 << 28)]
        peers = [seconds(lambda m=model, f=frames, s=span: plain(m, f, s)) for span in spans]
        base, expected = min(peers, key=lambda peer: peer[0])
        ours = [seconds(lambda m=model, f=frames: m(f), name) for name in BACKENDS]
        changed = sum(int((scores.argmax(1) != expected.argmax(1)).sum()) for _, scores in ours)
        title = "{3}, {0} speakers, S={1}, D={2}".format(*shape)
        yield [title, base, *(f"{time:.3g} ({base / time:.1f}x)" for time, _ in ours), changed]


def training(device: torch.device, tiny: bool) -> Iterator[Row]:
    recipes: list[tuple[str, int, list[Stage]]] = [
        ("LBG and GVQ, S=64, D=90", 90, [LBG(64), GVQ()]),
        ("LBG and PNDM, S=64, D=90", 90, [LBG(64), PNDM()]),
        ("LBG, EM and MMD, S=16, D=36", 36, [LBG(), EM(), MMD()]),
    ]
    for title, dim, stages in (
        [("LBG and GVQ", 3, [LBG(2, 1), GVQ(passes=1, batch=8)])] if tiny else recipes
    ):
        heard = speech(*((2, 1, 10) if tiny else (630, 8, 188)), dim, device)
        yield [
            title,
            *(seconds(lambda s=stages, h=heard: run(s, Training(h)), name)[0] for name in BACKENDS),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="on the CPU, in Triton's interpreter")
    tiny, began = parser.parse_args().tiny, time.monotonic()
    if not (tiny or torch.cuda.is_available()):
        sys.exit("There is no CUDA device.")
    device = torch.device("cpu" if tiny else "cuda")
    print(
        "Triton's interpreter" if tiny else torch.cuda.get_device_name(), "torch", torch.__version__
    )

    def in_time(rows: Iterator[Row]) -> Iterator[Row]:
        while time.monotonic() - began < BUDGET_SECONDS and (row := next(rows, None)):
            yield row

    rows = list(checks(device, tiny))
    print_table(["error, as a share of its tolerance", *BACKENDS], rows)
    if not all(error == "-" or error < 1 for row in rows for error in row[1:]):
        sys.exit("A check failed.")
    print_table(
        ["seconds to score", "plain PyTorch", *BACKENDS, "decisions changed"],
        in_time(scoring(device, tiny)),
    )
    print_table(
        ["seconds to train 630 speakers of 24 s", *BACKENDS], in_time(training(device, tiny))
    )
    print(f"\nAll checks passed, and all this took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
