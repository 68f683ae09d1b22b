"""`fit` of Dask collections: compute the graph, and join its answers into one `Fit`."""

import math
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode

from ...inputs.arrays import InvalidValue
from ...inputs.dask_chunks import AS_BUILT, Grid, Span, grid_of
from ...inputs.options import LABELS, Cluster, Options
from ...inputs.prepare import response_of
from ...inputs.shapes import RowMismatch, Shape
from ...libraries import NUMPY
from ...numerics.indexing import slices
from ...numerics.trees import concat, design_for_each_target, in_order, take
from ...results.fit import Fit
from ...results.state import Description, State
from ...solution.merge import join_targets, with_equal_factors
from ...solution.records import Solution
from ..finish import finish
from .tasks import Answer, InvalidChunk, after_second_pass, answer_of, fault_of, needs_second_pass


def fit_dask(X: Any, y: Any, weights: Any, sigma: Any, options: Options) -> Fit:
    grid, for_tasks = plan(X, y, weights, sigma, options, measure=False)
    if not grid.is_measured:
        try:
            return _fit(grid, for_tasks, options.progress)
        except (RowMismatch, InvalidChunk):
            # Chunks paired in order may not match, and a position needs the lengths before it.
            grid, _ = plan(X, y, weights, sigma, options, measure=True)
    try:
        return _fit(grid, for_tasks, options.progress)
    except InvalidChunk as found:
        raise _first_fault(grid, for_tasks, found) from None


def plan(
    X: Any, y: Any, weights: Any, sigma: Any, options: Options, measure: bool
) -> tuple[Grid, Options]:
    """The chunks, and the options that travel with each."""
    if hasattr(type(X), "divisions"):
        _require_declared_levels(X._meta)
    given = {"weights": weights, "sigma": sigma}
    if isinstance(options.cov, Cluster):
        given[LABELS] = options.cov.labels
        options = replace(options, cov=Cluster(None))
    given = {"X": X, "y": response_of(y)} | {
        name: value for name, value in given.items() if value is not None
    }
    return grid_of(given, measure, whole_rows=options.loss is not None), replace(
        options, progress=False
    )


def _require_declared_levels(meta: Any) -> None:
    from dask.dataframe.utils import has_known_categories

    frame = meta.to_frame() if meta.ndim == 1 else meta
    for name, column in frame.select_dtypes("category").items():
        if not has_known_categories(column):
            raise ValueError(
                f"Column {name!r} of X does not declare its levels, which all the partitions must "
                "share. Use .categorize() or a CategoricalDtype."
            )


def _fit(grid: Grid, options: Options, progress: bool) -> Fit:
    def compute(tasks: list[Delayed]) -> tuple[Answer, ...]:
        return _compute_with_bar(tasks) if progress else dask.compute(*tasks, **AS_BUILT)

    answers = compute([answer_of(options, cell) for cell in grid.cells])
    if needs_second_pass(options, grid.cells[0]):
        # In one graph with the first pass, Dask would keep every chunk until it was over.
        # The answers travel inside the tasks: as dependencies they would attract the chunks.
        solved = (DataNode(None, answer) for answer in answers)
        answers = compute(list(map(partial(after_second_pass, options), grid.cells, solved)))
    with NUMPY.context():
        state = _joined_state(grid, answers)
    return finish(_joined_description(grid, answers), state)


def _compute_with_bar(tasks: list[Delayed]) -> tuple[Any, ...]:
    from tqdm.dask import TqdmCallback

    with TqdmCallback(desc="gpulsq"):  # only local schedulers call it; a cluster returns at once
        started = dask.persist(*tasks, **AS_BUILT)
    distributed = sys.modules.get("distributed")
    if distributed is None or not (futures := distributed.futures_of(started)):
        return dask.compute(*started)
    client = futures[0].client
    try:
        distributed.progress(futures, notebook=False, scheduler=client.scheduler.address)
        return dask.compute(*started)
    finally:
        client.cancel(futures)  # a traceback would keep them running after Ctrl-C


def _first_fault(grid: Grid, options: Options, found: InvalidChunk) -> InvalidValue:
    """Workers stop at whichever fault they meet, so look for one in the chunks before it."""
    row_chunks = [
        chunk for cell in grid.cells for chunk in cell.row_chunks if chunk.start <= found.start
    ]
    faults = dask.compute(*(fault_of(options, chunk) for chunk in row_chunks), **AS_BUILT)
    first = min([found, *filter(None, faults)], key=lambda fault: (fault.start, fault.position))
    return InvalidValue(first.argument, first.position, first.fault)


def _joined_description(grid: Grid, answers: tuple[Answer, ...]) -> Description:
    descriptions = [description for description, _ in answers]
    names = descriptions[0].target_names
    if names and grid.targets:
        names = tuple(name for own in descriptions for name in own.target_names or ())
    engine = "kernel" if any(own.engine == "kernel" for own in descriptions) else "array"
    return descriptions[0]._replace(
        batch=grid.batch,
        targets=grid.targets,
        feature_names=descriptions[0].feature_names or grid.feature_names,
        target_names=names,
        axes=grid.axes,
        engine=engine,
    )


def _joined_state(grid: Grid, answers: tuple[Answer, ...]) -> State:
    solutions = with_equal_factors([state.solution for _, state in answers])
    states = [
        State(solution, None, state.robust, outliers=state.outliers)
        for solution, (_, state) in zip(solutions, answers, strict=True)
    ]
    method = max(state.method for _, state in answers)
    sets = [_positions(grid.batch, cell.batch) for cell in grid.cells]
    targets = [_positions(grid.targets, cell.targets) for cell in grid.cells]
    width = math.prod(grid.targets)
    # A lone target may have dropped rows that the others kept.
    if any(state.solution.status.shape[1] == 1 for state in states):
        problems = [(s[:, None] * width + t).ravel() for s, t in zip(sets, targets, strict=True)]
        state = in_order(problems, list(map(_apart, states)))
        return state._replace(method=method)

    def of_sets(cells: slice) -> tuple[np.ndarray, State]:
        order = np.argsort(np.concatenate(targets[cells]))
        designs, found = join_targets(answers[0][0].terms, [s.solution for s in states[cells]])
        robust = concat([state.robust for state in states[cells]], 1)
        solution = Solution(designs, take(found, order, 1))
        return sets[cells.start], State(solution, None, take(robust, order, 1))

    per_set = sum(cell.batch == grid.cells[0].batch for cell in grid.cells)
    positions, joined = zip(*map(of_sets, slices(len(states), per_set)), strict=True)
    return in_order(positions, joined)._replace(method=method)


def _apart(state: State) -> State:
    (designs, targets), width = state.solution, state.solution.status.shape[1]
    designs, (targets, robust) = design_for_each_target(designs, (targets, state.robust), width)
    return state._replace(solution=Solution(designs, targets), robust=robust)


def _positions(shape: Shape, spans: tuple[Span, ...]) -> np.ndarray:
    """The flat positions of a block in an array of this shape."""
    positions = np.zeros(1, int)
    for length, span in zip(shape, spans, strict=True):
        positions = (positions[:, None] * length + np.arange(*span)).ravel()
    return positions
