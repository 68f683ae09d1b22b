"""Problems that are segments of one table, each of its own length."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from ..inputs.layout import as_array, length_classes
from ..inputs.segments import Segments
from ..libraries import Backend
from ..numerics.indexing import Positions, slices
from ..summary.rows import Rows, rows_of
from .rows import RowSource


class Groups(RowSource):
    segments: Segments

    def read(self, backend: Backend, offsets: range, inside: np.ndarray | None = None) -> Rows:
        """Only the rows that are `inside` count: by default, those before each design's end."""
        index = as_array(offsets)[None, :]
        inside = index < self.lengths[:, None] if inside is None else inside
        positions = self.segments.start[self.sets, None] + np.where(inside, index, 0)
        data = self._gathered(np.zeros((1, 1), int), positions)
        return rows_of(data, backend, backend.from_host(inside[..., None]))

    def bundles(self, per_bundle: Callable[[int], int]) -> Iterator[tuple[Positions, Self]]:
        classes = length_classes(self.lengths)
        by_class = np.argsort(classes, kind="stable")
        for members in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
            for cut in slices(len(members), per_bundle(int(self.lengths[members].max()))):
                yield members[cut], self.select(members[cut])
