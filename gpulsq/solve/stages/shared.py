"""The fused kernel for many targets that have one X, but each their own weights or gaps."""

from typing import Any

from ...inputs.convert import stored
from ...kernels.engine import Engine
from ...solution.records import REDO, Solution, Status
from ...solution.task import Task
from ...sources.batch import Batch
from ...sources.protocol import Source
from ..escalate import Stage


class SharedDesign(Stage):
    """All the targets share one shift, so one whose rows lie far from it must be tried again."""

    method, is_scaled = "cholesky", False

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        if engine.kernels is None or task.method == "lu" or not isinstance(source, Batch):
            return False
        if not (source.separate and engine.kernels.shares_products(task.terms, source.count)):
            return False
        return not source.is_streamed(engine) and all(map(_is_one_design, source.data.x))

    def solve(self, task: Task, engine: Engine, source: Batch) -> Solution | None:
        assert engine.kernels is not None
        solution = engine.kernels.fit_shared(task, source)
        if solution is None or not task.discounts_zero_terms:
            return solution
        # Under that shift, a term that is 0 in all of a target's rows may not show as such.
        is_doubtful = (solution.status == Status.TOO_FEW_ROWS.value) & (
            solution.designs.nobs[:, None] > 0
        )
        solution.status[...] = engine.backend.xp.where(is_doubtful, REDO, solution.status)
        return solution


def _is_one_design(part: Any) -> bool:
    return part.shape[0] == 1 or getattr(stored(part), "strides", [None])[0] == 0
