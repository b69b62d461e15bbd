"""A sweep as one HTML page that needs no other file."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from spkid_torch.files import atomic
from spkid_torch.report import plots, tables
from spkid_torch.report.runs import SYNTHETIC
from spkid_torch.report.sweep import Sweep


def write_page(
    sweep: Sweep, figures: Mapping[str, Figure], title: str, unfinished: list[Path], path: Path
) -> None:
    def inline(figure: Figure) -> str:
        return f"data:image/svg+xml;base64,{b64encode(plots.encoded(figure, 'svg')).decode()}"

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    page = environment.get_template("page.html").render(
        title=title,
        sweep=sweep,
        tables=tables,
        warning=SYNTHETIC if sweep.synthetic else None,
        unfinished=unfinished,
        figures={title: inline(figure) for title, figure in figures.items()},
    )
    with atomic(path, "w") as file:
        file.write(page)
