"""A fit over its data, drawn with matplotlib."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..inputs.features import Features
from ..inputs.kinds import TIME, Kind, Values
from ..inputs.lengths import seconds_in
from ..inputs.losses import Huber
from ..solution.records import Status
from .by_row import ByRow
from .drawing import MOST_POINTS, add_legend, chosen, label_dates, labels_of, panels_for
from .influence import loss_factors
from .plot_windows import plot_windows
from .plotted_rows import PlottedRows, Points, thinned
from .problems import require_values

CURVE_POINTS, POINTS_IN_A_WAVE = 300, 24
MOST_ERROR_BARS = 300


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    bands: dict[str, Any]  # the lower and upper limits of each kind of interval


def plot(
    fit: ByRow,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    weights: Any = None,
    sigma: Any = None,
    groups: Any = None,
    problems: int | Sequence[int] | None = None,
    ax: Any = None,
) -> Any:
    require_values(fit, "plot")
    description, count = fit.description, math.prod(fit.shape)
    if description.timeline is None and (X is None or y is None):
        raise TypeError("plot needs X and y, as they were fitted.")
    rows = None if X is None else PlottedRows(description, fit.shape, X, y, weights, sigma, groups)
    if rows is None or description.timeline is not None:
        return plot_windows(fit, level, problems, ax)
    # Drawn only once all is computed, so that an error leaves no empty figure behind.
    positions, kind = chosen(problems, count), rows.kinds.features[0]
    has_curve = len(rows.kinds.features) == 1 and kind.levels is None
    ones = [fit.problem_at(position) for position in positions]
    found = [rows.points(one, position) for one, position in zip(ones, positions, strict=True)]
    shown = [thinned(points, MOST_POINTS // len(ones)) for points in found]
    is_noise_known = description.weighting is None or (
        description.weighting == "sigma" and sigma is not None
    )
    intervals = ["mean", "observation"][
        : description.has_errors * (1 + (is_noise_known and not fit.shape))
    ]
    curves = [
        _curve(one, points, level, intervals)
        for one, points in zip(ones, shown, strict=True)
        if has_curve
    ]

    top, *below = panels_for(ax, [3, 1])
    drawn, total = (sum(len(points.x) for points in some) for some in (shown, found))
    legend: dict[str, Any] = {}
    rejected: dict[str, Any] = {}
    for number, (one, points, label) in enumerate(
        zip(ones, shown, labels_of(description, fit.shape, positions), strict=True)
    ):
        x = _on_axis(points.x, kind, rows) if has_curve else points.fitted
        colour = f"C{number}"
        mark = _dots(top, x, points.y, colour)
        legend[mark] = label if one.status == Status.OK else f"{label} ({Status(one.status).name})"
        if sigma is not None:
            width, alpha = (1, 0.8) if drawn <= MOST_ERROR_BARS else (0.3, 0.15)
            top.errorbar(
                x, points.y, points.noise, fmt="none", color=colour, elinewidth=width, alpha=alpha
            )
        for bottom in below:
            _dots(bottom, x, points.residual, colour)
        if description.loss is not None:
            rejected |= _mark_rejected(one, x, points, [top, *below])
    for number, curve in enumerate(curves):
        named = _draw_curve(
            top,
            curve._replace(x=_on_axis(curve.x, kind, rows)),
            f"C{number if fit.shape else 1}",
            level,
        )
        legend |= {} if fit.shape else named
    legend |= {mark: label for label, mark in rejected.items()}
    if not has_curve:
        middle = np.mean(top.get_xlim())
        legend[top.axline((middle, middle), slope=1, color="0.2", linewidth=1)] = "y = fitted"

    _label_axes([top, *below], fit, rows, has_curve)
    notes = [f"{len(ones)} of {count:,}"] * (len(ones) < count)
    notes += [f"{drawn:,} of {total:,} rows, the largest residuals among them"] * (drawn < total)
    add_legend(top, legend, "; ".join(notes))
    return top.get_figure(root=True)


def _mark_rejected(one: ByRow, x: np.ndarray, points: Points, panels: list[Any]) -> dict[str, Any]:
    """Huber's loss rejects no row, so there it marks those that count for less than half."""
    loss, style = one.description.loss, {"color": "C3", "markersize": 6, "markeredgewidth": 1.2}
    factors = loss_factors(loss, np.abs(points.residual) / one.scale)
    is_huber = isinstance(loss, Huber)
    if not (out := factors < 0.5 if is_huber else factors == 0).any():
        return {}
    marks = [
        panel.plot(x[out], values[out], "x", **style)[0]
        for panel, values in zip(panels, (points.y, points.residual), strict=False)
    ]
    return {"weight below 1/2" if is_huber else "rejected": marks[0]}


