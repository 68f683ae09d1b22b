"""Sums of a chunk of rows that keep the accuracy promise by themselves, ready to merge with others.

A stream cannot go back, so each chunk must pass the error estimate before its rows are let go.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..kernels.engine import Engine
from ..libraries import Array
from ..numerics.arithmetic import diagonal
from ..numerics.scalar import is_finite
from ..solution.accept import LAST_DIGITS_ROWS
from ..solution.records import REDO, Status
from ..solution.task import Task
from ..sources.protocol import Source
from ..sources.rows import RowSource
from ..summary.gram import Summary
from ..summary.merge import mergeable
from ..summary.weights import USABLE
from .escalate import Outcome, Stage, escalate
from .from_sums import solve_nearby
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

        def checked(summary: Summary) -> CheckedSummary:
            gram, _, squares, row_counts = summary.sums
            if self.extended:
                finite = is_finite(
                    xp.sum(diagonal(gram.high), axis=-1) + xp.sum(squares.high, axis=-1)
                )
                status = xp.astype(~finite, xp.int8)[:, None] * Status.NOT_FINITE.value
                return CheckedSummary(summary._replace(sets=None), status)
            status = solve_nearby(solve_cholesky, task, engine, summary).status
            worst = xp.max(status, axis=-1, keepdims=True)
            is_harmless = (worst == REDO) & (row_counts[:, USABLE, None] == 0)
            return CheckedSummary(mergeable(task.terms, summary), xp.where(is_harmless, 0, worst))

        return source.map_summaries(checked, engine, task.terms, self.extended)


def summarise_rows(
    task: Task, engine: Engine, source: RowSource, refuse_invalid: Callable[[], None]
) -> Outcome:
    """The answer is a `Summary`."""
    stages = [SumChunk("cholesky", extended=False), SumChunk("extended", extended=True)]
    if task.method == "extended" or (source.count == 1 and source.longest <= LAST_DIGITS_ROWS):
        # So few rows may be the whole problem, which then needs 13 digits. `Fit.method` should say
        # "extended" only if the final solve uses them.
        stages = [SumChunk("cholesky", extended=True)]
    # Without a ridge, a chunk with as many rows as terms is an exact fit and skips the test of its
    # rss. As part of a larger problem it must not, so it gets a ridge of 0.
    alone = task._replace(
        ridge=0.0,
        min_rows=0,
        allow_wide=False,
        discounts_zero_terms=False,
        last_digits_rows=0,
        noise_floor=None,
    )
    checked, method, _ = escalate(stages, alone, engine, source.placed(engine), refuse_invalid)
    return Outcome(checked.summary, method)
