"""The logic of one problem, shared by the CPU and CUDA kernels.

Values need only operators, `abs`, `sqrt` and `where`, and nothing branches on them, so the same
source runs on a CUDA thread's floats and on a CPU's vectors, plain or double-double.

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
    factor_stands,
    has_enough_rows,
    in_range,
    is_constant,
    is_finite,
    rank_is_clear,
    rounding_share,
    rss_stands,
)
from ..core.model import Model
from ..core.solution import REDO, Status, Task

SQUARES, POWERS, VARIANCES, RAW_NORMS, INTERNAL, RAW, INVERSE = range(7)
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
    link_count: int
    parent: Any
    feature: Any
    linear: Any
    links: Any  # flattened
    extended: bool = False  # whether the values are double-double


def shape_of(task: Task) -> Shape:
    return _shape(task.model, task.ridge is not None, task.capped, task.method == "auto")


@lru_cache(maxsize=64)
def _shape(model: Model, penalised: bool, capped: bool, judged: bool) -> Shape:
    tables = (model.parent, model.feature, model.linear, model.links.ravel())
    parent, feature, linear, links = (tuple(table.tolist()) for table in tables)
    return Shape(
        model.features, model.size, model.first, model.degree, penalised, capped, judged,
        len(model.links), parent, feature, linear, links,
    )  # fmt: skip


def work_size(size: int) -> int:
    return INVERSE * size + row_start(size)


def where(condition: Any, value: Any, otherwise: Any) -> Any:
    return value if condition else otherwise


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
    """Cholesky in place, keeping the reciprocals of the diagonal."""
    for i in range(first, size):
        row = row_start(i)
        pivot = gram[row + i]
        for j in range(first, i):
            above = row_start(j)
            value = gram[row + j]
            for k in range(first, j):
                value = value - gram[row + k] * gram[above + k]
            value = value * gram[above + j]
            gram[row + j] = value
            pivot = pivot - value * value
        gram[row + i] = 1.0 / sqrt(pivot)


def invert(lower: Any, first: int, size: int, work: Any) -> Any:
    """Store the inverse factor and the norms of its columns; return kappa."""
    inverse = INVERSE * size
    kappa = 0.0
    if first:
        work[VARIANCES * size] = 0.0
        for i in range(size):
            work[inverse + row_start(i)] = 0.0
    for j in range(first, size):
        variance = lower[row_start(j) + j]
        work[inverse + row_start(j) + j] = variance
        variance = variance * variance
        for i in range(j + 1, size):
            row, at = row_start(i), inverse + row_start(j) + j
            value = 0.0
            for k in range(j, i):
                value = value - lower[row + k] * work[at]
                at += k + 1
            value = value * lower[row + i]
            work[at] = value
            variance = variance + value * value
        work[VARIANCES * size + j] = variance
        kappa = kappa + variance * work[SQUARES * size + j]
    return kappa


def add_penalty(shape: Shape, gram: Any, ridge: Any, work: Any) -> None:
    """Ridge on the raw coefficients, each of which is a combination of the internal ones."""
    links, powers = shape.links, POWERS * shape.size
    for a in range(0, 4 * shape.link_count, 4):
        b = a
        while links[a + 1] > 0 and b >= 0 and links[b + 1] == links[a + 1]:
            counts = links[a + 3] * 1.0 * links[b + 3]
            product = work[powers + links[a + 2]] * work[powers + links[b + 2]] * counts
            gram[row_start(links[a]) + links[b]] += product * ridge
            b -= 4


def raw_gain(shape: Shape, kappa: Any, work: Any) -> Any:
    """How much an error in the scaled sums moves the scaled raw coefficients."""
    size, links = shape.size, shape.links
    if shape.degree == 1:
        for term in range(1, size):
            work[RAW_NORMS * size + term] = work[SQUARES * size + term]
        return kappa
    for term in range(size):
        work[INTERNAL * size + term] = sqrt(work[SQUARES * size + term])
        work[RAW_NORMS * size + term] = work[RAW * size + term] = 0.0
    for at in range(0, 4 * shape.link_count, 4):
        term, part = links[at], links[at + 1]
        if part > 0:
            magnitude = abs(work[POWERS * size + links[at + 2]]) * links[at + 3]
            work[RAW_NORMS * size + term] += magnitude * work[INTERNAL * size + part]
            work[RAW * size + part] += magnitude * sqrt(work[VARIANCES * size + term])
    gain = 0.0
    for term in range(1, size):
        moved = work[RAW * size + term] * work[RAW_NORMS * size + term]
        gain = gain + moved * moved
        work[RAW_NORMS * size + term] *= work[RAW_NORMS * size + term]
    return sqrt(gain * kappa)


def solve_design(
    shape: Shape, sums: Any, shift: Any, rounding: Any, ridge: Any, error: Any, work: Any
) -> tuple[Any, Any, Any, Any]:
    """Factor the Gram matrix in place. Returns (stands, gain, has_constant, trace)."""
    size, first, mass = shape.size, shape.first, sums[0]
    sound = in_range(mass)
    has_constant = sound if first == 0 else mass < 0.0
    trace = mass
    work[POWERS * size] = 1.0
    for term in range(1, size):
        squared_norm = sums[row_start(term) + term]
        sound = sound & in_range(squared_norm)
        trace = trace + squared_norm
        power = work[POWERS * size + shape.parent[term]] * shift[shape.feature[term]]
        work[POWERS * size + term] = -power
        if first:
            has_constant = has_constant | ((sums[row_start(term)] == mass) & (squared_norm == mass))
    doubt = 0.0
    for feature in range(shape.features):
        term = shape.linear[feature]
        offset = shift[feature] * (1 - first)
        doubt = doubt + rounding_share(
            rounding[feature], offset, mass, sums[row_start(term) + term]
        )
    if shape.penalised:
        add_penalty(shape, sums, ridge, work)
    for term in range(size):
        work[SQUARES * size + term] = sums[row_start(term) + term]

    factorise(sums, first, size)
    kappa = invert(sums, first, size, work)
    if first:
        outside = mass
        for i in range(1, size):
            inside = 0.0
            for j in range(1, i + 1):
                inside = inside + work[INVERSE * size + row_start(i) + j] * sums[row_start(j)]
            outside = outside - inside * inside
        far = outside > mass * kappa * (FAR_FROM_CONSTANT * error)
        sound = sound & (has_constant | far)
    if shape.judged:
        sound = sound & factor_stands(error, kappa, doubt, shape.degree)
    else:
        sound = sound & rank_is_clear(kappa, doubt)
    return sound, raw_gain(shape, kappa, work), has_constant, trace


def substitute(lower: Any, at: int, first: int, size: int, work: Any) -> Any:
    """Solve for the products that start at `lower[at]`; return the explained sum of squares."""
    internal = INTERNAL * size
    explained = 0.0
    work[internal] = 0.0
    for i in range(first, size):
        row, value = row_start(i), lower[at + i]
        for k in range(first, i):
            value = value - lower[row + k] * work[internal + k]
        value = value * lower[row + i]
        work[internal + i] = value
        explained = explained + value * value
    for i in range(size - 1, first - 1, -1):
        row = row_start(i)
        value = work[internal + i] * lower[row + i]
        work[internal + i] = value
        for k in range(first, i):
            work[internal + k] -= lower[row + k] * value
    return explained


def to_raw(shape: Shape, work: Any) -> None:
    size, links = shape.size, shape.links
    if shape.degree == 1:
        constant = work[INTERNAL * size]
        for term in range(1, size):
            work[RAW * size + term] = work[INTERNAL * size + term]
            constant = constant + work[INTERNAL * size + term] * work[POWERS * size + term]
        work[RAW * size] = constant
        return
    for term in range(size):
        work[RAW * size + term] = 0.0
    for at in range(0, 4 * shape.link_count, 4):
        factor = work[POWERS * size + links[at + 2]] * links[at + 3]
        work[RAW * size + links[at + 1]] += factor * work[INTERNAL * size + links[at]]


def solve_target(
    shape: Shape,
    sums: Any,
    at: int,
    design: tuple[Any, Any, Any, Any],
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
    stands, gain, has_constant, trace = design
    squares = sums[at + size]
    rss = squares - substitute(sums, at, shape.first, size, work)
    to_raw(shape, work)
    work[RAW * size] += level
    along = sums[at] * sums[0] if shape.first == 0 else sums[at] / sqrt(sums[0])
    tss = squares - where(has_constant, along * along, 0.0)

    constant_norm = work[INTERNAL * size] * work[INTERNAL * size] * work[SQUARES * size]
    internal_norm, coef_norm, anything = constant_norm, 0.0, abs(sums[at])
    for term in range(1, size):
        internal, raw = work[INTERNAL * size + term], work[RAW * size + term]
        internal_norm = internal_norm + internal * internal * work[SQUARES * size + term]
        coef_norm = coef_norm + raw * raw * work[RAW_NORMS * size + term]
        anything = anything + abs(sums[at + term])
        if shape.penalised:
            rss = rss - raw * raw * ridge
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
    for term in range(size):
        work[INTERNAL * size + term] = where(enough, work[INTERNAL * size + term], NAN)
        work[RAW * size + term] = where(enough, work[RAW * size + term], NAN)
    residual = sqrt(where(saturated | (rss <= 0.0), 0.0, rss))
    total = sqrt(where(tss <= 0.0, 0.0, tss))
    return status, where(enough, residual, NAN), where(enough, total, NAN)
