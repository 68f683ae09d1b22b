"""The careful solve: any conditioning, any rank, from double-double sums or from a QR."""

from collections.abc import Callable

from ..libraries import Array, backend_of
from .design import Basis, to_raw_powers
from .doubled import Doubled
from .elimination import Eliminated, Tolerance, eliminate_gram, eliminate_rows, tolerance_of
from .estimate import is_finite
from .model import Model
from .normal_equations import grain_by_design, penalty_rows, total_squares
from .numbers import (
    Number,
    concat,
    diagonal,
    dot,
    exponent_of,
    length,
    power_of_two,
    rounded,
    take,
    total,
    unit_roundoff,
    where,
)
from .solution import Scaled, Solution, Task, in_user_units
from .summary import Compressed, Summary

# What the arithmetic itself can leave of a dependent term, relative to the terms combined.
EXTENDED_FLOOR = 2.0**-50
PLAIN_GRAM_FLOOR = 2.0**-24
QR_FLOOR_IN_ROUNDOFFS = 32


def solve_sums(task: Task, summary: Summary) -> Solution:
    """Rank-revealing elimination of the normal equations, in the arithmetic of the sums."""
    model, (basis, sums) = task.model, summary
    xp, extended = backend_of(basis.shift).xp, isinstance(sums.gram, Doubled)
    to_raw = _to_raw(model, basis, extended)
    penalty = penalty_rows(task, basis, to_raw)
    system = sums.gram if penalty is None else sums.gram + dot(penalty.mT, penalty)
    norms = xp.sqrt(diagonal(rounded(system)))
    floor = EXTENDED_FLOOR if extended else PLAIN_GRAM_FLOOR
    tolerance = _tolerance(task, basis, rounded(sums.gram), sums.tally, norms, floor)

    # Without an intercept the constant is one more target, to learn whether the terms span it.
    cross = concat([sums.cross, sums.gram[:, :, : model.first]], -1)
    squares = concat([sums.squares, sums.gram[:, 0, : model.first]], -1)
    eliminated, left = eliminate_gram(system, cross, squares, model.first, tolerance)
    if penalty is not None:
        penalised = dot(eliminated.coefficients, penalty.mT)
        left = left - total(penalised * penalised, -1)
    eliminated, rss, has_constant = _without_constant(model, eliminated, rounded(left), tolerance)
    finite = is_finite(xp.sum(norms, axis=-1)[:, None] + rounded(sums.squares))
    finite = finite & xp.all(is_finite(basis.shift), axis=-1)[:, None] & is_finite(basis.level)

    def rss_of(internal: Number) -> Array:
        reached = dot(internal, sums.gram) - sums.cross.mT * 2.0
        return rounded(sums.squares + total(internal * reached, -1))

    answer = _answer(task, basis, eliminated, norms, to_raw, tolerance, sums.tally, rss, rss_of)
    tss = total_squares(sums, has_constant)
    return in_user_units(
        task, basis, sums.tally, answer._replace(tss=tss, has_constant=has_constant, finite=finite)
    )


def solve_compressed(task: Task, basis: Basis, block: Compressed) -> Solution:
    """Rank-revealing orthogonalisation of the rows that a QR has left."""
    model, (terms, targets, outside, tally) = task.model, block
    xp = backend_of(terms).xp
    to_raw = _to_raw(model, basis, extended=False)
    penalty = penalty_rows(task, basis, to_raw)
    system, right = terms, concat([targets, terms[..., : model.first]], -1)
    if penalty is not None:
        system = concat([system, penalty], 1)
        right = concat([right, xp.zeros_like(penalty[..., :1] * right[:, :1, :])], 1)
    norms = xp.sqrt(xp.vecdot(system.mT, system.mT))
    floor = QR_FLOOR_IN_ROUNDOFFS * unit_roundoff(terms)
    tolerance = _tolerance(task, basis, terms.mT @ terms, tally, norms, floor)

    eliminated, residuals = eliminate_rows(system, right, model.first, tolerance)
    residuals = residuals[..., : terms.shape[1]]
    left = xp.vecdot(residuals, residuals)
    eliminated, rss, has_constant = _without_constant(model, eliminated, left, tolerance)
    finite = is_finite(xp.sum(norms, axis=-1)[:, None] + rss + outside)

    def rss_of(internal: Array) -> Array:
        left = targets.mT - internal @ terms.mT
        return xp.vecdot(left, left) + outside

    answer = _answer(
        task, basis, eliminated, norms, to_raw, tolerance, tally, rss + outside, rss_of
    )
    ones = terms[..., :1] / norms[:, None, :1]
    centred = (targets - xp.where(has_constant[:, None, None], ones @ (ones.mT @ targets), 0.0)).mT
    tss = xp.vecdot(centred, centred) + outside
    return in_user_units(
        task, basis, tally, answer._replace(tss=tss, has_constant=has_constant, finite=finite)
    )


