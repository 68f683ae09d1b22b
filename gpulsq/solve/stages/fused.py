"""Shift, sum and solve by Cholesky in one kernel, in float64 or in double-double."""

from dataclasses import replace

import numpy as np

from ...inputs.segments import Segments
from ...kernels.engine import Engine
from ...numerics.trees import assign
from ...solution.records import REDO, Solution
from ...solution.task import Task
from ...sources.protocol import Source
from ...sources.rows import RowSource
from ..escalate import Stage
from .cholesky import Cholesky


class FusedKernel(Stage):
    is_scaled = False

    def __init__(self, method: str) -> None:
        self.method, self.extended = method, method == "extended"

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        if engine.kernels is None or self.method == "lu" or not isinstance(source, RowSource):
            return False
        if source.is_streamed(engine):
            return False
        most_rows = engine.kernels.fusable_rows(task, source, self.extended)
        return source.longest <= most_rows or bool((source.lengths <= most_rows).any())

    def solve(self, task: Task, engine: Engine, source: RowSource) -> Solution:
        assert engine.kernels is not None
        most_rows = engine.kernels.fusable_rows(task, source, self.extended)
        if source.longest <= most_rows:
            return engine.kernels.fit(task, source, self.extended)
        # Segments that are too long get one row each for the kernel, and are then replaced.
        assert source.segments is not None
        long = np.flatnonzero(source.lengths > most_rows)
        start, stop = source.segments.start, source.segments.stop.copy()
        stop[source.sets[long]] = start[source.sets[long]] + 1
        shortened = replace(source, segments=Segments(start, stop))
        solution = engine.kernels.fit(task, shortened, self.extended)
        if not self.extended:
            return assign(
                solution, long, Cholesky(self.method).solve(task, engine, source.select(long))
            )
        solution.status[long] = REDO
        return solution
