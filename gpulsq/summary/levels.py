"""The summary of a model with many levels, from sums by level. All of it is NumPy's."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..numerics.double_double import DoubleDouble
from ..numerics.packed import row_start
from ..numerics.trees import tree_map
from ..terms.levels import coded_model
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .gram import Summary, Sums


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
