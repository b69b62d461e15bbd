"""`evaluate`, `trials` and `report`."""

import re
from pathlib import Path

import click

import spkid_torch
from spkid_torch.cli import common
from spkid_torch.errors import abridged, require
from spkid_torch.files import atomic, write_csv, write_json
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

# How the files that these commands write begin. A manifest has a header much like the first.
_SCORE_TABLE = re.compile(rb"path,speaker,(?!.*\b(session|split|start|end)\b).*\n.*,-?\d+\.\d+")
_TRIAL_SCORES = re.compile(rb"\S+ \S+ -?\d+\.\d+\n")


def _refuse_to_replace(out: Path, option: str, own: re.Pattern[bytes], given: str) -> None:
    """Only an earlier result may be written over: never a list, a model or a recording."""
    require(out.resolve() != Path(given).resolve(), f"{option} {out}: is an input; name another")
    if out.is_file():
        with out.open("rb") as file:
            start = file.read(1 << 20)
        require(
            not start or bool(own.match(start)), f"{option} {out}: holds no scores; name another"
        )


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
@click.option("--skip-bad", is_flag=True, help="Leave unusable clips out, and list them.")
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
    skip_bad: bool,
    as_json: bool,
    false_accept: float | None,
    channel: int | None,
    device: str | None,
) -> None:
    """Measure MODEL on a manifest's test rows, or on a folder with a folder a speaker."""
    from spkid_torch.report import plots

    if scores:
        _refuse_to_replace(scores, "--scores", _SCORE_TABLE, clips)
    identifier = spkid_torch.Identifier.load(model, device, channel)
    evaluation = identifier.evaluate(clips, strangers, false_accept=false_accept, skip_bad=skip_bad)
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
    if evaluation.det_curve:
        plots.save(plots.det({"": evaluation.det_curve}), out / "det.png")
    click.echo(f"The DET and CMC plots are in {out}", err=as_json)


@click.command()
@common.model
@click.argument("listed", metavar="LIST")
@click.option(
    "--root", default=".", metavar="DIR", help="The audio's folder, or a Kaldi data folder."
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the scores go. [default: LIST.scores, in the working folder]",
)
@common.as_json
@common.channel
@common.device
def trials(
    model: str,
    listed: str,
    root: str,
    out: Path | None,
    as_json: bool,
    channel: int | None,
    device: str | None,
) -> None:
    """Score a VoxCeleb or Kaldi list of verification trials with MODEL's encoder."""
    out = out or Path(f"{Path(listed).name}.scores")
    _refuse_to_replace(out, "--out", _TRIAL_SCORES, listed)
    found = spkid_torch.Identifier.load(model, device, channel).trials(listed, root)
    with atomic(out) as file:
        for (enrolled, test, _), score in zip(found.trials, found.scores.tolist(), strict=True):
            file.write(f"{enrolled} {test} {score:.5f}\n".encode(errors="surrogateescape"))
    if as_json:
        common.print_json(found.figures | {"path": str(out)})
        return
    forms = {
        "eer": "EER {:.2%}",
        "min_dcf": "minDCF {:.3f}",
        "cllr": "Cllr {:.3f}",
        "min_cllr": "minCllr {:.3f}",
    }
    known = [
        form.format(found.figures[key])
        for key, form in forms.items()
        if found.figures[key] is not None
    ]
    click.echo(", ".join([common.counted(len(found.trials), "trial"), *known]) + f"\n{out}")


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=_folder, help="Where the report's files go. [default: FOLDER]")
@click.option(
    "--system",
    "systems",
    multiple=True,
    metavar="NAME=FILE",
    help="Add another system's scores, in the form of evaluate --scores.",
)
@common.as_json
def report(folder: Path, out: Path | None, systems: tuple[str, ...], as_json: bool) -> None:
    """Compare the runs of a sweep: here, in an HTML page, and as CSV, LaTeX and PDF files."""
    from spkid_torch.report import paper, plots, tables
    from spkid_torch.report.outside import outside_run
    from spkid_torch.report.page import write_page
    from spkid_torch.report.sweep import Sweep

    runs, unfinished = read_runs(folder)
    require(all("=" in each for each in systems), "--system: give NAME=FILE")
    for name, _, file in (each.partition("=") for each in systems):
        runs.append(outside_run(name, Path(file), runs))
    sweep, out = Sweep(runs), out or folder
    table = tables.of_runs(sweep)
    write_csv(out / "report.csv", table.header, table.rows)
    write_page(
        sweep,
        figures := plots.of_sweep(sweep),
        folder.resolve().name,
        unfinished,
        out / "report.html",
    )
    paper.write_files(sweep, figures, out / "report")
    if as_json:
        for row in table.rows:
            common.print_json(dict(zip(table.header, row, strict=True)))
        return
    common.print_table(table.header[:-2], [row[:-2] for row in table.rows])
    for title, header, rows in tables.of_sweep(sweep)[len(runs) == 1 : 3]:
        if rows:
            click.echo(f"\n{title}")
            common.print_table(header, rows)
    if verdict := sweep.verdict():
        click.echo(f"\n{verdict}")
    if sweep.synthetic:
        click.echo(f"\nThese runs include {SYNTHETIC}.")
    if unfinished:
        common.complain(f"unfinished or untested: {abridged(unfinished)}", kind="Warning")
    click.echo(f"\n{out / 'report.csv'}\n{out / 'report.html'}")
