"""Dependent terms, in double-double: the scalar form of solve/rank.py.

The Cholesky factor leaves out each term whose pivot is small. Its row of that factor is then free,
and holds its null vector, made orthogonal to the earlier ones, without the last entry of 1.
"""

from math import sqrt
from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import accumulator, all_of, independent, where
from ...solution.accept import EXTENDED_FLOOR, SMALLEST_TOLERANCE, is_near_mean
from .spec import (
    DEPENDENT,
    INTERNAL,
    INVERSE,
    NULL_SCALES,
    RAW,
    RESPONSES,
    SQUARES,
    UNIT_ERRORS,
    DesignVerdict,
    KernelSpec,
    SolveOptions,
)
from .terms import to_raw

NORMS, TOLERANCES = RESPONSES, UNIT_ERRORS  # these sections are free between design and targets


def input_tolerance(
    spec: KernelSpec, options: SolveOptions, feature: int, shift: Any, usable: Any
) -> Any:
    """How far from its shift the rounding can put a constant feature."""
    tolerance = abs(shift[feature]) * (options.rounding[feature] * (1 - spec.first))
    if spec.trusts_noise_floor:
        floor = usable * 0.0 + options.noise[feature]
        tolerance = tolerance + where(usable < options.whole_rows, floor, 0.0)
    return tolerance + SMALLEST_TOLERANCE


def find_null_vectors(
    spec: KernelSpec,
    options: SolveOptions,
    lower: Any,
    shift: Any,
    usable: Any,
    design: DesignVerdict,
    work: Any,
) -> DesignVerdict:
    """Accept the design only if each term that was left out vanishes within its tolerance."""
    size, is_whole = spec.size, design.rank == spec.size - spec.first
    accepted = accumulator(design.accepted)
    if not all_of(is_whole):
        root_weight = sqrt(work[SQUARES * size])
        for term in independent(1, size):
            norm = sqrt(work[SQUARES * size + term])
            # Above degree 1, only what is dependent without any allowance for the input's rounding.
            tolerance = norm * EXTENDED_FLOOR + root_weight * SMALLEST_TOLERANCE
            if spec.degree == 1:
                absolute = input_tolerance(spec, options, term - 1, shift, usable)
                tolerance = tolerance + norm * options.rounding[term - 1] + root_weight * absolute
            work[NORMS * size + term], work[TOLERANCES * size + term] = norm, tolerance
        work[NORMS * size], work[TOLERANCES * size] = root_weight, root_weight * EXTENDED_FLOOR
        for term in independent(1, size):
            work[NULL_SCALES * size + term] = 0.0
        if not spec.first:  # a shift that is far off would inflate the tolerances
            for feature in range(spec.features):
                term = spec.linear[feature]
                norm, along = work[NORMS * size + term], lower[row_start(term)]
                is_noise = norm <= work[TOLERANCES * size + term]
                accepted &= is_whole | is_noise | is_near_mean(along, norm)
        for term in range(1, size):
            if not all_of(work[DEPENDENT * size + term] == 0.0):
                accepted &= find_null_vector(spec, lower, term, work)
                make_orthogonal(spec, lower, term, work)
    return DesignVerdict(
        accepted=accepted,
        gain=design.gain,
        kappa=design.kappa,
        has_constant=design.has_constant,
        enough=design.enough,
        rank=design.rank,
        trace=design.trace,
    )


def find_null_vector(spec: KernelSpec, lower: Any, term: int, work: Any) -> Any:
    """Put it in RAW and, over its tolerance, in the term's row of INVERSE. Does it vanish?"""
    size, row = spec.size, row_start(term)
    inverse = INVERSE * size
    is_dependent = work[DEPENDENT * size + term] > 0.0
    work[RAW * size] = 0.0
    for k in independent(spec.first, term):
        entry = accumulator(0.0)
        for i in range(k, term):
            entry -= lower[row + i] * work[inverse + row_start(i) + k]
        work[RAW * size + k] = entry
    pivot = accumulator(work[SQUARES * size + term])
    tolerance = accumulator(work[TOLERANCES * size + term])
    for k in range(spec.first, term):
        pivot -= lower[row + k] * lower[row + k]
        tolerance += abs(work[RAW * size + k]) * work[TOLERANCES * size + k]
    scale = 1.0 / tolerance
    for k in independent(spec.first, term):
        # Parts of a combination that are themselves below its tolerance are only rounding.
        entry = work[RAW * size + k]
        entry = where(abs(entry) * work[NORMS * size + k] > tolerance, entry, 0.0)
        work[RAW * size + k] = entry
        work[inverse + row + k] = where(is_dependent, entry * scale, work[inverse + row + k])
    if not spec.first:  # a step along it must still leave the mean of the fitted values as it is
        along = accumulator(lower[row])
        for k in range(1, term):
            along += work[RAW * size + k] * lower[row_start(k)]
        work[RAW * size] = -along * lower[0]
    work[inverse + row + term] = where(is_dependent, scale, work[inverse + row + term])
    return (work[DEPENDENT * size + term] == 0.0) | (pivot <= tolerance * tolerance)


