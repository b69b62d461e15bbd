"""`identify` and `verify`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import spkid_torch
from spkid_torch.cli import common, labels
from spkid_torch.cli.meetings import print_turns
from spkid_torch.errors import AudioError
from spkid_torch.report.runs import SYNTHETIC

if TYPE_CHECKING:
    from spkid_torch.decisions import Match
    from spkid_torch.identifier import Identifier

_FILES_AT_ONCE = 512  # So that answers appear while a long list is still being read.


@click.command()
@common.model
@click.argument("audio", nargs=-1, required=True)
@common.as_json
@click.option("--top", type=click.IntRange(1), default=5, show_default=True, help="Candidates.")
@click.option("--timeline", is_flag=True, help="Tell who speaks when.")
@click.option("--rttm", is_flag=True, help="Print the timeline as RTTM.")
@click.option("--exhaustive", is_flag=True, help="Score every speaker in full, without pruning.")
@common.per_channel
@common.false_accept
@common.channel
@common.device
@click.pass_context
def identify(
    context: click.Context,
    model: str,
    audio: tuple[str, ...],
    as_json: bool,
    top: int,
    timeline: bool,
    rttm: bool,
    exhaustive: bool,
    per_channel: bool,
    false_accept: float | None,
    channel: int | None,
    device: str | None,
) -> None:
    """Name the speaker of each file, or of each recording in a folder.

    A file that cannot be judged does not stop the others, and makes the exit status 2.
    """
    from spkid_torch.audio.decoding import name_of
    from spkid_torch.corpora.sources import as_sources

    if as_json and rttm:
        raise click.UsageError("give --json or --rttm, not both")
    identifier = spkid_torch.Identifier.load(model, device, channel)
    _print_caveats(identifier, false_accept)
    context.with_resource(common.backend_for(identifier, audio))
    sources, names, failed = as_sources(audio), labels.names(identifier.speakers), False
    if timeline or rttm:
        paths = list(map(name_of, sources))
        ids = labels.rttm_files(paths)
        for source, path in zip(sources, paths, strict=True):
            try:
                turns = identifier.timeline(
                    [source], per_channel=per_channel, false_accept=false_accept
                )
                print_turns(
                    path, turns, "json" * as_json + "rttm" * rttm, ids[path], identifier.speakers
                )
            except AudioError as error:
                failed = _print_error(path, str(error), as_json)
    else:
        for at in range(0, len(sources), _FILES_AT_ONCE):
            batch = sources[at : at + _FILES_AT_ONCE]
            for match in identifier.identify(
                batch,
                top=top,
                false_accept=false_accept,
                prune=not exhaustive,
                per_channel=per_channel,
            ):
                if match.error:
                    failed = _print_error(match.path, match.error, as_json, match.channel)
                else:
                    _print_match(match, names, as_json)
    context.exit(common.FAILED if failed else 0)


@click.command()
@common.model
@click.argument("name")
@click.argument("audio")
@common.as_json
@common.false_accept
@common.channel
@common.device
@click.pass_context
def verify(
    context: click.Context,
    model: str,
    name: str,
    audio: str,
    as_json: bool,
    false_accept: float | None,
    channel: int | None,
    device: str | None,
) -> None:
    """Tell whether a recording is of the named speaker.

    The exit status is 0 to accept, 1 to reject and 2 for an error.
    """
    identifier = spkid_torch.Identifier.load(model, device, channel)
    with common.backend_for(identifier, [audio]):
        verdict = identifier.verify(name, audio, false_accept=false_accept)
    _print_caveats(identifier, false_accept)
    if as_json:
        common.print_json({"path": audio, "speaker": name, **asdict(verdict)})
    else:
        word = "accept" if verdict else "reject"
        click.echo(f"{word}: score {verdict.score:.2f}, threshold {verdict.threshold:.2f}")
    context.exit(0 if verdict else common.REJECTED)


def _print_caveats(identifier: "Identifier", false_accept: float | None) -> None:
    if identifier.threshold(false_accept) is None:
        common.complain(
            f"this model picks among a closed set of {len(identifier.speakers)}, so a stranger"
            " gets a name too; spkid calibrate gives it a threshold",
            kind="Note",
        )
    elif not identifier.model.independent:
        common.complain(
            "this model's threshold is on a speaker's lead over the next five", kind="Note"
        )
    if identifier.stored.synthetic:
        common.complain(f"this model was trained on {SYNTHETIC}", kind="Note")


def _print_error(path: str, error: str, as_json: bool, channel: int | None = None) -> bool:
    if as_json:
        common.print_json(
            {"path": path, "error": error} | ({} if channel is None else {"channel": channel})
        )
    else:
        common.complain(error if channel is None else f"channel {channel} of {error}")
    return True


def _print_match(match: "Match", names: labels.Names, as_json: bool) -> None:
    if as_json:
        candidates = [each._asdict() for each in match.candidates]
        fields: dict[str, Any] = {"path": match.path, "speaker": match.speaker}
        judged = {"threshold": match.threshold, "probability": match.probability}
        fields |= {} if match.channel is None else {"channel": match.channel}
        judged |= {"several_voices": match.several_voices}
        common.print_json({**fields, "score": match.score, **judged, "candidates": candidates})
    else:
        ranking = ", ".join(f"{names[name]} {score:.2f}" for name, score in match.candidates)
        place = common.place(match.path, match.channel)
        flag = "  [several voices]" * match.several_voices
        click.echo(f"{place}: {names[match.speaker]}  ({ranking}){flag}")
