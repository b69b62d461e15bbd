"""`evaluate` and `report`."""

from pathlib import Path

import click

import spkid_torch
from spkid_torch.cli import common
from spkid_torch.errors import abridged, require
from spkid_torch.files import write_csv, write_json
from spkid_torch.report.runs import SYNTHETIC, read_runs

_LABELS = {
    "accuracy": "accuracy",
    "top5": "top-5",
    "eer": "EER",
    "raw_eer": "EER of the raw scores",
    "named_right": "named right",
    "named_wrong": "named wrong",
    "rejected": "called unknown",
    "strangers_accepted": "strangers accepted",
    "named_right_at_false_accept": "named right if {:g}% of these strangers pass",
}

_folder = click.Path(file_okay=False, path_type=Path)


@click.command()
@common.model
@click.argument("clips")
@click.option("--strangers", metavar="DIR", help="Recordings of people not enrolled.")
@click.option("--out", type=_folder, help="Where the plots go. [default: beside MODEL]")
@click.option(
    "--scores",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the normalised scores, which the figures come from, to this CSV file.",
)
@common.as_json
@common.false_accept
@common.channel
@common.device
def evaluate(
    model: str,
    clips: str,
    strangers: str | None,
    out: Path | None,
    scores: Path | None,
    as_json: bool,
    false_accept: float | None,
    channel: int | None,
    device: str | None,
) -> None:
    """Measure MODEL on a manifest's test rows, or on a folder with a folder a speaker."""
    from spkid_torch.report import plots

    require(
        not scores or scores.resolve() not in (Path(clips).resolve(), Path(model).resolve()),
        f"--scores {scores}: is an input; give another name",
    )
    identifier = spkid_torch.Identifier.load(model, device, channel)
    evaluation = identifier.evaluate(clips, strangers, false_accept=false_accept)
    figures = evaluation.figures
    common.complain(*evaluation.warnings, kind="Warning")
    if identifier.stored.synthetic:
        common.complain(f"this model was trained on {SYNTHETIC}", kind="Note")
    if as_json:
        common.print_json(figures)
    else:
        low, high = figures["accuracy_interval"]
        lines = {
            label.format(100 * figures["false_accept"]): f"{figures[key]:.1%}"
            for key, label in _LABELS.items()
            if figures.get(key) is not None
        }
        lines["accuracy"] += f" (95% interval {low:.1%} to {high:.1%})"
        if figures["min_dcf"] is not None:
            lines["minDCF"] = f"{figures['min_dcf']:.3f}"
        if figures["raw_eer"] == figures["eer"]:
            lines.pop(_LABELS["raw_eer"], None)
        lines["scores"] = f"normalised: {figures['normalisation']}"
        if figures["threshold"] is None:
            lines["threshold"] = "none: the model picks among a closed set"
        title = f"{figures['clips']} clips, {figures['speakers']} speakers"
        common.print_table([title, ""], list(lines.items()))
    if scores:
        rows = zip(evaluation.clips, evaluation.scores.tolist(), strict=True)
        write_csv(scores, ["path", "speaker", *identifier.speakers], [[*a, *b] for a, b in rows])
    out = out or Path(model).with_name(f"{Path(model).stem}-evaluation")
    write_json(out / "evaluation.json", figures)
    plots.save(plots.cmc(evaluation.cumulative_match), out / "cmc.png")
    if evaluation.tradeoff:
        plots.save(plots.det(evaluation.tradeoff), out / "det.png")
    click.echo(f"The DET and CMC plots are in {out}", err=as_json)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=_folder, help="Where report.csv and report.html go. [default: FOLDER]")
@common.as_json
def report(folder: Path, out: Path | None, as_json: bool) -> None:
    """Compare the runs of a sweep: a table here, and a CSV file and an HTML page."""
    from spkid_torch.report.page import write_page
    from spkid_torch.report.sweep import Sweep

    runs, unfinished = read_runs(folder)
    sweep, out = Sweep(runs), out or folder
    table = sweep.table()
    write_csv(out / "report.csv", table.header, table.rows)
    write_page(sweep, folder.resolve().name, unfinished, out / "report.html")
    if as_json:
        for row in table.rows:
            common.print_json(dict(zip(table.header, row, strict=True)))
        return
    common.print_table(table.header[:-2], [row[:-2] for row in table.rows])
    if len(sweep.methods) > 1:
        means = [sweep.means()] if len(runs) > len(sweep.methods) else []
        for title, header, rows in (*means, sweep.comparisons()):
            click.echo(f"\n{title}")
            common.print_table(header, rows)
    if verdict := sweep.verdict():
        click.echo(f"\n{verdict}")
    if sweep.synthetic:
        click.echo(f"\nThese runs include {SYNTHETIC}.")
    if unfinished:
        common.complain(f"unfinished or untested: {abridged(unfinished)}", kind="Warning")
    click.echo(f"\n{out / 'report.csv'}\n{out / 'report.html'}")
