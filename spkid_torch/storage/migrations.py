"""Each function turns the description and tensors of one format into those of the next."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from spkid_torch.calibration import Fitted

type Contents = tuple[dict[str, Any], dict[str, Tensor]]

_AXES = {  # Of format 1's tensors. One letter has one length throughout a file.
    "codebooks": {"codes": "LSD", "weights": "LSD", "origin": "D"},
    "mixtures": {"weights": "LS", "means": "LSD", "variances": "LSD", "origin": "D"},
    "supervectors": {
        **{"columns": "TD", "removal": "T", "weights": "TS", "means": "SW", "variances": "SW"},
        **{"relevance": "", "centre": "V", "rooms": "RV", "nuisances": "NV", "damping": "N"},
        **{"cohort": "CP", "cohort_frames": "C", "owners": "C", "counts": "LTS", "sums": "LSW"},
    },
}
_TYPES = {"columns": torch.bool, "cohort": torch.uint8, "owners": torch.int64}
_TYPES |= dict.fromkeys(["rooms", "nuisances"], torch.int8)


class DamagedError(Exception):
    """The tensors are not those of the format."""


def from_1(values: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
    """Format 1 held one flat model, whose threshold was in the code."""
    kind, cohort, calibration = map(values.pop, ("model", "cohort", "calibration"))
    _check_layout(tensors, kind)
    model, calibrator = _part(kind), _part("closed set")
    if kind == "supervectors":
        counts = tensors["columns"].unflatten(1, (2, -1)).sum(2).tolist()
        cmns = [round(each, 6) for each in tensors["removal"].tolist()]
        streams = [[*count, cmn] for count, cmn in zip(counts, cmns, strict=True)]
        encoder = _part(kind, {"dim": tensors["columns"].shape[1], "streams": streams})
        model = _part("embeddings", encoder=encoder, scorer=_part("snorm", {"names": cohort}))
        calibrator = Fitted.shipped("supervector").description()
        renamed = {
            f"encoder.{name}": name for name in ("weights", "means", "variances", "relevance")
        }
        renamed |= {
            f"scorer.{n}": n for n in ("centre", "nuisances", "damping", "cohort", "owners")
        }
        renamed |= {"scorer.channels": "rooms", "scorer.lengths": "cohort_frames"}
        statistics = torch.cat([tensors["counts"].mT, tensors["sums"]], 2)
        tensors = {new: tensors[old] for new, old in renamed.items()} | {"statistics": statistics}
        tensors["pairs"] = statistics.new_zeros(len(statistics), 2)
        tensors["clips"] = statistics.new_empty(0)
        tensors["keys"] = torch.empty(0, 2, dtype=torch.long)
        recipe = {"cmn" if k == "removal" else k: v for k, v in values["recipe"].items()}
        stages = ["ubm" if key == "background" else key for key in recipe["stages"]]
        values["recipe"] = recipe | {"stages": stages}
    values |= {
        "front_end": _part("mfcc", values.pop("features")),
        "model": model,
        "calibrator": _part("empirical", calibration, prior=calibrator)
        if calibration
        else calibrator,
        "contributors": values.pop("background"),
    }
    own = {"calibrator.own": torch.empty(0, 0, dtype=torch.float32)} if calibration else {}
    return values, {f"model.{name}": each for name, each in tensors.items()} | own


def _part(kind: str, settings: Mapping[str, Any] = {}, **parts: Any) -> dict[str, Any]:
    return {"type": kind, "settings": dict(settings), "parts": parts}


def _check_layout(tensors: Mapping[str, Tensor], kind: str) -> None:
    """Format 1's checksum did not cover the tensors' names, types and shapes."""
    axes, sizes = dict(_AXES[kind]), dict[str, int]()
    if kind == "codebooks" and "weights" in tensors and tensors["weights"].ndim == 1:
        axes["weights"] = "D"
    if tensors.keys() != axes.keys() or not all(
        each.dtype == _TYPES.get(name, torch.float32)
        and list(each.shape) == list(map(sizes.setdefault, axes[name], each.shape))
        and each.ndim == len(axes[name])
        for name, each in tensors.items()
    ):
        raise DamagedError


MIGRATIONS: dict[int, Callable[[dict[str, Any], dict[str, Tensor]], Contents]] = {1: from_1}
