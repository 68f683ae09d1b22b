"""Turn an answer on scaled columns into a `Solution` in the caller's units."""

from typing import NamedTuple

from ..libraries import Array, backend_of
from ..numerics.double_double import Number, rounded
from ..numerics.packed import packed
from ..numerics.powers_of_two import times_power_of_two
from ..summary.weights import LOG_WEIGHT, PRESENT, USABLE
from ..terms.scaling import Scaling
from .accept import has_enough_rows
from .records import Designs, Solution, Status, Targets
from .task import Task


class ScaledAnswer(NamedTuple):
    """What a solve finds, still in the units of its scaling."""

    internal: Number  # (designs, targets, terms)
    raw: Number  # (designs, targets, terms): of scaled, unshifted terms, less the shift of y
    factor: Array | None  # (designs, terms, terms)
    rss: Array
    tss: Array
    has_constant: Array
    norms: Array  # (designs, terms)
    finite: Array  # (designs, targets)
    status: Array  # (designs, targets), for problems that are finite and have enough rows
    dependent: Array | None = None
    unit_error: Array | None = None


def in_user_units(
    task: Task, scaling: Scaling, row_counts: Array, answer: ScaledAnswer
) -> Solution:
    terms, backend = task.terms, backend_of(scaling.shift)
    xp, by_term = backend.xp, (scaling.shift.shape[0], terms.size)
    internal, raw = rounded(answer.internal), answer.raw
    factor = scaling.shift[:, :0] if answer.factor is None else packed(answer.factor)
    residual, total = (xp.sqrt(xp.abs(s) * backend.cast(s > 0)) for s in (answer.rss, answer.tss))
    unit_error, dependent, status = answer.unit_error, answer.dependent, answer.status
    unit_error = xp.zeros(by_term, dtype=factor.dtype) if unit_error is None else unit_error
    dependent = xp.zeros(by_term, dtype=xp.bool) if dependent is None else dependent
    if scaling.spread is None:
        exponent = xp.zeros(scaling.shift.shape, dtype=xp.int32)
    else:
        exponent, y, root = scaling.exponents()
        internal = times_power_of_two(internal, y[..., None])
        raw = times_power_of_two(raw, y[..., None] - terms.exponents(exponent)[:, None, :])
        factor, unit_error = (times_power_of_two(a, -root[:, None]) for a in (factor, unit_error))
        residual, total = (times_power_of_two(a, y + root[:, None]) for a in (residual, total))
    constant = rounded(raw[..., :1] + scaling.y_shift[..., None])
    params = xp.concat([constant, rounded(raw)[..., 1:]], axis=-1)

    usable, present = row_counts[:, USABLE], row_counts[:, PRESENT]
    zero_terms = _zero_terms(task, scaling, answer.norms)
    rules = task.min_rows, zero_terms, 1 if task.own_constant else terms.first, task.allow_wide
    enough = has_enough_rows(usable, present, *rules)[:, None]
    solved = enough & answer.finite
    # A trace cannot branch on it, and a device would be waited for.
    if backend.name == "jax" or backend.is_launch_bound or xp.any(~solved):
        failure = xp.where(
            answer.finite, Status.TOO_FEW_ROWS.value, 0 * status + Status.NOT_FINITE.value
        )
        status = xp.where(solved, status, failure)
        params, internal = (xp.where(solved[..., None], a, xp.nan) for a in (params, internal))
        residual, total = (xp.where(solved, a, xp.nan) for a in (residual, total))
        dependent = dependent & enough
    designs = Designs(
        shift=scaling.shift,
        exponent=exponent,
        factor=factor,
        dependent=dependent,
        unit_error=unit_error,
        nobs=usable,
        log_weight=row_counts[:, LOG_WEIGHT],
        has_constant=answer.has_constant,
    )
    targets = Targets(
        params=params,
        internal=internal,
        y_shift=scaling.y_shift,
        residual=residual,
        total=total,
        status=status,
    )
    return Solution(designs, targets)


def _zero_terms(task: Task, scaling: Scaling, norms: Array) -> Array:
    """Those that lower `min_rows`. A constant column is 0 only once it is shifted."""
    if not task.discounts_zero_terms:
        return 0.0
    backend = backend_of(norms)
    xp = backend.xp
    has_unshifted_factor = task.terms.exponents(xp.astype(scaling.shift == 0, xp.int32)) > 0
    return xp.sum(backend.cast(has_unshifted_factor & (norms == 0)), axis=-1)