def _curve(one: ByRow, points: Points, level: float, intervals: list[str]) -> Curve:
    x, encoding, kinds, sigma = points.x, one.description.encoding, one.description.kinds, None
    if not x.size:
        return Curve(x, x, {})
    waves = np.ptp(x) * encoding.harmonics / float(encoding.period or 1) if encoding else 0
    grid = np.linspace(
        x.min(), x.max(), int(np.clip(waves * POINTS_IN_A_WAVE, CURVE_POINTS, MOST_POINTS))
    )
    rows = Features((grid[None, :, None],), grid.shape, None, kinds.features)
    if one.description.weighting == "sigma":  # between the rows, it is interpolated
        order = np.argsort(x)
        seconds = seconds_in(encoding.time_unit if encoding else "s", kinds.weights[0])
        sigma = Values(np.interp(grid, x[order], points.noise[order]) * seconds, kinds.weights[0])
    bands = {kind: one.interval(rows, level, kind, sigma=sigma) for kind in intervals}
    return Curve(grid, one.predict(rows), bands)


def _draw_curve(panel: Any, curve: Curve, colour: str, level: float) -> dict[Any, str]:
    named = {panel.plot(curve.x, curve.y, color=colour, zorder=3)[0]: "fit"}
    for (kind, limits), alpha in zip(curve.bands.items(), (0.35, 0.13), strict=False):
        band = panel.fill_between(curve.x, *limits, color=colour, alpha=alpha, linewidth=0)
        named[band] = f"{100 * level:g}% {kind} interval"
    return named


def _label_axes(panels: list[Any], fit: ByRow, rows: PlottedRows, has_curve: bool) -> None:
    kind, name = rows.kinds.features[0], (fit.description.feature_names or ("x",))[0]
    unit = kind.unit if kind.quantity == "number" else None if kind == TIME else rows.time_unit
    unit = f"{unit} since 1970" if kind.calendar else unit
    panels[-1].set_xlabel(_with_unit(name, unit) if has_curve else "fitted", parse_math=False)
    names, unit = rows.target_names or (), rows.kinds.targets[0].unit
    panels[0].set_ylabel(_with_unit(names[0] if len(names) == 1 else "y", unit), parse_math=False)
    for bottom in panels[1:]:
        bottom.axhline(0, color="0.2", linewidth=0.8)
        weighted = "residual / sigma" if rows.data.is_sigma else "weighted\nresidual"
        bottom.set_ylabel("residual" if rows.data.weights is None else weighted)
    for panel in panels if has_curve and kind == TIME else ():
        label_dates(panel)


def _with_unit(name: str, unit: str | None) -> str:
    return name if unit is None else f"{name} ({unit})"


def _dots(panel: Any, x: np.ndarray, y: np.ndarray, colour: str) -> Any:
    size, alpha = (7, 0.8) if len(x) < 300 else (4, 0.4)
    return panel.plot(x, y, ".", color=colour, markersize=size, alpha=alpha, markeredgewidth=0)[0]


def _on_axis(x: np.ndarray, kind: Kind, rows: PlottedRows) -> np.ndarray:
    if kind == TIME:
        return np.round(x * 1e6).astype("datetime64[us]")
    return x / seconds_in(rows.time_unit, kind)
