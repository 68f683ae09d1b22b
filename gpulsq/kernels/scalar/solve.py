"""Solve one problem from its sums, and judge the answer."""

from math import sqrt
from typing import Any, NamedTuple

from ...numerics.packed import row_start
from ...numerics.scalar import NAN, accumulator, all_of, independent, is_finite, where
from ...solution.accept import is_well_shifted, magnitude_of, target_is_accepted, target_is_accurate
from ...solution.records import REDO, Status
from .cholesky import substitute
from .design import solve_design
from .own_constant import move_intercept, move_intercept_in_factor
from .rank import find_null_vectors, mark_left_out_terms, take_least_norm
from .sensitivity import find_responses, gain_of, keeps_last_digits
from .spec import INTERNAL, RAW, RAW_SQUARES, SQUARES, DesignVerdict, KernelSpec, SolveOptions
from .terms import to_raw

RANK_DEFICIENT, TOO_FEW_ROWS, NOT_FINITE = map(
    float, (Status.RANK_DEFICIENT, Status.TOO_FEW_ROWS, Status.NOT_FINITE)
)


class Answer(NamedTuple):
    """What a solve finds beside the contents of its `work`."""

    status: Any
    residual: Any
    total: Any
    has_constant: Any


def solve_problem(
    spec: KernelSpec,
    options: SolveOptions,
    sums: Any,
    untouched: Any,
    shift: Any,
    y_shift: Any,
    usable: Any,
    present: Any,
    last_digits_rows: Any,
    work: Any,
) -> Answer:
    """A design with one target. `untouched` is a copy of the `sums`.

    With up to `last_digits_rows` rows it owes 13 digits; that is None if it surely does not.
    """
    at = row_start(spec.size)
    design = solve_design(spec, options, sums, shift, usable, present, work)
    if spec.finds_rank:
        design = find_null_vectors(spec, options, sums, shift, usable, design, work)
    status, residual, total = solve_target(spec, options, sums, at, design, y_shift, usable, work)
    if last_digits_rows is not None:
        squares = sums[at + spec.size]
        keeps = keeps_last_digits(spec, design.kappa, squares, residual, options.error, work)
        is_exempt = status >= (RANK_DEFICIENT if spec.finds_rank else TOO_FEW_ROWS)
        status = where(keeps | is_exempt | (usable > last_digits_rows), status, REDO)
    if spec.finds_rank:
        residual = take_least_norm(
            spec, sums, untouched, at, design, y_shift, usable, residual, work
        )
    if spec.own_constant:
        status = move_intercept(spec, shift, status, work)
    finish_factor(spec, options, shift, usable, design, work)
    return Answer(status, residual, total, design.has_constant)


def finish_factor(
    spec: KernelSpec,
    options: SolveOptions,
    shift: Any,
    usable: Any,
    design: DesignVerdict,
    work: Any,
) -> None:
    """After the targets: give INVERSE and DEPENDENT the form that a `Solution` has."""
    if spec.own_constant:
        move_intercept_in_factor(spec, shift, work)
    if not spec.penalised:
        mark_left_out_terms(spec, options, shift, usable, design, work)


def solve_target(
    spec: KernelSpec,
    options: SolveOptions,
    sums: Any,
    at: int,
    design: DesignVerdict,
    y_shift: Any,
    usable: Any,
    work: Any,
) -> tuple[Any, Any, Any]:
    """Solve for the target whose products start at `sums[at]`, after `solve_design`.

    Leaves the INTERNAL and RAW coefficients in `work`, and returns (status, residual, total).
    """
    size, error, enough = spec.size, options.error, design.enough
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
            rss -= raw * raw * options.ridge
    saturated = usable == (usable - 1.0 if spec.penalised else design.rank)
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
            is_accurate = is_accurate | target_is_accurate(
                error, gain_of(spec, work), magnitude, coef_squares, rss, tss, may_be_exact
            )
    accepted = design.accepted & target_is_accepted(
        is_accurate, squares, products, work[SQUARES * size]
    )
    parameters = size - (1 if spec.own_constant else spec.first)
    status = where(design.rank < parameters, 0.0 * usable + RANK_DEFICIENT, 0.0)
    status = where(accepted, status, REDO)
    status = where(
        is_finite(design.trace + squares), where(enough, status, TOO_FEW_ROWS), NOT_FINITE
    )
    for term in independent(0, size):
        work[INTERNAL * size + term] = where(enough, work[INTERNAL * size + term], NAN)
        work[RAW * size + term] = where(enough, work[RAW * size + term], NAN)
    residual = sqrt(where(saturated | (rss <= 0.0), 0.0, rss))
    total = sqrt(where(tss <= 0.0, 0.0, tss))
    return status, where(enough, residual, NAN), where(enough, total, NAN)
