"""The caller's data in one regular form, still in its own memory and dtype."""

from typing import Any, NamedTuple

import numpy as np

from ..libraries import NUMPY, Array, Backend, put, to_host
from ..numerics.double_double import Number, backend_for
from ..numerics.trees import put_all, tree_map
from .convert import Deferred, Derived, dtype_of, is_native, native, numbers_of, stored

EVERYTHING = slice(None)


class Data(NamedTuple):
    """Arrays of shape (batch, rows, columns). They may be masked, or of any real or time dtype."""

    x: tuple[Any, ...]  # side by side, as the columns of a frame are
    y: Array
    weights: Array | None  # weights or sigmas, with one column or one per target
    is_sigma: bool
    drop: bool  # whether a row with a NaN is left out

    @property
    def features(self) -> int:
        return sum(part.shape[2] for part in self.x)

    @property
    def size(self) -> int:
        """The number of values in X and y."""
        batch, rows, targets = self.y.shape
        return batch * rows * (self.features + targets)

    @property
    def parts(self) -> tuple[Any, ...]:
        return (*self.x, self.y) if self.weights is None else (*self.x, self.y, self.weights)

    @property
    def is_masked(self) -> bool:
        return any(hasattr(stored(part), "mask") for part in self.parts)

    @property
    def is_weighted(self) -> bool:
        """Whether rows may count for more or less than 1."""
        return self.drop or self.weights is not None

    def cut(
        self, batch: slice = EVERYTHING, rows: slice = EVERYTHING, targets: slice = EVERYTHING
    ) -> "Data":
        weights = self.weights
        if weights is not None:
            weights = weights[batch, rows, targets if weights.shape[2] > 1 else EVERYTHING]
        x = tuple(part[batch, rows, :] for part in self.x)
        return self._replace(x=x, y=self.y[batch, rows, targets], weights=weights)

    def is_on(self, backend: Backend) -> bool:
        """Whether `backend` can address all of it as it lies."""
        for part in self.parts:
            is_plain = backend is NUMPY and type(part) is np.ndarray
            if not (is_native(part) and (is_plain or backend_for(stored(part)) is backend)):
                return False
        return True

    def moved(self, backend: Backend) -> "Data":
        """The data in a form that `backend` can address, copying only what it must."""

        def move(part: Any) -> Number:
            part = native(part)
            if backend is not NUMPY and dtype_of(part).kind in "mM":
                return numbers_of(part, backend)
            if isinstance(part, Derived):
                return part.of(put_all(backend, part.values))
            return put_all(backend, part)

        weights = None if self.weights is None else move(self.weights)
        return self._replace(x=tuple(map(move, self.x)), y=move(self.y), weights=weights)


def gather_rows(
    part: Any, batch: np.ndarray, rows: Array, columns: np.ndarray | None = None
) -> Any:
    """The (designs, rows) positions `rows` of these `batch` entries of one part of the data."""
    if isinstance(part, Derived):
        return part.of(gather_rows(part.values, batch, rows))
    if isinstance(part, Deferred):
        return part[batch, to_host(rows)]
    backend = backend_for(part)
    batch, rows = put(backend, batch), put(backend, rows)
    if columns is None:
        return tree_map(lambda values: backend.gather_rows(values, batch, rows), part)
    return part[batch[..., None], rows[..., None], put(backend, columns)]
