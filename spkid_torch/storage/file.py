"""The model file: safetensors, with everything that is not a tensor as JSON in its metadata."""

import gc
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from spkid_torch.audio.clips import as_path
from spkid_torch.errors import ModelFileError, SettingError
from spkid_torch.files import atomic, delete_abandoned_drafts
from spkid_torch.parts import rebuilt, under
from spkid_torch.storage.migrations import MIGRATIONS, DamagedError
from spkid_torch.storage.stored import Band, Speaker, Stored

FORMAT_VERSION = 2

_PREFIXES = "", "telephone."


def save(stored: Stored, path: str | os.PathLike[str]) -> None:
    bands = [{name: part.description() for name, part in b._asdict().items()} for b in stored.bands]
    tensors, aliases, names = {}, {}, dict[int, str]()
    for prefix, band in zip(_PREFIXES, stored.bands, strict=False):
        parts = torch.nn.ModuleDict(band._asdict())
        for name, each in parts.state_dict(prefix=prefix, keep_vars=True).items():
            if (first := names.setdefault(id(each), name)) == name:
                tensors[name] = _storable(each.detach())
            else:  # Both bands have the same encoder.
                aliases[name] = first
    described = bands[0] | {"telephone": bands[1] if bands[1:] else None, "aliases": aliases}
    text = json.dumps(
        {f.name: getattr(stored, f.name) for f in fields(stored)} | described, default=vars
    )
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "spkid_torch": text,
        "checksum": checksum(text, tensors),
    }
    with atomic(as_path(path)) as file:
        file.write(safetensors.torch.save(tensors, metadata))
    delete_abandoned_drafts(as_path(path).resolve().parent)  # They may hold a removed speaker.


def _storable(tensor: Tensor) -> Tensor:
    """safetensors takes no views, and reads no bfloat16 through NumPy."""
    kind = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    return tensor.to("cpu", kind, copy=True, memory_format=torch.contiguous_format)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """With 100,000 speakers, the garbage collector would take a second to find nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_without_collecting()
def load(path: str | os.PathLike[str]) -> Stored:
    metadata, tensors = _read(path)
    version, text = metadata.get("format_version", ""), metadata["spkid_torch"]
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ModelFileError(
            f"{path}: has format version {version}, and this release reads up to {FORMAT_VERSION};"
            " upgrade spkid_torch"
        )
    try:
        if metadata.get("checksum") != checksum(text, tensors, headers=version != "1"):
            raise DamagedError
        values = json.loads(text)
        for earlier in range(int(version), FORMAT_VERSION):
            values, tensors = MIGRATIONS[earlier](values, tensors)
        tensors |= {name: tensors[first] for name, first in values.pop("aliases", {}).items()}
        if telephone := values.get("telephone"):
            values["telephone"] = _band(telephone, under("telephone", tensors))
        values |= _band(values, tensors)._asdict()
    except DamagedError:
        raise ModelFileError(f"{path}: is damaged; copy it again") from None
    except SettingError as error:
        raise ModelFileError(f"{path}: {error}") from error
    return Stored(**values | {"speakers": [Speaker(**each) for each in values["speakers"]]})


def _band(described: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Band:
    return Band(*(rebuilt(described[name], under(name, tensors)) for name in Band._fields))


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
            return metadata, {name: torch.from_numpy(opened.get_tensor(name)) for name in names}
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror or error}") from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise ModelFileError(
            f"{path}: is not a model file, or is cut short; give a whole .safetensors model"
        ) from error


def checksum(text: str, tensors: Mapping[str, Tensor], headers: bool = True) -> str:
    crc = zlib.crc32(text.encode())
    for name, each in sorted(tensors.items()):
        if headers:
            kind = str(each.dtype).removeprefix("torch.")
            crc = zlib.crc32(f"{name} {kind} {list(each.shape)}".encode(), crc)
        if each.numel():
            crc = zlib.crc32(each.cpu().contiguous().flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
