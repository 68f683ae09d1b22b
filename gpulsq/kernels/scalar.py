"""The logic of one problem, shared by the CPU and CUDA kernels.

Values need only operators, `abs`, `sqrt` and `where`, and nothing branches on them, so the same
source runs on a CUDA thread's floats and on a CPU's vectors, plain or double-double. Two marks let
it also be recorded with its loops kept, for several CUDA threads to share:

- a value that a loop carries along starts as `accumulator(...)` and changes only by `+=` and kin;
- `independent(...)` is a `range` whose steps neither read nor write what another step writes.

`sums` is packed: the Gram matrix's lower triangle by rows, then for each target its products with
the terms and with itself, then the tally. `work` has the sections below, of `size` values each,
and then the packed inverse factor.
"""

from functools import lru_cache
from math import sqrt
from typing import Any, NamedTuple

from ..core.estimate import (
    FAR_FROM_CONSTANT,
    OTHER_TOLERANCE,
    coef_stands,
    errors_keep_digits,
    factor_stands,
    has_enough_rows,
    in_range,
    is_constant,
    is_finite,
    noise_share,
    parameter_keeps_digits,
    rank_is_clear,
    rounding_share,
    rss_stands,
)
from ..core.model import Model
from ..core.solution import REDO, Status, Task

SQUARES, POWERS, VARIANCES, RAW_NORMS, UNIT_ERRORS, INTERNAL, RAW, INVERSE = range(8)
TOO_FEW_ROWS, NOT_FINITE = float(Status.TOO_FEW_ROWS), float(Status.NOT_FINITE)
NAN = float("nan")


class Shape(NamedTuple):
    """What a kernel knows of a task before it sees data; the tables are those of `Model`."""

    features: int
    size: int
    first: int
    degree: int
    penalised: bool
    capped: bool
    judged: bool  # False for a forced method, whose answer stands unless the rank is in doubt
    noisy: bool  # whether the features have a noise floor
    parent: Any
    feature: Any
    linear: Any
    links: Any  # flattened
    link_start: Any
    extended: bool = False  # whether the values are double-double


def shape_of(task: Task) -> Shape:
    judged = task.method in ("auto", "extended")
    return _shape(task.model, task.ridge is not None, task.capped, judged, task.grain is not None)


@lru_cache(maxsize=64)
def _shape(model: Model, penalised: bool, capped: bool, judged: bool, noisy: bool) -> Shape:
    return Shape(
        features=model.features,
        size=model.size,
        first=model.first,
        degree=model.degree,
        penalised=penalised,
        capped=capped,
        judged=judged,
        noisy=noisy,
        parent=tuple(model.parent.tolist()),
        feature=tuple(model.feature.tolist()),
        linear=tuple(model.linear.tolist()),
        links=tuple(model.links.ravel().tolist()),
        link_start=tuple(model.link_start.tolist()),
    )


def work_size(size: int) -> int:
    return INVERSE * size + row_start(size)


def where(condition: Any, value: Any, otherwise: Any) -> Any:
    return value if condition else otherwise


def accumulator(initial: Any) -> Any:
    return initial


independent = range


def row_start(row: int) -> int:
    return row * (row + 1) >> 1


def root_of(given: Any, sigma: bool) -> Any:
    """The square root of a row's weight; not finite if the weight or sigma is invalid."""
    if sigma:
        return where((given > 0.0) & is_finite(given), 1.0 / given, NAN)
    return sqrt(given)


def expand_terms(shape: Shape, terms: Any, u: Any, shift: Any, stride: int, rows: int) -> None:
    """Fill in the terms of some rows from their constant term and their shifted features `u`.

    Both are stored by column, `stride` apart.
    """
    for term in range(1, shape.size):
        feature, parent = shape.feature[term], shape.parent[term]
        to, left, right = term * stride, parent * stride, feature * stride
        if parent < shape.first and shape.degree > 1:
            for row in range(rows):
                terms[to + row] = terms[left + row] * (u[right + row] + shift[feature])
        else:
            for row in range(rows):
                terms[to + row] = terms[left + row] * u[right + row]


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


def link_at(shape: Shape, link: int, work: Any) -> tuple[Any, Any]:
    """A link's term, and what that term's coefficient is multiplied by in the raw parameter."""
    links = shape.links
    return links[4 * link], work[POWERS * shape.size + links[4 * link + 2]] * links[4 * link + 3]


