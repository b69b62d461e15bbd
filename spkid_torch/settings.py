"""Making dataclasses of settings from the plain values of a config or a model file."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, TypeVar, get_args, get_type_hints

from spkid_torch.errors import require

T = TypeVar("T")

_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def _check_type(name: str, value: object, hint: Any) -> None:
    """Refuse a value that is not of the hinted plain type. Other hints are left to their class."""
    kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    if set(kinds) <= {*_WORDS, type(None)}:
        fits = type(value) in kinds or (type(value) is int and float in kinds)
        wanted = " or ".join(_WORDS.get(kind, "null") for kind in kinds)
        require(fits, f"{name}={value}: must be {wanted}")


def build(kind: type[T], values: Mapping[str, Any], group: str) -> T:
    """Make `kind` of `values`, which messages call `group.NAME`."""
    hints = get_type_hints(kind)
    for name, value in values.items():
        key = f"{group}.{name}".lstrip(".")
        require(name in hints, f"{key}: no such setting")
        _check_type(key, value, hints[name])
    return kind(**values)
