"""Problems that all have the same number of rows: the entries of a batch, and their targets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..inputs.convert import numbers_of
from ..inputs.layout import as_array
from ..kernels.engine import Engine
from ..libraries import NUMPY, Backend, put
from ..numerics.double_double import rounded
from ..numerics.indexing import Positions, slices
from ..summary.rows import Rows, rows_of
from .rows import RowSource

CHUNK_VALUES = 1 << 23  # what is converted or sent to a device at a time


class Batch(RowSource):
    def read(self, backend: Backend, offsets: range) -> Rows:
        is_picked = isinstance(self.chosen, np.ndarray) or isinstance(self.targets, np.ndarray)
        if is_picked or self.separate or self.order is not None:
            return rows_of(self.gathered(self.sets[:, None], as_array(offsets)[None, :]), backend)
        return rows_of(
            self.data.cut(*map(_as_slice, (self.chosen, offsets, self.targets))), backend
        )

    def uses_rows(self, rows: np.ndarray) -> np.ndarray:
        """Whether any problem has each of these rows complete and of nonzero weight."""
        data = self.gathered(self.sets[:, None], rows[None, :])

        def values(part: Any) -> np.ndarray:
            return rounded(numbers_of(put(NUMPY, part), NUMPY))

        used = ~np.isnan(values(data.y))
        for part in data.x:
            used &= ~np.isnan(values(part)).any(axis=2, keepdims=True)
        if data.weights is not None:
            used &= values(data.weights) > 0
        return used.any(axis=(0, 2))

    def bundles(self, per_bundle: Callable[[int], int]) -> Iterator[tuple[Positions, Self]]:
        for cut in slices(self.count, per_bundle(self.longest)):
            yield cut, self.select(cut)

    def is_streamed(self, engine: Engine) -> bool:
        if self.data.size <= CHUNK_VALUES:
            return False
        return engine.report_progress is not None or not engine.holds(self.data)

    def row_chunks(self, engine: Engine) -> Iterator[Self]:
        if not self.is_streamed(engine):
            yield self
            return
        for cut in slices(self.longest, CHUNK_VALUES * self.longest // self.data.size):
            chunk = replace(self, data=engine.load(self.data.cut(rows=cut)))
            yield chunk
            if engine.report_progress is not None:
                engine.report_progress(chunk.longest * self.count * self.width)

    def problem_chunks(self, engine: Engine) -> list[Self]:
        """Streamed data cut into whole problems, by batch or else by targets, where that helps."""
        data, (batch, rows, targets) = self.data, self.data.y.shape
        if not self.is_streamed(engine):
            return [self]
        if batch > 1:
            cuts = slices(batch, CHUNK_VALUES * batch // self.data.size)
            return [replace(self, data=data.cut(batch=cut)) for cut in cuts]
        if rows * (data.features + 16) > CHUNK_VALUES:  # too tall: `row_chunks` will cut it
            return [self]
        cuts = slices(targets, CHUNK_VALUES // rows - data.features)
        return [replace(self, data=data.cut(targets=cut)) for cut in cuts]


def _as_slice(index: Any) -> slice:
    return slice(None) if index is None else slice(index.start, index.stop, index.step)
