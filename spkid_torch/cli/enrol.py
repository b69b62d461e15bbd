"""`enroll`, `calibrate`, `download` and `info`."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import click

import spkid_torch
from spkid_torch.cli import common
from spkid_torch.errors import abridged, require
from spkid_torch.report.runs import SYNTHETIC


@click.command()
@common.model
@click.argument("audio", nargs=-1, required=True)
@click.option("--name", help="Whose the recordings are.")
@click.option(
    "--model",
    "kind",
    type=click.Choice(["campplus", "supervector"]),
    help="What a new MODEL is. [default: campplus, where its weights can be had]",
)
@click.option("--encoder", metavar="FILE", help="Build a new MODEL on this ONNX encoder.")
@click.option("--background", metavar="FILE", help="Build a new MODEL on this supervector model.")
@click.option("--replace", "anew", is_flag=True, help="Forget these speakers' earlier audio.")
@common.as_json
@common.false_accept
@common.channel
@common.device
def enroll(
    model: str,
    audio: tuple[str, ...],
    name: str | None,
    kind: str | None,
    encoder: str | None,
    background: str | None,
    anew: bool,
    as_json: bool,
    false_accept: float | None,
    channel: int | None,
    device: str | None,
) -> None:
    """Add speakers to MODEL, creating it if need be.

    AUDIO is a folder with a folder a speaker, or a manifest, whose training rows are taken.
    With --name, it is that speaker's files and folders.
    """
    from spkid_torch.background import new, same_encoder
    from spkid_torch.corpora.folder import AUDIO_SUFFIX

    require(
        not AUDIO_SUFFIX.fullmatch(Path(model).suffix),
        f"{model}: is named as a recording; give the model file first, such as team.safetensors",
    )
    require(
        name is not None or Path(audio[0]).expanduser().exists() or not audio[1:],
        f"{audio[0]}: no such file or folder; if it is a speaker, write --name {audio[0]}",
    )
    existed = Path(model).expanduser().exists()
    empty = cache(lambda: new(kind, background, encoder))
    with (
        spkid_torch.Identifier.editing(model, empty, device, channel) as identifier,
        common.backend_for(identifier, audio),
    ):
        require(
            not (kind or background or encoder) or same_encoder(identifier.stored, empty()),
            f"{model}: exists, on another background or encoder; enrol into a new file",
        )
        if name is None:
            require(not anew or len(audio) == 1, "--replace: give one folder or manifest at a time")
            outcomes = [identifier.enroll(Path(each), replace=anew) for each in audio]
        else:
            outcomes = [identifier.enroll(name, audio, replace=anew)]
        if false_accept:
            identifier.threshold(false_accept)  # Refuses a rate that it cannot give.
            identifier.stored = replace(identifier.stored, false_accept=false_accept)
    common.complain(*(w for outcome in outcomes for w in outcome.warnings), kind="Warning")
    for outcome in outcomes:
        if as_json:
            common.print_json({"path": model, "speakers": identifier.speakers, **vars(outcome)})
            continue
        if outcome.added:
            clips = common.counted(outcome.added.total(), "clip")
            click.echo(f"Enrolled {clips} of {abridged([*outcome.added])}.")
        if outcome.repeated:
            click.echo(
                f"Passed over {common.counted(len(outcome.repeated), 'clip')} already enrolled."
            )
    if not as_json:
        verb = "has" if existed else "is new, and has"
        click.echo(f"{model} {verb} {common.counted(len(identifier.speakers), 'speaker')}.")


@click.command()
@common.model
@click.option("--strangers", metavar="DIR", help="Recordings of people who are not enrolled.")
@click.option("--reset", is_flag=True, help="Undo the calibration.")
@common.as_json
@common.false_accept
@common.channel
@common.device
def calibrate(
    model: str,
    strangers: str | None,
    reset: bool,
    as_json: bool,
    false_accept: float | None,
    channel: int | None,
    device: str | None,
) -> None:
    """Fit MODEL's threshold to your own strangers."""
    if reset == bool(strangers):
        raise click.UsageError("give either --strangers DIR or --reset")
    with (
        spkid_torch.Identifier.editing(model, device=device, channel=channel) as identifier,
        common.backend_for(identifier, [strangers] if strangers else []),
    ):
        warnings = identifier.calibrate(strangers, false_accept=false_accept)
    common.complain(*warnings, kind="Warning")
    facts = identifier.info()
    if as_json:
        kept = {key: facts[key] for key in ("threshold", "false_accept", "calibrated")}
        common.print_json({"path": model, **kept, "warnings": warnings})
    else:
        click.echo(f"Threshold: {_threshold(facts)}")


@click.command()
@common.as_json
def download(as_json: bool) -> None:
    """Fetch the CAM++ weights now, into SPKID_WEIGHTS or the cache."""
    from spkid_torch import weights

    try:
        common.wrote(weights.path(), as_json)
    except weights.WeightsError as error:
        remedy = f"fetch {weights.URL} elsewhere, and set SPKID_WEIGHTS to its folder"
        raise weights.WeightsError(f"{error}; {remedy}") from error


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
    size = f", S={recipe['size']}" if "size" in recipe else ""
    click.echo(f"model      {recipe['name']}{size}, format {facts['format_version']}")
    click.echo(f"features   D={features['dim']} at {features['sample_rate']} Hz")
    if facts["speakers"]:
        click.echo(f"threshold  {_threshold(facts)}")
    if facts["synthetic"]:
        click.echo(f"speech     {SYNTHETIC}")
    click.echo(f"speakers   {len(facts['speakers'])}\n")
    common.print_table(
        ["name", "clips", "seconds"], [[*each.values()][:3] for each in facts["speakers"]]
    )
    if facts["others"]:
        click.echo(f"\nIn the background, but not enrolled: {', '.join(facts['others'])}")


def _threshold(facts: dict[str, Any]) -> str:
    if facts["threshold"] is None:
        return "none, so it picks among a closed set"
    origin = "calibrated" if facts["calibrated"] else "built in"
    return f"{facts['threshold']:.2f} ({origin}), for {100 * facts['false_accept']:g}% of strangers"
