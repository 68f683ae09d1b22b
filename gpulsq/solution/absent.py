"""The levels of a category that a problem lacks, read from the null vectors of its solution.

Such a level is no part of the problem, so it does not make it rank deficient. To the solvers it is
an empty column or, if it is the reference, a set of indicators that add up to the constant.
"""

import numpy as np

from ..libraries import Array, any_traced, backend_of, to_host
from ..numerics.indexing import slices
from ..numerics.powers_of_two import power_of_two
from ..numerics.trees import assign, concat, take
from ..terms.protocol import Terms
from .records import Designs, Solution, Status, unpack_factor

NEARLY_0 = 1e-6  # for a combination of indicators, which is otherwise a whole number


def with_absent_levels(
    terms: Terms, solution: Solution, needs_rows: bool
) -> tuple[Solution, Array | None]:
    """With the statuses put right, and which levels each design lacks; None if none lacks any.

    If it `needs_rows`, a design must have one for each parameter that it has. The solvers, which
    cannot tell whether a reference is absent, have asked for one fewer for each.
    """
    (designs, targets), backend = solution, backend_of(solution.status)
    xp, parameters = backend.xp, terms.size - terms.first
    if any_traced(solution):
        absent, empty = _absent_and_empty(terms, designs)
    else:
        deficient = np.flatnonzero(to_host(targets.status[:, 0]) == Status.RANK_DEFICIENT)
        if not len(deficient):
            return solution, None
        cuts = list(slices(len(deficient), backend.block_values // terms.size**2))
        found = concat(
            backend.map(lambda cut: _absent_and_empty(terms, take(designs, deficient[cut])), cuts)
        )
        absent, empty = (
            assign(xp.zeros((designs.nobs.shape[0], part.shape[1]), dtype=xp.bool), deficient, part)
            for part in found
        )
    count, status = xp.count_nonzero(absent, axis=1)[:, None], targets.status
    is_explained = xp.count_nonzero(designs.dependent, axis=1)[:, None] == count
    is_deficient = status == Status.RANK_DEFICIENT.value
    targets = targets._replace(
        status=xp.where(is_deficient & is_explained, Status.OK.value, status)
    )
    if needs_rows:
        spared = backend.cast(count + xp.count_nonzero(empty, axis=1)[:, None])
        is_short = is_deficient & (designs.nobs[:, None] + spared < parameters)
        targets = targets._replace(
            params=xp.where(is_short[..., None], xp.nan, targets.params),
            internal=xp.where(is_short[..., None], xp.nan, targets.internal),
            residual=xp.where(is_short, xp.nan, targets.residual),
            total=xp.where(is_short, xp.nan, targets.total),
            status=xp.where(is_short, Status.TOO_FEW_ROWS.value, targets.status),
        )
        designs = designs._replace(dependent=designs.dependent & ~is_short[:, :1])
    return Solution(designs, targets), absent


def unknown_terms(terms: Terms, absent: Array) -> Array:
    """(..., terms): those whose coefficients cannot be estimated without the `absent` levels."""
    backend, spoils = backend_of(absent), np.zeros((absent.shape[-1], terms.size))
    start = 0
    for category in terms.categories:
        own = terms.linear[category.features]
        spoils[start + category.first + np.arange(len(own)), own] = 1
        if category.first:
            spoils[start, own] = spoils[start, _constant_terms(terms)] = 1
        start += category.levels
    return backend.cast(absent) @ backend.cast(backend.from_host(spoils)) > 0


def _constant_terms(terms: Terms) -> np.ndarray:
    """Those that add up to 1: the intercept, or else the indicators of the first category."""
    return np.array([0]) if terms.intercept else terms.linear[terms.categories[0].features]


def _absent_and_empty(terms: Terms, designs: Designs) -> tuple[Array, Array]:
    """By level of all the categories; and by term, the others that are 0 in every row.

    Each dependent term has a null vector with 1 for itself and 0 for the other dependent ones. So
    a combination `v` of internal terms vanishes exactly if it equals `v @ null`.
    """
    backend = backend_of(designs.nobs)
    xp, factor = backend.xp, unpack_factor(terms, designs.factor)
    pivots = xp.where(designs.dependent, xp.linalg.diagonal(factor), 1.0)
    null = xp.where(designs.dependent[..., None], factor / pivots[..., None], 0.0)
    scale = power_of_two(terms.exponents(designs.exponent))
    shift = designs.shift * float(terms.intercept)

    # A feature is constant if its null vector has no other term than the constant.
    is_constant = take(xp.count_nonzero(null[..., 1:], axis=-1) == 1, terms.linear, -1)
    values = shift - take(null[..., 0] * scale, terms.linear, -1)
    is_zero = is_constant & (xp.abs(values) <= NEARLY_0 * xp.abs(shift))

    absent, is_number = [], np.ones(terms.features, np.int32)
    for category in terms.categories:
        own = slice(category.features.start, category.features.stop)
        is_number[own] = 0
        if category.first:  # then the constant less its indicators must be among the null vectors
            signs = np.zeros(terms.size)
            signs[terms.linear[own]], signs[_constant_terms(terms)] = 1.0, -1.0
            vector = backend.cast(backend.from_host(signs)) * scale
            constant = vector[:, :1] + xp.sum(shift[:, own], axis=1, keepdims=True)
            vector = concat([constant, vector[:, 1:]], 1)[:, None, :]
            left = xp.abs(vector - vector @ null)
            bound = xp.abs(vector) @ xp.abs(null)
            bound = bound + backend.cast(backend.from_host(signs != 0))
            absent.append(xp.all(left <= NEARLY_0 * bound, axis=-1))
        absent.append(is_constant[:, own] & (xp.abs(values[:, own]) < 0.5))
    is_empty = xp.astype(is_zero, xp.int32) * backend.from_host(is_number)
    return concat(absent, 1), terms.exponents(is_empty) > 0
