"""The quick solve on arrays: Cholesky or LU of the Gram matrix, checked by the error estimate."""

from typing import NamedTuple

from ...kernels.engine import Engine
from ...libraries import Array, any_traced, backend_of
from ...numerics.arithmetic import diagonal, square_root, unit_roundoff
from ...numerics.double_double import rounded
from ...numerics.powers_of_two import power_of_two
from ...numerics.scalar import in_range, is_finite, with_primitives
from ...numerics.trees import take
from ...solution.accept import (
    PLAIN_ERROR,
    SMALLEST_TOLERANCE,
    constant_is_outside,
    errors_keep_digits,
    factor_is_accepted,
    is_negligible,
    magnitude_of,
    parameter_keeps_digits,
    squared_rounding,
    sum_error,
    target_is_accepted,
    target_is_accurate,
    terms_add_up_to_constant,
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
from ..own_constant import move_intercept
from ..rank import has_constant_term
from ..ridge import penalty_rows


class Cholesky(Stage):
    is_scaled = False

    def __init__(self, method: str) -> None:
        self.method = method

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        return True

    def solve(self, task: Task, engine: Engine, source: Source) -> Solution:
        return solve_summaries(solve_cholesky, task, engine, source, extended=False)


_magnitude_of = with_primitives(magnitude_of, sqrt=square_root)


class Factored(NamedTuple):
    factor: Array  # (designs, terms, terms): the inverse of the lower Cholesky factor
    unit_gram: Array  # scaled to a unit diagonal
    norms: Array  # (designs, terms)
    to_raw: Array  # (designs, terms, terms)
    penalty: Array | None
    null_scales: Array | None  # (designs, terms): 0, or 1 over the tolerance of a term left out
    # The rest have shape (designs,).
    rank: Array
    has_constant: Array
    error: Array
    kappa: Array
    accepted: Array


def factorise(task: Task, scaling: Scaling, sums: Sums) -> Factored:
    """Without the terms of negligible features."""
    terms, gram, backend = task.terms, sums.gram, backend_of(sums.gram)
    xp, size, usable = backend.xp, terms.size, sums.row_counts[:, USABLE]
    exponents = None if scaling.spread is None else scaling.exponents().x
    to_raw = to_raw_powers(terms, scaling.shift, exponents, extended=False)
    penalty = penalty_rows(task, scaling, to_raw)
    system = gram if penalty is None else gram + penalty.mT @ penalty
    squares, of_features = diagonal(system), take(diagonal(gram), terms.linear, -1)
    input_noise, null_scales = _input_noise(task, scaling, sums, of_features, squares)

    norms, is_in_range = xp.sqrt(squares), in_range(squares)
    fitted = None if terms.intercept else xp.arange(size) > 0
    if null_scales is not None:
        fitted = (null_scales == 0) & (xp.arange(size) >= terms.first)
        norms = xp.where(null_scales == 0, norms, 1.0)
        is_in_range = is_in_range | (null_scales > 0)
    unit_gram = system / norms[:, :, None] / norms[:, None, :]
    rank = float(size)
    if fitted is not None:
        both = fitted[..., None] & fitted[..., None, :]
        unit_gram = xp.where(both, unit_gram, xp.eye(size, dtype=gram.dtype))
        rank = xp.sum(backend.cast(fitted), axis=-1)
    unit_factor = backend.linalg.invert_lower(backend.linalg.cholesky(unit_gram))
    if fitted is not None:
        unit_factor = xp.where(fitted[..., None], unit_factor, 0.0)
    flat = xp.reshape(unit_factor, (-1, size * size))
    factor = unit_factor / norms[:, None, :]

    kappa = xp.vecdot(flat, flat)
    error = sum_error(xp.where(usable < task.sum_length, usable, float(task.sum_length)))
    accepted = xp.all(is_in_range, axis=-1)
    accepted &= factor_is_accepted(task.is_checked, error, kappa, input_noise, terms.degree)
    has_constant = xp.ones(accepted.shape, dtype=xp.bool)
    if not terms.intercept:
        has_constant = has_constant_term(task, gram[:, 0, :], diagonal(gram))
    if not terms.intercept and penalty is None:
        own_error = error + 1e-4 * unit_roundoff(gram)  # for JAX with x64 off
        adds_up, is_outside = _spans_constant(gram, factor, own_error, kappa)
        has_constant = has_constant | adds_up | (usable == rank)
        accepted = accepted & (has_constant | is_outside)
    return Factored(
        factor=factor,
        unit_gram=unit_gram,
        norms=norms if null_scales is None else xp.sqrt(squares),
        to_raw=to_raw,
        penalty=penalty,
        null_scales=null_scales,
        rank=rank,
        has_constant=has_constant,
        error=error,
        kappa=kappa,
        accepted=accepted,
    )


def _input_noise(
    task: Task, scaling: Scaling, sums: Sums, squares: Array, penalised_squares: Array
) -> tuple[Array, Array | None]:
    """The `input_noise` of solution/accept.py, and the `null_scales` if any term is negligible."""
    terms, backend, weight_sum = task.terms, backend_of(sums.gram), sums.gram[:, :1, 0]
    xp, rounding = backend.xp, backend.from_host(task.rounding)
    scale = 1.0 if scaling.spread is None else power_of_two(-scaling.exponents().x)
    offset, floor = scaling.shift * (scale * float(terms.intercept)), 0.0
    noise = sure = squared_rounding(rounding, offset, weight_sum, squares)
    if task.noise_floor is not None:
        own_floor = task.noise_floor_by_design(sums.row_counts) * scale
        noise = noise + weight_sum * own_floor * own_floor
        if task.noise_floor.batch == 1:
            sure, floor = noise, own_floor
    negligible = is_negligible(squares, sure) if task.ridge is None else squares == 0
    if terms.tables is None or any_traced(noise) or not xp.any(negligible):
        return xp.sum(noise / squares, axis=-1), None
    is_left_out = terms.exponents(xp.astype(negligible, xp.int32)) > 0
    if task.ridge is not None:
        is_left_out = is_left_out & (penalised_squares == 0)
    tolerance = xp.abs(offset) * rounding + floor + SMALLEST_TOLERANCE
    tolerance = take(tolerance, terms.tables.feature, -1) * xp.sqrt(weight_sum)
    null_scales = xp.where(is_left_out, 1 / tolerance, 0.0)
    return xp.sum(xp.where(negligible, 0.0, noise / squares), axis=-1), null_scales


def _spans_constant(gram: Array, factor: Array, error: Array, kappa: Array) -> tuple[Array, Array]:
    """For a model without an intercept: whether its terms surely do, and whether surely not."""
    xp, weight_sum, with_constant = backend_of(gram).xp, gram[:, 0, 0], gram[:, :, 0]
    inside = (factor @ with_constant[..., None])[..., 0]
    outside_share = 1 - xp.vecdot(inside, inside) / weight_sum
    coefficients = (inside[:, None, :] @ factor)[:, 0, :]
    covered = xp.sum(xp.where(coefficients > 0.5, with_constant, 0.0), axis=-1) / weight_sum
    adds_up = terms_add_up_to_constant(outside_share, covered, error, kappa)
    return adds_up, constant_is_outside(outside_share, error, kappa)


def substitute(task: Task, factored: Factored, sums: Sums) -> tuple[Array, Array]:
    """The internal coefficients, (designs, targets, terms), and the rss."""
    backend = backend_of(sums.cross)
    xp = backend.xp
    projected = sums.cross.mT @ factored.factor.mT
    if task.method == "lu":
        norms = xp.where(factored.norms > 0, factored.norms, 1.0)[..., None]
        size = task.terms.size
        regular = (factored.kappa < 0.01 / PLAIN_ERROR)[:, None, None]
        matrices = xp.where(regular, factored.unit_gram, xp.eye(size, dtype=norms.dtype))
        right = xp.where(diagonal(factored.factor)[..., None] != 0, sums.cross / norms, 0.0)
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
    terms = task.terms
    scaling = summary.scaling
    sums = Sums(*map(rounded, summary.sums))
    xp, factored = backend_of(sums.gram).xp, factorise(task, scaling, sums)
    internal, rss = substitute(task, factored, sums)
    usable = sums.row_counts[:, USABLE]
    saturated = (usable == (factored.rank if task.ridge is None else -1.0))[:, None]
    answer = ScaledAnswer(
        internal=internal,
        raw=internal @ factored.to_raw,
        factor=factored.factor,
        rss=xp.where(saturated, 0.0, rss),
        tss=total_squares(sums, factored.has_constant),
        has_constant=factored.has_constant,
        norms=factored.norms,
        finite=is_finite(xp.sum(diagonal(sums.gram), axis=-1)[:, None] + sums.squares),
        status=None,
    )
    accepted = _verdict(task, Summary(scaling, sums), factored, answer, saturated)
    status = xp.astype(~accepted, xp.int8) * REDO
    if (null_scales := factored.null_scales) is not None:
        is_deficient = xp.any(null_scales > 0, axis=-1, keepdims=True)
        status = status + xp.astype(accepted & is_deficient, xp.int8)
        null = null_scales[..., None] * xp.eye(terms.size, dtype=null_scales.dtype)
        answer = answer._replace(factor=answer.factor + null, dependent=null_scales > 0)
    solution = in_user_units(task, scaling, sums.row_counts, answer._replace(status=status))
    return move_intercept(task, solution) if task.own_constant else solution


def _verdict(
    task: Task, summary: Summary, factored: Factored, answer: ScaledAnswer, saturated: Array
) -> Array:
    """Work out the quantities of solution/accept.py, and apply its rules."""
    terms, (scaling, sums, _), xp = task.terms, summary, backend_of(saturated).xp
    accepted, weight_sum = factored.accepted[:, None], sums.gram[:, :1, 0]
    # The products matter only where the squares vanish, and are a pass over all the targets.
    is_worth_a_look = sums.squares.shape[1] == 1 or xp.any(sums.squares == 0)
    products = xp.sum(xp.abs(sums.cross), axis=1) if is_worth_a_look else 0.0
    if not task.is_checked:
        return accepted & target_is_accepted(accepted, sums.squares, products, weight_sum)

    norms = factored.norms[:, None, :]
    kappa, error = factored.kappa[:, None], factored.error[:, None]
    scaled, to_raw = answer.internal * norms, xp.abs(factored.to_raw)
    magnitude = _magnitude_of(sums.squares, xp.vecdot(scaled, scaled))
    inverse = (factored.factor.mT @ factored.factor) * norms
    response = xp.sqrt(xp.vecdot(inverse, inverse))[:, None, :] @ to_raw
    raw_norms = norms[..., 1:] if terms.is_linear else norms[..., 1:] @ to_raw[:, 1:, 1:].mT
    moved, coef = response[..., 1:] * raw_norms, answer.raw[..., 1:] * raw_norms
    gain = xp.sqrt(xp.vecdot(moved, moved))
    is_accurate = target_is_accurate(
        error, gain, magnitude, xp.vecdot(coef, coef), answer.rss, answer.tss, saturated
    )
    accepted = accepted & target_is_accepted(is_accurate, sums.squares, products, weight_sum)
    if not task.last_digits_rows or float(sums.row_counts[0, USABLE]) > task.last_digits_rows:
        return accepted
    if scaling.spread is not None:  # merged sums are in double-double, so use all their digits
        return xp.zeros_like(accepted)

    constant = answer.raw[..., :1] + scaling.y_shift[..., None]
    params = xp.concat([constant, answer.raw[..., 1:]], axis=-1)
    keeps = parameter_keeps_digits(error[..., None], response, magnitude[..., None], params)
    accepted = accepted & xp.all(keeps[..., terms.first :], axis=-1)
    return accepted & errors_keep_digits(error, kappa, magnitude, answer.rss)
