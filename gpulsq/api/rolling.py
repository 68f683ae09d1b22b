"""`fit_rolling`: a problem for the window that ends at each row of one table."""

import datetime
import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ..inputs.axes import problem_axes, row_axis_of
from ..inputs.convert import numbers_of
from ..inputs.kinds import DURATION
from ..inputs.lengths import length_of
from ..inputs.options import WINDOWS, Options, require_integer
from ..inputs.prepare import Inputs
from ..inputs.segments import Segments, trailing_windows
from ..inputs.timeline import Timeline, Times, timeline_of, times_of, whole_ticks
from ..kernels.engine import Engine
from ..libraries import NUMPY, put
from ..numerics.double_double import rounded
from ..numerics.recurrences import find_window_starts
from ..numerics.trees import put_all, tree_map
from ..results.fit import Fit
from ..results.state import State
from ..solution.task import Task
from ..solve.policy import solve_source
from ..sources.fading import OLDEST_HALF_LIVES, Fading, faded_counts
from ..sources.groups import Groups
from ..sources.protocol import Source
from ..sources.window_bounds import Bounds
from ..sources.windows import Windows
from .finish import finish
from .groups import grouping_for, table_inputs
from .job import start_job, task_of


def fit_rolling(
    X: Any,
    y: Any,
    window: Any = None,
    *,
    on: Any = None,
    halflife: Any = None,
    groups: Any = None,
    weights: Any = None,
    sigma: Any = None,
    **options: Any,
) -> Fit:
    """One fit for each row, on the window that ends there; the options are those of `fit`.

    Args:
        window: Its length; None expands from the first row.
        on: Each row's time or position. The rows may then come in any order, and `window` and
            `halflife` are lengths along it, such as `"30D"`. Without it they count rows.
        halflife: A row's weight halves with each such length of its age.
        groups: A window holds only rows of one label.

    Returns:
        A `Fit` with one leading axis, aligned with the input rows.
    """
    settings = Options.of(options)
    settings.refuse_unsupported(WINDOWS)
    inputs = table_inputs("fit_rolling", X, y, weights, sigma, settings)
    _, rows, targets = inputs.data.y.shape
    times = None if on is None else times_of(on, rows, inputs.row_labels)
    length, halflife = _length(window, "window", times), _length(halflife, "halflife", times)
    if times is None and window is not None:
        require_integer("window", window, least=1)
        if (settings.min_rows or 0) > window:
            raise ValueError(
                f"min_rows={settings.min_rows} is more than a window of {window} can hold."
            )
    task = task_of(settings, inputs, is_batch=False, min_rows=window if times is None else None)
    with start_job(settings, inputs, task, rows * targets) as job:
        task, engine = job.task, job.engine
        grouping = None if groups is None else grouping_for(job, groups)
        timeline = timeline_of(rows, grouping, times, settings.missing)
        table = _table_of(inputs, timeline).placed(engine)
        ages = None if times is None else timeline.sorted_times
        fading = None if halflife is None else Fading(ages, float(halflife))
        reaches = [
            length or math.inf,
            math.inf if halflife is None else OLDEST_HALF_LIVES * halflife,
        ]
        bounds = _bounds_of(table, ages, min(reaches), engine)
        ends, slots = _distinct_windows(timeline)
        source = _windows_of(table, timeline, bounds, ends, fading, task, engine)
        outcome = solve_source(task, engine, source, job.refuse_invalid)
        state = State(outcome.answer, outcome.method, slots=slots)
        if fading is not None:
            counts = faded_counts(table, fading, bounds if length else None, engine)
            counts = tree_map(lambda part: _by_window(part, timeline, ends, targets), counts)
            state = state._replace(faded=put_all(engine.backend, counts))
        timeline.forget_positions()
        keys = groups if isinstance(groups, tuple) and groups else (groups,)
        labelled = {"on": row_axis_of(on), "groups": row_axis_of(keys[0])} | inputs.axes
        description = job.description(
            batch=(rows,), timeline=timeline, axes=problem_axes(labelled, None)
        )
        return finish(description, state, outcome.needs_no_warning, task.discounts_zero_terms)


def _length(value: Any, name: str, times: Times | None) -> Fraction | None:
    """In rows, or in the ticks of the `times`."""
    if value is None:
        return None
    if times is not None:
        return times.ticks_in(length_of(value, name), name)
    is_duration = isinstance(value, str | datetime.timedelta | np.timedelta64)
    if name == "window" and not is_duration:
        require_integer(name, value, least=1)
    if (length := length_of(value, name)).kind == DURATION or length.kind.unit:
        raise ValueError(f"{name}={value!r} is not a number of rows. Pass each row's time as on=.")
    return length.value


def _table_of(inputs: Inputs, timeline: Timeline) -> Groups:
    data = inputs.data
    if timeline.null is not None:  # those rows count as having no weight
        weights = data.weights
        weights = 1.0 if weights is None else rounded(numbers_of(put(NUMPY, weights), NUMPY))
        data = data._replace(weights=np.where(timeline.null[None, :, None], np.nan, weights))
    return Groups(data, data.y.shape[2] > 1, timeline.groups, timeline.order)


def _bounds_of(table: Groups, times: np.ndarray | None, length: Any, engine: Engine) -> Bounds:
    groups = table.segments
    if length == math.inf or times is None:
        return Bounds(groups, math.ceil(min(length, groups.longest)))
    starts = np.empty(len(times), int)
    edges = np.append(groups.start, len(times))
    engine.compiled(find_window_starts)(times, edges, whole_ticks(length, times), starts)
    return Bounds(groups, int((np.arange(len(times)) - starts).max()) + 1, starts)


def _distinct_windows(timeline: Timeline) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Rows of the same time share the window that ends at the last of them. If any do: those last
    rows in ascending order, and for each row the number of its own among them."""
    if timeline.times is None or timeline.ends_a_step.all():
        return None, None
    ends = np.flatnonzero(timeline.by_row(timeline.ends_a_step))
    slot_of_step = np.empty(len(ends), int)
    slot_of_step[timeline.steps[ends]] = np.arange(len(ends))
    return ends, slot_of_step[timeline.steps]


def _windows_of(
    table: Groups,
    timeline: Timeline,
    bounds: Bounds,
    ends: np.ndarray | None,
    fading: Fading | None,
    task: Task,
    engine: Engine,
) -> Source:
    rows, kernels = table.data.y.shape[1], engine.kernels
    if fading or not kernels or bounds.longest > kernels.direct_window(task.terms):
        return Windows.of(table, bounds, ends, fading, task, engine)
    if timeline.times is None:
        each = trailing_windows(engine.backend, table.segments, table.order, rows, bounds.longest)
        return replace(table, segments=each)
    last = timeline.by_row(np.arange(rows))[slice(None) if ends is None else ends]
    return replace(table, segments=Segments(bounds.start_of(last), last + 1, overlap=True))


def _by_window(
    values: np.ndarray, timeline: Timeline, ends: np.ndarray | None, targets: int
) -> np.ndarray:
    """From (positions, targets or 1) to the order of the solution's designs."""
    values = timeline.by_row(values)[slice(None) if ends is None else ends]
    return np.ascontiguousarray(np.broadcast_to(values, (len(values), targets))).ravel()
