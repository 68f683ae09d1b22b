"""A fit of some of the rows, in the three steps that streams and Dask share."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.numbers import each, on_host
from ..core.problems import Problems
from ..core.solution import Task
from ..core.summary import Summary, merge, one_target_each
from ..engine.choice import Choice
from ..engine.solver import METHODS, Solver
from ..inputs.options import Options
from ..inputs.regular import Inputs
from ..libraries import backend_of
from ..results.state import Description, State
from .call import description_of, solver_for, state_of, targets_differ, task_of


class Partial(NamedTuple):
    """All that is kept of some rows."""

    description: Description
    task: Task
    summary: Summary
    method: str
    rows: int

    def on_host(self) -> "Partial":
        return self._replace(summary=on_host(self.summary))


def summarise(options: Options, inputs: Inputs) -> Partial | None:
    """None stands for no rows."""
    batch, rows, targets = inputs.data.y.shape
    if not rows:
        return None
    task = task_of(options, inputs)
    with solver_for(options, inputs, task, batch * targets) as solver:
        summary = solver.summarise(Problems(inputs.data, targets_differ(inputs)))
        if summary.sums.gram.shape[0] * task.model.size**2 <= solver.backend.block_values:
            summary = on_host(summary)  # too small to keep a device busy
    description = description_of(options, inputs, task, solver.choice.name, solver.choice.engine)
    return Partial(description, task, summary, solver.method, rows)


def merged(old: Partial | None, new: Partial | None) -> Partial | None:
    if old is None or new is None:
        return old or new
    description = joined(old.description, new.description)
    backend = backend_of(old.summary.basis.shift)
    with backend.context(backend.device_of(old.summary.basis.shift)):
        summaries = [old.summary, each(backend.put, new.summary)]
        if len({summary.basis.level.shape for summary in summaries}) > 1:
            summaries = [one_target_each(summary) for summary in summaries]
        summary = merge(description.model, *summaries)
    task = replace(old.task, rounding=np.maximum(old.task.rounding, new.task.rounding))
    method = max(old.method, new.method, key=METHODS.index)
    return Partial(description, task, summary, method, old.rows + new.rows)


def solve(partial: Partial) -> tuple[Description, State]:
    description, summary = partial.description, partial.summary
    backend = backend_of(summary.basis.shift)
    choice = Choice(description.backend, backend, backend.device_of(summary.basis.shift), None)
    with choice.context():
        solver = Solver(partial.task, choice, refuse=lambda: None)
        solver.used(partial.method)
        return description, state_of(solver, solver.solve_summary(summary))


def joined(old: Description, new: Description) -> Description:
    """The description of two sets of rows, which must belong to the same problems."""

    def require_same(what: str, before: Any, now: Any) -> None:
        if before != now:
            raise ValueError(f"The new rows have {what} {now}, but the earlier ones {before}.")

    require_same("a number of features of", old.model.features, new.model.features)
    require_same("a batch of shape", old.batch, new.batch)
    require_same("targets of shape", old.targets, new.targets)
    require_same("sigma given:", old.weighting == "sigma", new.weighting == "sigma")
    if old.feature_names and new.feature_names:
        require_same("the columns", old.feature_names, new.feature_names)
    if old.targets and old.target_names and new.target_names:
        require_same("the targets", old.target_names, new.target_names)
    return replace(
        old,
        feature_names=old.feature_names or new.feature_names,
        single_precision=old.single_precision and new.single_precision,
        weighting=old.weighting or new.weighting,
        engine="kernel" if "kernel" in (old.engine, new.engine) else "array",
    )
