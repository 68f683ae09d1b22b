"""Merge summaries that have different shifts and scales, in double-double."""

from functools import lru_cache

import numpy as np

from ..libraries import backend_of
from ..numerics.arithmetic import diagonal
from ..numerics.double_double import DoubleDouble, Number, as_double_double, backend_for, rounded
from ..numerics.powers_of_two import exactly_times, power_of_two, times_power_of_two
from ..numerics.trees import added, design_for_each_target, reshape, take
from ..terms.protocol import Terms
from ..terms.scaling import Scaling, Spread
from .column_stats import ColumnStats, merge_column_stats
from .gram import Summary, Sums


def mergeable(terms: Terms, summary: Summary) -> Summary:
    """Plain, unscaled sums as scaled double-double ones, the form that `merge` takes."""
    scaling, (gram, cross, squares, row_counts), _ = summary
    xp = backend_of(gram).xp
    weight_sum = xp.where(gram[:, :1, 0] > 0, gram[:, :1, 0], 1.0)
    spread = Spread(
        xp.sqrt(take(diagonal(gram), terms.linear, -1) / weight_sum),
        xp.sqrt(squares / weight_sum),
        xp.sqrt(gram[:, 0, 0]),
    )
    sums = Sums(
        as_double_double(gram), as_double_double(cross), as_double_double(squares), row_counts
    )
    return _rescaled(terms, Summary(scaling, sums), scaling._replace(spread=spread))


def merge(terms: Terms, a: Summary, b: Summary) -> Summary:
    """The summary of two sets of rows, each in a scaling of its own."""
    scaling = merge_column_stats(_column_stats(a), _column_stats(b)).scaling
    return Summary(scaling, added(*(rebased(terms, part, scaling).sums for part in (a, b))))


def one_target_each(summary: Summary) -> Summary:
    """The same problems with a design of its own for every target."""
    (shift, y_shift, spread), (gram, cross, squares, row_counts), _ = summary
    assert spread is not None
    (shift, x_spread, root, gram, row_counts), (y_shift, y_spread, cross, squares) = (
        design_for_each_target(
            (shift, spread.x, spread.root, gram, row_counts),
            (y_shift, spread.y, cross.mT, squares),
            width=y_shift.shape[1],
        )
    )
    scaling = Scaling(shift, y_shift, Spread(x_spread, y_spread, root))
    return Summary(scaling, Sums(gram, cross.mT, squares, row_counts))


def _column_stats(summary: Summary) -> ColumnStats:
    scaling, exponents = summary.scaling, summary.scaling.exponents()
    assert scaling.spread is not None
    xp = backend_of(scaling.shift).xp
    root = xp.where(scaling.spread.root > 0, scaling.spread.root, 1.0)
    scale = power_of_two(exponents.root) / root
    return ColumnStats(scaling, rounded(summary.sums.gram)[:, 0, 0] * scale * scale)


def _rescaled(terms: Terms, summary: Summary, scaling: Scaling) -> Summary:
    """The sums with the exponents of `scaling`, and still with their own shifts."""
    x, y, root = (-exponent for exponent in scaling.exponents())
    if summary.scaling.spread is not None:
        old = summary.scaling.exponents()
        x, y, root = x + old.x, y + old.y, root + old.root
    by_term, targets = terms.exponents(x) + root[:, None], y + root[:, None]
    gram, cross, squares, row_counts = summary.sums
    down = by_term[:, :, None]
    gram = times_power_of_two(times_power_of_two(gram, down), by_term[:, None, :])
    cross = times_power_of_two(times_power_of_two(cross, down), targets[:, None, :])
    return Summary(scaling, Sums(gram, cross, times_power_of_two(squares, 2 * targets), row_counts))


def rebased(terms: Terms, summary: Summary, scaling: Scaling) -> Summary:
    """The sums as they would be under `scaling`: `E @ gram @ E.mT`, for the expansion `E`."""
    is_scaled, old = scaling.spread is not None, summary.scaling
    gram, cross, squares, row_counts = (
        _rescaled(terms, summary, scaling) if is_scaled else summary
    ).sums
    # An empty summary has a shift of 0, which may be out of all range in the new scale.
    x_scale = y_scale = backend_for(gram).cast(rounded(gram)[:, :1, 0] != 0)
    if is_scaled:
        exponents = scaling.exponents()
        x_scale = power_of_two(-exponents.x) * x_scale
        y_scale = power_of_two(-exponents.y) * y_scale
    if isinstance(gram, DoubleDouble):
        old = Scaling(as_double_double(old.shift), as_double_double(old.y_shift))
    offset = exactly_times(old.shift - scaling.shift, x_scale)
    rise = exactly_times(old.y_shift - scaling.y_shift, y_scale)

    raised = cross + gram[:, :, :1] * rise[:, None, :]
    squares = squares + (cross[:, 0, :] + raised[:, 0, :]) * rise
    matrices = terms.expansion(offset)
    gram = _sparse_product(terms, matrices, _sparse_product(terms, matrices, gram).mT)
    cross = _sparse_product(terms, matrices, raised)
    return Summary(scaling, Sums(gram, cross, squares, row_counts))


def _sparse_product(terms: Terms, matrices: Number, values: Number) -> Number:
    """`matrices @ values` for an expansion, whose rows have only a few entries each."""
    if not isinstance(values, DoubleDouble):
        return matrices @ values
    backend, size = backend_for(values), terms.size
    columns = _filled_columns(terms)
    entries = take(
        reshape(matrices, (matrices.shape[0], size * size)),
        columns + size * np.arange(size)[:, None],
        1,
    )
    result = as_double_double(backend.xp.zeros_like(rounded(values)))
    for k in range(columns.shape[1]):
        result = result + take(values, columns[:, k], 1) * entries[:, :, k, None]
    return result


@lru_cache(maxsize=16)
def _filled_columns(terms: Terms) -> np.ndarray:
    """Where each row of an expansion has entries; shorter rows go on with columns of zeros."""
    filled = terms.expansion(np.ones(terms.features)) != 0
    return np.argsort(~filled, axis=1, kind="stable")[:, : filled.sum(axis=1).max()]
