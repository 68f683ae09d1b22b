"""`fit_groups` and `fit_rolling`: problems that are runs of rows in one table."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.data import numbers_of
from ..core.numbers import rounded
from ..core.problems import Problems
from ..core.segments import Segments
from ..engine.rolling import solve_windows
from ..engine.solver import Solver
from ..inputs.labels import Grouping, grouping_of
from ..inputs.options import Options, require_integer
from ..inputs.regular import Inputs, inputs_of
from ..inputs.sorting import Sort
from ..libraries import NUMPY, any_traced
from ..results.fit import Fit
from .call import (
    description_of,
    estimator_of,
    finish,
    solve_with_errors,
    solver_for,
    state_of,
    targets_differ,
    task_of,
)


def fit_groups(
    X: Any, y: Any, groups: Any, *, weights: Any = None, sigma: Any = None, **options: Any
) -> Fit:
    """One fit for each distinct label; the options are those of `fit`.

    `groups` has a label for each row: one column, or a frame or tuple of several. The result has
    one leading axis over the sorted distinct labels, which are in `Fit.groups`.
    """
    settings = Options.of(options)
    inputs = _table("fit_groups", X, y, weights, sigma, settings)
    _, rows, targets = inputs.data.y.shape
    task, estimator = task_of(settings, inputs, capped=False), estimator_of(settings, inputs)
    with solver_for(settings, inputs, task, rows * targets // (4 * task.model.size)) as solver:
        grouping = _grouping(groups, settings, inputs, solver)
        count = grouping.segments.count
        if count == 1:
            solver.task = replace(solver.task, last_digits=task_of(settings, inputs).last_digits)
        problems = Problems(inputs.data, targets_differ(inputs), grouping.segments, grouping.order)
        state = solve_with_errors(solver, problems, estimator)
        description = description_of(
            *(settings, inputs, task, solver.choice.name, solver.choice.engine),
            batch=(count,),
            groups=grouping.labels,
        )
        return finish(description, state, settings)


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
    inputs = _table("fit_rolling", X, y, weights, sigma, settings)
    _, rows, targets = inputs.data.y.shape
    task = task_of(settings, inputs, min_rows=window, capped=False)
    with solver_for(settings, inputs, task, rows * targets) as solver:
        problems = Problems(inputs.data, targets > 1, Segments(np.array([0]), np.array([rows])))
        if groups is not None:
            problems = _within_groups(problems, _grouping(groups, settings, inputs, solver))
        solution = solve_windows(solver, problems, min(int(window or rows), rows))
        description = description_of(
            settings, inputs, task, solver.choice.name, solver.choice.engine, batch=(rows,)
        )
        return finish(description, state_of(solver, solution), settings)


def _table(caller: str, X: Any, y: Any, weights: Any, sigma: Any, options: Options) -> Inputs:
    inputs = inputs_of(X, y, weights, sigma, options.missing)
    if inputs.batch:
        raise ValueError(
            f"{caller} takes one table: X of shape (n,) or (n, M), not {inputs.features.shape}."
        )
    if any_traced((inputs.data.parts, options.ridge)):
        raise TypeError(
            f"{caller} cannot be traced by JAX. Stack the problems into a batch for fit."
        )
    return inputs


def _grouping(groups: Any, options: Options, inputs: Inputs, solver: Solver) -> Grouping:
    sort: Sort | None = None
    if solver.kernels is not None and solver.backend is NUMPY:
        from ..kernels.cpu.sorting import counting_sort

        sort = counting_sort
    rows = inputs.data.y.shape[1]
    return grouping_of(
        groups, "groups", rows, inputs.row_labels, options.missing, inputs.card, sort
    )


def _within_groups(problems: Problems, grouping: Grouping) -> Problems:
    data, segments, order = problems.data, grouping.segments, grouping.order
    if grouping.null is not None and order is not None:
        # Rows without a label become one more group, with their weights missing.
        given = 1.0 if data.given is None else rounded(numbers_of(NUMPY.put(data.given), NUMPY))
        data = data._replace(given=np.where(grouping.null[None, :, None], np.nan, given))
        start, stop = segments.start, segments.stop
        segments = Segments(np.append(start, stop[-1]), np.append(stop, len(grouping.null)))
        order = np.append(NUMPY.put(order), np.flatnonzero(grouping.null))
    return Problems(data, problems.separate, segments, order)
