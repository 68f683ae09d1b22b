"""Derivatives of a solution under JAX, of any order, from its own factor.

With the factor F and the coefficients held fixed, the problem in the terms `A F'` has the identity
as its Gram matrix. Solving that one is an exact formula for the answer, linear in the weights and
perfectly conditioned, so it is the formula that gets differentiated.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..core.careful import least_norm_step
from ..core.design import centred, term_exponents, terms_of, to_raw_powers
from ..core.doubled import Doubled
from ..core.model import Model
from ..core.numbers import power_of_two, rounded, take, times_power_of_two
from ..core.rows import Rows
from ..core.solution import Solution, Status, Task, unpack_factor
from ..libraries import Array
from ..libraries.jax import JAX


class Variables(NamedTuple):
    """What derivatives are taken with respect to."""

    x: Array
    y: Array
    given: Array | None
    ridge: Array | None


class Constants(NamedTuple):
    x_low: Array | None
    y_low: Array | None
    kept: Array | None  # rows that have no gap, whatever their weight


class Smooth(NamedTuple):
    """The parts of a solution that have derivatives."""

    factor: Array
    log_weight: Array
    params: Array
    internal: Array
    residual: Array
    total: Array


def differentiable(task: Task, rows: Rows, kept: Array | None, solution: Solution) -> Solution:
    """`solution`, found without derivatives, as a function of the rows and the ridge."""
    x_low, y_low = (value.low if isinstance(value, Doubled) else None for value in rows[:2])
    ridge = None if task.ridge is None else jnp.asarray(task.ridge, JAX.real)
    variables = Variables(rounded(rows.x), rounded(rows.y), rows.given, ridge)
    smooth = _attached(task.model, rows.sigma, solution, Constants(x_low, y_low, kept), variables)
    designs = solution.designs._replace(factor=smooth.factor, log_weight=smooth.log_weight)
    targets = solution.targets._replace(**dict(list(smooth._asdict().items())[2:]))
    return Solution(designs, targets)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _attached(
    model: Model, sigma: bool, solution: Solution, constants: Constants, variables: Variables
) -> Smooth:
    designs, targets = solution
    return Smooth(designs.factor, designs.log_weight, *targets[:2], targets.residual, targets.total)


@_attached.defjvp
def _attached_jvp(
    model: Model, sigma: bool, primals: tuple, tangents: tuple
) -> tuple[Smooth, Smooth]:
    solution, constants, variables = primals
    formula = partial(_formula, model, sigma, *jax.lax.stop_gradient((solution, constants)))
    return _attached(model, sigma, *primals), jax.jvp(formula, (variables,), (tangents[2],))[1]


def _formula(
    model: Model, sigma: bool, solution: Solution, constants: Constants, variables: Variables
) -> Smooth:
    designs, targets = solution
    answered = targets.status < Status.TOO_FEW_ROWS
    live = answered.any(axis=1)[:, None, None]

    def cleaned(values: Array, keep: Array = live, otherwise: float = 0.0) -> Array:
        """A problem without an answer must not put NaN into the derivatives of the others."""
        return jnp.where(keep, values, otherwise)

    x, y = (
        high if low is None else Doubled(high, low)
        for high, low in zip(variables[:2], constants[:2], strict=True)
    )
    weights, log_weight = _weights(sigma, variables.given, constants.kept, live, y.shape[1])
    terms = cleaned(terms_of(model, x, designs.shift, power_of_two(-designs.exponent)))
    y = cleaned(centred(y, targets.level, None, None, False), answered[:, None, :])
    internal = cleaned(targets.internal, answered[..., None])
    square = cleaned(unpack_factor(model, designs.factor))
    null = jnp.where(designs.dependent[..., None], square, 0.0)
    factor = square - null

    whitened = terms @ factor.mT
    residuals = y - terms @ internal.mT
    unused = ~factor.any(axis=-1)
    gram = whitened.mT @ (weights * whitened) + unused[..., None] * jnp.eye(model.size)
    right = whitened.mT @ (weights * residuals)
    exponents = term_exponents(model, designs.exponent)[:, None, :]
    to_raw = cleaned(to_raw_powers(model, designs.shift, designs.exponent, extended=False))
    if variables.ridge is not None:
        coef, moved = (
            times_power_of_two(a @ to_raw, -exponents)[..., 1:] for a in (internal, factor)
        )
        gram = gram + variables.ridge * moved @ moved.mT
        right = right - variables.ridge * moved @ coef.mT
    inverse = JAX.invert_lower(JAX.cholesky(gram))
    step = inverse.mT @ (inverse @ right)
    change = step.mT @ factor
    norms = jax.lax.stop_gradient(jnp.sqrt(jnp.sum(weights * terms * terms, axis=1)))
    basis_vectors = jnp.broadcast_to(jnp.eye(model.size), null.shape)
    towards_least = JAX.choose(
        designs.dependent.any(),
        lambda: least_norm_step(
            model, _unit_diagonal(null), basis_vectors, designs.exponent, norms
        ),
        lambda: jnp.zeros_like(null),
    )
    change = change + change @ towards_least

    mass = jnp.sum(weights, axis=1, keepdims=True)
    mean = jnp.sum(weights * y, axis=1, keepdims=True) / cleaned(mass, otherwise=1.0)
    spread = y - jnp.where(designs.has_constant[:, None, None], mean, 0.0)
    return Smooth(
        take((inverse @ factor).reshape(len(factor), -1), model.lower_triangle, -1),
        log_weight,
        times_power_of_two(change @ to_raw, -exponents),
        change,
        _norm(weights, residuals - whitened @ step, targets.residual),
        _norm(weights, spread, targets.total),
    )


def _weights(
    sigma: bool, given: Array | None, kept: Array | None, live: Array, rows: int
) -> tuple[Array, Array]:
    """The weights, (designs, rows, 1), and the sum of their logarithms."""
    counts = jnp.broadcast_to(live if kept is None else live & kept, (len(live), rows, 1))
    weights = 1.0 if given is None else jnp.where(counts, given, 1.0) ** (-2 if sigma else 1)
    weights = jnp.where(counts, weights, 0.0).astype(JAX.real)
    return weights, jnp.sum(jnp.log(jnp.where(weights > 0, weights, 1.0)), axis=(1, 2))


def _norm(weights: Array, values: Array, known: Array) -> Array:
    """A weighted norm over the rows, expanded about the value that the solver found for it."""
    scale = jnp.where(known > 0, known, 1.0)
    ratio = jnp.sum(weights * (values / scale[:, None, :]) ** 2, axis=1)
    return jnp.where(known > 0, scale * jnp.sqrt(1 + (ratio - jax.lax.stop_gradient(ratio))), 0.0)


def _unit_diagonal(null: Array) -> Array:
    pivots = jnp.diagonal(null, axis1=1, axis2=2)[..., None]
    return null / jnp.where(pivots == 0, 1.0, pivots)
