"""Which rows of the data make each problem. This is all that a kernel is told of them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..libraries import Array
from ..libraries.lazy import cached_property
from ..numerics.indexing import Positions
from .data import Data
from .segments import Segments


@dataclass(frozen=True)
class Layout:
    """A design is one set of rows, with the targets that use all of them.

    The sets are the entries of the batch or, if given, the `segments` of its only entry. With
    `separate`, each target has a design of its own, numbered `set * targets + target`.
    """

    data: Data
    separate: bool = False
    segments: Segments | None = None
    order: Array | None = None  # the row at each position that `segments` count
    chosen: range | np.ndarray | None = None  # the designs wanted, if not all
    targets: range | np.ndarray | None = None  # the shared targets wanted, if not all

    @property
    def designs_per_set(self) -> int:
        return self.data.y.shape[2] if self.separate else 1

    @property
    def count(self) -> int:
        if self.chosen is not None:
            return len(self.chosen)
        sets = self.data.y.shape[0] if self.segments is None else self.segments.count
        return sets * self.designs_per_set

    @property
    def width(self) -> int:
        """The number of targets of each design."""
        if self.targets is not None:
            return len(self.targets)
        return 1 if self.separate else self.data.y.shape[2]

    @property
    def is_weighted(self) -> bool:
        """Whether rows, or the padding of a block, may count for more or less than 1."""
        return self.data.is_weighted or self.segments is not None

    @cached_property
    def ids(self) -> np.ndarray:
        """The number of each design among all those of the data."""
        return as_array(range(self.count) if self.chosen is None else self.chosen)

    @cached_property
    def sets(self) -> np.ndarray:
        return self.ids // self.designs_per_set if self.separate else self.ids

    @cached_property
    def lengths(self) -> np.ndarray:
        """The rows of each design; a single entry if they are the same for all."""
        if self.segments is None:
            return np.array([self.data.y.shape[1]])
        if self.chosen is None and not self.separate:
            return self.segments.lengths
        return self.segments.lengths[self.sets]

    @cached_property
    def longest(self) -> int:
        if self.segments is None:
            return self.data.y.shape[1]
        return self.segments.longest if self.chosen is None else int(self.lengths.max())

    def select(self, positions: Positions) -> Self:
        """Some of the designs, in ascending order."""
        chosen = _subset(self.chosen, self.count, positions)
        return self if len(chosen) == self.count else replace(self, chosen=chosen)

    def select_sets(self, sets: np.ndarray) -> Self:
        """All the designs of some of the sets."""
        per_set = self.designs_per_set
        return self.select((sets[:, None] * per_set + np.arange(per_set)).ravel())

    def select_targets(self, positions: Positions) -> Self:
        targets = _subset(self.targets, self.width, positions)
        return self if len(targets) == self.width else replace(self, targets=targets)


def length_classes(lengths: np.ndarray) -> np.ndarray:
    """Small integers that are equal for lengths within a factor of 1.5."""
    return np.ceil(np.log(np.maximum(lengths, 4), dtype="f4") * 2.5).astype(np.uint8)


def _subset(current: range | np.ndarray | None, count: int, positions: Positions) -> Any:
    current = range(count) if current is None else current
    if isinstance(current, range) and not isinstance(positions, slice):
        return current.start + positions
    return current[positions]  # type: ignore[index]


def as_array(index: range | np.ndarray) -> np.ndarray:
    return np.arange(index.start, index.stop, index.step) if isinstance(index, range) else index
