"""The quick solve on arrays: Cholesky or LU of the Gram matrix, checked by the error estimate."""

from typing import NamedTuple

from ...kernels.engine import Engine
from ...libraries import Array, backend_of
from ...numerics.arithmetic import diagonal, unit_roundoff
from ...numerics.double_double import rounded
from ...numerics.powers_of_two import power_of_two
from ...numerics.scalar import in_range, is_finite
from ...numerics.trees import take
from ...solution.accept import (
    FAR_FROM_CONSTANT,
    OTHER_TOLERANCE,
    PLAIN_ERROR,
    coef_is_accurate,
    errors_keep_digits,
    factor_is_accurate,
    is_constant,
    noise_share,
    parameter_keeps_digits,
    rank_is_clear,
    rounding_share,
    rss_is_accurate,
    sum_error,
)
from ...solution.records import REDO, Solution
from ...solution.task import Task
from ...solution.units import ScaledAnswer, in_user_units
from ...sources.protocol import Source
from ...summary.gram import Summary, Sums, total_squares
from ...summary.weights import USABLE
from ...terms.columns import to_raw_powers
from ...terms.scaling import Scaling
from ..escalate import Stage
from ..from_sums import solve_summaries
from ..ridge import penalty_rows


class Cholesky(Stage):
    def __init__(self, method: str) -> None:
        self.method = method

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        return True

    def solve(self, task: Task, engine: Engine, source: Source) -> Solution:
        return solve_summaries(solve_cholesky, task, engine, source, extended=False)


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


def factorise(task: Task, scaling: Scaling, sums: Sums) -> Factored:
    terms, gram = task.terms, sums.gram
    exponents = None if scaling.spread is None else scaling.exponents()
    backend = backend_of(gram)
    xp, size = backend.xp, terms.size
    to_raw = to_raw_powers(
        terms, scaling.shift, None if exponents is None else exponents.x, extended=False
    )
    penalty = penalty_rows(task, scaling, to_raw)
    weight_sum, data_squares = gram[:, :1, 0], diagonal(gram)
    system = gram if penalty is None else gram + penalty.mT @ penalty
    norms = xp.sqrt(diagonal(system))
    unit_gram = system / norms[:, :, None] / norms[:, None, :]
    if not terms.intercept:
        fitted = xp.arange(size) > 0
        unit_gram = xp.where(fitted & fitted[:, None], unit_gram, xp.eye(size, dtype=gram.dtype))
    unit_factor = backend.linalg.invert_lower(backend.linalg.cholesky(unit_gram))
    flat = xp.reshape(unit_factor, (-1, size * size))
    factor = unit_factor / norms[:, None, :]

    sound = xp.all(in_range(data_squares), axis=-1)
    has_constant = xp.ones(sound.shape, dtype=xp.bool)
    shift = scaling.shift if exponents is None else scaling.shift * power_of_two(-exponents.x)
    if not terms.intercept:
        factor = xp.where(fitted[:, None], factor, 0.0)
        ones = (gram[:, 0, 1:] == weight_sum) & (data_squares[:, 1:] == weight_sum)
        has_constant = xp.any(ones, axis=-1)
        inside = (factor @ gram[:, :, :1])[..., 0]
        outside = 1 - xp.vecdot(inside, inside) / weight_sum[:, 0]
        margin = max(FAR_FROM_CONSTANT * PLAIN_ERROR, 100 * unit_roundoff(gram))
        far = outside > margin * xp.vecdot(flat, flat)
        sound = sound & (has_constant | far)
        shift = shift * 0.0
    linear = take(data_squares, terms.linear, -1)
    rounding = rounding_share(backend.from_host(task.rounding), shift, weight_sum, linear)
    if task.noise_floor is not None:
        noise_floor = task.noise_floor_by_design(sums.row_counts)
        noise_floor = noise_floor if exponents is None else noise_floor * power_of_two(-exponents.x)
        rounding = rounding + noise_share(noise_floor, weight_sum, linear)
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
        norms, size = factored.norms[..., None], task.terms.size
        regular = (factored.kappa < 0.01 / PLAIN_ERROR)[:, None, None]
        matrices = xp.where(regular, factored.unit_gram, xp.eye(size, dtype=norms.dtype))
        right = xp.where(xp.arange(size)[:, None] >= task.terms.first, sums.cross / norms, 0.0)
        internal = (backend.linalg.solve(matrices, right) / norms).mT
    else:
        internal = projected @ factored.factor
    rss = sums.squares - xp.vecdot(projected, projected)
    if factored.penalty is not None:
        penalised = internal @ factored.penalty.mT
        rss = rss - xp.vecdot(penalised, penalised)
    return internal, rss