def add_penalty(shape: Shape, gram: Any, ridge: Any, work: Any) -> None:
    """Ridge on the raw coefficients, each of which is a combination of the internal ones."""
    for part in range(1, shape.size):
        for link in range(shape.link_start[part], shape.link_start[part + 1]):
            term, factor = link_at(shape, link, work)
            for earlier in independent(shape.link_start[part], link + 1):
                other_term, other_factor = link_at(shape, earlier, work)
                gram[row_start(term) + other_term] += factor * other_factor * ridge


def raw_gain(shape: Shape, kappa: Any, work: Any) -> Any:
    """How much an error in the scaled sums moves the scaled raw coefficients."""
    size = shape.size
    if shape.degree == 1:
        for term in independent(1, size):
            work[RAW_NORMS * size + term] = work[SQUARES * size + term]
        return kappa
    for term in independent(0, size):
        work[RAW_NORMS * size + term] = 0.0
        work[INTERNAL * size + term] = sqrt(work[SQUARES * size + term])
    for part in range(1, size):
        for link in independent(shape.link_start[part], shape.link_start[part + 1]):
            term, factor = link_at(shape, link, work)
            work[RAW_NORMS * size + term] += abs(factor) * work[INTERNAL * size + part]
    for part in independent(1, size):
        work[RAW * size + part] = response(shape, part, work) * work[RAW_NORMS * size + part]
        work[RAW_NORMS * size + part] *= work[RAW_NORMS * size + part]
    gain = accumulator(0.0)
    for part in range(1, size):
        gain += work[RAW * size + part] * work[RAW * size + part]
    return sqrt(gain * kappa)


def response(shape: Shape, part: int, work: Any) -> Any:
    """How far an error in the scaled sums moves one raw parameter, over the root of kappa."""
    total = accumulator(0.0)
    for link in range(shape.link_start[part], shape.link_start[part + 1]):
        term, factor = link_at(shape, link, work)
        total += abs(factor) * sqrt(work[VARIANCES * shape.size + term])
    return total


def solve_design(
    shape: Shape,
    sums: Any,
    shift: Any,
    rounding: Any,
    noise: Any,
    lost_rows: Any,
    ridge: Any,
    error: Any,
    work: Any,
) -> tuple[Any, Any, Any, Any, Any]:
    """Factor the Gram matrix in place. Returns (stands, gain, has_constant, trace, kappa)."""
    size, first, mass = shape.size, shape.first, sums[0]
    sound = accumulator(in_range(mass))
    has_constant = accumulator(in_range(mass) if first == 0 else mass < 0.0)
    trace = accumulator(mass)
    work[POWERS * size] = 1.0
    for term in range(1, size):
        squared_norm = sums[row_start(term) + term]
        sound &= in_range(squared_norm)
        trace += squared_norm
        power = work[POWERS * size + shape.parent[term]] * shift[shape.feature[term]]
        work[POWERS * size + term] = -power
        if first:
            has_constant |= (sums[row_start(term)] == mass) & (squared_norm == mass)
    for feature in independent(0, shape.features):
        term = shape.linear[feature]
        offset, squared_norm = shift[feature] * (1 - first), sums[row_start(term) + term]
        share = rounding_share(rounding[feature], offset, mass, squared_norm)
        if shape.noisy:
            share = share + where(lost_rows, noise_share(noise[feature], mass, squared_norm), 0.0)
        work[RAW * size + feature] = share
    doubt = accumulator(0.0)
    for feature in range(shape.features):
        doubt += work[RAW * size + feature]
    if shape.penalised:
        add_penalty(shape, sums, ridge, work)
    for term in independent(0, size):
        work[SQUARES * size + term] = sums[row_start(term) + term]

    factorise(sums, first, size)
    kappa = invert(sums, first, size, work)
    if first:
        far = outside_span(sums, size, work) > mass * kappa * (FAR_FROM_CONSTANT * error)
        sound &= has_constant | far
    if shape.judged:
        sound &= factor_stands(error, kappa, doubt, shape.degree)
    else:
        sound &= rank_is_clear(kappa, doubt)
    return sound, raw_gain(shape, kappa, work), has_constant, trace, kappa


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
    """Solve for the products that start at `lower[at]`; return the explained sum of squares."""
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


