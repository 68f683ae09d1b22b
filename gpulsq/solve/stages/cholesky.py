"""The quick solve on arrays: Cholesky or LU of the Gram matrix, checked by the error estimate."""

from typing import NamedTuple

from ...kernels.engine import Engine
from ...libraries import Array, backend_of
from ...numerics.arithmetic import diagonal, square_root, unit_roundoff
from ...numerics.double_double import rounded
from ...numerics.powers_of_two import power_of_two
from ...numerics.scalar import in_range, is_finite, with_primitives
from ...numerics.trees import take
from ...solution.accept import (
    PLAIN_ERROR,
    constant_is_outside,
    errors_keep_digits,
    factor_is_accepted,
    magnitude_of,
    noise_share,
    parameter_keeps_digits,
    rounding_share,
    sum_error,
    target_is_accepted,
    target_is_accurate,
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


_magnitude_of = with_primitives(magnitude_of, sqrt=square_root)


class Factored(NamedTuple):
    factor: Array  # (designs, terms, terms): the inverse of the lower Cholesky factor
    unit_gram: Array  # scaled to a unit diagonal
    norms: Array  # (designs, terms)
    to_raw: Array  # (designs, terms, terms)
    penalty: Array | None
    # The rest have shape (designs,).
    has_constant: Array
    error: Array
    kappa: Array
    accepted: Array


def factorise(task: Task, scaling: Scaling, sums: Sums) -> Factored:
    terms, gram, backend = task.terms, sums.gram, backend_of(sums.gram)
    xp, size = backend.xp, terms.size
    exponents = None if scaling.spread is None else scaling.exponents().x
    to_raw = to_raw_powers(terms, scaling.shift, exponents, extended=False)
    penalty = penalty_rows(task, scaling, to_raw)
    weight_sum, data_squares = gram[:, :1, 0], diagonal(gram)
    system = gram if penalty is None else gram + penalty.mT @ penalty
    norms = xp.sqrt(diagonal(system))
    unit_gram = system / norms[:, :, None] / norms[:, None, :]
    if not terms.intercept:
        fitted = xp.arange(size) > 0
        unit_gram = xp.where(fitted & fitted[:, None], unit_gram, xp.eye(size, dtype=gram.dtype))
    unit_factor = backend.linalg.invert_lower(backend.linalg.cholesky(unit_gram))
    flat, factor = xp.reshape(unit_factor, (-1, size * size)), unit_factor / norms[:, None, :]

    usable, kappa = sums.row_counts[:, USABLE], xp.vecdot(flat, flat) - terms.first
    error = sum_error(xp.where(usable < task.sum_length, usable, float(task.sum_length)))
    scale = 1.0 if exponents is None else power_of_two(-exponents)
    linear, offset = (
        take(data_squares, terms.linear, -1),
        scaling.shift * (scale * float(terms.intercept)),
    )
    noise = rounding_share(backend.from_host(task.rounding), offset, weight_sum, linear)
    if task.noise_floor is not None:
        noise = noise + noise_share(
            task.noise_floor_by_design(sums.row_counts) * scale, weight_sum, linear
        )
    accepted = xp.all(in_range(data_squares), axis=-1)
    accepted &= factor_is_accepted(
        task.is_checked, error, kappa, xp.sum(noise, axis=-1), terms.degree
    )
    has_constant = xp.ones(accepted.shape, dtype=xp.bool)
    if not terms.intercept:
        factor = xp.where(fitted[:, None], factor, 0.0)
        are_ones = (gram[:, 0, 1:] == weight_sum) & (data_squares[:, 1:] == weight_sum)
        has_constant, inside = xp.any(are_ones, axis=-1), (factor @ gram[:, :, :1])[..., 0]
        outside_share = 1 - xp.vecdot(inside, inside) / weight_sum[:, 0]
        own_error = error + 1e-4 * unit_roundoff(gram)  # for JAX with x64 off
        accepted &= has_constant | constant_is_outside(outside_share, own_error, kappa)
    return Factored(
        factor=factor,
        unit_gram=unit_gram,
        norms=norms,
        to_raw=to_raw,
        penalty=penalty,
        has_constant=has_constant,
        error=error,
        kappa=kappa,
        accepted=accepted,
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
    terms, scaling, sums = task.terms, summary.scaling, Sums(*map(rounded, summary.sums))
    xp, factored = backend_of(sums.gram).xp, factorise(task, scaling, sums)
    internal, rss = substitute(task, factored, sums)
    parameters = terms.size - terms.first if task.ridge is None else -1
    saturated = sums.row_counts[:, USABLE, None] == parameters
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
    answer = answer._replace(status=xp.astype(~accepted, xp.int8) * REDO)
    return in_user_units(task, scaling, sums.row_counts, answer)


def _verdict(
    task: Task, summary: Summary, factored: Factored, answer: ScaledAnswer, saturated: Array
) -> Array:
    """Work out the quantities of solution/accept.py, and apply its rules."""
    terms, (scaling, sums, _), xp = task.terms, summary, backend_of(saturated).xp
    accepted, weight_sum = factored.accepted[:, None], sums.gram[:, :1, 0]
    # The products matter only where the squares vanish, and are a pass over all the targets.
    products = xp.sum(xp.abs(sums.cross), axis=1) if xp.any(sums.squares == 0) else 0.0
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
