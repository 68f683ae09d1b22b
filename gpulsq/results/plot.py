"""A fit over its data, drawn with matplotlib."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..inputs.features import Features
from ..solution.records import Status
from .plotted_rows import PlottedRows, Points, thinned
from .problems import as_numpy, keys_of, require_values
from .state import Description
from .statistics import Statistics

try:
    from matplotlib import dates, pyplot
except ImportError as error:
    raise ImportError("plot needs matplotlib: `pip install matplotlib`.") from error


MOST_PROBLEMS = 6
MOST_PANELS = 6
MOST_POINTS = 10_000
CURVE_POINTS = 300


def plot(
    fit: Statistics,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    weights: Any = None,
    sigma: Any = None,
    groups: Any = None,
    problems: int | Sequence[int] | None = None,
) -> Any:
    require_values(fit, "plot")
    rows = PlottedRows(fit.description, fit.shape, X, y, weights, sigma, groups)
    if rows.is_rolling:
        return _plot_windows(fit, rows, level, problems)
    count = math.prod(fit.shape)
    positions, one_feature = _chosen(problems, count), fit.description.terms.features == 1
    # Drawn only once all is computed, so that an error leaves no empty figure behind.
    ones = [fit.problem_at(position) for position in positions]
    found = [rows.points(one, position) for one, position in zip(ones, positions, strict=True)]
    shown = [thinned(points, MOST_POINTS // len(ones)) for points in found]
    kinds = ["mean", "observation"][: 1 if fit.shape or fit.description.weighting else 2]
    curves = [
        _curve(one, points.x, level, [] if fit.description.penalised else kinds)
        for one, points in zip(ones, shown, strict=True)
        if one_feature
    ]
    figure, (top, bottom) = _panels([3, 1])
    marks = []
    for number, points in enumerate(shown):
        x = _on_axis(points.x, rows) if one_feature else points.fitted
        marks += _dots(top, x, points.y, f"C{number}")
        _dots(bottom, x, points.residual, f"C{number}")
    legend = {
        mark: label if one.status == Status.OK else f"{label} ({Status(one.status).name})"
        for mark, label, one in zip(
            marks, _labels(fit.description, fit.shape, positions), ones, strict=True
        )
    }
    for number, (grid, values, bands) in enumerate(curves):
        x, colour = _on_axis(grid, rows), f"C{number if fit.shape else 1}"
        line = top.plot(x, values, color=colour, zorder=3)[0]
        named = {line: "fit"}
        for (kind, limits), alpha in zip(bands.items(), (0.35, 0.13), strict=False):
            band = top.fill_between(x, *limits, color=colour, alpha=alpha, linewidth=0)
            named[band] = f"{100 * level:g}% {kind} interval"
        if not fit.shape:
            legend |= named
    if not one_feature:
        middle = np.mean(top.get_xlim())
        legend[top.axline((middle, middle), slope=1, color="0.2", linewidth=1)] = "y = fitted"
    bottom.axhline(0, color="0.2", linewidth=0.8)
    if one_feature and rows.is_dated:
        bottom.xaxis.set_major_formatter(dates.ConciseDateFormatter(top.xaxis.get_major_locator()))
    _annotate(top, bottom, fit.description, rows, found, shown)
    _legend(top, legend, len(ones), count)
    return figure


def _annotate(
    top: Any,
    bottom: Any,
    description: Description,
    rows: PlottedRows,
    found: list[Points],
    shown: list[Points],
) -> None:
    feature = (description.feature_names or ("x",))[0]
    bottom.set_xlabel(feature if description.terms.features == 1 else "fitted", parse_math=False)
    bottom.set_ylabel("residual" if rows.data.weights is None else "weighted\nresidual")
    targets = rows.target_names or ()
    top.set_ylabel(targets[0] if len(targets) == 1 else "y", parse_math=False)
    drawn, total = (sum(len(points.x) for points in some) for some in (shown, found))
    if drawn < total:
        note = f"{drawn:,} of {total:,} rows, the largest residuals among them"
        top.set_title(note, loc="right", fontsize="small")


def _curve(
    one: Statistics, x: np.ndarray, level: float, kinds: list[str]
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    grid = np.linspace(x.min(), x.max(), CURVE_POINTS) if x.size else x
    rows = Features((grid[None, :, None],), grid.shape, None, one.description.kinds.features)
    return grid, one.predict(rows), {kind: one.interval(rows, level, kind) for kind in kinds}


def _plot_windows(fit: Statistics, rows: PlottedRows, level: float, problems: Any) -> Any:
    """A panel for each parameter, with a path through the windows of each group and target."""
    groups = 1 if rows.codes is None else rows.grouping.segments.count
    positions, names = _chosen(problems, groups * rows.width), fit.names[:MOST_PANELS]
    params = as_numpy(fit.params).reshape(rows.rows, rows.width, -1)
    limits = None if fit.description.penalised else as_numpy(fit.conf_int(level))
    figure, panels = _panels([1] * len(names))
    lines = []
    for number, position in enumerate(positions):
        group, target = divmod(position, rows.width)
        ends = np.arange(rows.rows) if rows.codes is None else np.flatnonzero(rows.codes == group)
        steps = np.arange(len(ends))[:: math.ceil(len(ends) * len(positions) / MOST_POINTS)]
        for term, panel in enumerate(panels):
            line = panel.plot(steps, params[ends[steps], target, term], color=f"C{number}")[0]
            if limits is not None:
                band = limits.reshape(*params.shape, 2)[ends[steps], target, term]
                panel.fill_between(steps, *band.T, color=f"C{number}", alpha=0.2, linewidth=0)
        lines.append(line)
    for name, panel in zip(names, panels, strict=True):
        panel.set_ylabel(name, parse_math=False)
    panels[-1].set_xlabel(
        "last row of the window" + ", within its group" * (rows.codes is not None)
    )
    if len(names) < len(fit.names):
        note = f"{len(names)} of {len(fit.names):,} parameters"
        panels[0].set_title(note, loc="right", fontsize="small")
    paths = fit.description._replace(batch=(), groups=None)
    if rows.codes is not None:
        paths = paths._replace(batch=(groups,), groups=rows.grouping.labels)
    if shape := paths.batch + paths.targets:
        legend = dict(zip(lines, _labels(paths, shape, positions), strict=True))
        _legend(panels[0], legend, len(positions), math.prod(shape))
    return figure


def _chosen(problems: Any, count: int) -> list[int]:
    if problems is None:
        return list(range(min(count, MOST_PROBLEMS)))
    positions = np.atleast_1d(problems)
    if (
        positions.dtype.kind not in "iu"
        or positions.ndim != 1
        or not ((-count <= positions) & (positions < count)).all()
    ):
        raise ValueError(
            f"problems must be one or more positions below {count:,}, counted in the order of the "
            f"rows of to_frame(), not {problems!r}."
        )
    return [position % count for position in positions.tolist()]


def _labels(description: Description, shape: tuple[int, ...], positions: list[int]) -> list[str]:
    if not shape:
        return ["data"] * len(positions)
    keys = keys_of(description, shape, np.array(positions))
    return [
        ", ".join(f"{name} {labels[at]}" for name, labels in keys) for at in range(len(positions))
    ]


def _panels(heights: list[int]) -> tuple[Any, Any]:
    figure, panels = pyplot.subplots(
        len(heights),
        sharex=True,
        squeeze=False,
        height_ratios=heights,
        figsize=(7, max(5, 1.4 * len(heights))),
        layout="constrained",
    )
    return figure, panels[:, 0]


def _dots(panel: Any, x: np.ndarray, y: np.ndarray, colour: str) -> list[Any]:
    size, alpha = (7, 0.8) if len(x) < 300 else (4, 0.4)
    return panel.plot(x, y, ".", color=colour, markersize=size, alpha=alpha, markeredgewidth=0)


def _on_axis(x: np.ndarray, rows: PlottedRows) -> np.ndarray:
    return np.round(x * 1e6).astype("datetime64[us]") if rows.is_dated else x


def _legend(panel: Any, labels: dict[Any, str], shown: int, count: int) -> None:
    title = f"{shown} of {count:,}" if shown < count else None
    # The labels go in afterwards, since matplotlib hides those that start with an underscore.
    legend = panel.legend(list(labels), ["-"] * len(labels), title=title, fontsize="small")
    for text, label in zip(legend.get_texts(), labels.values(), strict=True):
        text.set(text=label, parse_math=False)
