"""The options and the ways of printing that commands share."""

import json
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from spkid_torch.identifier import Identifier

_BYTES_FOR_NUMBA = 8 << 20  # With less audio, torch has finished before Numba has loaded.

REJECTED, FAILED, INTERRUPTED = 1, 2, 130
"""Exit statuses."""

model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, an object a line.")
device = click.option("--device", help="cpu or cuda. [default: cuda where it is present]")
channel = click.option("--channel", type=int, help="Use one channel, from 0. [default: mix them]")
optional_model = click.option(
    "--model", metavar="FILE", help="[default: a new one, with nobody enrolled]"
)
per_channel = click.option("--per-channel", is_flag=True, help="Treat each channel by itself.")
false_accept = click.option(
    "--false-accept",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="The share of strangers to accept. [default: the model's, at first 0.05]",
)


def backend_for(
    identifier: "Identifier", audio: Sequence[str], most: int = _BYTES_FOR_NUMBA
) -> AbstractContextManager[None]:
    """A command knows all its work, so a short one need not load Numba for any of it."""
    from spkid_torch import kernels

    size = 0
    for given in map(Path, audio):
        if given.suffix.lower() in (".csv", ".tsv"):  # A manifest may list any amount.
            return nullcontext()
        inside = (Path(at, name) for at, _, names in os.walk(given) for name in names)
        for file in chain([given], inside):
            with suppress(OSError):  # Reading it will say what is wrong.
                size += file.stat().st_size
            if size > most:
                return nullcontext()
    return kernels.use("torch") if identifier.device.type == "cpu" else nullcontext()


def loaded_or_new(model: str | None, device: str | None, channel: int | None) -> "Identifier":
    from spkid_torch.identifier import Identifier

    if model:
        return Identifier.load(model, device, channel)
    return Identifier.create(None, device, channel)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def place(path: str, channel: int | None) -> str:
    return click.format_filename(path) + ("" if channel is None else f" (channel {channel})")


def changed(
    what: str, model: str, identifier: "Identifier", notes: Sequence[str], as_json: bool
) -> None:
    complain(*notes, kind="Note")
    if as_json:
        print_json({"path": model, "speakers": identifier.speakers, "notes": notes})
    else:
        click.echo(f"{what} {model} has {counted(len(identifier.speakers), 'speaker')}.")


def wrote(path: Path, as_json: bool) -> None:
    click.echo(json.dumps({"path": str(path)}) if as_json else click.format_filename(path))


def complain(*messages: object, kind: str = "Error") -> None:
    for message in messages:
        click.echo(f"{kind}: {message}", err=True)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Text to the left and numbers to the right."""
    cells = [header, *([("" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [
        "<" if any(isinstance(row[i], str) for row in rows) else ">" for i in range(len(header))
    ]
    for row in cells:
        line = "  ".join(f"{c:{s}{w}}" for c, s, w in zip(row, sides, widths, strict=True))
        click.echo(line.rstrip())
