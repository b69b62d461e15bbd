"""A sweep's tables as CSV and LaTeX, and its figures as PDF."""

import re
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from spkid_torch.files import atomic, write_csv
from spkid_torch.report import plots, tables
from spkid_torch.report.sweep import Sweep
from spkid_torch.report.tables import Table

_SPECIAL = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_SPECIAL |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"}
_ESCAPES = str.maketrans(_SPECIAL | {each: f"\\{each}" for each in "&%$#_{}"})


def write_files(sweep: Sweep, figures: Mapping[str, Figure], folder: Path) -> None:
    for table in (each for each in tables.of_sweep(sweep) if each.rows):
        name = _file_name(table.title)
        write_csv(folder / f"{name}.csv", table.header, table.rows)
        with atomic(folder / f"{name}.tex", "w") as file:
            file.write(latex(table))
    for title, figure in figures.items():
        plots.save(figure, folder / f"{_file_name(title)}.pdf")


def latex(table: Table) -> str:
    """A `tabular` that needs the booktabs package."""
    sides = "".join(
        "l" if any(isinstance(c, str) for c in col) else "r"
        for col in zip(*table.rows, strict=True)
    )
    header, *rows = (
        " & ".join(("--" if cell is None else str(cell)).translate(_ESCAPES) for cell in row)
        + r" \\"
        for row in (table.header, *table.rows)
    )
    lines = [
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
    ]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _file_name(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower())
