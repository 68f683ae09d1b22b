"""What the sources that hold their rows share: reading them in blocks, and summing those."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from ..inputs.data import Data, gather_rows
from ..inputs.layout import Layout, as_array
from ..inputs.underflow import may_have_underflowed
from ..kernels.engine import Engine
from ..libraries import Backend, put, to_host
from ..numerics.arithmetic import diagonal
from ..numerics.indexing import Positions, slices
from ..numerics.products import without_remainder
from ..numerics.trees import (
    PairwiseFold,
    Tree,
    added,
    assign,
    fold,
    in_order,
    take,
)
from ..summary.column_stats import centre_of, column_stats, fitted_to_terms, merge_column_stats
from ..summary.gram import Summary, Sums, shifted_well, stacked_sums, sums_of, unstacked
from ..summary.rows import Rows, full_row_counts
from ..terms.protocol import Terms
from ..terms.scaling import Scaling

SHIFT_SAMPLE_ROWS = 32
SCALING_SAMPLE_ROWS = 1024
EXTENDED_COST = 8  # how many times more temporary memory double-double takes


class RowSource(Layout, ABC):
    """Kernels go by the `Layout` and never call `read`, which must therefore give just the rows
    and the weights that the layout describes."""

    @abstractmethod
    def read(self, backend: Backend, offsets: range) -> Rows:
        """The rows at `offsets` from the start of each design."""

    @abstractmethod
    def bundles(self, per_bundle: Callable[[int], int]) -> Iterator[tuple[Positions, Self]]:
        """Designs of similar length together, `per_bundle(length)` at most, so padding is small."""

    def is_streamed(self, engine: Engine) -> bool:
        """Whether the data reaches the engine a chunk at a time."""
        return False

    def row_chunks(self, engine: Engine) -> Iterable[Self]:
        """Placed rows as they are; streamed ones in consecutive chunks, each placed in turn."""
        return [self]

    def placed(self, engine: Engine) -> Self:
        """With the data where the engine can read it, unless it is streamed."""
        if (self.order is None and engine.holds(self.data)) or self.is_streamed(engine):
            return self
        order = None if self.order is None else put(engine.backend, self.order)
        return replace(self, data=engine.load(self.data), order=order)

    def rewound(self) -> Self:
        return self

    def blocks(self, backend: Backend, rows: int) -> Iterator[Rows]:
        for cut in slices(self.longest, rows):
            yield self.read(backend, range(cut.start, cut.stop))

    def sample(self, backend: Backend, rows: int) -> Rows:
        """About so many rows of each design, spread over its length."""
        step = max(1, self.longest // rows)
        return self.read(backend, range(0, min(self.longest, rows * step), step))

    def block_rows(self, backend: Backend, terms: Terms, cost: int = 1, per_term: int = 6) -> int:
        """As many as fit a temporary, but enough that wide models keep a matrix product busy."""
        columns = (terms.size + self.width) * self.count * cost
        for_wide = min(per_term * terms.size, (1 << 22) // columns)
        return max(backend.block_values // columns, for_wide, 16)

    def map_bundles(
        self,
        function: Callable[[Self], Tree],
        backend: Backend,
        terms: Terms,
        rows_held: float = math.inf,
        squares_held: int = 4,
    ) -> Tree:
        """`function` of bundles that fit a temporary with up to `rows_held` rows of each design,
        and `squares_held` matrices of the size of its Gram matrix."""

        def per_bundle(length: int) -> int:
            values = (terms.size + self.width) * (
                min(length, rows_held) + squares_held * terms.size
            )
            return int(backend.block_values // values)

        positions, bundles = zip(*self.bundles(per_bundle), strict=True)
        if len(bundles) == 1:
            return function(self)
        # Large problems keep the cores busy by themselves.
        side = terms.size if squares_held else self.longest
        are_small = side <= 32 and len(bundles) * 8 <= self.count
        return in_order(positions, backend.map(function, bundles, threaded=are_small))

    def map_summaries(
        self, function: Callable[[Summary], Tree], engine: Engine, terms: Terms, extended: bool
    ) -> Tree:
        method = RowSource._of_extended_summary if extended else RowSource._of_plain_summary
        # Kernels read the rows themselves, and the arrays hold only the sample for the shift.
        held = SHIFT_SAMPLE_ROWS if engine.kernels and not extended else math.inf
        of_bundle = partial(method, function=function, engine=engine, terms=terms)
        return self.map_bundles(of_bundle, engine.backend, terms, held)

    def scaling(self, backend: Backend, terms: Terms) -> Scaling:
        """Weighted means and scales, from all the rows."""
        rows = backend.block_values // ((terms.features + self.width) * self.count)
        stats = fold(merge_column_stats, map(column_stats, self.blocks(backend, max(16, rows))))
        return fitted_to_terms(terms, stats.scaling)

    def in_good_scaling(
        self,
        backend: Backend,
        terms: Terms,
        summarise: Callable[[Scaling], Tree],
        as_sums: Callable[[Tree], Sums],
    ) -> tuple[Scaling, Tree]:
        """A long design is first tried with the scaling of a sample, which saves a pass."""
        if self.longest > 8 * SCALING_SAMPLE_ROWS and (terms.intercept or not terms.is_shifted):
            stats = column_stats(self.sample(backend, SCALING_SAMPLE_ROWS))
            summary = summarise(scaling := fitted_to_terms(terms, stats.scaling))
            sums = as_sums(summary)
            is_empty = take(diagonal(sums.gram.high), terms.linear, -1) == 0
            is_good = backend.xp.all(shifted_well(terms, sums, share=0.5))
            if is_good and not may_have_underflowed(self.data, is_empty, scaling.shift):
                return scaling, summary
        return (scaling := self.scaling(backend, terms)), summarise(scaling)

    def sums(self, engine: Engine, terms: Terms, scaling: Scaling, extended: bool) -> Sums:
        """By the kernels where they suit, and otherwise block by block."""
        backend, kernels, total = engine.backend, engine.kernels, PairwiseFold(added)
        scaling = scaling.finite() if self.data.drop else scaling
        for chunk in self.row_chunks(engine):
            if kernels and (sums := kernels.sums(terms, chunk, scaling, extended)):
                total.add(sums)
            elif backend.is_launch_bound and not extended and self.width <= terms.size:
                total.add(chunk._sums_in_few_operations(backend, terms, scaling))
            else:
                rows = chunk.block_rows(backend, terms, EXTENDED_COST if extended else 1)
                for block in chunk.blocks(backend, rows):
                    total.add(sums_of(terms, block, scaling, extended))
        return total.result()

    def _sums_in_few_operations(self, backend: Backend, terms: Terms, scaling: Scaling) -> Sums:
        # Without powers, a block needs few enough temporaries to be twice as large.
        rows = without_remainder(self.block_rows(backend, terms) * (1 + terms.is_linear))
        gram, counts = PairwiseFold(added), PairwiseFold(added)
        for block in self.blocks(backend, rows):
            gram.add(stacked_sums(terms, block, scaling))
            if self.is_weighted:
                counts.add(block.row_counts())
        if not self.is_weighted:
            counts.add(full_row_counts(backend, self.count, self.longest))
        return unstacked(terms, gram.result(), counts.result())

    def _of_plain_summary(
        self, function: Callable[[Summary], Any], engine: Engine, terms: Terms
    ) -> Any:
        """Shifted by the mean of a few rows, and not scaled. The error estimate checks that."""
        backend, needs_shift = engine.backend, terms.intercept or terms.is_shifted
        rows = self.sample(backend, SHIFT_SAMPLE_ROWS if needs_shift else 1)
        scaling = centre_of(terms, rows)
        if needs_shift and rows.usable is not None and self.longest > SHIFT_SAMPLE_ROWS:
            missed = np.flatnonzero(~to_host(backend.xp.any(rows.usable[..., 0], axis=-1)))
            if len(missed):
                from_all_rows = self.select(missed).scaling(backend, terms)
                scaling = assign(scaling, missed, from_all_rows._replace(spread=None))
        return function(Summary(scaling, self.sums(engine, terms, scaling, extended=False)))

    def _of_extended_summary(
        self, function: Callable[[Summary], Any], engine: Engine, terms: Terms
    ) -> Any:
        sums_in = partial(self.sums, engine, terms, extended=True)
        scaling, sums = self.in_good_scaling(engine.backend, terms, sums_in, lambda sums: sums)
        return function(Summary(scaling, sums, self.sets))

    def gathered(self, batch: np.ndarray, positions: np.ndarray) -> Data:
        """The chosen designs and targets, at (designs, rows) `positions` of `batch` entries."""
        data = self.data
        rows = positions if self.order is None else take(self.order, positions)
        if self.separate:
            columns = (self.ids % self.designs_per_set)[:, None, None]
        else:
            columns = None if self.targets is None else as_array(self.targets)[None, None, :]
        weights = data.weights
        if weights is not None:
            weights = gather_rows(weights, batch, rows, columns if weights.shape[2] > 1 else None)
        x = tuple(gather_rows(part, batch, rows) for part in data.x)
        return data._replace(x=x, y=gather_rows(data.y, batch, rows, columns), weights=weights)
