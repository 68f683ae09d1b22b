"""Build the terms of a row, and go from their coefficients to those of the raw terms."""

from math import sqrt
from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import NAN, accumulator, independent, is_finite, where
from .spec import DEPENDENT, INTERNAL, INVERSE, POWERS, RAW, UNIT_ERRORS, KernelSpec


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


def find_powers(spec: KernelSpec, shift: Any, work: Any) -> None:
    work[POWERS * spec.size] = 1.0
    for term in range(1, spec.size):
        power = work[POWERS * spec.size + spec.parent[term]] * shift[spec.feature[term]]
        work[POWERS * spec.size + term] = -power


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


def find_unit_errors(spec: KernelSpec, scratch: Any, work: Any) -> None:
    """The standard error of each raw parameter at unit variance: 0 where that overflows, and NaN
    where a null vector shows that the data does not determine it.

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
        variance, null = accumulator(0.0), accumulator(0.0)
        for i in range(part, size):
            entry = scratch[row_start(i) + part]
            is_null = work[DEPENDENT * size + i] > 0.0
            variance += where(is_null, 0.0, entry * entry)
            null += where(is_null, abs(entry), 0.0)
        error = where(is_finite(variance), sqrt(variance), 0.0)
        work[UNIT_ERRORS * size + part] = where(null > error * 2.0, NAN, error)
