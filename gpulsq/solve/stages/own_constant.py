"""A quick stage, run with an intercept in place of the design's own constant column."""

from typing import Any

from ...kernels.engine import Engine
from ...solution.records import Solution
from ...solution.task import Task
from ...sources.protocol import Source
from ..escalate import Stage


class OwnConstant(Stage):
    """`twin` is the task from `with_own_constant`; see solve/own_constant.py."""

    is_scaled = False

    def __init__(self, stage: Stage, twin: Task) -> None:
        self.stage, self.twin, self.method = stage, twin, stage.method

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        return self.stage.suits(self.twin, engine, source)

    def solve(self, task: Task, engine: Engine, source: Any) -> Solution | None:
        if (solution := self.stage.solve(self.twin, engine, source)) is None:
            return None
        (designs, targets), xp = solution, engine.backend.xp
        return Solution(
            designs._replace(shift=xp.zeros(designs.shift.shape, dtype=designs.shift.dtype)),
            targets._replace(y_shift=xp.zeros_like(targets.y_shift)),
        )
