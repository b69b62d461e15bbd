"""Making dataclasses of settings from the plain values of a config or a model file."""

from collections.abc import Callable, Collection, Mapping
from inspect import Parameter, signature
from types import UnionType
from typing import Any, get_args

from spkid_torch.errors import require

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


def build[T](kind: Callable[..., T], values: Mapping[str, Any], group: str) -> T:
    """Call a class or function with `values`, which messages call `group.NAME`."""
    check(kind, values, group)
    return kind(**values)


def check(kind: Callable[..., Any], values: Mapping[str, Any], group: str) -> None:
    """Refuse `values` that do not fit the signature."""
    check_names(kind, values, group)
    parameters, prefix = named_parameters(kind), f"{group}." if group else ""
    for name, value in values.items():
        _check_type(prefix + name, value, name in parameters and parameters[name].annotation)
        _check_magnitude(prefix + name, value)


def check_names(kind: Callable[..., Any], names: Collection[str], group: str) -> None:
    parameters, prefix = named_parameters(kind), f"{group}." if group else ""
    for name in names:
        require(name in parameters or takes_any(kind), f"{prefix}{name}: no such setting")
    for name, parameter in parameters.items():
        given = name in names or parameter.default is not parameter.empty
        require(given, f"{prefix}{name} is needed")


def takes_any(kind: Callable[..., Any]) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in signature(kind).parameters.values())


def named_parameters(kind: Callable[..., Any]) -> dict[str, Parameter]:
    starred = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    return {k: v for k, v in signature(kind).parameters.items() if v.kind not in starred}
