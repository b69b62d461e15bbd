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
from spkid_torch.errors import ModelFileError, require
from spkid_torch.evaluation.calibration import Calibration, check_rate
from spkid_torch.features import FeatureSettings
from spkid_torch.files import atomic, delete_abandoned_drafts
from spkid_torch.models import KINDS, SpeakerModel
from spkid_torch.models.supervectors import NOBODY, Supervectors
from spkid_torch.settings import build

FORMAT_VERSION = 1

_LAYOUTS = {  # Each tensor's axes. One letter has one length throughout a file.
    "codebooks": {"codes": "LSD", "weights": "LSD", "origin": "D"},
    "mixtures": {"weights": "LS", "means": "LSD", "variances": "LSD", "origin": "D"},
    "supervectors": {
        **{"columns": "TD", "removal": "T", "weights": "TS", "means": "SW", "variances": "SW"},
        **{"relevance": "", "centre": "V", "rooms": "RV", "nuisances": "NV", "damping": "N"},
        **{"cohort": "CP", "cohort_frames": "C", "owners": "C", "counts": "LTS", "sums": "LSW"},
    },
}
_TYPES = {
    "columns": torch.bool,
    "rooms": torch.int8,
    "nuisances": torch.int8,
    "cohort": torch.uint8,
    "owners": torch.int64,
}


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

    @property
    def others(self) -> list[str]:
        """Who is not enrolled, but is named as part of the cohort or the background."""
        return sorted({*self.background, *self.cohort} - {"", *self.names})

    def threshold(self, false_accept: float | None = None, claimed: bool = False) -> float | None:
        """The bar for the best of all speakers or for a `claimed` one. None means a closed set."""
        rate = self.false_accept if false_accept is None else false_accept
        check_rate(rate)
        require(bool(self.speakers), "nobody is enrolled; enrol a speaker first")
        if self.calibration:
            return self.calibration.threshold(self.model, rate, claimed)
        threshold = self.model.threshold(rate, 1 if claimed else self.model.speakers)
        require(
            threshold is not None or not (claimed or false_accept),
            "this model has no threshold, and only picks among a closed set;"
            " give it one with spkid calibrate",
        )
        return threshold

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
    delete_abandoned_drafts(as_path(path).resolve().parent)  # They may hold a removed speaker.


def load(path: str | os.PathLike[str]) -> Stored:
    metadata, tensors = _read(path)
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
    if not _has_layout(tensors, values["model"]):
        raise ModelFileError(f"{path}: is damaged, as its tensors' headers show; copy it again")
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
        # For torch it would open the file twice, and only under a UTF-8 name.
        with safetensors.safe_open(file, "numpy") as opened:
            metadata, names = opened.metadata() or {}, opened.keys()
            if "spkid_torch" not in metadata:
                raise ModelFileError(f"{path}: holds tensors, but is not a model of spkid_torch")
            return metadata, {name: torch.tensor(opened.get_tensor(name)) for name in names}
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror or error}") from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise ModelFileError(
            f"{path}: is not a model file, or is cut short; give a whole .safetensors model"
        ) from error


def _has_layout(tensors: Mapping[str, Tensor], kind: str) -> bool:
    """Whether the names, types and shapes are right, which the checksum does not cover."""
    layout, sizes = dict(_LAYOUTS[kind]), dict[str, int]()
    if kind == "codebooks" and "weights" in tensors and tensors["weights"].ndim == 1:
        layout["weights"] = "D"
    return tensors.keys() == layout.keys() and all(
        each.dtype == _TYPES.get(name, torch.float32)
        and list(each.shape) == list(map(sizes.setdefault, layout[name], each.shape))
        and each.ndim == len(layout[name])
        for name, each in tensors.items()
    )


def checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            crc = zlib.crc32(
                tensors[name].flatten().contiguous().view(torch.uint8).numpy().data, crc
            )
    return f"{crc:08x}"