def least_norm_step(
    model: Model, null: Array, coefficients: Array, exponent: Array, norms: Array
) -> Array:
    """What to add to `coefficients`, from the rows of `null`, to make them least.

    Least in the user's units at degree 1, and on terms scaled to unit `norms` above it. The
    intercept does not count.
    """
    xp = backend_of(null).xp
    involved = xp.any(null != 0, axis=-2) & (xp.arange(model.size) > 0)
    if model.degree == 1:
        powers = xp.concat([exponent[:, :1], -exponent], axis=-1)
        metric = xp.ones_like(norms)
    else:
        powers = exponent_of(norms)
        metric = xp.where(norms > 0, norms * power_of_two(-powers), 1.0)
    largest = xp.max(xp.where(involved, powers, -(1 << 20)), axis=-1, keepdims=True)
    reach = 30 if null.dtype == xp.float32 else 300  # further apart, squares would underflow
    metric = xp.where(involved, metric * power_of_two(xp.clip(powers - largest, min=-reach)), 0.0)
    metric = metric[:, None, :]
    eliminated, _ = eliminate_rows(
        (null * metric).mT, (coefficients * metric).mT, 0, lambda rows: 0.0 * rows[..., 0]
    )
    return -eliminated.coefficients @ null


def _to_raw(model: Model, basis: Basis, extended: bool) -> Number:
    exponents = basis.exponents()
    assert exponents is not None
    return to_raw_powers(model, basis.shift, exponents.x, extended)


def _tolerance(
    task: Task, basis: Basis, gram: Array, tally: Array, norms: Array, floor: float
) -> Tolerance:
    backend, exponents = backend_of(gram), basis.exponents()
    assert exponents is not None
    xp, model = backend.xp, task.model
    mass = xp.where(gram[:, :1, 0] > 0, gram[:, :1, 0], 1.0)
    magnitude = xp.sqrt(take(diagonal(gram), model.linear, -1) / mass)
    if model.intercept:
        magnitude = xp.hypot(magnitude, basis.shift * power_of_two(-exponents.x))
    noise = magnitude * backend.cast(backend.from_host(task.rounding))
    if task.grain is not None:
        noise = noise + grain_by_design(task, tally) * power_of_two(-exponents.x)
    if task.ridge is not None:  # a penalty determines the solution whatever the rounding
        noise = xp.where(xp.asarray(task.ridge) > 0, 0.0, noise)
    return tolerance_of(model, gram, norms, noise, floor)


def _without_constant(
    model: Model, eliminated: Eliminated, left: Array, tolerance: Tolerance
) -> tuple[Eliminated, Array, Array]:
    """Split off the extra target that a model without an intercept has."""
    xp = backend_of(left).xp
    if model.intercept:
        return eliminated, left, xp.ones(left.shape[:1], dtype=xp.bool)
    last = left.shape[1] - 1
    combination = rounded(eliminated.coefficients)[:, last:, :]
    combination = xp.where(xp.arange(model.size) == 0, -1.0, combination)
    has_constant = left[:, last] <= tolerance(combination)[:, 0] ** 2
    targets = eliminated._replace(coefficients=eliminated.coefficients[:, :last, :])
    return targets, left[:, :last], has_constant


def _answer(
    task: Task,
    basis: Basis,
    eliminated: Eliminated,
    norms: Array,
    to_raw: Number,
    tolerance: Tolerance,
    tally: Array,
    rss: Array,
    rss_of: Callable[[Number], Array],
) -> Scaled:
    model, (combinations, pivots, used, internal, _) = task.model, eliminated
    backend, exponents = backend_of(norms), basis.exponents()
    assert exponents is not None
    xp, index = backend.xp, backend.xp.arange(model.size)
    dependent = ~used & (index >= model.first)
    plain = rounded(combinations)
    reciprocal = xp.where(used, 1 / xp.sqrt(rounded(pivots)), 0.0)[..., None]
    factor = plain * reciprocal

    def least_norm() -> tuple[Array, ...]:
        limit = xp.clip(tolerance(plain), min=unit_roundoff(norms) ** 3)[..., None]
        # Parts of a combination that are themselves below its tolerance are only rounding.
        matters = (xp.abs(plain) * norms[:, None, :] > limit) | (index == index[:, None])
        null = xp.where(dependent[..., None] & matters, plain, 0.0)
        step = least_norm_step(model, null, rounded(internal), exponents.x, norms)
        # The combinations vanish only within the rounding of the input, so the step moves the rss.
        moved = xp.where(xp.any(dependent, axis=-1)[:, None], rss_of(internal + step), rss)
        return step, factor + null / limit, moved

    step, factor, rss = backend.choose(
        xp.any(dependent), least_norm, lambda: (xp.zeros_like(rounded(internal)), factor, rss)
    )
    internal = internal + step
    raw = dot(concat([internal, where(used[..., None], combinations)], 1), to_raw)
    targets = internal.shape[1]
    unit_error = length((rounded(raw)[:, targets:, :] * reciprocal).mT)
    if task.ridge is None:
        rss = xp.where(tally[:, :1] == xp.sum(backend.cast(used), axis=-1)[:, None], 0.0, rss)
    deficient = xp.astype(xp.any(dependent, axis=-1), xp.int8)[:, None]
    status = deficient + xp.zeros(rss.shape, dtype=xp.int8)
    return Scaled(
        internal, raw[:, :targets, :], factor, rss, None, None, None, status, dependent, unit_error
    )
