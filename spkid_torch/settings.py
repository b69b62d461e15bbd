"""Making dataclasses of settings from the plain values of a config or a model file."""

from collections.abc import Callable, Mapping
from inspect import signature
from types import UnionType
from typing import Any, TypeVar, get_args, get_type_hints

from spkid_torch.errors import require

T = TypeVar("T")

_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    dict: "a group of settings",
}
_SMALLEST, _LARGEST = 1e-20, 1e9  # Products of these stay within float32.


def _check_type(name: str, value: object, hint: Any) -> None:
    """Refuse a value that is not of the hinted plain type. Other hints are left to their class."""
    kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    if set(kinds) <= {*_WORDS, type(None)} and set(kinds) & _WORDS.keys():
        fits = type(value) in kinds or (type(value) is int and float in kinds)
        wanted = " or ".join(_WORDS.get(kind, "null") for kind in kinds)
        require(fits, f"{name}={value}: must be {wanted}")


def _check_magnitude(name: str, value: object) -> None:
    if not isinstance(value, int | float):
        return
    if name.endswith("seed"):
        require(0 <= value < 2**64, f"{name}={value}: must be from 0 to {2**64 - 1}")
    else:
        rule = f"0 or a finite number of magnitude {_SMALLEST:g} to {_LARGEST:g}"
        require(
            value == 0 or _SMALLEST <= abs(value) <= _LARGEST, f"{name}={value}: must be {rule}"
        )


def build(kind: Callable[..., T], values: Mapping[str, Any], group: str) -> T:
    """Call a dataclass or function with `values`, which messages call `group.NAME`."""
    hints, parameters = get_type_hints(kind), signature(kind).parameters
    prefix = f"{group}." if group else ""
    for name, value in values.items():
        require(name in parameters, f"{prefix}{name}: no such setting")
        _check_type(prefix + name, value, hints.get(name))
        _check_magnitude(prefix + name, value)
    for name, parameter in parameters.items():
        given = name in values or parameter.default is not parameter.empty
        require(given, f"{prefix}{name} is needed")
    return kind(**values)
