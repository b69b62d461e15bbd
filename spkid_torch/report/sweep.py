"""Comparing the runs of a sweep."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from math import fsum, nan
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from spkid_torch.evaluation.metrics import holm, sign_test, wilson_interval
from spkid_torch.report.runs import Run

SHAPE = "model.size", "features.dim"
CHOSEN = "model.", "features.", "background"
"""How the settings begin that validation chooses among."""
_SIGNIFICANT = 0.05


class PairedTest(NamedTuple):
    """A sign test of two methods, with the one that did better on more clips first."""

    better: str
    worse: str
    wins: int
    losses: int
    errors: float
    other_errors: float
    p: float = 1.0
    """Holm-corrected over all the sweep's pairs."""


def grouped[K: Hashable](runs: Iterable[Run], key: Callable[[Run], K]) -> dict[K, list[Run]]:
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


def pooled(runs: list[Run], condition: str = "") -> tuple[float, float, float]:
    """Mean accuracy and its interval. Testing a clip again adds no evidence, so it counts once."""
    if not (runs := [run for run in runs if run.figures(condition)]):
        return nan, nan, nan
    accuracy, clips = fmean(run.figures(condition)["accuracy"] for run in runs), len(by_clip(runs))
    return accuracy, *wilson_interval(accuracy * clips, clips)


def matched(methods: dict[str, list[Run]], shapes: bool = True) -> dict[str, list[Run]]:
    """Each method's runs at the S, features, data, split and seed that all on its corpus ran.

    A setting in which they share no value, such as each one's default D, is not matched.
    """
    kept = dict(methods)
    for corpus in {runs[0].corpus for runs in methods.values()}:
        own = {k: v for k, v in methods.items() if v[0].corpus == corpus and not v[0].outside}
        kept |= _matched(own, shapes) if own else {}
    return kept


def _matched(methods: dict[str, list[Run]], shapes: bool) -> dict[str, list[Run]]:
    def in_all[K: Hashable](value: Callable[[Run], K]) -> set[K]:
        return set.intersection(*(set(map(value, runs)) for runs in methods.values()))

    def conditions(run: Run, keys: Iterable[str]) -> tuple[Any, ...]:
        return tuple(map(run.settings.get, keys))

    known = {key for runs in methods.values() for run in runs for key in run.settings}
    outer = [key for key in known if key in SHAPE or not key.startswith("model.")]
    outer = [key for key in outer if shapes or not key.startswith(CHOSEN)]
    keys = [key for key in outer if in_all(partial(conditions, keys=[key]))]
    shared = in_all(partial(conditions, keys=keys))
    return {
        name: [run for run in runs if conditions(run, keys) in shared] or runs
        for name, runs in methods.items()
    }


def best_on_validation(runs: list[Run]) -> list[Run]:
    """One method's runs at the model and feature settings that validated best, over their seeds."""

    def setting(run: Run) -> tuple[Any, ...]:
        return tuple(x for x in run.settings.items() if x[0].startswith(CHOSEN))

    groups = grouped(runs, setting).values()
    return max(groups, key=lambda own: fmean(r.metrics["validation_accuracy"] or 0 for r in own))


def paired_test(pair: dict[str, list[Run]], shapes: bool) -> PairedTest | None:
    """Over the clips that both methods tested in their matched runs, if there are any."""
    (one, its), (other, theirs) = (
        (name, by_clip(runs)) for name, runs in matched(pair, shapes).items()
    )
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
        accuracies = {name: pooled(runs)[0] for name, runs in self._compared(groups).items()}
        return dict(sorted(groups.items(), key=lambda item: accuracies[item[0]]))

    @cached_property
    def validated(self) -> bool:
        """Whether all trained runs can be chosen among without their test clips."""
        trained = [run for run in self.runs if not run.outside]
        return all(run.metrics["validation_accuracy"] is not None for run in trained)

    def _chosen(self, methods: dict[str, list[Run]]) -> dict[str, list[Run]]:
        return {k: best_on_validation(v) for k, v in methods.items()} if self.validated else methods

    def _compared(self, methods: dict[str, list[Run]]) -> dict[str, list[Run]]:
        return matched(self._chosen(methods), not self.validated)

    @cached_property
    def compared(self) -> dict[str, list[Run]]:
        """Each method at its best setting on validation or, without any, at all that they share."""
        return self._compared(self.methods)

    @cached_property
    def paired_tests(self) -> list[PairedTest]:
        pairs = combinations(self._chosen(self.methods).items(), 2)
        tests = [test for pair in pairs if (test := paired_test(dict(pair), not self.validated))]
        corrected = holm([sign_test(test.wins, test.losses) for test in tests])
        return [t._replace(p=float(f"{p:.2g}")) for t, p in zip(tests, corrected, strict=True)]

    @cached_property
    def swept(self) -> list[str]:
        """The settings that vary within a method, other than S and D."""
        keys = {key: None for run in self.runs for key in run.settings if key not in SHAPE}
        return [
            key
            for key in keys
            if any(len({r.settings.get(key) for r in runs}) > 1 for runs in self.methods.values())
        ]

    @cached_property
    def tested(self) -> list[str]:
        """The conditions, of which the first is `clean`."""
        return list({name: None for run in self.runs for name in run.metrics.get("conditions", ())})

    @property
    def synthetic(self) -> bool:
        return any(run.metrics["synthetic"] for run in self.runs)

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


def shape_of(run: Run) -> tuple[Any, ...]:
    return tuple(run.settings.get(key, 0) for key in SHAPE)
