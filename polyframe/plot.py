"""Pictures of fits. Each function draws on `ax`, by default the current axes, and returns it."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from polyframe.backend.arrays import Array
from polyframe.backend.choice import host
from polyframe.data.frames import on_host
from polyframe.data.inputs import table
from polyframe.errors import InputError
from polyframe.fitting.cascades.report import CascadeReport
from polyframe.fitting.domains.model import FittedDomain
from polyframe.fitting.embeddings.embedding import Embedding
from polyframe.fitting.model import Model
from polyframe.operators.base import Function, Operator
from polyframe.operators.manifolds.domain import Domain, ScaledDomain

__all__ = ["domain", "embedding", "explanation", "history", "importances", "surface"]

_STEPS, _MOST_POINTS = 160, 20_000
_MOST_BARS = 20


def surface(model: Function, X: Any = None, *, output: int = 0, ax: Axes | None = None) -> Axes:
    """One output of a function of one or two inputs, with its `std` if it has one.

    A curve gets a band of two `std`; a surface gets their contours. The picture covers the rows
    of X, which are marked; for a package or spline they default to its centres.

    Examples
    --------
    >>> import polyframe as pf
    >>> surface(pf.fit_spline([0, 1, 2, 4, 5], [0, 1, 0, 2, 1])).get_xlabel()
    'input 0'
    """
    if model.inputs > 2 or model.stack or not 0 <= output < model.outputs:
        raise InputError(
            f"a surface needs one or two inputs, no stack, and output {output}: {model}"
        )
    points = _centres(model) if X is None else table(model.schema.read(X)[0], "X", host())
    ax, grid = ax or pyplot.gca(), _grid(points, 0.05)
    height = model(grid).reshape(*grid.shape[:-1], -1)[..., output]
    alone = isinstance(model, Model) and model.operator.stack == (1,)
    spread = np.zeros_like(height)
    if hasattr(model, "std") and not alone:
        spread = np.nan_to_num(model.std(grid)).reshape(*height.shape, -1)[..., output]
    if model.inputs == 1:
        (line,) = ax.plot(x := grid[:, 0], height, label="fit")
        band = height - 2 * spread, height + 2 * spread
        ax.fill_between(x, *band, color=line.get_color(), alpha=0.25, lw=0, label="± 2 std")
        rug = _thinned(points)[:, 0]
        ax.plot(rug, 0.02 + 0 * rug, "|k", alpha=0.4, transform=ax.get_xaxis_transform())
        ax.legend()
    else:
        x, y = np.moveaxis(grid, -1, 0)
        marked = _thinned(points)
        known = model(marked).reshape(len(marked), -1)[:, output]  # extrapolation sets no colours
        colours = MaxNLocator(30).tick_values(known.min(), known.max())
        filled = ax.contourf(x, y, height, colours, extend="both")
        ax.figure.colorbar(filled, ax=ax, label="fit; white lines: std")
        ax.plot(*marked.T, ".k", ms=min(2, 60 / len(marked) ** 0.5), alpha=0.5)
        if np.ptp(spread) > 0:
            levels = np.unique(np.quantile(spread, [0.75, 0.9, 0.98]))
            ax.clabel(ax.contour(x, y, spread, levels, colors="white", linewidths=0.8), fmt="%.2g")
    return _labelled(ax, model, range(model.inputs))


def history(model: Model, *, ax: Axes | None = None) -> Axes:
    """A cascade's losses by epoch, and the epoch that was kept.

    Examples
    --------
    >>> import polyframe as pf
    >>> history(pf.fit_cascade(range(99), range(99), widths=[4], epochs=5)).get_xlabel()
    'epoch'
    """
    if not isinstance(report := model.report, CascadeReport):
        raise InputError("only a model from fit_cascade has a history")
    ax = ax or pyplot.gca()
    for losses, label in ((report.history, "training"), (report.validation, "validation")):
        if losses:
            ax.semilogy(range(1, len(losses) + 1), losses, label=label)
    ax.axvline(report.epoch, color="grey", ls=":", label="kept")
    ax.set(xlabel="epoch", ylabel="loss, in scaled units" if model.classes is None else "log loss")
    ax.legend()
    return ax


def importances(model: Model, *, ax: Axes | None = None) -> Axes:
    """A bar for each of a model's most important columns.

    Examples
    --------
    >>> import polyframe as pf
    >>> importances(pf.fit_spline([0, 1, 2, 4], [0, 1, 0, 2])).get_xlabel()
    'importance'
    """
    ax = _bars(ax or pyplot.gca(), model, model.importances)
    ax.set_xlabel("importance")
    return ax


def explanation(
    model: Model | FittedDomain, X: Any, *, row: int = 0, output: int = 0, ax: Axes | None = None
) -> Axes:
    """What each column adds to one output's prediction for one row of X, from the baseline on.

    For a domain from `fit_domain`, it is each column's share of that row's score.

    Examples
    --------
    >>> import polyframe as pf
    >>> explanation(pf.fit_spline([0, 1, 2, 3], [0, 2, 4, 6]), [2.5]).get_xlabel()
    'contribution: from the baseline 3 to 5'
    """
    numbers = np.asarray(on_host(model.schema.read(X)[0]), float).reshape(-1, model.inputs)
    outputs = 1 if isinstance(model, FittedDomain) else model.outputs
    if not (-len(numbers) <= row < len(numbers) and 0 <= output < outputs):
        raise InputError(
            f"row {row} and output {output} were asked for, of {len(numbers)} and {outputs}"
        )
    with model.backend.scope():
        block = model.backend.asarray(numbers[row][None])
        found = on_host(model.block_explain(block))
        if isinstance(model, FittedDomain):
            score = on_host(model.block_score(block)).item()
            ax = _bars(ax or pyplot.gca(), model, found[0])
            ax.set_xlabel(f"share of the score {score:.3g}: {'in' if score <= 1 else 'out'}side")
            return ax
    shares = found.reshape(model.outputs, model.inputs)[output]
    start = np.atleast_1d(model.baseline)[output]
    ax = _bars(ax or pyplot.gca(), model, shares)
    ax.set_xlabel(f"contribution: from the baseline {start:.4g} to {start + shares.sum():.4g}")
    return ax


def domain(region: Domain, *, columns: tuple[int, int] = (0, 1), ax: Axes | None = None) -> Axes:
    """A domain, shaded, over its sample.

    With more than two coordinates it is a cut along `columns` through a central row, and rows
    that lie far from the cut are faint.

    Examples
    --------
    >>> import polyframe as pf
    >>> domain(pf.fit_domain(np.random.default_rng(0).random((200, 2)))).get_ylabel()
    'input 1'
    """
    sample = on_host(region.sample)
    sample = np.where(np.isnan(sample), np.nanmedian(sample, axis=0), sample)
    scaled = sample / on_host(region.scale) if isinstance(region, ScaledDomain) else sample
    ax, shown, n = ax or pyplot.gca(), list(columns[: region.inputs]), region.inputs
    if len(set(shown) & set(range(n))) != min(n, 2):
        raise InputError(f"`columns` is {columns}; pass two different numbers below {n}")
    others = np.delete(scaled, shown, axis=1)
    central = np.linalg.norm(others - np.median(others, axis=0), axis=1).argmin()
    grid = _grid(sample[:, shown], 0.15, 2 * _STEPS if n <= 3 else _STEPS // 2)
    queries = np.tile(sample[central], (*grid.shape[:-1], 1))
    queries[..., shown] = grid
    for j in region.schema.categories:
        queries[..., j] = np.clip(queries[..., j].round(), 0, sample[:, j].max())
    with region.backend.scope():
        score = on_host(region.block_score(region.backend.asarray(queries)))[..., 0]
    away = np.linalg.norm(others - others[central], axis=1)
    if n == 1:
        ax.fill_between(grid[:, 0], -1, 1, where=score <= 1, color="C0", alpha=0.35, lw=0)
        sample, shown = np.c_[sample, 0 * sample], [0, 1]
    else:
        ax.contourf(*np.moveaxis(grid, -1, 0), score, [0, 1], colors="C0", alpha=0.35)
    near = away <= np.quantile(away, 0.05)
    ax.plot(*_thinned(sample[~near][:, shown]).T, ".", color="grey", ms=1, alpha=0.15)
    ax.plot(*_thinned(sample[near][:, shown]).T, ".k", ms=2)
    return _labelled(ax, region, columns[:n])


def embedding(chart: Embedding, colour: Any = None, *, ax: Axes | None = None) -> Axes:
    """The first two coordinates of the training rows, coloured by a number, a label, or their part.

    Examples
    --------
    >>> import polyframe as pf
    >>> embedding(pf.fit_embedding(np.random.default_rng(0).random((200, 2)))).get_xlabel()
    'coordinate 0'
    """
    ax, Z = ax or pyplot.gca(), on_host(chart.coordinates)
    shade = np.asarray(on_host(chart.components if colour is None else colour))
    if shade.shape != Z.shape[:1]:
        raise InputError(
            f"`colour` has shape {shade.shape}; pass one number or label for each of {len(Z)} rows"
        )
    labels = None
    if shade.dtype.kind not in "biuf":
        labels, shade = np.unique([str(label) for label in shade], return_inverse=True)
    x, y, shade = _thinned(np.c_[Z[:, 0], Z[:, 1] if chart.dim > 1 else shade, shade]).T
    if labels is None:
        ax.scatter(x, y, c=shade, s=4, lw=0)
    else:
        _by_label(ax, x, y, shade.astype(int), labels)
    ax.set(xlabel="coordinate 0", title=f"distortion {chart.distortion:.2g}")
    if chart.dim > 1:
        ax.set(ylabel="coordinate 1", aspect="equal")
    return ax


def _by_label(ax: Axes, x: Array, y: Array, codes: Array, labels: Array) -> None:
    """Points in a colour for each label, with a legend if no two share one."""
    colours = pyplot.get_cmap("tab10" if len(labels) <= 10 else "tab20")
    ax.scatter(x, y, color=colours(codes % colours.N), s=4, lw=0)
    if len(labels) <= colours.N:
        marks = [Line2D([], [], color=colours(i), marker="o", lw=0) for i in range(len(labels))]
        for text in ax.legend(marks, labels.tolist(), fontsize="small").get_texts():
            text.set_parse_math(False)


def _bars(ax: Axes, model: Operator, sizes: Array) -> Axes:
    """A bar for each column, largest at the top. The smallest of many share one."""
    names = model.schema.names or [f"input {j}" for j in range(model.inputs)]
    order = np.argsort(-np.abs(sizes), kind="stable")
    labels = [str(names[j]) for j in order[:_MOST_BARS]]
    lengths = list(sizes[order[:_MOST_BARS]])
    if len(rest := order[_MOST_BARS:]):
        labels.append(f"{len(rest)} others")
        lengths.append(sizes[rest].sum())
    places = -np.arange(len(labels))
    ax.barh(places, lengths, color=["C3" if length < 0 else "C0" for length in lengths])
    ax.set_yticks(places, labels, parse_math=False)
    return ax


def _centres(model: Any) -> Array:
    if not hasattr(model, "centres"):
        raise InputError("a cascade keeps no training rows; pass `X` to say where to draw it")
    return on_host(model.centres)


def _grid(points: Array, margin: float, steps: int = _STEPS) -> Array:
    spare = margin * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    ticks = np.linspace(points.min(axis=0) - spare, points.max(axis=0) + spare, steps)
    return np.stack(np.meshgrid(*ticks.T), axis=-1)


def _thinned(points: Array) -> Array:
    return points[:: 1 + len(points) // _MOST_POINTS]


def _labelled(ax: Axes, op: Operator, columns: Any) -> Axes:
    names = op.schema.names or [f"input {j}" for j in range(op.inputs)]
    ax.set(**{axis: str(names[j]) for axis, j in zip(("xlabel", "ylabel"), columns, strict=False)})
    return ax
