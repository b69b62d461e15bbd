"""Figures. None uses pyplot, so none needs a screen or leaves state behind."""

import io
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from torch import Tensor

from spkid_torch.evaluation.metrics import Tradeoff
from spkid_torch.files import atomic
from spkid_torch.report.sweep import (
    SECONDS,
    Sweep,
    grouped,
    matched,
    pooled,
    shape_of,
    sortable,
)

_SYMBOLS = {"model.alpha": "α", "model.eta": "η"}
_MARKERS = "osD^vP*X"
_MOST_CONFUSED = 20
_DET_PERCENTS = np.array([0.1, 0.5, 1, 2, 5, 10, 20, 40])

# A name in a script that the font lacks shows as boxes, which says enough.
warnings.filterwarnings("ignore", "Glyph .* missing from font")


def encoded(figure: Figure, kind: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, dpi=130)
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file:
        file.write(encoded(figure, path.suffix[1:]))


def pixels(figure: Figure) -> np.ndarray:
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def _axes(
    synthetic: bool = False, size: tuple[float, float] = (6, 3.8), **labels: str
) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.add_subplot()
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    if synthetic:
        axes.set_title("synthetic voices", loc="right", color="firebrick")
    return figure, axes


def confusion(counts: Counter[tuple[str, str]], synthetic: bool) -> Figure:
    """The confusion matrix of the speakers who are in the most errors."""
    errors = Counter(dict.fromkeys((own for own, _ in counts), 0))
    for (own, named), count in counts.items():
        errors.update({own: count, named: count} if own != named else {})
    names = sorted(name for name, _ in errors.most_common(_MOST_CONFUSED))
    matrix = np.array([[counts[own, named] for named in names] for own in names])
    figure, axes = _axes(synthetic, (7, 6.5), xlabel="named as", ylabel="speaker")
    # Every job draws this, and ticks, images and a layout engine would double its time.
    labels, count, limit = [name[:20] for name in names], len(names), 1.5 * matrix.max()
    margin = 0.03 + 0.0125 * max(map(len, labels))
    figure.set_layout_engine(None)
    figure.subplots_adjust(margin + 0.03, margin + 0.03, 0.98, 0.94)
    axes.xaxis.set_label_coords(0.5 + margin / 2, 0.03, figure.transFigure)
    axes.yaxis.set_label_coords(0.03, 0.5 + margin / 2, figure.transFigure)
    axes.set(xticks=[], yticks=[], xlim=(0, count), ylim=(count, 0))
    axes.pcolormesh(np.where(np.eye(count), matrix, -matrix), cmap="RdBu", vmin=-limit, vmax=limit)
    text = partial(axes.text, ha="center", va="center", size=8, parse_math=False)
    for row, column in np.argwhere(matrix):
        text(column + 0.5, row + 0.5, matrix[row, column])
    for place, label in enumerate(labels):
        text(place + 0.5, 1.01 * count, label, va="top", rotation=90)
        text(-0.01 * count, place + 0.5, label, ha="right")
    axes.set_title(f"the {len(names)} most confused of {len(errors)} speakers", loc="left")
    return figure


