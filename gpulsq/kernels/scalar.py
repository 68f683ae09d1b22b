"""The terms and the Cholesky solve of one problem, as scalar functions for all the kernels.

See numerics/scalar.py for the rules that they keep. `sums` is packed as `packed_size` describes.
`work` has the sections below, of `size` values each, and then the packed inverse of the factor.
"""

from functools import lru_cache
from math import sqrt
from typing import Any, NamedTuple

from ..numerics.packed import row_start
from ..numerics.scalar import NAN, accumulator, in_range, independent, is_finite, where
from ..solution.accept import (
    FAR_FROM_CONSTANT,
    OTHER_TOLERANCE,
    coef_is_accurate,
    errors_keep_digits,
    factor_is_accurate,
    has_enough_rows,
    is_constant,
    noise_share,
    parameter_keeps_digits,
    rank_is_clear,
    rounding_share,
    rss_is_accurate,
)
from ..solution.records import REDO, Status
from ..solution.task import Task
from ..terms.protocol import Terms

(
    SQUARES,  # the diagonal of the Gram matrix
    POWERS,  # each term at the negated shift
    VARIANCES,  # the diagonal of its inverse
    RAW_NORMS,  # bounds on the squared norms of the unshifted terms
    UNIT_ERRORS,  # the raw parameters' standard errors at unit variance
    INTERNAL,  # the coefficients of the shifted terms
    RAW,  # those of the unshifted terms
    INVERSE,
) = range(8)
TOO_FEW_ROWS, NOT_FINITE = float(Status.TOO_FEW_ROWS), float(Status.NOT_FINITE)


class KernelSpec(NamedTuple):
    """What a kernel knows of a task before it sees data; it ends with the `TermTables`."""

    features: int
    size: int
    first: int
    degree: int
    penalised: bool
    allow_wide: bool
    is_checked: bool
    has_noise_floor: bool
    parent: Any
    feature: Any
    linear: Any
    links: Any
    link_start: Any
    extended: bool = False  # whether the values are double-double


def spec_of(task: Task) -> KernelSpec:
    has_ridge, has_noise = task.ridge is not None, task.noise_floor is not None
    return spec_for_terms(task.terms, has_ridge, task.allow_wide, task.is_checked, has_noise)


@lru_cache(maxsize=64)
def spec_for_terms(
    terms: Terms,
    penalised: bool = False,
    allow_wide: bool = False,
    is_checked: bool = False,
    has_noise_floor: bool = False,
) -> KernelSpec:
    assert terms.tables is not None
    tables: dict[str, Any] = {
        name: tuple(table.tolist()) for name, table in terms.tables._asdict().items()
    }
    return KernelSpec(
        features=terms.features,
        size=terms.size,
        first=terms.first,
        degree=terms.degree,
        penalised=penalised,
        allow_wide=allow_wide,
        is_checked=is_checked,
        has_noise_floor=has_noise_floor,
        **tables,
    )


def work_size(size: int) -> int:
    return INVERSE * size + row_start(size)


def expand_terms(
    spec: KernelSpec, columns: Any, u: Any, shift: Any, stride: int, rows: int
) -> None:
    """Fill in the terms of some rows from their constant term and their shifted features `u`.

    Both are stored by column, `stride` apart.
    """
    for term in range(1, spec.size):
        feature, parent = spec.feature[term], spec.parent[term]
        to, left, right = term * stride, parent * stride, feature * stride
        if parent < spec.first and spec.degree > 1:
            for row in range(rows):
                columns[to + row] = columns[left + row] * (u[right + row] + shift[feature])
        else:
            for row in range(rows):
                columns[to + row] = columns[left + row] * u[right + row]


def factorise(gram: Any, first: int, size: int) -> None:
    """Cholesky by columns, in place, keeping the reciprocals of the diagonal."""
    for j in range(first, size):
        above = row_start(j)
        reciprocal = 1.0 / sqrt(gram[above + j])
        gram[above + j] = reciprocal
        for i in independent(j + 1, size):
            row = row_start(i)
            value = accumulator(gram[row + j])
            for k in range(first, j):
                value -= gram[row + k] * gram[above + k]
            entry = value * reciprocal
            gram[row + j] = entry
            gram[row + i] -= entry * entry


def invert(lower: Any, first: int, size: int, work: Any) -> Any:
    """Store the inverse factor and the squared norms of its columns; return kappa."""
    inverse = INVERSE * size
    if first:
        work[VARIANCES * size] = 0.0
        for i in independent(0, size):
            work[inverse + row_start(i)] = 0.0
    for j in independent(first, size):
        diagonal = lower[row_start(j) + j]
        work[inverse + row_start(j) + j] = diagonal
        variance = accumulator(diagonal * diagonal)
        for i in range(j + 1, size):
            row, at = row_start(i), accumulator(inverse + row_start(j) + j)
            value = accumulator(0.0)
            for k in range(j, i):
                value -= lower[row + k] * work[at]
                at += k + 1
            entry = value * lower[row + i]
            work[at] = entry
            variance += entry * entry
        work[VARIANCES * size + j] = variance
    kappa = accumulator(0.0)
    for j in range(first, size):
        kappa += work[VARIANCES * size + j] * work[SQUARES * size + j]
    return kappa


