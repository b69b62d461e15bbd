"""The `spkid` commands: parse, call, print. Each imports torch only once it runs."""

import io
import os
import signal
import sys
from traceback import walk_stack
from types import FrameType
from typing import Any

import click

from spkid_torch import garbage
from spkid_torch.cli import doctor, enrol, manage, measure, meetings, recognise
from spkid_torch.cli.common import FAILED, INTERRUPTED, complain, print_json
from spkid_torch.errors import SpkidError, explained


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # For paths that are not UTF-8.
        as_json = "--json" in ctx.args
        try:
            with explained():
                return super().invoke(ctx)
        except (SpkidError, click.UsageError) as error:
            ours = isinstance(error, SpkidError)
            if as_json:
                print_json({"error": str(error) if ours else error.format_message()})  # type: ignore[union-attr]
            if not isinstance(error, SpkidError):
                raise
            complain(*error.lines)
            ctx.exit(FAILED)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spkid_torch")
def main() -> None:
    """Enrol voices and name them. To train and sweep models, see spkid-train."""


for _command in (
    recognise.identify,
    recognise.verify,
    meetings.diarize,
    meetings.listen,
    enrol.enroll,
    manage.rename,
    manage.merge,
    manage.export,
    manage.embed,
    manage.remove,
    enrol.calibrate,
    enrol.info,
    enrol.download,
    measure.evaluate,
    measure.trials,
    measure.report,
    doctor.doctor,
):
    main.add_command(_command)


def run() -> None:
    """`main`, as a process of its own."""
    signal.signal(signal.SIGINT, _interrupt)
    garbage.collect_seldom()
    main()


def _interrupt(_: int, frame: FrameType | None) -> None:
    """Some libraries swallow an exception while they load, and go on half loaded."""
    if any("importlib" in each.f_code.co_filename for each, _ in walk_stack(frame)):
        os._exit(INTERRUPTED)
    raise KeyboardInterrupt
