"""Derivatives of a solution under JAX, of any order, from its own factor.

With the factor F and the coefficients held fixed, the problem in the terms `A F'` has the identity
as its Gram matrix. Solving that one is an exact formula for the answer, linear in the weights and
perfectly conditioned, so it is the formula that gets differentiated.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..libraries import Array
from ..libraries.jax import JAX
from ..numerics.double_double import DoubleDouble, rounded
from ..numerics.packed import packed
from ..numerics.powers_of_two import power_of_two, times_power_of_two
from ..solution.records import Designs, Solution, Status, Targets, unpack_factor
from ..solution.task import Task
from ..summary.rows import Rows
from ..summary.weights import weight_power
from ..terms.columns import term_columns, to_raw_powers
from ..terms.protocol import Terms
from ..terms.scaling import ShiftedFeatures, centred
from .rank import least_norm_step


class Variables(NamedTuple):
    """What derivatives are taken with respect to."""

    x: Array
    y: Array
    weights: Array | None
    ridge: Array | None


class Constants(NamedTuple):
    x_low: Array | None
    y_low: Array | None
    complete: Array | None  # rows that have no gap, whatever their weight


class Smooth(NamedTuple):
    """The parts of a solution that have derivatives."""

    factor: Array
    log_weight: Array
    params: Array
    internal: Array
    residual: Array
    total: Array


def differentiable(task: Task, rows: Rows, solution: Solution) -> Solution:
    """`solution`, found without derivatives, as a function of the rows and the ridge."""
    x_low, y_low = (
        part.low if isinstance(part, DoubleDouble) else None for part in (rows.x, rows.y)
    )
    ridge = None if task.ridge is None else jnp.asarray(task.ridge, JAX.real)
    variables = Variables(x=rounded(rows.x), y=rounded(rows.y), weights=rows.weights, ridge=ridge)
    constants = Constants(x_low=x_low, y_low=y_low, complete=rows.complete)
    smooth = _attached(task.terms, rows.is_sigma, solution, constants, variables)
    designs = solution.designs._replace(**_shared_fields(smooth, Designs))
    return Solution(designs, solution.targets._replace(**_shared_fields(smooth, Targets)))


def _shared_fields(record: Any, other: Any) -> dict[str, Array]:
    return {name: getattr(record, name) for name in record._fields if name in other._fields}


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _attached(
    terms: Terms, is_sigma: bool, solution: Solution, constants: Constants, variables: Variables
) -> Smooth:
    return Smooth(
        **_shared_fields(solution.designs, Smooth) | _shared_fields(solution.targets, Smooth)
    )


@_attached.defjvp
def _attached_jvp(
    terms: Terms, is_sigma: bool, primals: tuple, tangents: tuple
) -> tuple[Smooth, Smooth]:
    solution, constants, variables = primals
    formula = partial(_formula, terms, is_sigma, *jax.lax.stop_gradient((solution, constants)))
    return _attached(terms, is_sigma, *primals), jax.jvp(formula, (variables,), (tangents[2],))[1]


def _formula(
    terms: Terms, is_sigma: bool, solution: Solution, constants: Constants, variables: Variables
) -> Smooth:
    designs, targets = solution
    answered = targets.status < Status.TOO_FEW_ROWS
    live = answered.any(axis=1)[:, None, None]

    def cleaned(values: Array, keep: Array = live, otherwise: float = 0.0) -> Array:
        """A problem without an answer must not put NaN into the derivatives of the others."""
        return jnp.where(keep, values, otherwise)

    x, y = (
        high if low is None else DoubleDouble(high, low)
        for high, low in zip(variables[:2], constants[:2], strict=True)
    )
    # Not from the roots that the solve used: a weight of 0 has a derivative, and its root has none.
    counts = live if constants.complete is None else live & constants.complete
    weights = 1.0 if variables.weights is None else cleaned(variables.weights, counts, 1.0)
    weights = cleaned(
        weights ** int(weight_power(is_sigma)) + jnp.zeros_like(variables.y[..., :1]), counts
    )
    matrix = cleaned(
        term_columns(terms, ShiftedFeatures(x, designs.shift, power_of_two(-designs.exponent)))
    )
    y = cleaned(centred(y, targets.y_shift), answered[:, None, :])
    internal = cleaned(targets.internal, answered[..., None])
    square = cleaned(unpack_factor(terms, designs.factor))
    null = jnp.where(designs.dependent[..., None], square, 0.0)
    factor = square - null

    whitened = matrix @ factor.mT
    residuals = y - matrix @ internal.mT
    unused = ~factor.any(axis=-1)
    gram = whitened.mT @ (weights * whitened) + unused[..., None] * jnp.eye(terms.size)
    right = whitened.mT @ (weights * residuals)
    exponents = terms.exponents(designs.exponent)[:, None, :]
    to_raw = cleaned(to_raw_powers(terms, designs.shift, designs.exponent, extended=False))
    if variables.ridge is not None:
        coef, moved = (
            times_power_of_two(a @ to_raw, -exponents)[..., 1:] for a in (internal, factor)
        )
        gram = gram + variables.ridge * moved @ moved.mT
        right = right - variables.ridge * moved @ coef.mT
    inverse = JAX.linalg.invert_lower(JAX.linalg.cholesky(gram))
    step = inverse.mT @ (inverse @ right)
    change = step.mT @ factor
    norms = jax.lax.stop_gradient(jnp.sqrt(jnp.sum(weights * matrix * matrix, axis=1)))
    basis_vectors = jnp.broadcast_to(jnp.eye(terms.size), null.shape)
    towards_least = JAX.choose(
        designs.dependent.any(),
        lambda: least_norm_step(
            terms, _unit_diagonal(null), basis_vectors, designs.exponent, norms
        ),
        lambda: jnp.zeros_like(null),
    )
    change = change + change @ towards_least

    weight_sum = jnp.sum(weights, axis=1, keepdims=True)
    mean = jnp.sum(weights * y, axis=1, keepdims=True) / cleaned(weight_sum, otherwise=1.0)
    spread = y - jnp.where(designs.has_constant[:, None, None], mean, 0.0)
    return Smooth(
        factor=packed(inverse @ factor),
        log_weight=jnp.sum(jnp.log(jnp.where(weights > 0, weights, 1.0)), axis=(1, 2)),
        params=times_power_of_two(change @ to_raw, -exponents),
        internal=change,
        residual=_norm(weights, residuals - whitened @ step, targets.residual),
        total=_norm(weights, spread, targets.total),
    )


def _norm(weights: Array, values: Array, known: Array) -> Array:
    """A weighted norm over the rows, expanded about the value that the solver found for it."""
    scale = jnp.where(known > 0, known, 1.0)
    ratio = jnp.sum(weights * (values / scale[:, None, :]) ** 2, axis=1)
    return jnp.where(known > 0, scale * jnp.sqrt(1 + (ratio - jax.lax.stop_gradient(ratio))), 0.0)


def _unit_diagonal(null: Array) -> Array:
    pivots = jnp.diagonal(null, axis1=1, axis2=2)[..., None]
    return null / jnp.where(pivots == 0, 1.0, pivots)
