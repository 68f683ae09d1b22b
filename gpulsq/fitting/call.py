"""The steps that every way of fitting shares, from checked inputs to a `Fit`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.data import Data, rounding_of
from ..core.estimate import LAST_DIGITS_PARAMETERS
from ..core.grain import grain_of, sampled_features
from ..core.numbers import on_host
from ..core.problems import Problems
from ..core.products import longest_sum
from ..core.solution import Solution, Task
from ..engine import second_pass
from ..engine.choice import Choice, choose
from ..engine.solver import METHODS, Solver, takes_grain
from ..inputs.faults import has_gaps, refuse_invalid
from ..inputs.labels import grouping_of
from ..inputs.options import HAC, Cluster, Options
from ..inputs.regular import Inputs
from ..libraries import backend_of, download
from ..results.fit import Fit
from ..results.state import Description, State
from .rank_warning import warn_if_deficient

PREVIEW_TARGETS = 1 << 14
PROBLEM_COST = 64  # what solving one more problem costs the array engine, in values read


class _NotFinite(Exception):
    """A fit that took the data to be complete has met a gap, or an invalid value."""


def solve_inputs(options: Options, inputs: Inputs) -> tuple[Description, State]:
    """All of `fit` but the warning."""
    data, task, estimator = inputs.data, task_of(options, inputs), estimator_of(options, inputs)
    batch, _, targets = data.y.shape
    with solver_for(options, inputs, task, batch * targets) as solver:
        choice, state, saw_gaps = solver.choice, None, False
        if targets > 1 and data.drop and not data.is_masked:
            saw_gaps = _preview(solver, data)
            if not (saw_gaps or options.progress):
                state = _solve_if_complete(task, choice, inputs, estimator)
        if state is None:
            problems = Problems(data, saw_gaps or targets_differ(inputs))
            state = solve_with_errors(solver, problems, estimator)
    return description_of(options, inputs, task, choice.name, choice.engine), state


def _preview(solver: Solver, data: Data) -> bool:
    """Whether a few of the targets' rows have a gap. The rows for the grain come along, so that
    a device is waited for only once."""
    batch, rows, targets = data.y.shape
    y = data.y[:: batch // 2 + 1, :: rows // 2 + 1, :: targets // PREVIEW_TARGETS + 1]
    x = sampled_features(data) if takes_grain(solver.task, Problems(data)) else []
    y, *x = download([y, *x])
    if (found := has_gaps(y)) and x:
        solver.task = replace(solver.task, grain=grain_of(x))
    return found


def _solve_if_complete(task: Task, choice: Choice, inputs: Inputs, estimator: Any) -> State | None:
    """Finding out that there are no gaps would cost a third of the fit, so try without."""

    def give_up() -> None:
        raise _NotFinite

    complete = inputs._replace(data=inputs.data._replace(drop=False))
    with suppress(_NotFinite):
        problems = Problems(complete.data, targets_differ(complete))
        return solve_with_errors(Solver(task, choice, give_up), problems, estimator)
    return None


def task_of(
    options: Options,
    inputs: Inputs,
    min_rows: int | None = None,
    capped: bool = True,
) -> Task:
    """`min_rows` is the caller's default, if that is not the number of parameters."""
    data = inputs.data
    model = options.model(data.features)
    parameters = model.size - model.first
    default = min_rows or (parameters if options.penalty is None else 1)
    single = capped and data.y.shape[0] == data.y.shape[2] == 1
    return Task(
        model,
        rounding_of(data.x),
        options.penalty,
        min_rows=int(options.min_rows or default),
        capped=capped and options.min_rows is None,
        method=options.method,
        run=longest_sum(model.size),
        last_digits=single and parameters <= LAST_DIGITS_PARAMETERS,
    )


@contextmanager
def solver_for(options: Options, inputs: Inputs, task: Task, problems: int) -> Iterator[Solver]:
    """A solver on the chosen backend and engine, with that backend's settings in force."""
    batch, rows, targets = inputs.data.y.shape
    values = batch * rows * (task.model.size + targets) + problems * PROBLEM_COST
    choice = choose(
        options.backend,
        options.engine,
        options.method,
        inputs.origin,
        inputs.card,
        task.model,
        values,
    )
    solver = Solver(task, choice, partial(refuse_invalid, inputs, options.missing))
    with ExitStack() as stack:
        if inputs.origin.library not in ("numpy", choice.backend.name):
            stack.enter_context(inputs.origin.backend.context(inputs.origin.device))
        stack.enter_context(choice.context())
        if inputs.data.drop and options.missing == "raise":
            solver.refuse()  # once masked entries have become NaN, the two cannot be told apart
        if options.progress:
            solver.advance = stack.enter_context(_progress_bar(batch * rows * targets))
        yield solver


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], object]]:
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=" rows", unit_scale=True, desc="gpulsq") as bar:
        yield lambda count: bar.update(min(count, total - bar.n))  # rows may be read twice
        bar.update(total - bar.n)


def targets_differ(inputs: Inputs) -> bool:
    """Whether the targets of a design use different rows or weights."""
    data = inputs.data
    if data.y.shape[2] == 1:
        return False
    return (data.given is not None and data.given.shape[2] > 1) or (data.drop and has_gaps(data.y))


def estimator_of(options: Options, inputs: Inputs) -> Any:
    """`cov` as `second_pass.robust` takes it, or None for classical errors."""
    rows = inputs.data.y.shape[1]
    if isinstance(options.cov, Cluster):
        labels = options.cov.labels
        return grouping_of(
            labels, "Cluster.labels", rows, inputs.row_labels, None, inputs.card
        ).codes(rows)
    if isinstance(options.cov, HAC):
        options.cov.require_rows(rows)
    return None if options.cov == "classical" else options.cov


def solve_with_errors(solver: Solver, problems: Problems, estimator: Any) -> State:
    if estimator is None:
        return state_of(solver, solver.solve(problems))
    problems = solver.ready(problems)
    solution = solver.solve(problems)
    kernels = None if solver.is_streamed(problems) else solver.kernels
    robust = second_pass.robust(
        solver.backend, solver.model, problems, solution, estimator, kernels
    )
    return state_of(solver, solution, robust=robust)


def state_of(solver: Solver, solution: Solution, **others: Any) -> State:
    return State(solution, np.int8(METHODS.index(solver.method)), **others)


def description_of(
    options: Options, inputs: Inputs, task: Task, backend: str, engine: str, **changes: Any
) -> Description:
    data = inputs.data
    fields: dict[str, Any] = {
        "model": task.model,
        "batch": inputs.batch,
        "targets": inputs.targets,
        "feature_names": inputs.features.names,
        "target_names": inputs.target_names,
        "single_precision": task.model.degree == 1 and inputs.is_single_precision,
        "cov": str(options.cov),
        "weighting": None if data.given is None else "sigma" if data.sigma else "weights",
        "penalised": task.ridge is not None,
        "origin": inputs.origin,
    }
    return Description(backend=backend, engine=engine, **fields | changes)


def finish(description: Description, state: State, options: Options | None = None) -> Fit:
    """The `Fit`, after the one warning that a call may give."""
    library = backend_of(state.solution.targets.status).name
    if library != "numpy" and description.origin.library == "numpy":
        state = on_host(state)
    fit = Fit(description, state)
    # Answers that passed the estimate have full rank, and looking would make a device wait.
    if options is None or options.method != "auto" or METHODS[state.method] != "cholesky":
        warn_if_deficient(description.model, state.solution, fit)
    return fit
