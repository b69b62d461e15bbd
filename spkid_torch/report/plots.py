"""Figures. None uses pyplot, so none needs a screen or leaves state behind."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from spkid_torch.evaluation.metrics import DetCurve
from spkid_torch.files import atomic
from spkid_torch.report.sweep import Sweep, grouped, pooled, shape_of, sortable
from spkid_torch.report.tables import SECONDS

_SYMBOLS = {"model.alpha": "α", "model.eta": "η"}
_MARKERS = "osD^vP*X"
_MOST_CONFUSED = 20
_DET_PERCENTS = np.array([0.1, 0.5, 1, 2, 5, 10, 20, 40])


@contextmanager
def _drawing() -> Iterator[None]:
    """A name in a script that the font lacks shows as boxes, which says enough."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@_drawing()
def encoded(figure: Figure, kind: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, dpi=130)
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file:
        file.write(encoded(figure, path.suffix[1:]))


@_drawing()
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


def of_sweep(sweep: Sweep) -> dict[str, Figure]:
    """All its figures, by title."""
    figures = {"Accuracy": intervals(sweep), "Time against accuracy": time_against_accuracy(sweep)}
    curves = {name: runs[0].det_curve for name, runs in sweep.compared.items()}
    if curves := {name: each for name, each in curves.items() if each}:
        figures["DET curves"] = det(curves)
    if any(len(set(map(shape_of, runs))) > 1 for runs in sweep.methods.values()):
        figures["Accuracy by S and D"] = heat_maps(sweep)
    swept = [key for key in sweep.swept if key not in ("seed", "split.fold")]
    for key in swept:
        # The conditions' settings show in the copies of the test clips, not in the clean ones.
        names = sweep.tested[1:] if key.startswith("conditions.") else []
        figures |= {f"Accuracy over {key}, {name}": curve(sweep, key, name) for name in names}
        figures |= {} if names else {f"Accuracy over {key}": curve(sweep, key)}
    return figures


def heat_maps(sweep: Sweep) -> Figure:
    """Accuracy by S and D: a map a method, of the values that it ran, all on one colour scale."""
    maps = {
        method: {
            shape: 100 * fmean(r.accuracy for r in own)
            for shape, own in grouped(runs, shape_of).items()
        }
        for method, runs in sweep.methods.items()
    }
    axes_of = {
        m: [sorted({shape[axis] for shape in own}) for axis in (0, 1)] for m, own in maps.items()
    }
    high, wide = (max(len(each[axis]) for each in axes_of.values()) for axis in (0, 1))
    columns = min(len(maps), max(1, 16 // (wide + 1)), 4)
    rows = -(-len(maps) // columns)
    size = 1 + columns * (0.9 + 0.55 * max(wide, 2)), max(rows * (0.95 + 0.38 * high), 2.2)
    figure = Figure(size, layout="constrained")
    # Errors on a log scale, since the differences that matter are those near 100%.
    errors = [100.5 - mean for own in maps.values() for mean in own.values()]
    scale = LogNorm(min(errors), 1.1 * max(errors))
    for place, (method, (sizes, dims)) in enumerate(axes_of.items(), 1):
        axes = figure.add_subplot(rows, columns, place, xlabel="D", ylabel="S")
        grid = [[100.5 - maps[method].get((s, d), np.nan) for d in dims] for s in sizes]
        image = axes.imshow(grid, "Blues_r", scale, aspect="auto")
        for (s, d), mean in maps[method].items():
            colour = "white" if scale(100.5 - mean) < 0.4 else "black"
            spot = dims.index(d), sizes.index(s)
            axes.text(*spot, f"{mean:.1f}", ha="center", va="center", color=colour, size=9)
        axes.set_xticks(range(len(dims)), map(str, dims))
        axes.set_yticks(range(len(sizes)), [str(each or "") for each in sizes])
        axes.set_title(method, parse_math=False)
    bar = figure.colorbar(image, ax=figure.axes, label="accuracy %")
    ticks = np.geomspace(min(errors), max(errors), 5)
    bar.set_ticks(ticks.tolist(), labels=[f"{100.5 - each:.1f}" for each in ticks])
    bar.ax.minorticks_off()
    bar.ax.invert_yaxis()
    return figure


def curve(sweep: Sweep, key: str, condition: str = "") -> Figure:
    """Accuracy over one setting: a panel for each method that has several values of it."""
    panels = {
        m: grouped(runs, lambda run: run.settings.get(key)) for m, runs in sweep.methods.items()
    }
    panels = {method: groups for method, groups in panels.items() if len(groups) > 1}
    columns = min(len(panels), 3)
    figure = Figure((3.6 * columns, 2.8 * -(-len(panels) // columns)), layout="constrained")
    for place, (method, groups) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(
            -(-len(panels) // columns), columns, place, sharey=next(iter(figure.axes), None)
        )
        values, style = sorted(groups, key=sortable), _style(list(sweep.methods).index(method))
        mean, low, high = 100 * np.array([pooled(groups[value], condition) for value in values]).T
        axes.plot(mean, **style)
        axes.fill_between(range(len(values)), low, high, color=style["color"], alpha=0.15, lw=0)
        axes.set_xticks(range(len(values)), [_brief(each) for each in values], parse_math=False)
        axes.set(xlabel=_SYMBOLS.get(key, key), ylabel="accuracy %")
        axes.set_title(method + " (synthetic)" * sweep.synthetic, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)[-12:]


def intervals(sweep: Sweep) -> Figure:
    figure, axes = _axes(sweep.synthetic, xlabel="accuracy %, with its 95% interval")
    for place, runs in enumerate(sweep.compared.values()):
        mean, low, high = 100 * np.array(pooled(runs))
        axes.errorbar(
            mean, place, xerr=np.abs([[mean - low], [high - mean]]), capsize=3, **_style(place)
        )
    axes.set_yticks(range(len(sweep.methods)), sweep.methods, parse_math=False)
    axes.set_ylim(-0.6, len(sweep.methods) - 0.4)
    return figure


def time_against_accuracy(sweep: Sweep) -> Figure:
    figure, axes = _axes(sweep.synthetic, xlabel=SECONDS, ylabel="accuracy %")
    for place, (method, runs) in enumerate(sweep.methods.items()):
        points = [run.seconds or 0 for run in runs], [100 * run.accuracy for run in runs]
        axes.plot(*points, ls="", alpha=0.8, label=method, **_style(place))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _style(place: int) -> dict[str, Any]:
    return {"color": f"C{place}", "marker": _MARKERS[place % len(_MARKERS)]}


def det(curves: dict[str, DetCurve]) -> Figure:
    """Misses against false accepts, on normal-deviate scales."""
    figure, axes = _axes(size=(5, 5), xlabel="false accepts %", ylabel="misses %")
    deviate = np.vectorize(lambda share: NormalDist().inv_cdf(min(max(share, 1e-6), 1 - 1e-6)))
    ticks, labels = deviate(_DET_PERCENTS / 100), [f"{percent:g}" for percent in _DET_PERCENTS]
    for place, (name, det_curve) in enumerate(curves.items()):
        equal = det_curve.equal_error_rate()
        axes.plot(*(deviate(each.numpy()) for each in det_curve), color=f"C{place}")
        label = f"{name} EER {equal:.1%}".replace("$", r"\$").strip("_ ")
        axes.plot(deviate(equal), deviate(equal), label=label, **_style(place))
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
