"""The summary of a model with many levels, at a cost that grows with the rows but not with them.

The rows of each level are a group, whose plain sums are also its indicator's products with the
other terms. This runs on the host, which holds the categories.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from ..inputs.derived import Indicators
from ..inputs.sorting import sort_on_host
from ..kernels.engine import Engine
from ..libraries import NUMPY, to_host
from ..numerics.arithmetic import pairwise_sum
from ..numerics.double_double import DoubleDouble, as_double_double
from ..numerics.indexing import Positions, slices
from ..numerics.powers_of_two import exactly_times, power_of_two
from ..numerics.products import sums_by_key
from ..numerics.trees import Tree, added, assign, concat, fold, put_all, reshape, take
from ..summary.gram import Summary, Sums, pack_sums, unpack_sums
from ..summary.levels import with_indicators
from ..terms.levels import coded_model
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .groups import Groups
from .protocol import Source
from .rows import RowSource

SORTED_ROWS = 1 << 20  # at a time, so that they are gathered from the cache

Tables = tuple[
    DoubleDouble, ...
]  # packed sums by the levels of each category, then weights by pairs


def summary_by_levels(source: RowSource, engine: Engine, terms: Terms) -> Summary:
    """In double-double, for a source whose features still hold their `Indicators`."""
    on_host = engine.for_codes or Engine("numpy", NUMPY)
    model = coded_model(terms).terms
    x = tuple(part.values if isinstance(part, Indicators) else part for part in source.data.x)
    coded = replace(source, data=source.data._replace(x=x)).placed(on_host)

    def tables_in(scaling: Scaling) -> Tables:
        chunks = coded.row_chunks(on_host)
        return fold(added, (_tables_of(chunk, on_host, terms, scaling) for chunk in chunks))

    def total_of(tables: Tables) -> Sums:
        return unpack_sums(model, pairwise_sum(tables[0], 1))

    with NUMPY.context():
        scaling, tables = coded.in_good_scaling(NUMPY, model, tables_in, total_of)
        summary = with_indicators(terms, Summary(scaling, total_of(tables)), tables)
    return put_all(engine.backend, summary)._replace(sets=source.sets)


def _tables_of(source: RowSource, engine: Engine, terms: Terms, scaling: Scaling) -> Tables:
    found = []
    for designs in np.split(np.arange(source.count), np.flatnonzero(np.diff(source.sets)) + 1):
        own, own_scaling = source.select(designs), take(scaling, designs)
        cuts = slices(own.longest, SORTED_ROWS)
        found.append(fold(added, (_of_rows(own, cut, engine, terms, own_scaling) for cut in cuts)))
    return concat(found)


def _of_rows(
    source: RowSource, cut: slice, engine: Engine, terms: Terms, scaling: Scaling
) -> Tables:
    """For the designs of a single set."""
    coded = coded_model(terms)
    first = 0 if source.segments is None else source.segments.start[source.sets[0]]
    rows = np.arange(first + cut.start, first + cut.stop)
    rows = rows if source.order is None else to_host(source.order)[rows]
    columns = [part for part in source.data.x for _ in range(part.shape[2])]
    codes = [  # a null is one more level
        np.nan_to_num(columns[at][0, :, 0][rows], nan=category.levels).astype(np.int64)
        for at, category in zip(coded.codes, terms.categories, strict=True)
    ]
    counts = [category.levels + 1 for category in terms.categories]

    def of_category(own: np.ndarray, count: int) -> DoubleDouble:
        order, segments = sort_on_host([own], None, engine.sort)
        levels = own[segments.start if order is None else order[segments.start]]
        per_set = source.designs_per_set
        order = rows if order is None else rows[order]
        targets = source.ids % per_set
        chosen = (np.arange(segments.count)[:, None] * per_set + targets).ravel()
        groups = Groups(source.data, source.separate, segments, order, chosen, source.targets)

        def of_bundle(bundle: Groups) -> DoubleDouble:
            own_scaling = take(scaling, np.searchsorted(targets, bundle.ids % per_set))
            return pack_sums(bundle.sums(engine, coded.terms, own_scaling, extended=True))

        held = 0 if engine.kernels else math.inf
        sums = groups.map_bundles(of_bundle, NUMPY, coded.terms, held, squares_held=1)
        table = DoubleDouble(*np.zeros((2, source.count * count, sums.shape[1])))
        places = (levels[:, None] + np.arange(source.count) * count).ravel()
        return reshape(assign(table, places, sums), (source.count, count, -1))

    pairs = list(itertools.combinations(zip(codes, counts, strict=True), 2))
    weights = _weights(source, cut, scaling) if pairs else None
    return (
        *map(of_category, codes, counts),
        *(sums_by_key(weights, a * count + b, rest * count) for (a, rest), (b, count) in pairs),
    )


def _weights(source: RowSource, cut: slice, scaling: Scaling) -> DoubleDouble | None:
    """(designs, rows), scaled as the sums are; None if all are 1."""
    if not source.data.is_weighted:
        return None
    root = source.read(NUMPY, range(cut.start, cut.stop)).root(extended=True)
    root = exactly_times(
        as_double_double(root)[..., 0], power_of_two(-scaling.exponents().root)[:, None]
    )
    return root * root


class ByLevel:
    """A source that sums its rows with `summary_by_levels`."""

    def __init__(self, rows: RowSource) -> None:
        self.rows, self.data, self.count, self.width = rows, rows.data, rows.count, rows.width

    def select(self, designs: Positions) -> Self:
        return type(self)(self.rows.select(designs))

    def select_targets(self, targets: Positions) -> Self:
        return type(self)(self.rows.select_targets(targets))

    def map_summaries(
        self, function: Callable[[Summary], Tree], engine: Engine, terms: Terms, extended: bool
    ) -> Tree:
        return self.rows.map_bundles(
            lambda bundle: function(summary_by_levels(bundle, engine, terms)), NUMPY, terms
        )

    def rewound(self) -> RowSource:
        return self.rows


def by_level(source: Source) -> Source:
    """`source` as it is, if its rows are gone or its indicators have been built."""
    if isinstance(source, RowSource) and any(
        isinstance(part, Indicators) for part in source.data.x
    ):
        return ByLevel(source)
    return source
