"""Bring rows to the engine, whole or a few problems at a time, and solve them there."""

import math
from collections.abc import Callable

from ..kernels.engine import Engine
from ..numerics.trees import concat
from ..solution.merge import join_targets, with_equal_factors
from ..solution.task import Task
from ..sources.batch import Batch
from ..sources.rows import RowSource
from .escalate import Outcome, escalate
from .outliers import solve_with_loss
from .policy import stages_for


def solve_rows(
    task: Task, engine: Engine, source: RowSource, refuse_invalid: Callable[[], None]
) -> Outcome:
    chunks = source.problem_chunks(engine) if isinstance(source, Batch) else [source]
    if len(chunks) == 1:
        source = source.placed(engine)
        if task.reweighting:
            outcome = solve_with_loss(task, engine, source, refuse_invalid)
        else:
            stages = stages_for(task, engine, source)
            outcome = escalate(stages, task, engine, source, refuse_invalid)
        if engine.report_progress is not None and not source.is_streamed(engine):
            engine.report_progress(math.prod(source.data.y.shape))
        return outcome
    outcomes = (solve_rows(task.for_chunk(c.data), engine, c, refuse_invalid) for c in chunks)
    solutions, methods, need_no_warning = zip(*outcomes, strict=True)
    if task.reweighting:
        return Outcome(concat(solutions), max(methods), all(need_no_warning))
    share_design = source.data.y.shape[0] == 1 and not source.separate
    solution = (
        join_targets(task.terms, solutions)
        if share_design
        else concat(with_equal_factors(solutions))
    )
    return Outcome(solution, max(methods), all(need_no_warning))