def to_raw(shape: Shape, work: Any) -> None:
    size = shape.size
    if shape.degree == 1:
        constant = accumulator(work[INTERNAL * size])
        for term in range(1, size):
            work[RAW * size + term] = work[INTERNAL * size + term]
            constant += work[INTERNAL * size + term] * work[POWERS * size + term]
        work[RAW * size] = constant
        return
    for part in independent(0, size):
        total = accumulator(0.0)
        for link in range(shape.link_start[part], shape.link_start[part + 1]):
            term, factor = link_at(shape, link, work)
            total += factor * work[INTERNAL * size + term]
        work[RAW * size + part] = total


def solve_target(
    shape: Shape,
    sums: Any,
    at: int,
    design: tuple[Any, Any, Any, Any, Any],
    level: Any,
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
    size = shape.size
    stands, gain, has_constant, trace, _ = design
    squares = sums[at + size]
    rss = accumulator(squares - substitute(sums, at, shape.first, size, work))
    to_raw(shape, work)
    work[RAW * size] += level
    along = sums[at] * sums[0] if shape.first == 0 else sums[at] / sqrt(sums[0])
    tss = squares - where(has_constant, along * along, 0.0)

    constant_norm = work[INTERNAL * size] * work[INTERNAL * size] * work[SQUARES * size]
    internal_norm, coef_norm = accumulator(constant_norm), accumulator(0.0)
    anything = accumulator(abs(sums[at]))
    for term in range(1, size):
        internal, raw = work[INTERNAL * size + term], work[RAW * size + term]
        internal_norm += internal * internal * work[SQUARES * size + term]
        coef_norm += raw * raw * work[RAW_NORMS * size + term]
        anything += abs(sums[at + term])
        if shape.penalised:
            rss -= raw * raw * ridge
    saturated = usable == (-1 if shape.penalised else size - shape.first)
    accurate = in_range(squares)
    if shape.judged:
        magnitude = sqrt(squares) + sqrt(internal_norm)
        accurate = accurate & coef_stands(error, gain, magnitude, coef_norm, tss)
        resolved = rss_stands(error, magnitude, rss, OTHER_TOLERANCE) | saturated
        if shape.extended:  # then even an exact fit is as good as any solver's, if well shifted
            resolved = resolved | (squares + constant_norm < tss * 1e3)
        accurate = accurate & resolved
    status = where(
        stands & (accurate | is_constant(anything + squares, work[SQUARES * size])),
        0.0 * usable,
        REDO,
    )

    enough = has_enough_rows(usable, present, min_rows, shape.capped)
    status = where(is_finite(trace + squares), where(enough, status, TOO_FEW_ROWS), NOT_FINITE)
    for term in independent(0, size):
        work[INTERNAL * size + term] = where(enough, work[INTERNAL * size + term], NAN)
        work[RAW * size + term] = where(enough, work[RAW * size + term], NAN)
    residual = sqrt(where(saturated | (rss <= 0.0), 0.0, rss))
    total = sqrt(where(tss <= 0.0, 0.0, tss))
    return status, where(enough, residual, NAN), where(enough, total, NAN)


def keeps_last_digits(
    shape: Shape, kappa: Any, squares: Any, residual: Any, error: Any, work: Any
) -> Any:
    """After `solve_target`: whether each parameter and standard error has its 13 digits."""
    size, internal_norm = shape.size, accumulator(0.0)
    for term in range(size):
        internal = work[INTERNAL * size + term]
        internal_norm += internal * internal * work[SQUARES * size + term]
    magnitude, root = sqrt(squares) + sqrt(internal_norm), sqrt(kappa)
    keeps = accumulator(errors_keep_digits(error, kappa, magnitude, residual * residual))
    for part in range(shape.first, size):
        moved = response(shape, part, work) * root
        keeps &= parameter_keeps_digits(error, moved, magnitude, work[RAW * size + part])
    return keeps


def find_unit_errors(shape: Shape, scratch: Any, work: Any) -> None:
    """The standard error of each raw parameter at unit variance, or 0 where that overflows.

    It is the norm of a column of the inverse factor, which is turned to raw powers in `scratch`.
    """
    size = shape.size
    for at in independent(0, row_start(size)):
        scratch[at] = 0.0
    for part in range(size):
        for link in range(shape.link_start[part], shape.link_start[part + 1]):
            term, factor = link_at(shape, link, work)
            for i in independent(term, size):
                scratch[row_start(i) + part] += work[INVERSE * size + row_start(i) + term] * factor
    for part in independent(0, size):
        variance = accumulator(0.0)
        for i in range(part, size):
            variance += scratch[row_start(i) + part] * scratch[row_start(i) + part]
        work[UNIT_ERRORS * size + part] = where(is_finite(variance), sqrt(variance), 0.0)
