"""Problems that are segments of one table, each of its own length."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from ..inputs.data import Data
from ..inputs.layout import as_array, length_classes
from ..inputs.segments import Segments
from ..libraries import Backend, to_host
from ..numerics.double_double import rounded
from ..numerics.indexing import Positions, slices
from ..numerics.trees import assign
from ..summary.rows import Rows, rows_of
from ..terms.scaling import Scaling
from .rows import RowSource


class Groups(RowSource):
    segments: Segments

    def read(self, backend: Backend, offsets: range) -> Rows:
        index = as_array(offsets)[None, :]
        inside = index < self.lengths[:, None]
        positions = self.segments.start[self.sets, None] + np.where(inside, index, 0)
        data = self._segment_data(backend, positions)
        return rows_of(data, backend, backend.from_host(inside[..., None]))

    def first_usable_rows(self, backend: Backend) -> Scaling:
        """Their values, as shifts."""
        if not self.data.is_weighted:
            x, y, *_ = self.read(backend, range(1))
            return Scaling(rounded(x)[:, 0, :], rounded(y)[:, 0, :])
        xp, waiting = backend.xp, np.arange(self.count)
        scaling, first, count = None, 0, 1
        while len(waiting):
            rows = self.select(waiting).read(backend, range(first, first + count))
            usable = rows.usable[..., 0]  # type: ignore[index]
            at = xp.argmax(xp.astype(usable, xp.int8), axis=1)[:, None, None]
            found = Scaling(
                *(xp.take_along_axis(rounded(v), at, axis=1)[:, 0, :] for v in rows[:2])
            )
            scaling = found if scaling is None else assign(scaling, waiting, found)
            first += count
            waiting = waiting[~to_host(xp.any(usable, axis=1)) & (self.lengths[waiting] > first)]
            count = max(1, min(4 * first, (1 << 17) // max(1, len(waiting))))
        assert scaling is not None
        return scaling.finite()

    def _segment_data(self, backend: Backend, positions: np.ndarray) -> Data:
        return self.gathered(np.zeros((1, 1), int), positions)

    def bundles(self, per_bundle: Callable[[int], int]) -> Iterator[tuple[Positions, Self]]:
        classes = length_classes(self.lengths)
        by_class = np.argsort(classes, kind="stable")
        for members in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
            for cut in slices(len(members), per_bundle(int(self.lengths[members].max()))):
                yield members[cut], self.select(members[cut])
