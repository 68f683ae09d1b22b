"""Problems whose rows are gone: the merged summary of a stream, or of Dask chunks."""

from collections.abc import Callable
from typing import Self

import numpy as np

from ..kernels.engine import Engine
from ..numerics.indexing import Positions, slices
from ..numerics.trees import Tree, concat, copied, take
from ..summary.gram import Summary
from ..terms.protocol import Terms
from .rows import EXTENDED_COST


class Summarised:
    data = None

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.count, self.width = summary.scaling.y_shift.shape

    @classmethod
    def of(cls, summary: Summary, designs_per_set: int) -> Self:
        sets = np.arange(summary.scaling.y_shift.shape[0]) // designs_per_set
        return cls(summary._replace(sets=sets))

    def select(self, designs: Positions) -> Self:
        return type(self)(take(self.summary, designs))

    def select_targets(self, targets: Positions) -> Self:
        scaling, sums, sets = self.summary
        assert scaling.spread is not None
        spread = scaling.spread._replace(y=take(scaling.spread.y, targets, 1))
        scaling = scaling._replace(y_shift=take(scaling.y_shift, targets, 1), spread=spread)
        cross, squares = take(sums.cross, targets, 2), take(sums.squares, targets, 1)
        return type(self)(Summary(scaling, sums._replace(cross=cross, squares=squares), sets))

    def map_summaries(
        self, function: Callable[[Summary], Tree], engine: Engine, terms: Terms, extended: bool
    ) -> Tree:
        values = terms.size * (terms.size + self.width) * (EXTENDED_COST if extended else 1)
        cuts = slices(self.count, engine.backend.block_values // values)
        # A copy, because an answer has views of its summary and may be patched in place.
        return copied(concat([function(take(self.summary, cut)) for cut in cuts]))

    def rewound(self) -> None:
        return None
