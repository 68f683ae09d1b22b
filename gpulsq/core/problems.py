"""Which rows make each problem, and how to read them in blocks of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..libraries import Array, Backend, to_host
from .data import Data, Deferred, numbers_of, side_by_side
from .numbers import backend_for, each, rounded, slices, take
from .rows import Rows, rows_of
from .segments import Segments

Positions = slice | np.ndarray


@dataclass(frozen=True)
class Problems:
    """A design is one set of rows with the targets that use all of them.

    The sets are the entries of the batch or, if given, the `segments` of its only entry. With
    `separate`, targets have rows of their own: design `set * targets + target` has just one.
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
    def is_masked(self) -> bool:
        """Whether rows, or the padding of a block, may count for more or less than 1."""
        return self.data.is_weighted or self.segments is not None

    @cached_property
    def ids(self) -> np.ndarray:
        return _as_array(range(self.count) if self.chosen is None else self.chosen)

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

    def select(self, positions: Positions) -> "Problems":
        """Some of the designs, in ascending order."""
        chosen = _subset(self.chosen, self.count, positions)
        return self if len(chosen) == self.count else replace(self, chosen=chosen)

    def select_targets(self, positions: Positions) -> "Problems":
        targets = _subset(self.targets, self.width, positions)
        return self if len(targets) == self.width else replace(self, targets=targets)

    def bundles(self, per_bundle: Callable[[int], int]) -> Iterator[tuple[Positions, "Problems"]]:
        """Designs of similar length together, `per_bundle(length)` at most, so padding is small."""
        if self.segments is None:
            for cut in slices(self.count, per_bundle(self.longest)):
                yield cut, self.select(cut)
            return
        classes = length_classes(self.lengths)
        by_class = np.argsort(classes, kind="stable")
        for members in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
            for cut in slices(len(members), per_bundle(int(self.lengths[members].max()))):
                yield members[cut], self.select(members[cut])

    def blocks(self, backend: Backend, rows: int) -> Iterator[Rows]:
        for cut in slices(self.longest, rows):
            yield self.read(backend, range(cut.start, cut.stop))

    def sample(self, backend: Backend, rows: int) -> Rows:
        """About so many rows of each design, spread over its length."""
        step = max(1, self.longest // rows)
        return self.read(backend, range(0, min(self.longest, rows * step), step))

    def read(self, backend: Backend, offsets: range, inside: np.ndarray | None = None) -> Rows:
        """The rows at `offsets` from each design's start that are `inside` it."""
        data = self.data
        given: Any = data.given
        if self._is_sliceable:
            rows = slice(offsets.start, offsets.stop, offsets.step)
            data = data.cut(_as_slice(self.chosen), rows, _as_slice(self.targets))
            x, y, given = iter(data.x), data.y, data.given
        else:
            batch, index, inside = self._locate(offsets, inside)
            x = (_gather(part, batch, index) for part in data.x)
            if self.separate:
                columns = (self.ids % self.designs_per_set)[:, None, None]
            else:
                columns = None if self.targets is None else _as_array(self.targets)[None, None, :]
            y = _gather(data.y, batch, index, columns)
            if given is not None:
                given = _gather(given, batch, index, columns if given.shape[2] > 1 else None)
        return rows_of(
            side_by_side(x, backend),
            numbers_of(y, backend),
            None if given is None else rounded(numbers_of(given, backend)),
            data.sigma,
            data.drop,
            None if inside is None else backend.from_host(inside[..., None]),
        )

    @property
    def _is_sliceable(self) -> bool:
        picked = isinstance(self.chosen, np.ndarray) or isinstance(self.targets, np.ndarray)
        return self.segments is None and self.order is None and not self.separate and not picked

    def _locate(
        self, offsets: range, inside: np.ndarray | None
    ) -> tuple[np.ndarray, Array, np.ndarray | None]:
        batch, index = self.sets[:, None], _as_array(offsets)[None, :]
        if self.segments is not None:
            inside = index < self.lengths[:, None] if inside is None else inside
            batch, index = batch[:1] * 0, self.segments.start[batch] + np.where(inside, index, 0)
        if self.order is not None:
            index = take(self.order, index)
        return batch, index, inside


def length_classes(lengths: np.ndarray) -> np.ndarray:
    """Small integers that are equal for lengths within a factor of 1.5."""
    return np.ceil(np.log(np.maximum(lengths, 4), dtype="f4") * 2.5).astype(np.uint8)


def _gather(part: Any, batch: np.ndarray, rows: Array, columns: np.ndarray | None = None) -> Any:
    if isinstance(part, Deferred):
        return part[batch, to_host(rows)]
    backend = backend_for(part)
    batch, rows = backend.put(batch), backend.put(rows)
    if columns is None:
        return each(lambda values: backend.gather_rows(values, batch, rows), part)
    return part[batch[..., None], rows[..., None], backend.put(columns)]


def _subset(current: range | np.ndarray | None, count: int, positions: Positions) -> Any:
    current = range(count) if current is None else current
    if isinstance(current, range) and not isinstance(positions, slice):
        return current.start + positions
    return current[positions]  # type: ignore[index]


def _as_array(index: range | np.ndarray) -> np.ndarray:
    return np.arange(index.start, index.stop, index.step) if isinstance(index, range) else index


def _as_slice(index: Any) -> slice:
    return slice(None) if index is None else slice(index.start, index.stop)