def solve_cholesky(task: Task, summary: Summary) -> Solution:
    """Solve every problem, and give those that fail the estimate the status REDO."""
    scaling, sums = summary.scaling, Sums(*map(rounded, summary.sums))
    xp = backend_of(sums.gram).xp
    factored = factorise(task, scaling, sums)
    internal, rss = substitute(task, factored, sums)
    raw = internal @ factored.to_raw
    tss = total_squares(sums, factored.has_constant)
    if task.ridge is None:
        saturated = sums.row_counts[:, USABLE, None] == task.terms.size - task.terms.first
        rss = xp.where(saturated, 0.0, rss)
    else:
        saturated = False
    if task.method == "auto":
        accepted = _meets_promise(task, scaling, sums, factored, internal, raw, rss, tss, saturated)
    else:
        accepted = _factor_is_accepted(task, factored)[:, None] & in_range(sums.squares)
    finite = is_finite(xp.sum(diagonal(sums.gram), axis=-1)[:, None] + sums.squares)
    if xp.any(~accepted):  # a constant target has nothing to get wrong
        products = xp.sum(xp.abs(sums.cross), axis=1) + sums.squares
        constant = is_constant(products, sums.gram[:, :1, 0])
        accepted = accepted | (constant & _factor_is_accepted(task, factored)[:, None])
    status = xp.astype(~accepted, xp.int8) * REDO
    answer = ScaledAnswer(
        internal, raw, factored.factor, rss, tss, factored.has_constant, finite, status
    )
    return in_user_units(task, scaling, sums.row_counts, answer)


def _factor_is_accepted(task: Task, factored: Factored) -> Array:
    kappa, rounding = factored.kappa, factored.rounding
    if task.method != "auto":
        return factored.sound & rank_is_clear(kappa, rounding)
    return factored.sound & factor_is_accurate(
        sum_error(task.sum_length), kappa, rounding, task.terms.degree
    )


def _meets_promise(
    task: Task,
    scaling: Scaling,
    sums: Sums,
    factored: Factored,
    internal: Array,
    raw: Array,
    rss: Array,
    tss: Array,
    saturated: Array,
) -> Array:
    terms, xp = task.terms, backend_of(rss).xp
    usable = sums.row_counts[:, USABLE, None]
    error = sum_error(xp.where(usable < task.sum_length, usable, float(task.sum_length)))
    norms, kappa = factored.norms[:, None, :], factored.kappa[:, None]
    scaled = internal * norms
    size = xp.sqrt(sums.squares) + xp.sqrt(xp.vecdot(scaled, scaled))

    # How much an error in the scaled sums moves each raw parameter.
    magnitudes = xp.abs(factored.to_raw)
    response = (factored.factor.mT @ factored.factor) * norms
    response = xp.sqrt(xp.vecdot(response, response))[:, None, :] @ magnitudes
    accepted = _factor_is_accepted(task, factored)[:, None]
    accepted = accepted & in_range(sums.squares)
    if task.last_digits_rows and float(sums.row_counts[0, USABLE]) <= task.last_digits_rows:
        if scaling.spread is not None:  # such sums are in double-double, so use all of them
            return xp.zeros_like(accepted)
        params = xp.concat([raw[..., :1] + scaling.y_shift[..., None], raw[..., 1:]], axis=-1)
        accurate = parameter_keeps_digits(error[..., None], response, size[..., None], params)
        accepted = accepted & xp.all(accurate[..., terms.first :], axis=-1)
        return accepted & errors_keep_digits(error, kappa, size, rss)
    raw_norms = norms[..., 1:]
    if terms.degree > 1:
        raw_norms = raw_norms @ magnitudes[:, 1:, 1:].mT
    moved, coef = response[..., 1:] * raw_norms, raw[..., 1:] * raw_norms
    gain = xp.sqrt(xp.vecdot(moved, moved))
    accepted = accepted & coef_is_accurate(error, gain, size, xp.vecdot(coef, coef), tss)
    return accepted & (rss_is_accurate(error, size, rss, OTHER_TOLERANCE) | saturated)
