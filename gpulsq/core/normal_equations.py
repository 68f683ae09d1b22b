"""The fast solve: Cholesky or LU of the Gram matrix, judged by the error estimate."""

from typing import NamedTuple

from ..libraries import Array, backend_of
from ..libraries.base import exponent_limit
from . import estimate
from .design import Basis, term_exponents, to_raw_powers
from .numbers import (
    Number,
    diagonal,
    each,
    exactly_times,
    power_of_two,
    rounded,
    sqrt,
    take,
    unit_roundoff,
)
from .rows import PRESENT, USABLE
from .solution import REDO, Scaled, Solution, Task, in_user_units
from .summary import Summary, Sums

PENALTY_RANGE = 0.4  # of the exponent range: a heavier penalty already zeroes its coefficient


class Factored(NamedTuple):
    factor: Array  # (designs, terms, terms): the inverse of the lower Cholesky factor
    unit_gram: Array  # scaled to a unit diagonal
    norms: Array  # (designs, terms)
    to_raw: Array  # (designs, terms, terms)
    penalty: Array | None
    has_constant: Array  # (designs,)
    sound: Array  # (designs,): in range, and sure about `has_constant`
    kappa: Array  # (designs,)
    rounding: Array  # (designs,)


def penalty_rows(task: Task, basis: Basis, to_raw: Number) -> Number | None:
    """Rows whose squared products with the internal coefficients add up to the ridge penalty."""
    if task.ridge is None:
        return None
    backend, exponents = backend_of(basis.shift), basis.exponents()
    xp = backend.xp
    ridge = xp.asarray(task.ridge, dtype=backend.real)
    if to_raw is not rounded(to_raw):
        ridge = type(to_raw)(ridge, xp.zeros_like(ridge))
    rows = to_raw.mT[:, 1:, :] * sqrt(ridge)
    if exponents is None:
        return rows
    limit = int(PENALTY_RANGE * exponent_limit(backend.real == xp.float32))
    exponent = -term_exponents(task.model, exponents.x)[:, 1:] - exponents.root[:, None]
    return exactly_times(rows, power_of_two(xp.clip(exponent, max=limit))[..., None])


def grain_by_design(task: Task, tally: Array) -> Array:
    """The task's grain for the designs that have lost rows, and 0 for the others."""
    assert task.grain is not None
    backend = backend_of(tally)
    has_lost_rows = tally[:, USABLE, None] < tally[:, PRESENT, None]
    return backend.xp.where(has_lost_rows, backend.from_host(task.grain), 0.0)


def factorise(task: Task, basis: Basis, sums: Sums) -> Factored:
    model, exponents, gram = task.model, basis.exponents(), sums.gram
    backend = backend_of(gram)
    xp, size = backend.xp, model.size
    to_raw = to_raw_powers(model, basis.shift, exponents and exponents.x, extended=False)
    penalty = penalty_rows(task, basis, to_raw)
    mass, data_squares = gram[:, :1, 0], diagonal(gram)
    system = gram if penalty is None else gram + penalty.mT @ penalty
    norms = xp.sqrt(diagonal(system))
    unit_gram = system / norms[:, :, None] / norms[:, None, :]
    if not model.intercept:
        fitted = xp.arange(size) > 0
        unit_gram = xp.where(fitted & fitted[:, None], unit_gram, xp.eye(size, dtype=gram.dtype))
    unit_factor = backend.invert_lower(backend.cholesky(unit_gram))
    flat = xp.reshape(unit_factor, (-1, size * size))
    factor = unit_factor / norms[:, None, :]

    sound = xp.all(estimate.in_range(data_squares), axis=-1)
    has_constant = xp.ones(sound.shape, dtype=xp.bool)
    shift = basis.shift if exponents is None else basis.shift * power_of_two(-exponents.x)
    if not model.intercept:
        factor = xp.where(fitted[:, None], factor, 0.0)
        ones = (gram[:, 0, 1:] == mass) & (data_squares[:, 1:] == mass)
        has_constant = xp.any(ones, axis=-1)
        inside = (factor @ gram[:, :, :1])[..., 0]
        outside = 1 - xp.vecdot(inside, inside) / mass[:, 0]
        margin = max(estimate.FAR_FROM_CONSTANT * estimate.PLAIN_ERROR, 100 * unit_roundoff(gram))
        far = outside > margin * xp.vecdot(flat, flat)
        sound = sound & (has_constant | far)
        shift = shift * 0.0
    linear = take(data_squares, model.linear, -1)
    rounding = estimate.rounding_share(backend.from_host(task.rounding), shift, mass, linear)
    if task.grain is not None:
        grain = grain_by_design(task, sums.tally)
        grain = grain if exponents is None else grain * power_of_two(-exponents.x)
        rounding = rounding + estimate.noise_share(grain, mass, linear)
    return Factored(
        *(factor, unit_gram, norms, to_raw, penalty, has_constant, sound),
        kappa=xp.vecdot(flat, flat),
        rounding=xp.sum(rounding, axis=-1),
    )


