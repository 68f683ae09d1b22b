"""The one loop that hands the problems that a stage could not settle to the next."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..inputs.layout import Layout
from ..inputs.options import METHODS
from ..kernels.engine import Engine
from ..libraries import Array, any_traced, backend_of, download, to_host
from ..solution.merge import merge_solutions
from ..solution.records import Status
from ..solution.task import Task
from ..sources.protocol import Source

STATUS_DOWNLOAD = 1 << 15  # up to so many statuses are read from a device sooner than reduced there


class Stage(ABC):
    """One way to solve: the plug for a new solver."""

    method: str  # one of METHODS: what `Fit.method` calls it
    is_final = False  # whether no later stage could do better
    repeats = False  # whether to try it again for as long as it settles a tenth of its problems

    @abstractmethod
    def suits(self, task: Task, engine: Engine, source: Source) -> bool: ...

    @abstractmethod
    def solve(self, task: Task, engine: Engine, source: Any) -> Any:
        """A `Solution` in which the problems that it could not settle have the status REDO.

        Any other tree of arrays by design will do, if it has a `status` with one column.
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
    waiting, method = list(stages), 0
    designs = targets = None  # where the problems of `source` stand in `answer`
    while waiting:
        stage = waiting.pop(0)
        if not stage.suits(task, engine, source):
            continue
        newer, method = stage.solve(task, engine, source), max(method, METHODS.index(stage.method))
        if any_traced(status := newer.status):
            return _under_tracing(Outcome(newer, np.int8(method)), waiting, task, engine, source)
        answer = (
            newer
            if designs is None
            else merge_solutions(task.terms, answer, designs, targets, newer)
        )
        unsettled, has_answer = _unsettled(status, source, refuse_invalid)
        if unsettled is None or stage.is_final:
            # Under "auto", Cholesky accepts only designs of full rank.
            is_checked_cholesky = task.method == "auto" and METHODS[method] == "cholesky"
            return Outcome(answer, np.int8(method), has_answer and is_checked_cholesky)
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


def _unsettled(
    status: Array, source: Source, refuse_invalid: Callable[[], None]
) -> tuple[np.ndarray | None, bool]:
    """Which problems have no answer yet, or None if all do; and whether any is OK."""
    if math.prod(status.shape) > STATUS_DOWNLOAD:
        xp = backend_of(status).xp
        if isinstance(source, Layout) and not source.is_weighted:  # then all are OK, as a rule
            best = worst = int(xp.max(status))
        else:
            best, worst = map(int, download([xp.min(status), xp.max(status)]))
        if worst < Status.NOT_FINITE:
            return None, best == Status.OK
    status = to_host(status)
    not_ok = np.count_nonzero(status)
    if not not_ok or int(status.max()) < Status.NOT_FINITE:
        return None, not_ok < status.size
    if (status == Status.NOT_FINITE).any():
        refuse_invalid()
    return status >= Status.NOT_FINITE, False  # valid data can overflow too, until it is scaled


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
