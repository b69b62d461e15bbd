"""The top level of the config and its `trainer` group, checked before any work begins."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import torch

from spkid_torch.devices import chosen_device
from spkid_torch.errors import require
from spkid_torch.settings import build

_MOST_DEVICES, _MOST_NODES = 64, 1024

ALIASES = {"rehearse": "validate", "rooms": "model.channels", "model.removal": "model.cmn"}
"""Other names that users may give a setting."""


def renamed(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config with each alias's value under the setting's own name."""
    config = {**config, "model": dict(config.get("model", {}))}

    def place(key: str) -> tuple[dict[str, Any], str]:
        return config["model"] if "." in key else config, key.rpartition(".")[2]

    for (group, alias), (home, name) in zip(
        map(place, ALIASES), map(place, ALIASES.values()), strict=True
    ):
        if alias in group and ((value := group.pop(alias)) or alias != "rooms" or name in home):
            home[name] = value
    return config


@dataclass(frozen=True)
class Options:
    """Every key that the config may have."""

    data: dict
    split: dict
    test: dict
    augment: list[str] | str | None
    conditions: dict
    shortest: float
    skip_bad: bool
    features: dict
    model: dict
    trainer: dict
    logger: dict
    callbacks: dict
    seed: int
    channel: int | None
    backend: str
    held_out: float
    validate: bool
    background: str | None
    checkpoint_seconds: float
    cache: str

    def __post_init__(self) -> None:
        require(
            self.split.keys() <= {"train", "test", "folds", "fold"},
            "split: has only train, test, folds and fold",
        )
        require(self.test.keys() == {"conditions"}, "test: has only conditions")
        require(self.shortest > 0, f"shortest={self.shortest}: must be above 0")
        watching = "validation/" in str(self.callbacks)
        require(self.validate or not watching, "validate=false: a callback monitors validation")
        require(0 < self.held_out < 1, f"held_out={self.held_out}: must be between 0 and 1")
        for name in "channel", "checkpoint_seconds":
            value = getattr(self, name)
            require((value or 0) >= 0, f"{name}={value}: must be 0 or more")


@dataclass(frozen=True)
class TrainerOptions:
    """The arguments of Lightning's `Trainer` that leave a recipe's steps as they are."""

    accelerator: str
    devices: int | str | list[int]
    num_nodes: int
    enable_progress_bar: bool

    def __post_init__(self) -> None:
        few = not isinstance(self.devices, int) or self.devices <= _MOST_DEVICES
        require(few, f"trainer.devices={self.devices}: must be at most {_MOST_DEVICES}")
        few = self.num_nodes <= _MOST_NODES
        require(few, f"trainer.num_nodes={self.num_nodes}: must be at most {_MOST_NODES}")

    def first_device(self) -> torch.device:
        """Rank 0's."""
        kind = {"auto": None, "gpu": "cuda"}.get(self.accelerator, self.accelerator)
        device = chosen_device(kind)
        if device.type == "cuda" and isinstance(self.devices, list) and self.devices:
            return chosen_device(f"cuda:{self.devices[0]}")
        return device

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        for name in values:
            require(
                name in known,
                f"trainer.{name}: cannot be set, since a model is saved only when every step of its"
                f" recipe has run as planned; trainer has {', '.join(known)}",
            )
        return build(cls, values, "trainer")
