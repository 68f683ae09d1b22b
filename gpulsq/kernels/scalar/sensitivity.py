"""How far rounding in the sums can move the answer: the quantities of solution/accept.py."""

from math import sqrt
from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import accumulator, independent
from ...solution.accept import errors_keep_digits, magnitude_of, parameter_keeps_digits
from .spec import (
    INTERNAL,
    INVERSE,
    RAW,
    RAW_SQUARES,
    RESPONSES,
    SQUARES,
    UNIT_ERRORS,
    VARIANCES,
    KernelSpec,
)
from .terms import link_at


def find_responses(spec: KernelSpec, work: Any) -> None:
    """The norms of the rows of the inverse Gram matrix, with its columns scaled.

    UNIT_ERRORS holds one row meanwhile.
    """
    size, inverse = spec.size, INVERSE * spec.size
    work[RESPONSES * size] = 0.0
    for j in range(spec.first, size):
        for k in independent(spec.first, j):
            entry, row = accumulator(0.0), accumulator(inverse + row_start(j))
            for i in range(j, size):
                entry += work[row + j] * work[row + k]
                row += i + 1
            work[RESPONSES * size + k] += entry * work[SQUARES * size + j] * entry
            work[UNIT_ERRORS * size + k] = entry * work[SQUARES * size + k] * entry
        variance = work[VARIANCES * size + j]
        squares = accumulator(variance * work[SQUARES * size + j] * variance)
        for k in range(spec.first, j):
            squares += work[UNIT_ERRORS * size + k]
        work[RESPONSES * size + j] = squares
    for j in independent(spec.first, size):
        work[RESPONSES * size + j] = sqrt(work[RESPONSES * size + j])


def raw_response(spec: KernelSpec, part: int, work: Any) -> Any:
    total = accumulator(0.0)
    for link in range(spec.link_start[part], spec.link_start[part + 1]):
        term, factor = link_at(spec, link, work)
        total += abs(factor) * work[RESPONSES * spec.size + term]
    return total


def find_raw_squares(spec: KernelSpec, work: Any) -> None:
    size = spec.size
    if spec.degree == 1:
        for term in independent(1, size):
            work[RAW_SQUARES * size + term] = work[SQUARES * size + term]
        return
    for term in independent(0, size):
        work[RAW_SQUARES * size + term] = 0.0
    for part in range(1, size):
        norm = sqrt(work[SQUARES * size + part])
        for link in independent(spec.link_start[part], spec.link_start[part + 1]):
            term, factor = link_at(spec, link, work)
            work[RAW_SQUARES * size + term] += abs(factor) * norm
    for term in independent(1, size):
        work[RAW_SQUARES * size + term] *= work[RAW_SQUARES * size + term]


def gain_of(spec: KernelSpec, work: Any) -> Any:
    """From RESPONSES and RAW_SQUARES."""
    squares = accumulator(0.0)
    for part in range(1, spec.size):
        response = raw_response(spec, part, work)
        squares += response * work[RAW_SQUARES * spec.size + part] * response
    return sqrt(squares)


def bound_on_gain(spec: KernelSpec, kappa: Any, work: Any) -> Any:
    """By Cauchy-Schwarz, without the cubic cost of `find_responses`."""
    if spec.degree == 1:
        return kappa
    for term in independent(0, spec.size):
        work[RESPONSES * spec.size + term] = sqrt(kappa * work[VARIANCES * spec.size + term])
    return gain_of(spec, work)


def keeps_last_digits(
    spec: KernelSpec, kappa: Any, squares: Any, residual: Any, error: Any, work: Any
) -> Any:
    """After `solve_target`: whether each parameter and standard error has its 13 digits."""
    size, internal_squares = spec.size, accumulator(0.0)
    for term in range(size):
        internal = work[INTERNAL * size + term]
        internal_squares += internal * internal * work[SQUARES * size + term]
    magnitude = magnitude_of(squares, internal_squares)
    find_responses(spec, work)
    keeps = accumulator(errors_keep_digits(error, kappa, magnitude, residual * residual))
    for part in range(spec.first, size):
        response = raw_response(spec, part, work)
        keeps &= parameter_keeps_digits(error, response, magnitude, work[RAW * size + part])
    return keeps
