"""The options and the ways of printing that commands share."""

import json
from collections.abc import Sequence
from typing import Any

import click

REJECTED, FAILED = 1, 2
"""Exit statuses."""

model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, an object a line.")
device = click.option("--device", help="cpu or cuda. [default: cuda where it is present]")
channel = click.option("--channel", type=int, help="Use one channel, from 0. [default: mix them]")
false_accept = click.option(
    "--false-accept",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="The share of strangers to accept. [default: the model's, at first 0.05]",
)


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
