"""`enroll`, `remove`, `calibrate` and `info`."""

from dataclasses import replace
from pathlib import Path

import click

import spkid_torch
from spkid_torch.cli import common
from spkid_torch.errors import require
from spkid_torch.evaluation.runs import SYNTHETIC


@click.command()
@common.model
@click.argument("audio", nargs=-1, required=True)
@click.option("--name", help="Whose the recordings are.")
@click.option("--background", metavar="FILE", help="Build a new MODEL on this supervector model.")
@common.false_accept
@common.channel
@common.device
def enroll(
    model: str,
    audio: tuple[str, ...],
    name: str | None,
    background: str | None,
    false_accept: float | None,
    channel: int | None,
    device: str | None,
) -> None:
    """Add speakers to MODEL, creating it if need be.

    AUDIO is a folder with a folder a speaker, or a manifest, whose training rows are taken.
    With --name, it is that speaker's files and folders.
    """
    from spkid_torch.background import SHIPPED, is_under

    with spkid_torch.Identifier.editing(
        model, background or SHIPPED, device, channel
    ) as identifier:
        require(
            not background or is_under(identifier.stored, background),
            f"{model}: exists, on another background; enrol into a new file",
        )
        if name is None:
            outcomes = [identifier.enroll(Path(each)) for each in audio]
        else:
            outcomes = [identifier.enroll(name, audio)]
        if false_accept:
            identifier.threshold(false_accept)
            identifier.stored = replace(identifier.stored, false_accept=false_accept)
    for outcome in outcomes:
        common.complain(*outcome.warnings, kind="Warning")
        known = f"; {len(outcome.repeated)} were enrolled already" if outcome.repeated else ""
        whose = (
            next(iter(outcome.added))
            if len(outcome.added) == 1
            else f"{len(outcome.added)} speakers"
        )
        click.echo(f"Enrolled {_counted(outcome.added.total(), 'clip')} of {whose}{known}.")
    click.echo(f"{model} has {_counted(len(identifier.speakers), 'speaker')}.")


@click.command()
@common.model
@click.argument("names", nargs=-1, required=True)
def remove(model: str, names: tuple[str, ...]) -> None:
    """Take speakers, and all their own statistics, out of MODEL."""
    with spkid_torch.Identifier.editing(model, device="cpu") as identifier:
        notes = [note for name in names for note in identifier.remove(name)]
    common.complain(*notes, kind="Note")
    click.echo(
        f"Removed {', '.join(names)}. {model} has {_counted(len(identifier.speakers), 'speaker')}."
    )


@click.command()
@common.model
@click.option(
    "--strangers", required=True, metavar="DIR", help="Recordings of people not enrolled."
)
@common.false_accept
@common.channel
@common.device
def calibrate(
    model: str, strangers: str, false_accept: float | None, channel: int | None, device: str | None
) -> None:
    """Fit MODEL's threshold to your own strangers."""
    with spkid_torch.Identifier.editing(model, device=device, channel=channel) as identifier:
        threshold = identifier.calibrate(strangers, false_accept=false_accept)
    rate = 100 * identifier.stored.false_accept
    click.echo(
        f"The threshold is {threshold:.2f}, which accepts about {rate:g}% of such strangers."
    )


@click.command()
@common.model
@common.as_json
def info(model: str, as_json: bool) -> None:
    """Show what MODEL holds."""
    facts = spkid_torch.Identifier.load(model, "cpu").info()
    if as_json:
        common.print_json(facts)
        return
    recipe, features = facts["recipe"], facts["features"]
    click.echo(
        f"model      {recipe['name']}, S={recipe.get('size')}, format {facts['format_version']}"
    )
    click.echo(f"features   D={features['dim']} at {features['sample_rate']} Hz")
    if facts["threshold"] is not None:
        origin = "calibrated" if facts["calibrated"] else "built in"
        rate = f"{100 * facts['false_accept']:g}%"
        click.echo(f"threshold  {facts['threshold']:.2f} ({origin}), for {rate} of strangers")
    elif facts["speakers"]:
        click.echo("threshold  none: it picks among a closed set")
    if facts["synthetic"]:
        click.echo(f"speech     {SYNTHETIC}")
    click.echo(f"speakers   {len(facts['speakers'])}\n")
    common.print_table(
        ["name", "clips", "seconds"], [[*each.values()] for each in facts["speakers"]]
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