def link_at(spec: KernelSpec, link: int, work: Any) -> tuple[Any, Any]:
    """A link's term, and what that term's coefficient is multiplied by in the raw parameter."""
    links = spec.links
    return links[4 * link], work[POWERS * spec.size + links[4 * link + 2]] * links[4 * link + 3]


def add_penalty(spec: KernelSpec, gram: Any, ridge: Any, work: Any) -> None:
    """Ridge on the raw coefficients, each of which is a combination of the internal ones."""
    for part in range(1, spec.size):
        for link in range(spec.link_start[part], spec.link_start[part + 1]):
            term, factor = link_at(spec, link, work)
            for earlier in independent(spec.link_start[part], link + 1):
                other_term, other_factor = link_at(spec, earlier, work)
                gram[row_start(term) + other_term] += factor * other_factor * ridge


def raw_gain(spec: KernelSpec, kappa: Any, work: Any) -> Any:
    """How much an error in the scaled sums moves the scaled raw coefficients."""
    size = spec.size
    if spec.degree == 1:
        for term in independent(1, size):
            work[RAW_NORMS * size + term] = work[SQUARES * size + term]
        return kappa
    for term in independent(0, size):
        work[RAW_NORMS * size + term] = 0.0
        work[INTERNAL * size + term] = sqrt(work[SQUARES * size + term])
    for part in range(1, size):
        for link in independent(spec.link_start[part], spec.link_start[part + 1]):
            term, factor = link_at(spec, link, work)
            work[RAW_NORMS * size + term] += abs(factor) * work[INTERNAL * size + part]
    for part in independent(1, size):
        work[RAW * size + part] = response(spec, part, work) * work[RAW_NORMS * size + part]
        work[RAW_NORMS * size + part] *= work[RAW_NORMS * size + part]
    gain = accumulator(0.0)
    for part in range(1, size):
        gain += work[RAW * size + part] * work[RAW * size + part]
    return sqrt(gain * kappa)


def response(spec: KernelSpec, part: int, work: Any) -> Any:
    """How far an error in the scaled sums moves one raw parameter, over the root of kappa."""
    total = accumulator(0.0)
    for link in range(spec.link_start[part], spec.link_start[part + 1]):
        term, factor = link_at(spec, link, work)
        total += abs(factor) * sqrt(work[VARIANCES * spec.size + term])
    return total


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
) -> tuple[Any, Any, Any, Any, Any]:
    """Factor the Gram matrix in place. Returns (accepted, gain, has_constant, trace, kappa)."""
    size, first, weight_sum = spec.size, spec.first, sums[0]
    is_sound = accumulator(in_range(weight_sum))
    has_constant = accumulator(in_range(weight_sum) if first == 0 else weight_sum < 0.0)
    trace = accumulator(weight_sum)
    work[POWERS * size] = 1.0
    for term in range(1, size):
        squared_norm = sums[row_start(term) + term]
        is_sound &= in_range(squared_norm)
        trace += squared_norm
        power = work[POWERS * size + spec.parent[term]] * shift[spec.feature[term]]
        work[POWERS * size + term] = -power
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

    factorise(sums, first, size)
    kappa = invert(sums, first, size, work)
    if first:
        far = outside_span(sums, size, work) > weight_sum * kappa * (FAR_FROM_CONSTANT * error)
        is_sound &= has_constant | far
    if spec.is_checked:
        is_sound &= factor_is_accurate(error, kappa, input_noise, spec.degree)
    else:
        is_sound &= rank_is_clear(kappa, input_noise)
    return is_sound, raw_gain(spec, kappa, work), has_constant, trace, kappa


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


def substitute(lower: Any, at: int, first: int, size: int, work: Any) -> Any:
    """Forward and back substitution of the products at `lower[at]`; returns the explained
    sum of squares."""
    internal = INTERNAL * size
    explained = accumulator(0.0)
    work[internal] = 0.0
    for i in independent(first, size):
        work[internal + i] = lower[at + i]
    for k in range(first, size):
        value = work[internal + k] * lower[row_start(k) + k]
        work[internal + k] = value
        explained += value * value
        for i in independent(k + 1, size):
            work[internal + i] -= lower[row_start(i) + k] * value
    for i in range(size - 1, first - 1, -1):
        row = row_start(i)
        value = work[internal + i] * lower[row + i]
        work[internal + i] = value
        for k in independent(first, i):
            work[internal + k] -= lower[row + k] * value
    return explained


