"""Hydra's grid sweeper, for methods that do not all have the same settings."""

from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.utils import get_class
from omegaconf import DictConfig, open_dict

from spkid_torch.errors import require
from spkid_torch.training import overrides
from spkid_torch.training.options import ALIASES

_TARGET = "hydra_plugins.spkid_torch_sweeper.MethodSweeper"


class MethodSweeper(BasicSweeper):
    """Runs each method once over the settings that it has, after checking every job."""

    def split_arguments(  # type: ignore[override]
        self, given: list[Override], max_batch_size: int | None
    ) -> list[list[list[str]]]:
        (grid,) = super().split_arguments(given, None)
        jobs = dict.fromkeys(self._checked(list(map(overrides.opened, job))) for job in grid)
        read = {_key(each) for job in jobs for each in job}
        for key in {_key(each) for job in grid for each in job} - read:
            require(False, f"{key}: no such setting in any method of the sweep")
        return list(self.split_overrides_to_chunks(list(map(list, jobs)), max_batch_size))

    def validate_batch_is_legal(self, batch: Any) -> None:
        """`split_arguments` has composed them all."""

    def _checked(self, job: list[str]) -> tuple[str, ...]:
        """The job without the settings that its method lacks."""
        from spkid_torch.models.recipe import Recipe  # torch is slow to import.
        from spkid_torch.training.job import Job

        assert self.hydra_context
        assert self.config
        config = self.hydra_context.config_loader.load_sweep_config(self.config, job)
        with open_dict(config):  # For `${hydra:...}`, as a launcher would set them.
            config.hydra.job.id = config.hydra.job.num = 0
            config.hydra.runtime.output_dir = "."
        HydraConfig.instance().set_config(config)
        values = overrides.resolved(config)
        recipe, kept = Recipe.imported(values["model"]), []
        for override in job:
            group, _, setting = _key(override).partition(".")
            if group != "model" or not setting or recipe.takes(setting):
                kept.append(override)
            elif (key := setting.partition(".")[0]) not in recipe.kinds:
                values["model"].pop(key, None)
            else:
                values["model"][key].pop(setting.split(".")[1], None)
        Job(values)
        return tuple(kept)


def _key(override: str) -> str:
    key = override.lstrip("+").partition("=")[0]
    return ALIASES.get(key, key)


class UseMethodSweeper(Callback):
    """Puts it in the place of the basic sweeper, and leaves any other that a config chooses."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if config.hydra.sweeper._target_.endswith(".BasicSweeper"):
            Plugins.instance().register(get_class(_TARGET))  # It misses an editable install's.
            config.hydra.sweeper._target_ = _TARGET