def heat_maps(sweep: Sweep) -> Figure:
    """Accuracy by S and D, a map a method, all on one colour scale."""
    cells = {
        (method, *shape): group
        for method, runs in sweep.methods.items()
        for shape, group in grouped(runs, shape_of).items()
    }
    means = {cell: 100 * fmean(run.accuracy for run in runs) for cell, runs in cells.items()}
    sizes, dims = (sorted({cell[axis] for cell in cells}) for axis in (1, 2))
    columns = min(len(sweep.methods), max(1, 16 // (len(dims) + 1)), 4)
    rows = -(-len(sweep.methods) // columns)
    size = columns * (0.9 + 0.55 * max(len(dims), 2)), rows * (0.95 + 0.38 * len(sizes))
    figure = Figure(size, layout="constrained")
    # Errors on a log scale, since the differences that matter are those near 100%.
    shade = {cell: -np.log(100.5 - mean) for cell, mean in means.items()}
    low, high = min(shade.values()) - 0.1, max(shade.values())
    for place, method in enumerate(sweep.methods, 1):
        axes = figure.add_subplot(rows, columns, place, xlabel="D", ylabel="S")
        grid = [[shade.get((method, s, d), np.nan) for d in dims] for s in sizes]
        axes.imshow(grid, "Blues", aspect="auto", vmin=low, vmax=high)
        for cell in (cell for cell in cells if cell[0] == method):
            colour = "white" if shade[cell] > low + 0.6 * (high - low) else "black"
            spot = dims.index(cell[2]), sizes.index(cell[1])
            axes.text(*spot, f"{means[cell]:.1f}", ha="center", va="center", color=colour, size=9)
        axes.set_xticks(range(len(dims)), map(str, dims))
        axes.set_yticks(range(len(sizes)), map(str, sizes))
        axes.set_title(method, parse_math=False)
    return figure


def curve(sweep: Sweep, key: str) -> Figure:
    """Accuracy over one setting, with 95% intervals."""
    figure, axes = _axes(sweep.synthetic, xlabel=_SYMBOLS.get(key, key), ylabel="accuracy %")
    values = sorted({run.settings[key] for run in sweep.runs if key in run.settings}, key=sortable)
    for place, (method, runs) in enumerate(sweep.methods.items()):
        groups = grouped(runs, lambda run: run.settings.get(key, ...))
        if ... in groups:  # The method has no such setting, and is the line to beat.
            axes.axhline(100 * pooled(runs)[0], color=f"C{place}", ls="--", label=method)
            continue
        spots = np.array([spot for spot, value in enumerate(values) if value in groups])
        mean, low, high = 100 * np.array([pooled(groups[values[spot]]) for spot in spots]).T
        shift = 0.04 * (place - (len(sweep.methods) - 1) / 2)
        bars = np.abs([mean - low, high - mean])
        axes.errorbar(spots + shift, mean, bars, capsize=3, label=method, **_style(place))
    labels = [str(value)[-18:] for value in values]
    axes.set_xticks(range(len(values)), labels, parse_math=False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def intervals(sweep: Sweep) -> Figure:
    figure, axes = _axes(sweep.synthetic, xlabel="mean accuracy %, with its 95% interval")
    for place, runs in enumerate(matched(sweep.methods).values()):
        mean, low, high = 100 * np.array(pooled(runs))
        axes.errorbar(
            mean, place, xerr=np.abs([[mean - low], [high - mean]]), capsize=3, **_style(place)
        )
    axes.set_yticks(range(len(sweep.methods)), sweep.methods, parse_math=False)
    axes.set_ylim(-0.6, len(sweep.methods) - 0.4)
    return figure


def time_against_accuracy(sweep: Sweep) -> Figure:
    figure, axes = _axes(sweep.synthetic, xlabel=SECONDS, ylabel="accuracy %", xscale="log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    for place, (method, runs) in enumerate(sweep.methods.items()):
        points = [max(run.seconds, 1e-3) for run in runs], [100 * run.accuracy for run in runs]
        axes.plot(*points, ls="", alpha=0.8, label=method, **_style(place))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _style(place: int) -> dict[str, Any]:
    return {"color": f"C{place}", "marker": _MARKERS[place % len(_MARKERS)]}


def det(tradeoff: Tradeoff) -> Figure:
    """Misses against false accepts, on normal-deviate scales."""
    figure, axes = _axes(size=(5, 5), xlabel="false accepts %", ylabel="misses %", title="DET")
    deviate = np.vectorize(lambda share: NormalDist().inv_cdf(min(max(share, 1e-6), 1 - 1e-6)))
    ticks, labels = deviate(_DET_PERCENTS / 100), [f"{percent:g}" for percent in _DET_PERCENTS]
    axes.plot(deviate(tradeoff.false_accepts.numpy()), deviate(tradeoff.misses.numpy()))
    equal = tradeoff.equal_error_rate()
    axes.plot(deviate(equal), deviate(equal), "o", label=f"EER {equal:.1%}")
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlim=(ticks[0] - 0.2, 0), ylim=(ticks[0] - 0.2, 0))
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def cmc(shares: Tensor) -> Figure:
    figure, axes = _axes(xlabel="rank", ylabel="clips whose speaker is within it %", title="CMC")
    shown = 100 * shares[:30].numpy()
    axes.plot(range(1, len(shown) + 1), shown, marker=".")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    return figure
