"""A recipe is the `model` config: a name, a list of stages, and their settings."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from spkid_torch import kernels
from spkid_torch.calibration import Calibrator
from spkid_torch.devices import no_autocast
from spkid_torch.errors import require
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Stage, Training
from spkid_torch.parts import located, registered
from spkid_torch.settings import build, named_parameters

_OWN = "name", "stages", "stop"


class Step(NamedTuple):
    key: str
    stage: Stage
    place: int
    """The stage's place in the recipe."""
    number: int
    """The step's number in the stage, of `total`."""
    total: int

    @property
    def ends_stage(self) -> bool:
        return self.number + 1 == self.total

    @property
    def reach(self) -> float:
        """The stages that are done after it, as `model.stop` counts them."""
        return self.place + (self.number + 1) / self.total


@dataclass(frozen=True)
class Recipe:
    """`stages` lists keys. Under a key are that stage's own settings and its `_target_`, if any.

    Any other setting goes to each stage that has one of its name.
    """

    settings: Mapping[str, Any]

    @classmethod
    def imported(cls, settings: Mapping[str, Any]) -> Self:
        """From a user's config, whose targets are imported. A model file's never are."""
        require("name" in settings, "model.name is needed")
        keys = settings.get("stages")
        listed = isinstance(keys, list) and keys and all(isinstance(key, str) for key in keys)
        require(bool(listed), f"model.stages={keys}: must be a list such as [lbg, pndm]")
        settings = dict(settings)
        for key in settings["stages"]:
            own = settings.get(key, {})
            require(isinstance(own, dict), f"model.{key}={own}: must be a group of settings")
            setting = f"model.{key}._target_" if "_target_" in own else "model.stages"
            kind = located(own.get("_target_", key), setting)
            staged = isinstance(kind, type) and (issubclass(kind, Stage) or hasattr(kind, "stage"))
            require(staged, f"{setting}={own.get('_target_', key)}: must be a Stage or an Encoder")
            if kind.type_name != key or "_target_" in own:
                settings[key] = {**own, "_target_": kind.type_name}
        return cls(settings)

    @cached_property
    def kinds(self) -> dict[str, Any]:
        """The class under each key."""
        keys = self.settings["stages"]
        return {key: registered(self.settings.get(key, {}).get("_target_", key)) for key in keys}

    def takes(self, setting: str) -> bool:
        """Whether anything reads `model.SETTING`."""
        key, _, name = setting.partition(".")
        if key in self.kinds:
            return name.partition(".")[0] in {"", "_target_", *named_parameters(self.kinds[key])}
        fields = (name for kind in self.kinds.values() for name in named_parameters(kind))
        return key in {*_OWN, *fields}

    @cached_property
    def stages(self) -> list[tuple[str, Stage]]:
        """Each with its key. Refuses settings that are wrong, or that nothing reads."""
        keys, stop = self.settings["stages"], self.settings.get("stop", 1)
        for name in self.settings:
            require(self.takes(name), f"model.{name}: no such setting in {', '.join(keys)}")
        require(type(stop) in (int, float) and stop > 0, f"model.stop={stop}: must be above 0")
        return [(key, self._stage(key)) for key in keys]

    def _stage(self, key: str) -> Stage:
        kind, own = self.kinds[key], dict(self.settings.get(key, {}))
        own.pop("_target_", None)
        general = named_parameters(kind).keys() & self.settings.keys() - {*_OWN, *self.kinds}
        values = {name: self.settings[name] for name in general} | own
        group = f"model.{key}" if own else "model"
        return build(kind, values, group) if issubclass(kind, Stage) else kind.stage(values, group)

    def check(self, dim: int) -> None:
        """Refuse whatever can be told to be wrong without the speech."""
        for _, stage in self.stages:
            stage.check_shape(self.settings.get("size"), dim)

    @property
    def least_frames(self) -> int:
        return max(stage.least_frames() for _, stage in self.stages)

    def calibrator(self) -> Calibrator:
        offered = (stage.calibrator() for _, stage in reversed(self.stages))
        return next(filter(None, offered), Calibrator())

    def having(self, **chosen: float) -> Self:
        """The same with these settings, wherever it has a place for them."""
        settings = {**self.settings, **{k: v for k, v in chosen.items() if self.takes(k)}}
        for key in self.kinds.keys() & settings.keys():
            settings[key] = {name: chosen.get(name, v) for name, v in settings[key].items()}
        return type(self)(settings)

    def steps(self, speech: Labelled) -> Iterator[Step]:
        return steps_of(self.stages, speech, self.settings.get("stop", math.inf))

    def trained(self, speech: Labelled) -> Any:
        return run([stage for _, stage in self.stages], Training(speech), self.settings.get("stop"))


def steps_of(stages: Iterable[tuple[str, Stage]], speech: Labelled, stop: float) -> Iterator[Step]:
    """All stages' steps, up to `stop`. At 1.5 that is the first stage and half the second."""
    for place, (key, stage) in enumerate(stages):
        total = stage.steps(speech)
        taken = min(total, max(round(min(stop - place, 1) * total), stop > place))
        yield from (Step(key, stage, place, number, total) for number in range(taken))


def run(stages: Iterable[Stage], training: Training, stop: float | None = None) -> Any:
    """Train without Lightning, and so without validation, curves or checkpoints."""
    with kernels.pinned(), no_autocast():
        for step in steps_of((("", each) for each in stages), training.speech, stop or math.inf):
            if not step.number:
                training.memory = {}
            step.stage.step(training, step.number)
    return training.model
