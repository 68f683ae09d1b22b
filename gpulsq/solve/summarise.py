"""Sums of a chunk of rows that keep the accuracy promise by themselves, ready to merge with others.

A stream cannot go back, so each chunk must pass the error estimate before its rows are let go.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..inputs.data import Data
from ..kernels.engine import Engine
from ..libraries import Array, backend_of
from ..numerics.arithmetic import diagonal
from ..numerics.scalar import is_finite
from ..solution.accept import LAST_DIGITS_ROWS
from ..solution.records import REDO, Status, hides_underflow
from ..solution.task import Task
from ..sources.levels import by_level
from ..sources.protocol import Source
from ..sources.rows import RowSource
from ..summary.column_stats import fitted_to_terms
from ..summary.gram import Summary
from ..summary.merge import mergeable, rebased
from ..summary.weights import USABLE
from ..terms.levels import has_many_levels
from .escalate import Outcome, Stage, escalate
from .from_sums import solve_nearby
from .own_constant import with_own_constant
from .stages.cholesky import solve_cholesky


class CheckedSummary(NamedTuple):
    summary: Summary
    status: Array  # (designs, 1)


class SumChunk(Stage):
    def __init__(self, method: str, extended: bool) -> None:
        self.method, self.extended = method, extended

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        return True

    def solve(self, task: Task, engine: Engine, source: Source) -> CheckedSummary:
        xp = engine.backend.xp
        chunk_task = task if self.extended else task_for_chunks(task, source.data)

        def in_double_double(summary: Summary) -> CheckedSummary:
            gram, _, squares, _ = summary.sums
            finite = is_finite(xp.sum(diagonal(gram.high), axis=-1) + xp.sum(squares.high, axis=-1))
            status = xp.astype(~finite, xp.int8)[:, None] * Status.NOT_FINITE.value
            return CheckedSummary(summary._replace(sets=None), status)

        def checked(summary: Summary) -> CheckedSummary:
            designs, targets = solve_nearby(solve_cholesky, chunk_task, engine, summary)
            status, is_deficient = targets.status, targets.status == Status.RANK_DEFICIENT.value
            if xp.any(is_deficient) and hides_underflow(chunk_task.terms, source.data, designs):
                status = xp.where(is_deficient, REDO, status)
            worst = xp.max(status, axis=-1, keepdims=True)
            status = xp.where(is_sound(status, summary), 0, worst)
            return CheckedSummary(for_merging(task, chunk_task, summary), status)

        function = in_double_double if self.extended else checked
        return source.map_summaries(function, engine, chunk_task.terms, self.extended)


def summarise_rows(
    task: Task, engine: Engine, source: RowSource, refuse_invalid: Callable[[], None]
) -> Outcome:
    """The answer is a `Summary`."""
    stages = [SumChunk("cholesky", extended=False), SumChunk("extended", extended=True)]
    if (
        has_many_levels(task.terms)
        or task.method == "extended"
        or (source.count == 1 and source.longest <= LAST_DIGITS_ROWS)
    ):
        # So few rows may be the whole problem, which then needs 13 digits. `Fit.method` should say
        # "extended" only if the final solve uses them. Sums by level are always made so.
        stages = [SumChunk("cholesky", extended=True)]
    placed = by_level(source) if has_many_levels(task.terms) else source.placed(engine)
    checked, method, _ = escalate(stages, task, engine, placed, refuse_invalid)
    return Outcome(checked.summary, method)


def task_for_chunks(task: Task, data: Data | None) -> Task:
    """The one by which plain sums of some rows are made and judged."""
    twin = with_own_constant(task._replace(ridge=None), data)
    # Without a ridge, a chunk with as many rows as terms is an exact fit and skips the test of its
    # rss. As part of a larger problem it must not, so it gets a ridge of 0.
    return task._replace(
        terms=(twin or task).terms,
        ridge=0.0,
        min_rows=0,
        allow_wide=False,
        discounts_zero_terms=False,
        last_digits_rows=0,
        noise_floor=None,
    )


def is_sound(status: Array, summary: Summary) -> Array:
    """(designs, 1): whether sums that gave these statuses may be merged with others."""
    worst = backend_of(status).xp.max(status, axis=-1, keepdims=True)
    is_empty = summary.sums.row_counts[:, USABLE, None] == 0
    return (worst < Status.NOT_FINITE.value) | ((worst == REDO) & is_empty)


def for_merging(task: Task, chunk_task: Task, summary: Summary) -> Summary:
    """A plain summary for `chunk_task` in the form that `task` merges."""
    summary = mergeable(chunk_task.terms, summary)
    if chunk_task.terms is task.terms:
        return summary
    return rebased(chunk_task.terms, summary, fitted_to_terms(task.terms, summary.scaling))
