"""`diarize` and `listen`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import click

import spkid_torch
from spkid_torch.cli import common, labels
from spkid_torch.errors import require

if TYPE_CHECKING:
    from spkid_torch.diarization import Turn
    from spkid_torch.streaming import Event


@click.command()
@click.argument("audio")
@common.optional_model
@click.option("--speakers", type=click.IntRange(1, 200), help="How many speak, if you know.")
@common.as_json
@click.option("--rttm", is_flag=True, help="Print RTTM.")
@click.option("--srt", is_flag=True, help="Print subtitles that name the speaker.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a page with a player.",
)
@click.option(
    "--enroll",
    "guests",
    multiple=True,
    metavar="GUEST=NAME",
    help="Add a guest to the --model, as in guest-1=Ada.",
)
@common.per_channel
@common.false_accept
@common.channel
@common.device
def diarize(
    audio: str,
    model: str | None,
    speakers: int | None,
    as_json: bool,
    rttm: bool,
    srt: bool,
    html: Path | None,
    guests: tuple[str, ...],
    per_channel: bool,
    false_accept: float | None,
    channel: int | None,
    device: str | None,
) -> None:
    """Tell who speaks when. With a --model its people are named, and all others are guests."""
    from spkid_torch.audio.decoding import name_of
    from spkid_torch.corpora.sources import as_sources

    if as_json + rttm + srt > 1:
        raise click.UsageError("give one of --json, --rttm and --srt")
    if guests and not (model and all("=" in each for each in guests)):
        raise click.UsageError("give --enroll GUEST=NAME with a --model")
    require(not html or html.suffix.lower() in (".html", ".htm"), f"--html {html}: must end .html")
    sources, editing = as_sources(audio), spkid_torch.Identifier.editing
    with (
        editing(model, None, device, channel)
        if model and guests
        else nullcontext(common.loaded_or_new(model, device, channel)) as identifier,
        common.backend_for(identifier, [audio], 1 << 20),
    ):
        turns = identifier.diarize(
            sources, speakers=speakers, per_channel=per_channel, false_accept=false_accept
        )
        for guest, _, name in (each.partition("=") for each in guests):
            own = [turn for turn in turns if turn.guest and turn.speaker == guest]
            require(bool(own), f"{guest}: is no guest in {audio}; diarize without --enroll first")
            common.complain(*identifier.enroll_turns(name, sources, own).warnings, kind="Warning")
            common.complain(f"enrolled {guest} as {name}", kind="Note")
    if speakers and (found := len({turn.speaker for turn in turns})) < speakers:
        common.complain(f"only {common.counted(found, 'voice')} could be told apart", kind="Note")
    path = name_of(sources[0])
    print_turns(
        path,
        turns,
        "json" * as_json + "rttm" * rttm + "srt" * srt,
        labels.rttm_files([path])[path],
        identifier.speakers,
    )
    if html:
        from spkid_torch.diarization.page import write_page

        write_page(turns, sources[0], html)


def print_turns(
    path: str, turns: Sequence["Turn"], form: str, rttm_id: str, enrolled: Sequence[str]
) -> None:
    """`form` is json, rttm, srt or, for plain text, empty."""
    if form == "json":
        common.print_json({"path": path, "turns": list(map(asdict, turns))})
        return
    speakers = sorted({*enrolled, *(turn.speaker for turn in turns if turn.speaker)})
    names = labels.rttm_names(speakers) if form == "rttm" else labels.names(speakers)
    for number, turn in enumerate(turns, 1):
        name = names[turn.speaker]
        if form == "rttm":
            times = f"{turn.start:.2f} {turn.end - turn.start:.2f}"
            click.echo(
                f"SPEAKER {rttm_id} {1 + (turn.channel or 0)} {times} <NA> <NA> {name} <NA> <NA>"
            )
        elif form == "srt":
            click.echo(
                f"{number}\n{_clock(turn.start)} --> {_clock(turn.end)}\n{escape(name, False)}\n"
            )
        else:
            place = common.place(path, turn.channel)
            click.echo(f"{place}: {turn.start:8.2f} {turn.end:8.2f}  {name}")


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return (
        f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
    )


@click.command()
@common.model
@click.option("--rate", default=16000, show_default=True, help="The input's sample rate.")
@common.as_json
@common.false_accept
@common.device
def listen(
    model: str, rate: int, as_json: bool, false_accept: float | None, device: str | None
) -> None:
    """Name whoever speaks in 16-bit mono PCM on standard input, as it arrives.

    For example: arecord -f S16_LE -r 16000 -t raw | spkid listen MODEL
    """
    import torch

    from spkid_torch.audio import encoded

    require(not sys.stdin.isatty(), "listen reads audio from standard input; pipe some in")
    torch.set_num_threads(1)  # A second would only spin between windows.
    identifier = spkid_torch.Identifier.load(model, device)
    stream = identifier.stream(rate, false_accept=false_accept)
    names = labels.names(identifier.speakers)
    shown, event = None, None

    def events() -> Iterator["Event"]:
        with suppress(KeyboardInterrupt):
            chunk = sys.stdin.buffer.read(1024)
            require(
                not encoded.read(chunk).has_header(),
                "the input is a file with a header; pipe raw 16-bit PCM, or use spkid diarize",
            )
            while chunk:
                yield from stream.feed(chunk)
                chunk = sys.stdin.buffer.read1(1 << 16)  # type: ignore[union-attr]
        yield from stream.close()

    for event in events():
        if as_json:
            common.print_json(asdict(event))
        elif shown != (shown := (event.start, event.speaker, event.final)):
            end = f"{event.end:8.2f}" if event.final else "     ..."
            click.echo(f"{event.start:8.2f} {end}  {names[event.speaker]}")
    if event is None:
        common.complain("the input held no speech; check --rate and the microphone", kind="Note")
