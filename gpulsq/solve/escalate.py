"""The one loop that hands the problems that a stage could not settle to the next."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..inputs.layout import Layout
from ..inputs.options import METHODS
from ..kernels.engine import Engine
from ..libraries import any_traced, backend_of, download, to_host
from ..solution.merge import merge_solutions
from ..solution.records import Status, hides_underflow
from ..solution.task import Task
from ..sources.protocol import Source

STATUS_DOWNLOAD = 1 << 15  # up to so many statuses are read from a device sooner than reduced there


class Stage(ABC):
    """One way to solve: the plug for a new solver."""

    method: str  # one of METHODS: what `Fit.method` calls it
    is_final = False  # whether no later stage could do better
    is_scaled = True  # if not, squares may underflow; see inputs/underflow.py
    repeats = False  # whether to try it again for as long as it settles a tenth of its problems

    @abstractmethod
    def suits(self, task: Task, engine: Engine, source: Source) -> bool: ...

    @abstractmethod
    def solve(self, task: Task, engine: Engine, source: Any) -> Any:
        """A `Solution` in which the problems that it could not settle have the status REDO.

        Any other tree of arrays by design will do, if it has a `status` with one column. None
        means that on a closer look the stage does not suit them.
        """


class Outcome(NamedTuple):
    answer: Any
    method: Any  # the index in METHODS of the most accurate stage that ran
    needs_no_warning: bool = False  # known to have some answer, and no rank deficiency


def escalate(
    stages: Sequence[Stage],
    task: Task,
    engine: Engine,
    source: Source,
    refuse_invalid: Callable[[], None],
) -> Outcome:
    """Invalid input shows as a sum that is not finite; only then is `refuse_invalid` called."""
    answer: Any = None
    waiting, method, seen = list(stages), 0, set[int]()
    designs = targets = None  # where the problems of `source` stand in `answer`
    while waiting:
        stage = waiting.pop(0)
        newer = stage.solve(task, engine, source) if stage.suits(task, engine, source) else None
        if newer is None:
            continue
        method = max(method, METHODS.index(stage.method))
        if any_traced(newer.status):
            return _under_tracing(Outcome(newer, np.int8(method)), waiting, task, engine, source)
        found, unsettled = _review(stage, task, source, newer, refuse_invalid)
        seen.add(found)
        answer = (
            newer
            if designs is None
            else merge_solutions(task.terms, answer, designs, targets, newer)
        )
        if unsettled is None or stage.is_final:
            needs_no_warning = Status.OK in seen and Status.RANK_DEFICIENT not in seen
            return Outcome(answer, np.int8(method), needs_no_warning)
        if unsettled.size == 1:
            continue
        own_designs, own_targets = (np.flatnonzero(unsettled.any(axis=axis)) for axis in (1, 0))
        if stage.repeats and len(own_designs) < 0.9 * source.count:
            waiting.insert(0, stage)
        if len(own_targets) < unsettled.shape[1]:
            source = source.select_targets(own_targets)
        elif len(own_designs) == source.count:
            continue
        source = source.select(own_designs)
        designs = own_designs if designs is None else designs[own_designs]
        targets = own_targets if targets is None else targets[own_targets]
    return Outcome(answer, np.int8(method))


def _review(
    stage: Stage, task: Task, source: Source, answer: Any, refuse_invalid: Callable[[], None]
) -> tuple[int, np.ndarray | None]:
    """The first of RANK_DEFICIENT and OK that any problem has, or else some other status; and
    which problems have no answer yet, or None if all do."""
    status = answer.status
    if math.prod(status.shape) > STATUS_DOWNLOAD:
        xp = backend_of(status).xp
        is_plain = isinstance(source, Layout) and not source.is_weighted
        if is_plain and not xp.max(status):  # then all are OK, as a rule
            return Status.OK, None
        if not is_plain:
            best, others = download([xp.min(status), xp.any(status & ~Status.TOO_FEW_ROWS.value)])
            if not others:
                return int(best), None
    status = to_host(status)
    if not np.count_nonzero(status):
        return Status.OK, None
    is_deficient = status == Status.RANK_DEFICIENT.value
    found = Status.RANK_DEFICIENT if np.count_nonzero(is_deficient) else int(status.min())
    if np.count_nonzero(status == Status.NOT_FINITE.value):
        refuse_invalid()
    unsettled = status >= Status.NOT_FINITE.value  # valid data can overflow too, until it is scaled
    is_doubtful = found == Status.RANK_DEFICIENT and not stage.is_scaled
    if is_doubtful and hides_underflow(task.terms, source.data, answer.designs):
        unsettled |= is_deficient
    return found, unsettled if np.count_nonzero(unsettled) else None


def _under_tracing(
    outcome: Outcome, later: list[Stage], task: Task, engine: Engine, source: Source
) -> Outcome:
    """A trace can neither pick problems out nor raise, so if any is unsettled all are redone."""
    if not later:
        return outcome
    answer, method = engine.backend.choose(
        (outcome.answer.status >= Status.NOT_FINITE).any(),
        lambda: escalate(later, task, engine, source, refuse_invalid=lambda: None)[:2],
        lambda: outcome[:2],
    )
    return Outcome(answer, method)