def substitute(task: Task, factored: Factored, sums: Sums) -> tuple[Array, Array]:
    """The internal coefficients, (designs, targets, terms), and the rss."""
    backend = backend_of(sums.cross)
    xp = backend.xp
    projected = sums.cross.mT @ factored.factor.mT
    if task.method == "lu":
        norms, size = factored.norms[..., None], task.model.size
        regular = (factored.kappa < 0.01 / estimate.PLAIN_ERROR)[:, None, None]
        matrices = xp.where(regular, factored.unit_gram, xp.eye(size, dtype=norms.dtype))
        right = xp.where(xp.arange(size)[:, None] >= task.model.first, sums.cross / norms, 0.0)
        internal = (backend.solve(matrices, right) / norms).mT
    else:
        internal = projected @ factored.factor
    rss = sums.squares - xp.vecdot(projected, projected)
    if factored.penalty is not None:
        penalised = internal @ factored.penalty.mT
        rss = rss - xp.vecdot(penalised, penalised)
    return internal, rss


def total_squares(sums: Sums, has_constant: Array) -> Array:
    """The sum of squares that R-squared is measured against."""
    xp = backend_of(has_constant).xp
    along = sums.cross[:, 0, :] * (sums.cross[:, 0, :] / sums.gram[:, :1, 0])
    return rounded(sums.squares - each(lambda a: xp.where(has_constant[:, None], a, 0.0), along))


def attempt(task: Task, summary: Summary) -> Solution:
    """Solve every problem, and give those that fail the estimate the status REDO."""
    basis, sums = summary.basis, Sums(*map(rounded, summary.sums))
    xp = backend_of(sums.gram).xp
    factored = factorise(task, basis, sums)
    internal, rss = substitute(task, factored, sums)
    raw = internal @ factored.to_raw
    tss = total_squares(sums, factored.has_constant)
    if task.ridge is None:
        saturated = sums.tally[:, USABLE, None] == task.model.size - task.model.first
        rss = xp.where(saturated, 0.0, rss)
    else:
        saturated = False
    if task.method == "auto":
        stands = _meets_promise(task, basis, sums, factored, internal, raw, rss, tss, saturated)
    else:
        stands = _factor_stands(task, factored)[:, None] & estimate.in_range(sums.squares)
    finite = estimate.is_finite(xp.sum(diagonal(sums.gram), axis=-1)[:, None] + sums.squares)
    if xp.any(~stands):  # a constant target has nothing to get wrong
        products = xp.sum(xp.abs(sums.cross), axis=1) + sums.squares
        constant = estimate.is_constant(products, sums.gram[:, :1, 0])
        stands = stands | (constant & _factor_stands(task, factored)[:, None])
    status = xp.astype(~stands, xp.int8) * REDO
    answer = Scaled(internal, raw, factored.factor, rss, tss, factored.has_constant, finite, status)
    return in_user_units(task, basis, sums.tally, answer)


def _factor_stands(task: Task, factored: Factored) -> Array:
    kappa, rounding = factored.kappa, factored.rounding
    if task.method != "auto":
        return factored.sound & estimate.rank_is_clear(kappa, rounding)
    return factored.sound & estimate.factor_stands(
        estimate.sum_error(task.run), kappa, rounding, task.model.degree
    )


def _meets_promise(
    task: Task,
    basis: Basis,
    sums: Sums,
    factored: Factored,
    internal: Array,
    raw: Array,
    rss: Array,
    tss: Array,
    saturated: Array,
) -> Array:
    model, xp = task.model, backend_of(rss).xp
    usable = sums.tally[:, USABLE, None]
    error = estimate.sum_error(xp.where(usable < task.run, usable, float(task.run)))
    norms, kappa = factored.norms[:, None, :], factored.kappa[:, None]
    scaled = internal * norms
    size = xp.sqrt(sums.squares) + xp.sqrt(xp.vecdot(scaled, scaled))

    # How much an error in the scaled sums moves each raw parameter.
    magnitudes = xp.abs(factored.to_raw)
    response = (factored.factor.mT @ factored.factor) * norms
    response = xp.sqrt(xp.vecdot(response, response))[:, None, :] @ magnitudes
    stands = _factor_stands(task, factored)[:, None]
    stands = stands & estimate.in_range(sums.squares)
    if task.last_digits and float(sums.tally[0, USABLE]) <= estimate.LAST_DIGITS_ROWS:
        if basis.spread is not None:  # such sums are in double-double, so use all of them
            return xp.zeros_like(stands)
        params = xp.concat([raw[..., :1] + basis.level[..., None], raw[..., 1:]], axis=-1)
        accurate = estimate.parameter_keeps_digits(
            error[..., None], response, size[..., None], params
        )
        stands = stands & xp.all(accurate[..., model.first :], axis=-1)
        return stands & estimate.errors_keep_digits(error, kappa, size, rss)
    raw_norms = norms[..., 1:]
    if model.degree > 1:
        raw_norms = raw_norms @ magnitudes[:, 1:, 1:].mT
    moved, coef = response[..., 1:] * raw_norms, raw[..., 1:] * raw_norms
    gain = xp.sqrt(xp.vecdot(moved, moved))
    stands = stands & estimate.coef_stands(error, gain, size, xp.vecdot(coef, coef), tss)
    return stands & (estimate.rss_stands(error, size, rss, estimate.OTHER_TOLERANCE) | saturated)
