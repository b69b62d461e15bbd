"""The classes that plug-ins extend. A config names one by `_target_`, and a model file by name."""

import json
import pkgutil
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from spkid_torch.errors import SettingError, SpkidError, in_brief, require
from spkid_torch.settings import named_parameters, takes_any

ENTRY_POINTS = "spkid_torch.plugins"

_BUILT_IN = "calibration", "embedding", "features", "gmm", "vq"
_TYPES: dict[str, type["Registered"]] = {}


class Registered:
    """Defining a subclass registers it: under its `name=`, or else its dotted path."""

    type_name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        module = cls.__module__.replace("__mp_main__", "__main__")  # As a spawned rank calls it.
        cls.type_name = name or f"{module}.{cls.__qualname__}"
        earlier = _TYPES.get(cls.type_name, cls)
        require(
            not name or earlier.__module__ == cls.__module__,
            f"{module}: the name {name} is taken by {earlier.__module__}; choose another",
        )
        _TYPES[cls.type_name] = cls


def registered(name: str) -> Any:
    """The class that a file names. Only this package and installed plug-ins are imported."""
    if (found := _find(name)) is None:
        raise SettingError(
            f"needs {name}, which is not here; install its plug-in, import the module that"
            " defines it, or upgrade spkid_torch"
        )
    return found


def located(target: Any, setting: str) -> Any:
    """What a user's `_target_` names: a registered name, a dotted path, or the object itself."""
    if callable(target):
        return target
    dotted = "." in str(target)
    try:
        found = pkgutil.resolve_name(str(target)) if dotted else _find(str(target))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        if found := _TYPES.get(target):  # Such as a class that was defined in a function.
            return found
        raise SettingError(
            f"{setting}={target}: cannot be imported ({in_brief(error)}); install its module,"
            " or put its folder on PYTHONPATH"
        ) from error
    require(callable(found), f"{setting}={target}: is no class here; give its dotted path")
    return found


def _find(name: str) -> type[Registered] | None:
    for package in _BUILT_IN if name not in _TYPES else ():
        import_module(f"spkid_torch.{package}")
    if name not in _TYPES:
        _load_plugins()
    return _TYPES.get(name)


@cache
def _load_plugins() -> None:
    from importlib.metadata import entry_points  # Slow to import.

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except ImportError as error:
            raise SpkidError(f"the plug-in {entry.name} is broken: {in_brief(error)}") from error


class Part(Registered, nn.Module):
    """A module that is stored as its type's name, its constructor's arguments and its tensors.

    Each argument is kept in the attribute of its name, and is a buffer, a part or a JSON value.
    """

    def arguments(self) -> dict[str, Any]:
        names = named_parameters(type(self))
        for name in names:
            require(hasattr(self, name), f"{self.type_name}: must keep its {name} as self.{name}")
        return {name: getattr(self, name) for name in names}

    def description(self) -> dict[str, Any]:
        """What `rebuilt` takes beside the state dict."""
        given = self.arguments()
        settings = {k: v for k, v in given.items() if not isinstance(v, Part | Tensor)}
        try:
            plain = json.loads(json.dumps(settings))
        except TypeError as error:
            raise SettingError(f"{self.type_name}: cannot be stored: {error}") from error
        return {
            "type": self.type_name,
            "settings": plain,
            "parts": {k: v.description() for k, v in given.items() if isinstance(v, Part)},
        }

    def register_buffers(self, **buffers: Tensor) -> None:
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def replace(self, **arguments: Any) -> Self:
        """A new part with these arguments, which shares the others with this one."""
        return type(self)(**(self.arguments() | arguments))

    def update(self, **buffers: Tensor) -> None:
        """Overwrite buffers in place. One whose shape changes is replaced."""
        for name, value in buffers.items():
            if (own := self.get_buffer(name)).shape == value.shape:
                own.copy_(value)
            else:
                setattr(self, name, value.to(own.dtype))

    def derived[T](self, make: Callable[..., T], *arguments: Hashable) -> T:
        """The result of a call, made again only when one of the tensors has changed."""
        tensors = [*self.buffers(), *self.parameters()]  # Kept, so that none takes their ids.
        state = [(id(each), each.is_inference() or each._version) for each in tensors]
        kept = vars(self).setdefault("_derived", {})
        key = make.__name__, *(each for each in arguments if each is not self)  # No cycle.
        if kept.get(key, [None])[0] != state:
            kept[key] = state, tensors, make(*arguments)
        return kept[key][2]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": {}}


def rebuilt(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Any:
    """The part with this description and state dict."""
    part = _constructed(description, tensors)
    part.load_state_dict(tensors)
    return part.eval()


def _constructed(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Part:
    kind = registered(description["type"])
    require(issubclass(kind, Part), f"{kind.type_name} cannot be part of a model")
    wanted = (
        [name for name in tensors if "." not in name] if takes_any(kind) else named_parameters(kind)
    )
    buffers = {name: tensors[name] for name in wanted if name in tensors}
    parts = {k: _constructed(v, under(k, tensors)) for k, v in description["parts"].items()}
    return kind(**description["settings"], **parts, **buffers)


def under(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state dict of the child with this name."""
    return {k[len(name) + 1 :]: v for k, v in tensors.items() if k.startswith(f"{name}.")}
