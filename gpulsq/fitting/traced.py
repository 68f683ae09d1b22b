"""`fit` on JAX arrays that are traced, or spread over several devices."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ..core.data import Data, numbers_of, side_by_side
from ..core.doubled import Doubled
from ..core.numbers import each, rounded
from ..core.problems import Problems
from ..core.rows import Rows, rows_of
from ..core.solution import Status, Task
from ..engine import second_pass
from ..engine.derivatives import differentiable
from ..engine.traced import solve_traced
from ..inputs.faults import refuse_invalid
from ..inputs.options import Options
from ..inputs.regular import Inputs
from ..libraries import Array, BackendError, any_traced
from ..libraries.jax import JAX, WHOLE_ARRAYS
from ..libraries.origin import Origin
from ..results.fit import Fit
from ..results.state import State
from .call import description_of, estimator_of, finish, task_of

jax.tree_util.register_pytree_node(
    Doubled, lambda pair: ((pair.high, pair.low), None), lambda _, parts: Doubled(*parts)
)


def fit_traced(options: Options, inputs: Inputs) -> Fit:
    if options.method == "extended":
        raise ValueError(
            "method='extended' cannot be traced: XLA's optimiser undoes double-double "
            "arithmetic. Use method='auto', or call fit on concrete arrays."
        )
    if options.engine == "kernel" or options.backend not in (None, "jax"):
        asked = "engine='kernel'" if options.engine == "kernel" else f"backend={options.backend!r}"
        raise BackendError(f"{asked} cannot run on traced JAX arrays. Leave it out.")
    data, task, estimator = inputs.data, task_of(options, inputs), estimator_of(options, inputs)
    origin = Origin("jax", None, narrow=JAX.real == jnp.float32)
    description = description_of(options, inputs, task, "jax", "array", origin=origin)
    sample = next((part for part in data.parts if isinstance(part, jax.Array)), task.ridge)
    traced = any_traced((data.parts, task.ridge))
    with (
        JAX.context_for((data.parts, task.ridge), sample),
        nullcontext() if traced else JAX.context(),
    ):
        numbers = (
            side_by_side(iter(data.x), JAX),
            numbers_of(data.y, JAX),
            None if data.given is None else rounded(numbers_of(data.given, JAX)),
        )
        problem = _Problem(task, data.sigma, data.drop, estimator)
        state = JAX.partitioned(partial(_solve, problem), numbers, task.ridge)
        if any_traced(state):
            return Fit(description, state)
        if (state.solution.targets.status == Status.NOT_FINITE).any():
            refuse_invalid(inputs, options.missing)
        return finish(description, state)


class _Problem:
    """The static arguments of `_solve`, comparable so that it is compiled only once for each."""

    def __init__(self, task: Task, sigma: bool, drop: bool, estimator: Any) -> None:
        self.task, self.sigma, self.drop = replace(task, ridge=None), sigma, drop
        self.estimator = estimator
        labels = estimator.tobytes() if hasattr(estimator, "tobytes") else estimator
        rules = (task.min_rows, task.capped, task.method, task.rounding.tobytes())
        self.key = (task.model, rules, sigma, drop, labels)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Problem) and self.key == other.key


@partial(jax.jit, static_argnums=0)
def _solve(problem: _Problem, numbers: tuple[Any, ...], ridge: Any) -> State:
    x, y, given = numbers
    if y.shape[2] > 1 and (problem.drop or (given is not None and given.shape[2] > 1)):
        x, y, given = _one_target_each(x, y, given)

    def read(x: Any, y: Any, given: Any) -> Rows:
        return rows_of(x, y, given, problem.sigma, problem.drop)

    # The barrier keeps XLA from solving for captured arrays while it compiles, which is very slow.
    fixed = jax.lax.optimization_barrier(jax.lax.stop_gradient((x, y, given, ridge)))
    *constant, fixed_ridge = fixed
    solution, method = solve_traced(replace(problem.task, ridge=fixed_ridge), read(*constant))
    task, rows = replace(problem.task, ridge=ridge), read(x, y, given)
    ones = None if given is None else jnp.where(jnp.isnan(given), jnp.nan, 1.0)
    solution = differentiable(task, rows, read(x, y, ones).usable, solution)
    if problem.estimator is None:
        return State(solution, method)
    data = Data((x,), y, given, problem.sigma, problem.drop)
    robust = second_pass.robust(
        WHOLE_ARRAYS, task.model, Problems(data), solution, problem.estimator
    )
    return State(solution, method, robust)


def _one_target_each(x: Any, y: Any, given: Array | None) -> tuple[Any, ...]:
    batch, rows, targets = y.shape

    def by_target(values: Array) -> Array:
        return jnp.broadcast_to(values, (batch, rows, targets)).mT.reshape(-1, rows, 1)

    return (
        each(lambda a: jnp.repeat(a, targets, axis=0), x),
        each(by_target, y),
        each(by_target, given),
    )
