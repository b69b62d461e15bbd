"""A sweep's tables."""

from statistics import fmean, stdev
from typing import Any, NamedTuple

from spkid_torch.report.runs import Run, confusions
from spkid_torch.report.sweep import CHOSEN, SHAPE, Sweep, grouped, pooled, sortable

SECONDS = "seconds after LBG"
_MOST_CONFUSED = 10


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


def of_runs(sweep: Sweep) -> Table:
    keys = [*SHAPE, *sweep.swept]
    chosen = sorted({name for run in sweep.runs for name in run.metrics["choices"]})
    rows = [
        [
            method,
            *(run.settings.get(key) for key in keys),
            *(run.metrics["choices"].get(name) for name in chosen),
            *(_percent(x) for x in (run.accuracy, *run.metrics["accuracy_interval"])),
            _mean([run], "eer"),
            run.metrics["counts"]["test_clips"],
            (held := run.metrics["validation_accuracy"]) and _percent(held),
            _seconds([run]),
            "synthetic" if run.metrics["synthetic"] else "real",
            run.folder.name,
        ]
        for method, runs in sweep.methods.items()
        for run in sorted(runs, key=lambda r: [sortable(r.settings.get(k)) for k in keys])
    ]
    measures = ["accuracy %", "95% low", "95% high", "EER %", "clips", "validation %", SECONDS]
    names = ["S", "D", *sweep.swept, *(f"chosen {name}" for name in chosen)]
    return Table("Runs", ["method", *names, *measures, "speech", "folder"], rows)


def of_sweep(sweep: Sweep) -> list[Table]:
    return [
        methods(sweep),
        conditions(sweep),
        paired_tests(sweep),
        most_confused(sweep),
        of_runs(sweep),
    ]


def methods(sweep: Sweep) -> Table:
    rows = []
    for name, runs in sweep.compared.items():
        repeats = grouped(runs, lambda run: (run.settings["seed"], run.settings.get("split.fold")))
        accuracies = [fmean(run.accuracy for run in own) for own in repeats.values()]
        values = {
            key: {r.settings.get(key) for r in sweep.methods[name]} for key in runs[0].settings
        }
        varied = [k for k, v in values.items() if len(v) > 1 and k.startswith(CHOSEN)]
        rows.append(
            [
                name,
                len(runs),
                *map(_percent, pooled(runs)),
                _percent(stdev(accuracies)) if len(accuracies) > 1 else None,
                _mean(runs, "eer"),
                _mean(runs, "min_dcf", 1, 3),
                _seconds(runs),
                " ".join(f"{key}={runs[0].settings[key]}" for key in varied * sweep.validated),
            ]
        )
    header = ["method", "runs", "accuracy %", "95% low", "95% high", "SD", "EER %", "minDCF"]
    return Table("Methods", [*header, SECONDS, "chosen on validation"], rows)


def conditions(sweep: Sweep) -> Table:
    """A row for each method, at each of the conditions' settings that were swept."""
    keys = [key for key in sweep.swept if key.startswith("conditions.")]
    cells = [(figure, name) for figure in ("accuracy", "eer") for name in sweep.tested]
    rows = [
        [method, *values, *(_mean(own, figure, condition=name) for figure, name in cells)]
        for method, runs in sweep.compared.items()
        for values, own in grouped(runs, lambda run: (*map(run.settings.get, keys),)).items()
    ]
    titles = [f"{name} {'EER' if figure == 'eer' else '%'}" for figure, name in cells]
    return Table("Conditions", ["method", *keys, *titles], rows if sweep.tested[1:] else [])


def paired_tests(sweep: Sweep) -> Table:
    rows = [
        [
            test.better,
            test.worse,
            _percent(1 - test.errors / test.other_errors, 0) if test.other_errors else None,
            test.wins,
            test.losses,
            test.p,
        ]
        for test in sweep.paired_tests
    ]
    header = ["method", "against", "fewer errors %", "clips better", "clips worse", "Holm p"]
    return Table("Paired tests", header, rows)


def most_confused(sweep: Sweep) -> Table:
    counts = confusions(each for run in sweep.runs for each in run.predictions)
    rows = [[own, other, n] for (own, other), n in counts.most_common() if own != other]
    header = ["speaker", "taken for", "times"]
    return Table("Most confused speakers", header, rows[:_MOST_CONFUSED])


def _mean(
    runs: list[Run], key: str, scale: int = 100, digits: int = 1, condition: str = ""
) -> float | None:
    values = [value for run in runs if (value := run.figures(condition).get(key)) is not None]
    return round(scale * fmean(values), digits) if values else None


def _seconds(runs: list[Run]) -> float | None:
    return None if runs[0].outside else round(fmean(run.seconds or 0 for run in runs), 2)


def _percent(share: float, digits: int = 1) -> float:
    return round(100 * share, digits)
