"""Comparing the runs of a sweep."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from spkid_torch.evaluation.metrics import sign_test, wilson_interval
from spkid_torch.evaluation.runs import Run, confusions

K = TypeVar("K", bound=Hashable)

_SHAPE = "model.size", "features.dim"
_SIGNIFICANT = 0.05


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


def grouped(runs: Iterable[Run], key: Callable[[Run], K]) -> dict[K, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def by_clip(runs: Iterable[Run]) -> dict[str, float]:
    """The share of these runs that named each clip rightly."""
    outcomes = defaultdict(list)
    for run in runs:
        for each in run.predictions:
            outcomes[each.path].append(each.rank == 1)
    return {path: fmean(flags) for path, flags in outcomes.items()}


def pooled(runs: list[Run]) -> tuple[float, float, float]:
    """Mean accuracy and its interval. Testing a clip again adds no evidence, so it counts once."""
    accuracy, clips = fmean(run.accuracy for run in runs), len(by_clip(runs))
    return accuracy, *wilson_interval(accuracy * clips, clips)


def sortable(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, int | float) else (True, str(value))


@dataclass(frozen=True)
class Sweep:
    runs: list[Run]

    @cached_property
    def methods(self) -> dict[str, list[Run]]:
        """From the least accurate to the most. Runs on different corpora are never pooled."""
        corpora = {run.corpus for run in self.runs}
        brief = {corpus: Path(corpus).name for corpus in corpora}
        names = brief if len(set(brief.values())) == len(corpora) else {c: c for c in corpora}
        groups = grouped(
            self.runs,
            lambda r: f"{r.method} on {names[r.corpus]}" if len(corpora) > 1 else r.method,
        )
        return dict(sorted(groups.items(), key=lambda item: pooled(item[1])[0]))

    @cached_property
    def swept(self) -> list[str]:
        """The settings that vary within a method, other than S and D."""
        keys = {key: None for run in self.runs for key in run.settings if key not in _SHAPE}
        return [
            key
            for key in keys
            if any(len({r.settings.get(key) for r in runs}) > 1 for runs in self.methods.values())
        ]

    @property
    def synthetic(self) -> bool:
        return any(run.metrics["synthetic"] for run in self.runs)

    def table(self) -> Table:
        keys = [*_SHAPE, *self.swept]
        chosen = sorted({name for run in self.runs for name in run.metrics["choices"]})
        rows = [
            [
                method,
                *(run.settings.get(key) for key in keys),
                *(run.metrics["choices"].get(name) for name in chosen),
                *(_percent(x) for x in (run.accuracy, *run.metrics["accuracy_interval"])),
                run.metrics["counts"]["test_clips"],
                (held := run.metrics["validation_accuracy"]) and _percent(held),
                round(run.seconds, 2),
                "synthetic" if run.metrics["synthetic"] else "real",
                run.folder.name,
            ]
            for method, runs in self.methods.items()
            for run in sorted(runs, key=lambda r: [sortable(r.settings.get(k)) for k in keys])
        ]
        measures = ["accuracy %", "95% low", "95% high", "clips", "validation %", "seconds"]
        names = ["S", "D", *self.swept, *(f"chosen {name}" for name in chosen)]
        return Table("Runs", ["method", *names, *measures, "speech", "folder"], rows)

    def means(self) -> Table:
        rows = [
            [
                name,
                len(runs),
                *map(_percent, pooled(runs)),
                round(fmean(r.seconds for r in runs), 2),
            ]
            for name, runs in self.methods.items()
        ]
        header = ["method", "runs", "mean accuracy %", "95% low", "95% high", "mean seconds"]
        return Table("Methods", header, rows)

    def comparisons(self) -> Table:
        """A sign test over the clips that two methods both tested, at the S and D that both ran."""
        rows = []
        for (worse, its), (better, theirs) in combinations(self.methods.items(), 2):
            shared = {shape_of(run) for run in its} & {shape_of(run) for run in theirs}
            base, new = (
                by_clip(run for run in runs if not shared or shape_of(run) in shared)
                for runs in (its, theirs)
            )
            if clips := base.keys() & new.keys():
                wins = sum(new[clip] > base[clip] for clip in clips)
                losses = sum(new[clip] < base[clip] for clip in clips)
                before, after = (sum(1 - side[clip] for clip in clips) for side in (base, new))
                fewer = _percent(1 - after / before, 0) if before else None
                rows.append(
                    [better, worse, fewer, wins, losses, float(f"{sign_test(wins, losses):.2g}")]
                )
        header = ["method", "against", "fewer errors %", "clips better", "clips worse", "p"]
        return Table("Paired tests", header, rows)

    def verdict(self) -> str:
        """The most accurate method, and those that the paired tests cannot tell from it."""
        *others, best = self.methods
        tests = {row[1]: row[-1] for row in self.comparisons().rows if row[0] == best}
        if not others or len(tests) < len(others):
            return ""
        if close := [name for name in reversed(others) if tests[name] >= _SIGNIFICANT]:
            return f"These clips cannot tell {best} from {', '.join(close)} (p >= {_SIGNIFICANT})."
        return f"{best} is more accurate than each other method (p < {_SIGNIFICANT})."

    def most_confused(self, count: int = 10) -> Table:
        counts = confusions(each for run in self.runs for each in run.predictions)
        rows = [[own, other, n] for (own, other), n in counts.most_common() if own != other]
        return Table("Most confused speakers", ["speaker", "taken for", "times"], rows[:count])


def shape_of(run: Run) -> tuple[Any, ...]:
    return tuple(run.settings.get(key, 0) for key in _SHAPE)


def _percent(share: float, digits: int = 1) -> float:
    return round(100 * share, digits)
