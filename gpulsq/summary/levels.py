"""The summary of a model with many levels, from sums by level. All of it is NumPy's."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..inputs.encoding import Category
from ..numerics.arithmetic import diagonal, pairwise_sum, select, square_root
from ..numerics.double_double import DoubleDouble, Number, as_double_double
from ..numerics.packed import row_start
from ..numerics.products import inner_products
from ..numerics.trees import concat, reshape, take, tree_map
from ..solution.accept import EXTENDED_FLOOR
from ..terms.levels import coded_model
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .gram import Summary, Sums
from .qr import QRSummary


def with_indicators(terms: Terms, of_codes: Summary, tables: Sequence[DoubleDouble]) -> Summary:
    """The summary of `terms`, with indicators that are neither shifted nor scaled.

    The `tables` are the coded model's packed sums by the levels of each category, and then the
    weights by those of each pair. Each category has one more level there, for its nulls.
    """
    coded, (scaling, sums, sets) = coded_model(terms), of_codes
    (designs, width), places, count = scaling.y_shift.shape, coded.places, len(coded.places)
    categories, numeric = terms.categories, scaling.of_features(coded.numbers)
    start = row_start(coded.terms.size)
    with_constant = np.r_[row_start(coded.kept), start + (coded.terms.size + 1) * np.arange(width)]
    by_level = [table[:, :-1, with_constant] for table in tables[: len(categories)]]
    by_level += tables[len(categories) :]
    own_terms = [terms.linear[category.features] for category in categories]

    def gram_of(of_codes: np.ndarray, *tables: np.ndarray) -> np.ndarray:
        gram = np.zeros((designs, terms.size, terms.size))
        gram[:, places[:, None], places] = of_codes[:, coded.kept[:, None], coded.kept]
        gram[:, 0, 0] += 0.0 * np.trace(of_codes, axis1=1, axis2=2)  # a null code must show
        for category, own, table in zip(categories, own_terms, tables, strict=False):
            block = table[:, category.first :, :count]
            gram[:, own[:, None], places], gram[:, places[:, None], own] = block, block.mT
            gram[:, own, own] = block[..., 0]
        pairs = itertools.combinations(zip(categories, own_terms, strict=True), 2)
        for ((a, left), (b, right)), table in zip(pairs, tables[len(categories) :], strict=True):
            block = table.reshape(-1, a.levels + 1, b.levels + 1)[:, a.first : -1, b.first : -1]
            gram[:, left[:, None], right], gram[:, right[:, None], left] = block, block.mT
        return gram

    def cross_of(of_codes: np.ndarray, *tables: np.ndarray) -> np.ndarray:
        cross = np.zeros((designs, terms.size, width))
        cross[:, places] = of_codes[:, coded.kept]
        for category, own, table in zip(categories, own_terms, tables, strict=False):
            cross[:, own] = table[:, category.first :, count:]
        return cross

    assert numeric.spread is not None
    shift, spread = np.zeros((designs, terms.features)), np.ones((designs, terms.features))
    shift[:, coded.features], spread[:, coded.features] = numeric.shift, numeric.spread.x
    return Summary(
        Scaling(shift, scaling.y_shift, numeric.spread._replace(x=spread)),
        Sums(
            gram=tree_map(gram_of, sums.gram, *by_level),
            cross=tree_map(cross_of, sums.cross, *by_level),
            squares=sums.squares,
            row_counts=sums.row_counts,
        ),
        sets,
    )


def rows_for_levels(terms: Terms, sums: Sums, category: Category) -> QRSummary:
    """A row for each level, with its means, and the root of what is left within the levels.

    This is the within transformation. The indicators of `category` must not be shifted.
    """
    own = terms.linear[category.features]
    others = np.setdiff1d(np.arange(terms.size), own)
    table, count = concat([take(sums.gram, others, 2), sums.cross], 2), len(others)
    weights = take(diagonal(sums.gram), own, 1)
    roots = square_root(weights)
    between = select(weights.high[..., None] != 0, take(table, own, 1) / roots[..., None])
    within = take(table, others, 1) - inner_products(between[..., :count], between)
    floors = EXTENDED_FLOOR**2 * take(diagonal(sums.gram), others, 1).high
    rows = concat([between, _semidefinite_root(within, floors)], 1)
    outside = sums.squares - pairwise_sum(rows[..., count:] * rows[..., count:], 1)

    matrix = np.zeros((len(floors), terms.size, terms.size))
    matrix[:, :, others], matrix[:, np.arange(len(own)), own] = rows.high[..., :count], roots.high
    return QRSummary(matrix, rows.high[..., count:], outside.high.clip(0), sums.row_counts)


def _semidefinite_root(table: DoubleDouble, floors: np.ndarray) -> Number:
    """Cholesky's upper factor of the table's leading square, carried on to its other columns. A
    pivot below its floor gives a row of zeros."""
    rows = []
    for at in range(table.shape[1]):
        pivot = table[:, :1, :1]
        row = select(
            ~(pivot.high <= floors[:, at, None, None]), table[:, :1, :] / square_root(pivot)
        )
        table = (
            table[:, 1:, 1:]
            - reshape(row, (len(floors), -1, 1))[:, 1 : table.shape[1]] * row[..., 1:]
        )
        rows.append(concat([as_double_double(np.zeros((len(floors), 1, at))), row], 2))
    return concat(rows, 1)
