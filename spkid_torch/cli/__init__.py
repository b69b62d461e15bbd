"""The `spkid` commands: parse, call, print. Each imports torch only once it runs."""

import io
import sys
from typing import Any

import click

from spkid_torch.cli import doctor, manage, measure, recognise
from spkid_torch.cli.common import FAILED, complain
from spkid_torch.errors import SpkidError, explained


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # For paths that are not UTF-8.
        try:
            with explained():
                return super().invoke(ctx)
        except SpkidError as error:
            complain(*error.lines)
            ctx.exit(FAILED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spkid_torch")
def main() -> None:
    """Enrol voices and name them. To train and sweep models, see spkid-train."""


for _command in (
    recognise.identify,
    recognise.verify,
    manage.enroll,
    manage.remove,
    manage.calibrate,
    manage.info,
    manage.download,
    measure.evaluate,
    measure.report,
    doctor.doctor,
):
    main.add_command(_command)
