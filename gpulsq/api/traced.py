"""`fit` on JAX arrays that are traced, or spread over several devices."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ..covariance.kinds import estimator_for
from ..covariance.protocol import Estimator
from ..covariance.second_pass import SecondPass
from ..inputs.convert import numbers_of, side_by_side
from ..inputs.data import Data
from ..inputs.encoding import encoded
from ..inputs.faults import refuse_invalid
from ..inputs.noise_floor import PhaseNoise
from ..inputs.options import TRACING, Options
from ..inputs.prepare import Inputs
from ..kernels.engine import Engine
from ..libraries import BackendError, any_traced
from ..libraries.jax import JAX, WHOLE_ARRAYS
from ..libraries.origin import Origin
from ..numerics.double_double import DoubleDouble, rounded
from ..numerics.trees import design_for_each_target, tree_map
from ..results.fit import Fit
from ..results.state import State
from ..solution.records import Status
from ..solution.task import Task
from ..solve.derivatives import differentiable
from ..solve.traced import solve_traced
from ..sources.batch import Batch
from ..summary.rows import rows_of
from .finish import finish, without_absent_levels
from .job import Job, task_of

jax.tree_util.register_pytree_node(
    DoubleDouble, lambda pair: ((pair.high, pair.low), None), lambda _, parts: DoubleDouble(*parts)
)


def fit_traced(options: Options, inputs: Inputs) -> Fit:
    options.refuse_unsupported(TRACING)
    if options.method == "extended":
        raise ValueError(
            "method='extended' cannot be traced: XLA's optimiser undoes double-double "
            "arithmetic. Use method='auto', or call fit on concrete arrays."
        )
    if options.engine == "kernel" or options.backend not in (None, "jax"):
        asked = "engine='kernel'" if options.engine == "kernel" else f"backend={options.backend!r}"
        raise BackendError(f"{asked} cannot run on traced JAX arrays. Leave it out.")
    inputs = encoded(options, inputs)
    data = inputs.data
    task = task_of(options, inputs)
    estimator = estimator_for(options, inputs)
    options.require_rows(data.y.shape[1])
    origin = Origin("jax", None, narrow=JAX.real == jnp.float32)
    description = Job(options, inputs, task, Engine("jax", JAX)).description(origin=origin)
    given = (inputs.as_given or data).parts
    sample = next((part for part in given if isinstance(part, jax.Array)), task.ridge)
    traced = any_traced((given, task.ridge))
    with (
        JAX.context_for((given, task.ridge), sample),
        nullcontext() if traced else JAX.context(),
    ):
        numbers = (
            side_by_side(data.x, JAX),
            numbers_of(data.y, JAX),
            None if data.weights is None else rounded(numbers_of(data.weights, JAX)),
        )
        static = _Static(task, data.is_sigma, data.drop, estimator)
        noise = task.noise_floor.by_set if isinstance(task.noise_floor, PhaseNoise) else None
        state = JAX.partitioned(partial(_solve, static), numbers, task.ridge, noise)
        if any_traced(state):
            return Fit(description, without_absent_levels(description, state))
        if (state.solution.status == Status.NOT_FINITE).any():
            refuse_invalid(inputs, options.missing)
        return finish(description, state)


class _Static:
    """The static arguments of `_solve`, comparable so that it is compiled only once for each."""

    def __init__(self, task: Task, is_sigma: bool, drop: bool, estimator: Estimator | None) -> None:
        self.task = task._replace(ridge=None, noise_floor=None)
        self.is_sigma = is_sigma
        self.drop = drop
        self.estimator = estimator
        rules = (
            task.min_rows,
            task.allow_wide,
            task.discounts_zero_terms,
            task.method,
            task.rounding.tobytes(),
        )
        self.key = (task.terms, rules, is_sigma, drop, estimator)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self.key == other.key


@partial(jax.jit, static_argnums=0)
def _solve(static: _Static, numbers: tuple[Any, ...], ridge: Any, phase_noise: Any) -> State:
    x, y, weights = numbers
    whole = Data(jax.lax.stop_gradient((x,)), y, weights, static.is_sigma, static.drop)
    if y.shape[2] > 1 and (static.drop or (weights is not None and weights.shape[2] > 1)):
        by_target = tree_map(lambda part: jnp.broadcast_to(part, y.shape).mT, (y, weights))
        x, by_target = design_for_each_target(x, by_target, width=y.shape[2])
        y, weights = tree_map(lambda part: part.mT, by_target)

    def data_of(x: Any, y: Any, weights: Any) -> Data:
        return Data(x=(x,), y=y, weights=weights, is_sigma=static.is_sigma, drop=static.drop)

    # The barrier keeps XLA from solving for captured arrays while it compiles, which is very slow.
    *fixed, fixed_ridge = jax.lax.optimization_barrier(
        jax.lax.stop_gradient((x, y, weights, ridge))
    )
    fixed_task, task = (static.task._replace(ridge=own) for own in (fixed_ridge, ridge))
    if phase_noise is not None:
        fixed_task = fixed_task._replace(noise_floor=PhaseNoise(jax.lax.stop_gradient(phase_noise)))
    solution, method, _ = solve_traced(
        fixed_task.with_noise_floor(whole), rows_of(data_of(*fixed), JAX)
    )
    solution = differentiable(task, rows_of(data_of(x, y, weights), JAX), solution)
    if static.estimator is None:
        return State(solution, method)
    rows = SecondPass(
        Engine("jax", WHOLE_ARRAYS), task.terms, Batch(data_of(x, y, weights)), solution
    )
    return State(solution, method, static.estimator.share(rows, is_whole=True).robust())
