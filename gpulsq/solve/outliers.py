"""A robust fit: a plain one, then rounds of weighted ones; see solution/losses.py."""

from collections.abc import Callable

import numpy as np

from ..inputs.losses import CLIP
from ..kernels.engine import Engine
from ..libraries import Array, backend_of
from ..numerics.indexing import Positions
from ..numerics.trees import in_order, where_by_design
from ..solution.losses import Reweighted
from ..solution.merge import in_scaling_of
from ..solution.records import Solution, Status
from ..solution.task import Task
from ..sources.protocol import Source
from ..sources.rows import RowSource
from .escalate import Outcome, Stage, escalate
from .policy import first_attempt, solve_source
from .rounds import reweighted

BUNDLE_BLOCKS = 4  # the values of a bundle, in temporaries: few enough for a CPU's last cache


class LossKernel(Stage):
    """All the rounds in one kernel."""

    is_scaled = False

    def __init__(self, extended: bool) -> None:
        self.extended, self.method = extended, "extended" if extended else "cholesky"

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        assert isinstance(source, RowSource)
        methods = ("auto", "extended" if self.extended else "cholesky")
        if engine.kernels is None or task.method not in methods or source.is_streamed(engine):
            return False
        is_owed_digits = source.longest <= task.last_digits_rows and task.method == "auto"
        most_rows = engine.kernels.reweighted_rows(task.terms, self.extended)
        return not is_owed_digits and bool((source.lengths <= most_rows).all())

    def solve(self, task: Task, engine: Engine, source: RowSource) -> Reweighted:
        assert engine.kernels is not None
        return engine.kernels.reweighted(task, source, self.extended)


class LossRounds(Stage):
    """Each round through all the usual stages or, if not `is_final`, through only the first.

    That spares a device the wait for each round's statuses.
    """

    method = "cholesky"

    def __init__(self, is_final: bool) -> None:
        self.is_final = self.is_scaled = is_final
        self.methods = [0]  # that the rounds have needed

    def suits(self, task: Task, engine: Engine, source: RowSource) -> bool:  # type: ignore[override]
        is_plain = task.method == "auto" and source.longest > task.last_digits_rows
        return self.is_final or (is_plain and engine.backend.is_launch_bound)

    def solve(self, task: Task, engine: Engine, source: RowSource) -> Reweighted:
        solve = solve_source if self.is_final else first_attempt
        budget = BUNDLE_BLOCKS * engine.backend.block_values
        cuts = list(source.bundles(lambda rows: budget // (rows * task.terms.size)))
        answers, methods = zip(
            *(reweighted(task, engine, bundle, solve) for _, bundle in cuts), strict=True
        )
        self.methods += methods
        return in_order([at for at, _ in cuts], answers)


def solve_with_loss(
    task: Task, engine: Engine, source: RowSource, refuse_invalid: Callable[[], None]
) -> Outcome:
    """For designs with one target each. The answer is `Reweighted`."""
    assert task.reweighting is not None
    plain, method, _ = solve_source(task._replace(reweighting=None), engine, source, refuse_invalid)
    # Only the plain fit has to meet `min_rows`; the rounds need just enough rows to be solved.
    parameters = task.terms.size - task.terms.first
    in_rounds = task._replace(min_rows=min(task.min_rows, parameters))
    quick, final = LossRounds(is_final=False), LossRounds(is_final=True)
    stages = LossKernel(extended=False), LossKernel(extended=True), quick, final
    positions, parts = zip(*_short_and_long(task, engine, source), strict=True)
    answers, methods, need_no_warning = zip(
        *(escalate(stages, in_rounds, engine, part, lambda: None) for part in parts), strict=True
    )
    last = in_order(positions, answers)
    solution = _with_errors_of(task, plain, last.solution)
    xp, status = backend_of(solution.status).xp, solution.status
    is_answered = status < Status.TOO_FEW_ROWS.value
    scale, iterations, noise, is_settled = last.outliers
    outliers = last.outliers._replace(
        scale=xp.where(is_answered, scale, xp.nan),
        iterations=xp.where(is_answered, iterations, 0.0),
        noise=xp.where(is_answered, noise, xp.nan),
        is_settled=xp.where(is_answered, is_settled, 1.0),
    )
    answer = Reweighted(solution, outliers)
    return Outcome(
        answer,
        np.int8(max(method, *methods, *quick.methods, *final.methods)),
        all(need_no_warning) and task.min_rows <= parameters,
    )


def _short_and_long(
    task: Task, engine: Engine, source: RowSource
) -> list[tuple[Positions, RowSource]]:
    """Apart, so that a few long groups do not keep the others from the kernel."""
    most_rows = engine.kernels.reweighted_rows(task.terms, False) if engine.kernels else 0
    is_short = source.lengths <= most_rows
    if is_short.all() or not is_short.any():
        return [(slice(0, source.count), source)]
    return [(own, source.select(own)) for own in map(np.flatnonzero, (is_short, ~is_short))]


def _with_errors_of(task: Task, plain: Solution, last: Solution) -> Solution:
    """A clip has the errors of its last fit. The other losses scale those of the plain one, unless
    the rows that are left determine less than all of them did."""
    assert task.reweighting is not None
    xp = backend_of(plain.status).xp
    if task.reweighting.loss.kind != CLIP:
        is_lesser = xp.any(last.designs.dependent != plain.designs.dependent, axis=1)
        own = Solution(last.designs._replace(nobs=plain.designs.nobs), last.targets)
        last = _chosen(
            is_lesser, own, Solution(plain.designs, in_scaling_of(task.terms, plain.designs, last))
        )
    return _chosen(plain.status[:, 0] >= Status.TOO_FEW_ROWS.value, plain, last)


def _chosen(condition: Array, then: Solution, otherwise: Solution) -> Solution:
    backend = backend_of(condition)
    if not backend.is_launch_bound and not backend.xp.any(condition):
        return otherwise
    return where_by_design(condition, then, otherwise)