def to_raw(spec: KernelSpec, work: Any) -> None:
    """Multiply out the shifted terms, by the binomial theorem."""
    size = spec.size
    if spec.degree == 1:
        constant = accumulator(work[INTERNAL * size])
        for term in range(1, size):
            work[RAW * size + term] = work[INTERNAL * size + term]
            constant += work[INTERNAL * size + term] * work[POWERS * size + term]
        work[RAW * size] = constant
        return
    for part in independent(0, size):
        total = accumulator(0.0)
        for link in range(spec.link_start[part], spec.link_start[part + 1]):
            term, factor = link_at(spec, link, work)
            total += factor * work[INTERNAL * size + term]
        work[RAW * size + part] = total


def solve_target(
    spec: KernelSpec,
    sums: Any,
    at: int,
    design: tuple[Any, Any, Any, Any, Any],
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
    accepted, gain, has_constant, trace, _ = design
    squares = sums[at + size]
    rss = accumulator(squares - substitute(sums, at, spec.first, size, work))
    to_raw(spec, work)
    work[RAW * size] += y_shift
    along = sums[at] * sums[0] if spec.first == 0 else sums[at] / sqrt(sums[0])
    tss = squares - where(has_constant, along * along, 0.0)

    constant_norm = work[INTERNAL * size] * work[INTERNAL * size] * work[SQUARES * size]
    internal_norm, coef_norm = accumulator(constant_norm), accumulator(0.0)
    anything = accumulator(abs(sums[at]))
    for term in range(1, size):
        internal, raw = work[INTERNAL * size + term], work[RAW * size + term]
        internal_norm += internal * internal * work[SQUARES * size + term]
        coef_norm += raw * raw * work[RAW_NORMS * size + term]
        anything += abs(sums[at + term])
        if spec.penalised:
            rss -= raw * raw * ridge
    saturated = usable == (-1 if spec.penalised else size - spec.first)
    accurate = in_range(squares)
    if spec.is_checked:
        magnitude = sqrt(squares) + sqrt(internal_norm)
        accurate = accurate & coef_is_accurate(error, gain, magnitude, coef_norm, tss)
        resolved = rss_is_accurate(error, magnitude, rss, OTHER_TOLERANCE) | saturated
        if spec.extended:  # then even an exact fit is as good as any solver's, if well shifted
            resolved = resolved | (squares + constant_norm < tss * 1e3)
        accurate = accurate & resolved
    status = where(
        accepted & (accurate | is_constant(anything + squares, work[SQUARES * size])),
        0.0 * usable,
        REDO,
    )

    enough = has_enough_rows(usable, present, min_rows, spec.allow_wide)
    status = where(is_finite(trace + squares), where(enough, status, TOO_FEW_ROWS), NOT_FINITE)
    for term in independent(0, size):
        work[INTERNAL * size + term] = where(enough, work[INTERNAL * size + term], NAN)
        work[RAW * size + term] = where(enough, work[RAW * size + term], NAN)
    residual = sqrt(where(saturated | (rss <= 0.0), 0.0, rss))
    total = sqrt(where(tss <= 0.0, 0.0, tss))
    return status, where(enough, residual, NAN), where(enough, total, NAN)


def keeps_last_digits(
    spec: KernelSpec, kappa: Any, squares: Any, residual: Any, error: Any, work: Any
) -> Any:
    """After `solve_target`: whether each parameter and standard error has its 13 digits."""
    size, internal_norm = spec.size, accumulator(0.0)
    for term in range(size):
        internal = work[INTERNAL * size + term]
        internal_norm += internal * internal * work[SQUARES * size + term]
    magnitude, root = sqrt(squares) + sqrt(internal_norm), sqrt(kappa)
    keeps = accumulator(errors_keep_digits(error, kappa, magnitude, residual * residual))
    for part in range(spec.first, size):
        moved = response(spec, part, work) * root
        keeps &= parameter_keeps_digits(error, moved, magnitude, work[RAW * size + part])
    return keeps


def find_unit_errors(spec: KernelSpec, scratch: Any, work: Any) -> None:
    """The standard error of each raw parameter at unit variance, or 0 where that overflows.

    It is the norm of a column of the inverse factor, which is turned to raw powers in `scratch`.
    """
    size = spec.size
    for at in independent(0, row_start(size)):
        scratch[at] = 0.0
    for part in range(size):
        for link in range(spec.link_start[part], spec.link_start[part + 1]):
            term, factor = link_at(spec, link, work)
            for i in independent(term, size):
                scratch[row_start(i) + part] += work[INVERSE * size + row_start(i) + term] * factor
    for part in independent(0, size):
        variance = accumulator(0.0)
        for i in range(part, size):
            variance += scratch[row_start(i) + part] * scratch[row_start(i) + part]
        work[UNIT_ERRORS * size + part] = where(is_finite(variance), sqrt(variance), 0.0)
