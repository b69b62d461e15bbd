"""The default models: CAM++ beside its plain network, and files to names beside the CPU."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from experiments import campplus_reference
from experiments.gpu.meter import Setup, measured
from experiments.gpu.rows import Row
from spkid_torch import Frames, Identifier, weights
from spkid_torch.corpora import manifest
from spkid_torch.embedding import CAMPlusPlus
from spkid_torch.kernels.torch_campplus import BINS


def campplus(setup: Setup) -> Iterator[Row]:
    """Clips of one length, which suits the peer. It gets its best batch size and precision."""
    device = setup.device
    state = torch.load(weights.path(), device, weights_only=True)
    encoder = CAMPlusPlus().to(device)

    def plain(clips: Tensor, batch: int, halved: bool) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, halved):
            parts = (clips - clips.mean(1, keepdim=True)).split(batch)
            return torch.cat([campplus_reference.embed(state, part) for part in parts])

    for count in setup.sized((1, 1000), (1, 16), (1,)):
        work = f"CAM++, {count} × 3 s"
        clips = torch.randn(count, 298, BINS, generator=torch.Generator().manual_seed(0)).to(device)
        peers = [
            measured(work, "plain PyTorch", device, partial(plain, clips, batch, halved))
            for halved in (False, True)
            for batch in {min(count, 250), count}
        ]
        yield (best := min((row for row, _ in peers), key=lambda row: row.wall))
        row, found = measured(work, "spkid", device, partial(encoder, Frames.pack(clips.unbind())))
        least = float(torch.cosine_similarity(found, peers[0][1]).min())
        note = f"cosine {least:.4f} with float32"
        yield row._replace(speed_up=best.wall / row.wall, note=note, passed=least > 0.99)


def naming(setup: Setup) -> Iterator[Row]:
    """`Identifier.identify` on all the manifest's files, with its training clips enrolled."""
    files = [clip.path for clip in manifest.read(setup.manifest)]
    for model in "campplus", "supervector":
        work, runs = f"{len(files)} files to names, {model}", []
        for device in torch.device("cpu"), setup.device:
            identifier = Identifier.create(model=model, device=device)
            identifier.enroll(setup.manifest)
            runs.append(measured(work, device.type, device, partial(identifier.identify, files)))
        (first, expected), (row, found) = runs
        same = sum(a.speaker == b.speaker for a, b in zip(found, expected, strict=True))
        yield Row(work, first.side, first.wall)
        yield row._replace(
            speed_up=first.wall / row.wall,
            note=f"{same} answers are the CPU's",
            passed=same >= 0.99 * len(files),
        )
