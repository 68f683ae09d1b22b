"""Which stages a call goes through, and in what order."""

from collections.abc import Callable, Sequence
from functools import cache

from ..inputs.options import METHODS
from ..kernels.engine import Engine
from ..solution.task import Task
from ..sources.protocol import Source
from .escalate import Outcome, Stage, escalate
from .own_constant import with_own_constant
from .stages.bounded import Bounded
from .stages.cholesky import Cholesky
from .stages.fused import FusedKernel
from .stages.levels import ByLevels
from .stages.own_constant import OwnConstant
from .stages.qr import QR
from .stages.rank_revealing import RankRevealing
from .stages.shared import SharedDesign
from .stages.small import SmallProblem
from .stages.wide import Wide
from .stages.windows import WindowKernel, WindowScan

_BY_SHAPE = ByLevels(), Wide()


def solve_source(
    task: Task, engine: Engine, source: Source, refuse_invalid: Callable[[], None] = lambda: None
) -> Outcome:
    """For a source that the engine can read as it is."""
    return escalate(stages_for(task, engine, source), task, engine, source, refuse_invalid)


def first_attempt(task: Task, engine: Engine, source: Source) -> Outcome:
    """The answer of the first stage that gives one, with no look at its statuses."""
    stages = (
        stage for stage in stages_for(task, engine, source) if stage.suits(task, engine, source)
    )
    attempts = ((stage.solve(task, engine, source), stage.method) for stage in stages)
    answer, method = next(attempt for attempt in attempts if attempt[0] is not None)
    return Outcome(answer, METHODS.index(method))


def stages_for(task: Task, engine: Engine, source: Source) -> Sequence[Stage]:
    """`escalate` passes over those that do not suit the problems that are left."""
    if task.constraints is not None:
        return Bounded(extended=False), Bounded(extended=True)
    quick, later = _stages(task.method)
    attempts: list[Stage] = []
    for stage in quick:
        if stage.suits(task, engine, source):
            attempts.append(stage)
            if not isinstance(stage, SharedDesign):
                break
    if attempts and not task.terms.intercept and (twin := with_own_constant(task, source.data)):
        attempts = [*(OwnConstant(stage, twin) for stage in attempts), *attempts]
    return *_BY_SHAPE, *attempts, *later


@cache
def _stages(method: str) -> tuple[list[Stage], list[Stage]]:
    """The first attempts, from which `stages_for` chooses, and the stages after them."""
    if method == "qr":
        return [], [QR()]
    precise = [
        FusedKernel("extended"),
        WindowKernel("extended"),
        SmallProblem("extended"),
        WindowScan(reanchors=False),
        WindowScan(reanchors=True),
        RankRevealing("extended"),
    ]
    if method == "extended":
        return [], precise
    plain = "cholesky" if method == "auto" else method
    quick = [
        SharedDesign(),
        FusedKernel(plain),
        WindowKernel(plain),
        SmallProblem(plain),
        Cholesky(plain),
    ]
    if method == "auto":
        return quick, [*precise, QR()]
    return quick, [RankRevealing(plain), RankRevealing("extended")]
