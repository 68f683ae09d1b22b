"""Factor the Gram matrix of one design, and judge the factor."""

from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import accumulator, all_of, in_range, independent, where
from ...solution.accept import (
    constant_is_outside,
    factor_is_accepted,
    has_enough_rows,
    is_constant_term,
    is_negligible,
    smallest_pivot,
    squared_rounding,
    terms_add_up_to_constant,
)
from .cholesky import cholesky_in_place, invert
from .sensitivity import bound_on_gain, find_raw_squares
from .spec import DEPENDENT, INVERSE, POWERS, RAW, SQUARES, DesignVerdict, KernelSpec, SolveOptions
from .terms import add_penalty, find_powers


def solve_design(
    spec: KernelSpec,
    options: SolveOptions,
    sums: Any,
    shift: Any,
    usable: Any,
    present: Any,
    work: Any,
) -> DesignVerdict:
    """Factor the Gram matrix in place, without the terms that it marks as DEPENDENT."""
    size, first, weight_sum, error = spec.size, spec.first, sums[0], options.error
    input_noise = mark_negligible_features(spec, options, sums, shift, usable, work)
    has_term = accumulator(in_range(weight_sum) if first == 0 else weight_sum < 0.0)
    one = weight_sum * 0.0 + 1.0  # of the sums' own type
    trace, zero_terms = accumulator(weight_sum), accumulator(one - one)
    find_powers(spec, shift, work)
    work[DEPENDENT * size] = 0.0
    for term in range(1, size):
        squared_norm = sums[row_start(term) + term]
        power = work[POWERS * size + term]
        trace += squared_norm
        if spec.degree > 1:
            parent, feature = spec.parent[term], spec.feature[term]
            own = work[DEPENDENT * size + spec.linear[feature]]
            work[DEPENDENT * size + term] = where(work[DEPENDENT * size + parent] > 0.0, one, own)
        if spec.discounts_zero_terms:  # a constant column is 0 too once it is shifted
            zero_terms += where((squared_norm == 0.0) & (power == 0.0), one, 0.0)
        if first:
            has_term |= is_constant_term(
                sums[row_start(term)], squared_norm, weight_sum, spec.penalised
            )
    if spec.penalised:
        add_penalty(spec, sums, options.ridge, work)
    for term in independent(0, size):
        work[SQUARES * size + term] = sums[row_start(term) + term]

    cholesky_in_place(spec, sums, smallest_pivot(error, input_noise), work)
    kappa = invert(spec, sums, work)
    accepted = accumulator(in_range(weight_sum))
    rank = accumulator(one * (size - first))
    for term in range(1, size):
        is_dependent = work[DEPENDENT * size + term]
        accepted &= in_range(work[SQUARES * size + term]) | (is_dependent > 0.0)
        rank -= is_dependent
    accepted &= factor_is_accepted(spec.is_checked, error, kappa, input_noise, spec.degree)
    has_constant = has_term
    if first and not spec.penalised:
        has_constant = has_term | (usable == rank)
        outside_share = outside_span(sums, size, work) / weight_sum
        is_known = has_constant | constant_is_outside(outside_share, error, kappa)
        if not all_of(is_known):
            covered = sum_of_unit_terms(sums, size, work) / weight_sum
            adds_up = terms_add_up_to_constant(outside_share, covered, error, kappa)
            has_constant, is_known = has_constant | adds_up, is_known | adds_up
        accepted &= is_known
    find_raw_squares(spec, work)
    enough = has_enough_rows(
        usable,
        present,
        options.min_rows,
        zero_terms,
        1 if spec.own_constant else first,
        spec.allow_wide,
    )
    return DesignVerdict(
        accepted=accepted,
        gain=bound_on_gain(spec, kappa, work),
        kappa=kappa,
        has_constant=has_constant,
        enough=enough,
        rank=rank,
        trace=trace,
    )


def mark_negligible_features(
    spec: KernelSpec, options: SolveOptions, sums: Any, shift: Any, usable: Any, work: Any
) -> Any:
    """Mark the terms of empty and constant features; return the `input_noise` of the others."""
    size, weight_sum = spec.size, sums[0]
    one = weight_sum * 0.0 + 1.0
    for feature in independent(0, spec.features):
        term = spec.linear[feature]
        offset = shift[feature] * (1 - spec.first)
        squared_norm = sums[row_start(term) + term]
        noise = sure = squared_rounding(options.rounding[feature], offset, weight_sum, squared_norm)
        if spec.has_noise_floor:
            floor = weight_sum * options.noise[feature] * options.noise[feature]
            noise = noise + where(usable < options.whole_rows, floor, 0.0)
            sure = noise if spec.trusts_noise_floor else sure
        is_left_out = is_negligible(squared_norm, sure)
        work[DEPENDENT * size + term] = where(is_left_out, one, 0.0)
        if spec.penalised:  # the penalty determines its coefficient
            is_left_out = squared_norm == 0.0
            work[DEPENDENT * size + term] = 0.0
        work[RAW * size + feature] = where(is_left_out, 0.0, noise / squared_norm)
    input_noise = accumulator(0.0)
    for feature in range(spec.features):
        input_noise += work[RAW * size + feature]
    return input_noise


def outside_span(sums: Any, size: int, work: Any) -> Any:
    """The squared norm of what the terms of a model without an intercept leave of the constant."""
    for i in independent(1, size):
        inside = accumulator(0.0)
        for j in range(1, i + 1):
            inside += work[INVERSE * size + row_start(i) + j] * sums[row_start(j)]
        work[RAW * size + i] = inside
    outside = accumulator(sums[0])
    for i in range(1, size):
        outside -= work[RAW * size + i] * work[RAW * size + i]
    return outside


def sum_of_unit_terms(sums: Any, size: int, work: Any) -> Any:
    """After `outside_span`: the weighted sum of the terms that make up the constant one for one."""
    total = accumulator(0.0)
    for j in range(1, size):
        coefficient = accumulator(0.0)
        for i in range(j, size):
            coefficient += work[INVERSE * size + row_start(i) + j] * work[RAW * size + i]
        total += where(coefficient > 0.5, sums[row_start(j)], 0.0)
    return total
