"""The model file: safetensors, with everything that is not a tensor as JSON in its metadata."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from spkid_torch.data.clips import as_path
from spkid_torch.errors import ModelFileError
from spkid_torch.evaluation.calibration import Calibration
from spkid_torch.features import FeatureSettings
from spkid_torch.files import atomic
from spkid_torch.models import KINDS, SpeakerModel
from spkid_torch.models.supervectors import NOBODY, Supervectors
from spkid_torch.settings import build

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Speaker:
    name: str
    seconds: float
    clips: list[str]
    """The digests of the audio that was enrolled."""


@dataclass(frozen=True)
class Stored:
    """Everything in a model file."""

    model: SpeakerModel
    speakers: list[Speaker]
    features: FeatureSettings
    recipe: Mapping[str, Any]
    """The `model` config, with what its stages chose filled in."""
    background: list[str] = field(default_factory=list)
    """The speakers whose speech shaped parameters other than their own."""
    cohort: list[str] = field(default_factory=list)
    """Whose each of a supervector model's cohort vectors is, enrolled or not."""
    synthetic: bool = False
    narrowband: bool = False
    """Whether most training clips held only the telephone band, despite the sample rate."""
    from_run: bool = False
    """Whether it is just as training left it, so that training again may replace it."""
    false_accept: float = 0.05
    calibration: Calibration | None = None

    @property
    def names(self) -> list[str]:
        return [speaker.name for speaker in self.speakers]

    def reconciled(self) -> Self:
        """The same, with cohort vectors owned by the enrolled speakers of their names."""
        if not isinstance(self.model, Supervectors):
            return self
        numbers = {name: number for number, name in enumerate(self.names)}
        owners = self.model.owners.new_tensor([numbers.get(name, NOBODY) for name in self.cohort])
        same = owners.equal(self.model.owners)
        return self if same else replace(self, model=self.model.changed(owners=owners))


def save(stored: Stored, path: str | os.PathLike[str]) -> None:
    tensors = {name: each.cpu() for name, each in stored.model.state_dict().items()}
    description = {**vars(stored), "model": stored.model.kind}
    text = json.dumps(description, default=asdict)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "spkid_torch": text,
        "checksum": checksum(text, tensors),
    }
    # safetensors takes no views.
    own = {k: v.clone(memory_format=torch.contiguous_format) for k, v in tensors.items()}
    with atomic(as_path(path)) as file:
        file.write(safetensors.torch.save(own, metadata))


def load(path: str | os.PathLike[str]) -> Stored:
    metadata, tensors = _read(path)
    if "spkid_torch" not in metadata:
        raise ModelFileError(f"{path}: holds tensors, but is not a model of spkid_torch")
    version, text = metadata.get("format_version"), metadata["spkid_torch"]
    if version != str(FORMAT_VERSION):
        raise ModelFileError(
            f"{path}: has format version {version}, and this release reads {FORMAT_VERSION};"
            " upgrade spkid_torch"
        )
    if metadata.get("checksum") != checksum(text, tensors):
        raise ModelFileError(f"{path}: is damaged, as its checksum shows; copy it again")
    values = json.loads(text)
    if values["model"] not in KINDS:
        raise ModelFileError(f"{path}: holds {values['model']}; upgrade spkid_torch to open them")
    values["model"] = KINDS[values["model"]](**tensors)
    values["speakers"] = [Speaker(**speaker) for speaker in values["speakers"]]
    values["features"] = build(FeatureSettings, values["features"], "features")
    values["calibration"] = values["calibration"] and Calibration(**values["calibration"])
    return Stored(**values)


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, str], dict[str, Tensor]]:
    file = as_path(path)
    try:
        if file.is_dir():
            raise ModelFileError(f"{path}: is a folder; give a model file, which ends .safetensors")
        file.open("rb").close()  # safetensors calls every failure to open "no such file".
        with safetensors.safe_open(file, "pt") as opened:
            names = opened.keys()
            return opened.metadata() or {}, {k: opened.get_tensor(k).clone() for k in names}
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror or error}") from error
    except safetensors.SafetensorError as error:
        raise ModelFileError(
            f"{path}: is not a model file, or is cut short; give a whole .safetensors model"
        ) from error


def checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            crc = zlib.crc32(
                tensors[name].flatten().contiguous().view(torch.uint8).numpy().data, crc
            )
    return f"{crc:08x}"