def make_orthogonal(spec: KernelSpec, lower: Any, term: int, work: Any) -> None:
    """Modified Gram-Schmidt on the null vector in RAW."""
    size, row = spec.size, row_start(term)
    is_dependent = work[DEPENDENT * size + term] > 0.0
    remove_null_vectors(spec, lower, RAW * size, term, work)
    squares = accumulator(in_metric(spec, term, work[SQUARES * size] * 0.0 + 1.0, work))
    for k in range(1, term):
        squares += in_metric(spec, k, work[RAW * size + k] * work[RAW * size + k], work)
    for k in independent(spec.first, term):
        lower[row + k] = where(is_dependent, work[RAW * size + k], lower[row + k])
    work[NULL_SCALES * size + term] = where(is_dependent, 1.0 / squares, 0.0)


def remove_null_vectors(spec: KernelSpec, lower: Any, vector: int, stop: int, work: Any) -> None:
    """Project those of the terms before `stop` out of the vector at `work[vector]`. The constant
    is carried along, but does not count in the norm."""
    for term in range(1, stop):
        scale, row = work[NULL_SCALES * spec.size + term], row_start(term)
        if not all_of(scale == 0.0):
            overlap = accumulator(in_metric(spec, term, work[vector + term], work))
            for k in range(1, term):
                overlap += in_metric(spec, k, lower[row + k] * work[vector + k], work)
            step = overlap * scale
            for k in independent(spec.first, term):
                work[vector + k] -= lower[row + k] * step
            work[vector + term] -= step


def in_metric(spec: KernelSpec, term: int, product: Any, work: Any) -> Any:
    """The norm is in the caller's units at degree 1, and above it on terms of unit length."""
    if spec.degree == 1:
        return product
    squared_norm = work[SQUARES * spec.size + term]
    return product * where(squared_norm > 0.0, squared_norm, 1.0)


def take_least_norm(
    spec: KernelSpec,
    lower: Any,
    sums: Any,
    at: int,
    design: DesignVerdict,
    y_shift: Any,
    usable: Any,
    residual: Any,
    work: Any,
) -> Any:
    """After `solve_target`: move to the least coefficients, and return their residual.

    The null vectors vanish only within the input's rounding, so the step moves it. `sums` are as
    they were before the factor took their place.
    """
    size, is_whole = spec.size, design.rank == spec.size - spec.first
    if all_of(is_whole):
        return residual
    remove_null_vectors(spec, lower, INTERNAL * size, size, work)
    to_raw(spec, work)
    work[RAW * size] += y_shift
    rss = accumulator(sums[at + size])
    for i in range(spec.first, size):
        row, internal = row_start(i), work[INTERNAL * size + i]
        half = accumulator(sums[row + i] * internal * 0.5 - sums[at + i])
        for k in range(spec.first, i):
            half += sums[row + k] * work[INTERNAL * size + k]
        rss += half * internal * 2.0
    moved = sqrt(where((usable == design.rank) | (rss <= 0.0), 0.0, rss))
    return where(design.enough & (design.rank < size - spec.first), moved, residual)


def mark_left_out_terms(
    spec: KernelSpec,
    options: SolveOptions,
    shift: Any,
    usable: Any,
    design: DesignVerdict,
    work: Any,
) -> None:
    """After the targets: a negligible term is its own null vector, so put that in INVERSE."""
    size = spec.size
    if not all_of(design.rank == size - (1 if spec.own_constant else spec.first)):
        root_weight = sqrt(work[SQUARES * size])
        for term in independent(1, size):
            is_dependent = design.enough & (work[DEPENDENT * size + term] > 0.0)
            work[DEPENDENT * size + term] = where(is_dependent, root_weight * 0.0 + 1.0, 0.0)
            if not spec.finds_rank:
                diagonal = INVERSE * size + row_start(term) + term
                tolerance = input_tolerance(spec, options, spec.feature[term], shift, usable)
                work[diagonal] = where(
                    is_dependent, 1.0 / (root_weight * tolerance), work[diagonal]
                )
