"""Solve windows from sums that they share, at a cost per row that does not grow with the window."""

import numpy as np

from ...kernels.engine import Engine
from ...solution.records import REDO, Solution
from ...solution.task import Task
from ...sources.protocol import Source
from ...sources.window_sums import with_carry
from ...sources.windows import Windows
from ...summary.gram import Summary, shifted_well
from ...summary.weights import USABLE
from ..escalate import Stage
from .rank_revealing import solve_rank_revealing


class WindowKernel(Stage):
    """Running sums and Cholesky in one kernel."""

    is_scaled = False

    def __init__(self, method: str) -> None:
        self.method, self.extended = method, method == "extended"

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        if engine.kernels is None or not isinstance(source, Windows):
            return False
        is_able = task.method in ("auto", "cholesky")
        return is_able and engine.kernels.run_length(task.terms, self.extended) is not None

    def solve(self, task: Task, engine: Engine, source: Windows) -> Solution:
        assert engine.kernels is not None
        runs = source.runs
        if source.chosen is not None:
            runs = runs.select(np.flatnonzero(np.bincount(source.ends[0])))
        runs = with_carry(runs, engine, task.terms, self.extended)
        return engine.kernels.fit_windows(task, runs, source.chosen, self.extended)


class WindowScan(Stage):
    """Running sums in double-double, and the rank-revealing solve.

    The windows of a run share a shift, which may lie too far from some of them. Those are tried
    again with the shift of one among themselves.
    """

    method, is_scaled = "extended", False

    def __init__(self, reanchors: bool) -> None:
        self.repeats = self.reanchors = reanchors

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        return isinstance(source, Windows) and source.is_worth_a_scan

    def solve(self, task: Task, engine: Engine, source: Windows) -> Solution:
        terms, xp = task.terms, engine.backend.xp
        share = max(
            1e-16 ** (1 / max(terms.degree, 1)), 1e-9
        )  # costs at most half of the 32 digits

        def solve_well_shifted(summary: Summary) -> Solution:
            designs, targets = solve_rank_revealing(task, summary)
            is_empty = summary.sums.row_counts[:, USABLE] == 0
            accepted = shifted_well(terms, summary.sums, share) | is_empty
            status = xp.where(accepted[:, None], targets.status, REDO)
            return Solution(designs, targets._replace(status=status))

        source = source.reanchored(engine.backend, terms) if self.reanchors else source.scaled()
        return source.scan(solve_well_shifted, engine, terms, extended=True)
