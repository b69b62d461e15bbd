"""The real rooms and sounds, in two halves: one to fit constants on, and one to report on."""

from pathlib import Path

import torch
from torch import Tensor

from spkid_torch.audio.clips import Clip
from spkid_torch.audio.conditions import Conditions
from spkid_torch.audio.speech import load_speech

RATE = 16000

_REPORTED_ROOMS = "lecture", "kitchen"


def conditions(data: Path, reported: bool) -> Conditions:
    """The halves share no room and no kind of sound."""
    rooms = sorted((data / "field/rooms").iterdir())
    rooms = [f for f in rooms if any(word in f.name for word in _REPORTED_ROOMS) == reported]
    kinds = sorted((data / "field/sounds").iterdir())[reported::2]
    return Conditions(rooms=rooms, sounds=[f for kind in kinds for f in sorted(kind.iterdir())])


def samples(clip: Clip) -> Tensor:
    return torch.from_numpy(load_speech(clip, RATE).samples)
