"""The plug for a kind of source."""

from collections.abc import Callable
from typing import Protocol, Self

from ..inputs.data import Data
from ..kernels.engine import Engine
from ..numerics.indexing import Positions
from ..numerics.trees import Tree
from ..summary.gram import Summary
from ..terms.protocol import Terms
from .rows import RowSource


class Source(Protocol):
    """Some problems: `count` designs, each with `width` targets."""

    @property
    def count(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def data(self) -> Data | None:
        """What the rows are taken from, or None if they are gone."""

    def select(self, designs: Positions) -> Self:
        """Some of the designs, in ascending order."""

    def select_targets(self, targets: Positions) -> Self: ...

    def map_summaries(
        self, function: Callable[[Summary], Tree], engine: Engine, terms: Terms, extended: bool
    ) -> Tree:
        """`function` of the designs' summaries, a bundle at a time, joined in their order.

        The sums are in double-double if `extended`, and may be so anyway.
        """

    def rewound(self) -> RowSource | None:
        """The problems as rows that can be read again, or None if the rows are gone."""
