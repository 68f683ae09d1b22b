"""Solve one problem from its sums, and judge the answer."""

from math import sqrt
from typing import Any, NamedTuple

from ...numerics.packed import row_start
from ...numerics.scalar import NAN, accumulator, all_of, in_range, independent, is_finite, where
from ...solution.accept import (
    constant_is_outside,
    factor_is_accepted,
    has_enough_rows,
    is_well_shifted,
    magnitude_of,
    noise_share,
    rounding_share,
    target_is_accepted,
    target_is_accurate,
)
from ...solution.records import REDO, Status
from .cholesky import cholesky_in_place, invert, outside_span, substitute
from .sensitivity import bound_on_gain, find_raw_squares, find_responses, gain_of
from .spec import INTERNAL, POWERS, RAW, RAW_SQUARES, SQUARES, KernelSpec
from .terms import add_penalty, to_raw

TOO_FEW_ROWS, NOT_FINITE = float(Status.TOO_FEW_ROWS), float(Status.NOT_FINITE)


class DesignVerdict(NamedTuple):
    """What all the targets of a design need to know of its factor; see solution/accept.py."""

    accepted: Any
    gain: Any  # an upper bound
    kappa: Any
    has_constant: Any
    zero_terms: Any  # how many are 0 in every row
    trace: Any  # of the Gram matrix: not finite if any term is not


def solve_design(
    spec: KernelSpec,
    sums: Any,
    shift: Any,
    rounding: Any,
    noise: Any,
    lost_rows: Any,
    ridge: Any,
    error: Any,
    work: Any,
) -> DesignVerdict:
    """Factor the Gram matrix in place."""
    size, first, weight_sum = spec.size, spec.first, sums[0]
    accepted = accumulator(in_range(weight_sum))
    has_constant = accumulator(in_range(weight_sum) if first == 0 else weight_sum < 0.0)
    one = weight_sum * 0.0 + 1.0  # of the sums' own type
    trace, zero_terms = accumulator(weight_sum), accumulator(one - one)
    work[POWERS * size] = 1.0
    for term in range(1, size):
        squared_norm = sums[row_start(term) + term]
        accepted &= in_range(squared_norm)
        trace += squared_norm
        power = work[POWERS * size + spec.parent[term]] * shift[spec.feature[term]]
        work[POWERS * size + term] = -power
        if spec.discounts_zero_terms:  # a constant column is 0 too once it is shifted
            zero_terms += where((squared_norm == 0.0) & (power == 0.0), one, 0.0)
        if first:
            has_constant |= (sums[row_start(term)] == weight_sum) & (squared_norm == weight_sum)
    for feature in independent(0, spec.features):
        term = spec.linear[feature]
        offset, squared_norm = shift[feature] * (1 - first), sums[row_start(term) + term]
        share = rounding_share(rounding[feature], offset, weight_sum, squared_norm)
        if spec.has_noise_floor:
            share = share + where(
                lost_rows, noise_share(noise[feature], weight_sum, squared_norm), 0.0
            )
        work[RAW * size + feature] = share
    input_noise = accumulator(0.0)
    for feature in range(spec.features):
        input_noise += work[RAW * size + feature]
    if spec.penalised:
        add_penalty(spec, sums, ridge, work)
    for term in independent(0, size):
        work[SQUARES * size + term] = sums[row_start(term) + term]

    cholesky_in_place(sums, first, size)
    kappa = invert(sums, first, size, work)
    if first:
        outside_share = outside_span(sums, size, work) / weight_sum
        accepted &= has_constant | constant_is_outside(outside_share, error, kappa)
    accepted &= factor_is_accepted(spec.is_checked, error, kappa, input_noise, spec.degree)
    find_raw_squares(spec, work)
    gain = bound_on_gain(spec, kappa, work)
    return DesignVerdict(
        accepted=accepted,
        gain=gain,
        kappa=kappa,
        has_constant=has_constant,
        zero_terms=zero_terms,
        trace=trace,
    )


def solve_target(
    spec: KernelSpec,
    sums: Any,
    at: int,
    design: DesignVerdict,
    y_shift: Any,
    usable: Any,
    present: Any,
    min_rows: Any,
    ridge: Any,
    error: Any,
    work: Any,
) -> tuple[Any, Any, Any]:
    """Solve for the target whose products start at `sums[at]`, after `solve_design`.

    Leaves the INTERNAL and RAW coefficients in `work`, and returns (status, residual, total).
    """
    size = spec.size
    squares = sums[at + size]
    rss = accumulator(squares - substitute(sums, at, spec.first, size, work))
    to_raw(spec, work)
    work[RAW * size] += y_shift
    along = sums[at] * sums[0] if spec.first == 0 else sums[at] / sqrt(sums[0])
    tss = squares - where(design.has_constant, along * along, 0.0)

    constant_squares = work[INTERNAL * size] * work[INTERNAL * size] * work[SQUARES * size]
    internal_squares, coef_squares = accumulator(constant_squares), accumulator(0.0)
    products = accumulator(abs(sums[at]))
    for term in range(1, size):
        internal, raw = work[INTERNAL * size + term], work[RAW * size + term]
        internal_squares += internal * internal * work[SQUARES * size + term]
        coef_squares += raw * raw * work[RAW_SQUARES * size + term]
        products += abs(sums[at + term])
        if spec.penalised:
            rss -= raw * raw * ridge
    saturated = usable == (-1 if spec.penalised else size - spec.first)
    is_accurate = design.accepted
    if spec.is_checked:
        may_be_exact = saturated
        if spec.extended:
            may_be_exact = saturated | is_well_shifted(squares, constant_squares, tss)
        magnitude = magnitude_of(squares, internal_squares)
        is_accurate = target_is_accurate(
            error, design.gain, magnitude, coef_squares, rss, tss, may_be_exact
        )
        if not all_of(is_accurate):
            find_responses(spec, work)
            is_accurate = target_is_accurate(
                error, gain_of(spec, work), magnitude, coef_squares, rss, tss, may_be_exact
            )
    accepted = design.accepted & target_is_accepted(
        is_accurate, squares, products, work[SQUARES * size]
    )
    status = where(accepted, 0.0 * usable, REDO)

    enough = has_enough_rows(
        usable, present, min_rows, design.zero_terms, spec.first, spec.allow_wide
    )
    status = where(
        is_finite(design.trace + squares), where(enough, status, TOO_FEW_ROWS), NOT_FINITE
    )
    for term in independent(0, size):
        work[INTERNAL * size + term] = where(enough, work[INTERNAL * size + term], NAN)
        work[RAW * size + term] = where(enough, work[RAW * size + term], NAN)
    residual = sqrt(where(saturated | (rss <= 0.0), 0.0, rss))
    total = sqrt(where(tss <= 0.0, 0.0, tss))
    return status, where(enough, residual, NAN), where(enough, total, NAN)
