"""Comparing the runs of a sweep."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from math import fsum
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from spkid_torch.evaluation.metrics import sign_test, wilson_interval
from spkid_torch.report.runs import Run, confusions

K = TypeVar("K", bound=Hashable)

_SHAPE = "model.size", "features.dim"
_SIGNIFICANT = 0.05
SECONDS = "seconds after LBG"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


class PairedTest(NamedTuple):
    """A sign test of two methods, with the one that did better on more clips first."""

    better: str
    worse: str
    wins: int
    losses: int
    errors: float
    other_errors: float

    @property
    def p(self) -> float:
        return float(f"{sign_test(self.wins, self.losses):.2g}")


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


def matched(methods: dict[str, list[Run]]) -> dict[str, list[Run]]:
    """Each method's runs at the S, features, data, split and seed that every method ran.

    A setting in which they share no value, such as each one's default D, is not matched.
    """

    def in_all(value: Callable[[Run], K]) -> set[K]:
        return set.intersection(*(set(map(value, runs)) for runs in methods.values()))

    def conditions(run: Run, keys: Iterable[str]) -> tuple[Any, ...]:
        return tuple(map(run.settings.get, keys))

    known = {key for runs in methods.values() for run in runs for key in run.settings}
    outer = [key for key in known if key in _SHAPE or not key.startswith("model.")]
    keys = [key for key in outer if in_all(partial(conditions, keys=[key]))]
    shared = in_all(partial(conditions, keys=keys))
    return {
        name: [run for run in runs if conditions(run, keys) in shared] or runs
        for name, runs in methods.items()
    }


def paired_test(pair: dict[str, list[Run]]) -> PairedTest | None:
    """Over the clips that both methods tested in their matched runs, if there are any."""
    (one, its), (other, theirs) = ((name, by_clip(runs)) for name, runs in matched(pair).items())
    if not (clips := its.keys() & theirs.keys()):
        return None
    wins = sum(its[clip] > theirs[clip] for clip in clips)
    losses = sum(its[clip] < theirs[clip] for clip in clips)
    errors, other_errors = (fsum(1 - side[clip] for clip in clips) for side in (its, theirs))
    if (wins, other_errors) > (losses, errors):
        return PairedTest(one, other, wins, losses, errors, other_errors)
    return PairedTest(other, one, losses, wins, other_errors, errors)


def sortable(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, int | float) else (True, str(value))


@dataclass(frozen=True)
class Sweep:
    runs: list[Run]

    @cached_property
    def methods(self) -> dict[str, list[Run]]:
        """From the least accurate in its matched runs to the most. Corpora are never pooled."""
        corpora = {run.corpus for run in self.runs}
        brief = {corpus: Path(corpus).name for corpus in corpora}
        names = brief if len(set(brief.values())) == len(corpora) else {c: c for c in corpora}
        groups = grouped(
            self.runs,
            lambda r: f"{r.method} on {names[r.corpus]}" if len(corpora) > 1 else r.method,
        )
        accuracies = {name: pooled(runs)[0] for name, runs in matched(groups).items()}
        return dict(sorted(groups.items(), key=lambda item: accuracies[item[0]]))

    @cached_property
    def paired_tests(self) -> list[PairedTest]:
        pairs = combinations(self.methods.items(), 2)
        return [test for pair in pairs if (test := paired_test(dict(pair)))]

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
        measures = ["accuracy %", "95% low", "95% high", "clips", "validation %", SECONDS]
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
            for name, runs in matched(self.methods).items()
        ]
        header = ["method", "runs", "mean accuracy %", "95% low", "95% high", f"mean {SECONDS}"]
        return Table("Methods", header, rows)

    def comparisons(self) -> Table:
        rows = [
            [
                test.better,
                test.worse,
                _percent(1 - test.errors / test.other_errors, 0) if test.other_errors else None,
                test.wins,
                test.losses,
                test.p,
            ]
            for test in self.paired_tests
        ]
        header = ["method", "against", "fewer errors %", "clips better", "clips worse", "p"]
        return Table("Paired tests", header, rows)

    def verdict(self) -> str:
        """The method that won most paired tests, and those that they cannot tell from it."""
        won = Counter(test.better for test in self.paired_tests)
        *others, best = sorted(self.methods, key=won.__getitem__)
        tests = {
            t.worse if t.better == best else t.better: t for t in self.paired_tests if best in t
        }
        if not others or len(tests) < len(others):
            return ""
        clear = {name: test for name, test in tests.items() if test.p < _SIGNIFICANT}
        if any(t.better != best or t.errors >= t.other_errors for t in clear.values()):
            return "No method is best both by its errors and in each paired test."
        if close := [name for name in reversed(others) if name not in clear]:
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
