"""`fit_rolling`: a problem for the window that ends at each row of one table."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..inputs.axes import problem_axes, row_axis_of
from ..inputs.convert import numbers_of
from ..inputs.labels import Grouping
from ..inputs.options import Options, require_integer
from ..inputs.segments import Segments, trailing_windows
from ..libraries import NUMPY, put
from ..numerics.double_double import rounded
from ..results.fit import Fit
from ..results.state import State
from ..solve.policy import solve_source
from ..sources.groups import Groups
from ..sources.protocol import Source
from ..sources.windows import Windows
from .finish import finish
from .groups import grouping_for, table_inputs
from .job import start_job, task_of


def fit_rolling(
    X: Any,
    y: Any,
    window: int | None,
    *,
    groups: Any = None,
    weights: Any = None,
    sigma: Any = None,
    **options: Any,
) -> Fit:
    """One fit for each row, on the `window` rows that end there; the options are those of `fit`.

    `window=None` expands from the first row. With `groups`, a window holds only rows of one label,
    in the order given. The result has one leading axis, aligned with the input rows.
    """
    settings = Options.of(options)
    settings.refuse_second_pass("fit_rolling", "once for every window")
    if window is not None:
        require_integer("window", window, least=1)
        if (settings.min_rows or 0) > window:
            raise ValueError(
                f"min_rows={settings.min_rows} is more than a window of {window} can hold."
            )
    inputs = table_inputs("fit_rolling", X, y, weights, sigma, settings)
    _, rows, targets = inputs.data.y.shape
    task = task_of(settings, inputs, is_batch=False, min_rows=window)
    with start_job(settings, inputs, task, rows * targets) as job:
        task, engine, window = job.task, job.engine, min(int(window or rows), rows)
        table = Groups(inputs.data, targets > 1, Segments(np.array([0]), np.array([rows])))
        if groups is not None:
            table = _within_groups(table, grouping_for(job, groups))
        table = table.placed(engine)
        source: Source
        if engine.kernels and min(window, table.longest) <= engine.kernels.direct_window(
            task.terms
        ):
            each_row = trailing_windows(engine.backend, table.segments, table.order, rows, window)
            source = replace(table, segments=each_row)
        else:
            source = Windows.of(table, window, task, engine)
        outcome = solve_source(task, engine, source, job.refuse_invalid)
        keys = groups if isinstance(groups, tuple) and groups else (groups,)
        labelled = {"groups": row_axis_of(keys[0])} | inputs.axes
        description = job.description(
            batch=(rows,), is_rolling=True, axes=problem_axes(labelled, None)
        )
        return finish(description, State(outcome.answer, outcome.method), outcome.needs_no_warning)


def _within_groups(table: Groups, grouping: Grouping) -> Groups:
    data, (_, segments, order, null) = table.data, grouping
    if null is not None and order is not None:
        # Rows without a label become one more group, with their weights missing.
        weights = (
            1.0 if data.weights is None else rounded(numbers_of(put(NUMPY, data.weights), NUMPY))
        )
        data = data._replace(weights=np.where(null[None, :, None], np.nan, weights))
        start, stop = segments.start, segments.stop
        segments = Segments(np.append(start, stop[-1]), np.append(stop, len(null)))
        order = np.append(put(NUMPY, order), np.flatnonzero(null))
    return Groups(data, table.separate, segments, order)
