"""Keeping settings as they were meant, where Hydra would read them otherwise."""

import os
import re
from typing import Any, cast

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from spkid_torch.errors import SpkidError
from spkid_torch.training.options import ALIASES, renamed

_TEXT = re.compile(
    r"\+{0,2}(data\.(path|store|pattern)|conditions\.(rooms|sounds)|model\.(responses|noises)|cache|background|model\.name"
    r"|hydra\.(run\.dir|sweep\.(sub)?dir|job\.name|launcher\.submitit_folder))"
)


def as_meant(argument: str) -> str:
    """A sweeper names its results by the keys as they are given, so swept ones are left to it."""
    swept = re.match(r"model\.\w+=[^\[{]*[,(]", argument)
    return as_text(argument) if swept else opened(as_text(argument))


def opened(argument: str) -> str:
    """Let a setting be new to the config. The recipe tells whether one of its stages reads it."""
    key, equals, _ = argument.partition("=")
    return f"++{argument}" if equals and (key.startswith("model.") or key in ALIASES) else argument


def resolved(config: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    try:
        values = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise SpkidError(f"{error.full_key} is needed; add {error.full_key}=...") from error
    return renamed(cast(dict[str, Any], values))


def as_text(argument: str) -> str:
    """Quote a text setting. Hydra would refuse `été` or `a (1)`, and read `2024_01` as a number."""
    key, _, value = argument.partition("=")
    if not _TEXT.fullmatch(key) or re.match(r"""['"]|choice\(|.*\$\{|$""", value):
        return argument
    whole = key.lstrip("+").startswith(("hydra.", "data.pattern"))
    one = whole or os.path.lexists(os.path.expanduser(value))  # noqa: PTH111
    texts = [value] if one else value.split(",")
    return f"{key}={','.join(text if text == 'null' else _quoted(text) for text in texts)}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


class ExpandHome(Callback):
    """Expands `~` in the folders that Hydra makes before a job begins."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        _expand_home(config, "run", "dir")

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        _expand_home(config, "sweep", "dir")
        _expand_home(config, "launcher", "submitit_folder")


def _expand_home(config: DictConfig, group: str, name: str) -> None:
    unresolved: Any = OmegaConf.to_container(config.hydra[group])
    if unresolved.get(name, "").startswith("~"):
        config.hydra[group][name] = path = os.path.expanduser(unresolved[name])  # noqa: PTH111
        # Each job of a sweep composes its config anew, from the overrides.
        config.hydra.overrides.hydra.append(f"hydra.{group}.{name}={_quoted(path)}")
