"""The pretrained encoder's weights, from their makers' hub or from a folder of the user's."""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tqdm import tqdm

from spkid_torch.errors import SpkidError, in_brief
from spkid_torch.files import atomic, cache_folder, file_digest, offline

NAME = "campplus_cn_en_common.pt"
URL = f"https://modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0/{NAME}"
SHA256 = "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199"
BYTES = 28_044_640

_PATIENCE = 10  # Seconds without an answer.


class WeightsError(SpkidError):
    """The weights cannot be had."""


def path() -> Path:
    """The checked file, which is downloaded if need be."""
    folder = os.environ.get("SPKID_WEIGHTS")
    place = Path(folder).expanduser() if folder else cache_folder() / "weights"
    file = place if place.suffix == ".pt" else place / NAME
    try:
        if file.exists() and file_digest(file) == SHA256:
            return file
        if folder and file.exists():
            raise WeightsError(f"{file}: is not the published file; delete it and download again")
        if offline():
            raise WeightsError(
                f"{file} is missing or damaged, and SPKID_OFFLINE forbids a download"
            )
        _download(file)
    except (OSError, HTTPException) as error:
        raise WeightsError(f"{NAME} could not be fetched ({in_brief(error)})") from error
    return file


def _download(file: Path) -> None:
    content = bytearray()
    bar = tqdm(None, "CAM++ weights", BYTES, False, unit="B", unit_scale=True, disable=None)
    with bar, urlopen(URL, timeout=_PATIENCE) as response:
        while len(content) <= BYTES and (chunk := response.read(1 << 18)):
            content += chunk
            bar.update(len(chunk))
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise WeightsError(f"{NAME}: the hub sent another file, or only part of it; try again")
    try:
        with atomic(file) as out:
            out.write(content)
    except SpkidError as error:
        raise WeightsError(*error.args) from error
