"""The paths of a rolling fit's parameters."""

import math
from typing import Any

import numpy as np

from .by_row import ByRow
from .drawing import MOST_POINTS, add_legend, chosen, label_dates, labels_of, panels_for
from .problems import as_numpy

MOST_PANELS = 6


def plot_windows(fit: ByRow, level: float, problems: Any, ax: Any) -> Any:
    """A panel for each parameter, with a path through the windows of each group and target."""
    description, timeline = fit.description, fit.description.timeline
    assert timeline is not None
    groups, width = np.unique(timeline.codes[timeline.codes >= 0]), math.prod(description.targets)
    positions = chosen(problems, len(groups) * width)
    axis, axis_name = _axis_of(fit)
    paths = []
    for position in positions:
        group, target = divmod(position, width)
        ends = np.flatnonzero(timeline.codes == groups[group])
        ends = ends[np.unique(timeline.steps[ends], return_index=True)[1]]
        kept = np.arange(len(ends))[:: math.ceil(len(ends) * len(positions) / MOST_POINTS)]
        path = fit[
            (
                ends[kept],
                *np.unravel_index(target, description.targets or 1)[: len(description.targets)],
            )
        ]
        limits = as_numpy(path.conf_int(level)) if description.has_errors else None
        paths.append((kept if axis is None else axis[ends[kept]], as_numpy(path.params), limits))

    # A single panel of the caller's is for a slope, where there is one.
    names = list(enumerate(fit.names))
    is_short = ax is not None and np.size(ax) < len(names)
    names = names[description.terms.intercept and is_short :]
    panels = panels_for(ax, [1] * (len(names) if ax is not None else min(len(names), MOST_PANELS)))
    lines = []
    for panel, (term, name) in zip(panels, names, strict=False):
        lines = [
            panel.plot(x, params[:, term], color=f"C{at}")[0]
            for at, (x, params, _) in enumerate(paths)
        ]
        for at, (x, _, limits) in enumerate(paths):
            if limits is not None:
                panel.fill_between(x, *limits[:, term].T, color=f"C{at}", alpha=0.2, linewidth=0)
        _zoom(
            panel,
            np.concatenate(
                [
                    (params if limits is None else limits)[:, term].ravel()
                    for _, params, limits in paths
                ]
            ),
        )
        panel.set_ylabel(name, parse_math=False)
    panels[-1].set_xlabel(axis_name, parse_math=False)
    if axis is not None and axis.dtype.kind == "M":
        for panel in panels:
            label_dates(panel)

    labels = None if timeline.labels is None else timeline.labels.take(groups)
    each_path = description._replace(
        batch=(len(groups),) * bool(labels), groups=labels, timeline=None
    )
    shape = each_path.batch + each_path.targets
    notes = [f"{len(positions)} of {math.prod(shape):,}"] * (len(positions) < math.prod(shape))
    notes += [f"{len(panels)} of {len(fit.names):,} parameters"] * (len(panels) < len(fit.names))
    band = f"estimate, with {100 * level:g}% interval" if description.has_errors else "estimate"
    texts = labels_of(each_path, shape, positions) if shape else [band]
    add_legend(panels[0], dict(zip(lines, texts, strict=True)), "; ".join(notes))
    return panels[0].get_figure(root=True)


def _axis_of(fit: ByRow) -> tuple[np.ndarray | None, str]:
    """By row: the times of the fit or else the dates of its pandas index, if there are any."""
    timeline = fit.description.timeline
    rows = dict(fit.description.axes).get(0)
    assert timeline is not None
    if (times := timeline.times) is not None:
        if times.values.dtype.kind == "m" or times.kind.calendar:
            return times.values.view(
                f"m8[{np.datetime_data(times.values.dtype)[0]}]"
            ) / np.timedelta64(
                1, "D"
            ), f"{times.name or 'on'} (days{' since 1970' * bool(times.kind.calendar)})"
        return times.values, times.name or "end of the window"
    for index in map(rows.index.get_level_values, range(rows.index.nlevels)) if rows else ():
        if index.dtype.kind == "M":
            return index.tz_localize(None).to_numpy(), str(index.name or "end of the window")
    return None, "last row of the window" + ", within its group" * (timeline.labels is not None)


def _zoom(panel: Any, values: np.ndarray) -> None:
    """The first few windows can be so wild that they would flatten all the rest."""
    if (values := values[np.isfinite(values)]).size:
        low, high = np.percentile(values, [3, 97])
        bottom, top = panel.get_ylim()
        if high > low:
            panel.set_ylim(max(bottom, 1.5 * low - high / 2), min(top, 1.5 * high - low / 2))
