"""What the stages that solve from a summary share: getting the summaries, in bounded memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..kernels.engine import Engine
from ..libraries import NUMPY
from ..numerics.indexing import slices
from ..numerics.trees import on_host, put_all
from ..solution.merge import join_targets
from ..solution.records import Solution
from ..solution.task import Task
from ..sources.protocol import Source
from ..sources.rows import RowSource
from ..summary.gram import Summary

HOST_VALUES = 1 << 15  # a smaller summary is solved sooner on the host than a GPU is told how

SolveSummary = Callable[[Task, Summary], Solution]


def solve_summaries(
    solve: SolveSummary, task: Task, engine: Engine, source: Source, extended: bool
) -> Solution:
    def of_targets(part: Source) -> Solution:
        return solve_summaries(solve, task, engine, part, extended)

    if source.width > most_targets(task, engine):
        return _by_targets(of_targets, task, engine, source)
    return source.map_summaries(
        partial(solve_nearby, solve, task, engine), engine, task.terms, extended
    )


def solve_nearby(solve: SolveSummary, task: Task, engine: Engine, summary: Summary) -> Solution:
    (designs, width), size = summary.scaling.y_shift.shape, task.terms.size
    is_on_card = engine.kernels is not None and engine.backend is not NUMPY
    if is_on_card and designs * size * (size + width) <= HOST_VALUES:
        return put_all(engine.backend, solve(task, on_host(summary)))
    return solve(task, summary)


def most_targets(task: Task, engine: Engine) -> int:
    """Of one design, in one solve."""
    return max(engine.backend.block_values // 256, 4 * task.terms.size)


def by_bundles(
    solve: Callable[[RowSource], Solution],
    task: Task,
    engine: Engine,
    source: Source,
    squares_held: int = 4,
) -> Solution:
    """For a stage that reads the rows itself."""

    def of_targets(part: Any) -> Solution:
        return part.rewound().map_bundles(
            solve, engine.backend, task.terms, squares_held=squares_held
        )

    return _by_targets(of_targets, task, engine, source)


def _by_targets(
    solve: Callable[[Any], Solution], task: Task, engine: Engine, source: Source
) -> Solution:
    parts = [source.select_targets(cut) for cut in slices(source.width, most_targets(task, engine))]
    rows = source.rewound() if len(parts) > 1 else None
    are_short = rows is not None and rows.longest <= 4096  # or each fills the cores by itself
    return join_targets(task.terms, engine.backend.map(solve, parts, threaded=are_short))
