"""NumPy."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from .backend import Backend, Result, exponent_limit
from .linalg import Array, LinearAlgebra
from .threads import in_parallel

SMALL_SUM = 1 << 14  # values; for more, the copy would cost more than the calls that it saves
# NumPy's QR is unblocked up to 128 columns, where LAPACK's recursive one is several times as fast.
RECURSIVE_COLUMNS, RECURSIVE_VALUES = range(32, 161), 1 << 16
ARRAY_THREADS = 4  # more would only wait for the GIL, each holding its temporaries


@cache
def reuse_freed_blocks() -> None:
    """Call before a loop over blocks, which can otherwise take three times as long.

    glibc hands each freed block back to the system, to be faulted in again, until it has seen a
    larger one freed. This one is never touched, so it costs no memory.
    """
    np.empty(30 << 20, np.uint8)


class MutableBackend(Backend):
    """What NumPy and CuPy have in common."""

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def cast(self, array: Array) -> Array:
        return array.astype(np.float64, copy=False)

    def power_of_two(self, exponent: Array) -> Array:
        xp, limit = self.xp, exponent_limit(single_precision=False)
        biased = xp.minimum(xp.maximum(exponent, -limit), limit).astype(np.int64) + 1023
        return (biased << 52).view(np.float64)

    def gather_rows(self, array: Array, batch: Array, rows: Array) -> Array:
        if array.shape[0] > 1 or batch.shape[0] > rows.shape[0]:
            return array[batch, rows]
        table = array[0]  # `take` is much the quicker, but would first copy a strided array
        return table.take(rows, axis=0) if table.flags.c_contiguous else table[rows]

    def assign(self, array: Array, positions: np.ndarray, values: Array) -> Array:
        array[self.xp.asarray(positions)] = values
        return array

    def join(
        self,
        function: Callable[[slice], Array],
        cuts: Iterable[slice],
        axis: int,
        threaded: bool = True,
        reuse: Array | None = None,
    ) -> Array:
        """Without holding all the blocks beside the result."""
        start, *others = cuts
        first = function(start)
        if not others:
            return first
        shape = (*first.shape[:axis], others[-1].stop, *first.shape[axis + 1 :])
        result = self.xp.empty(shape, dtype=first.dtype) if reuse is None else reuse
        before = (slice(None),) * axis
        result[(*before, start)] = first
        self.map(lambda cut: result.__setitem__((*before, cut), function(cut)), others, threaded)
        return result


class NumPyAlgebra(LinearAlgebra):
    def triangle(self, matrices: Array) -> Array:
        *batch, rows, columns = matrices.shape
        if columns not in RECURSIVE_COLUMNS or rows * columns < RECURSIVE_VALUES:
            return np.linalg.qr(matrices, mode="r")
        from scipy.linalg.lapack import dgeqrt

        each = (dgeqrt(32, one)[0][:columns] for one in matrices.reshape(-1, rows, columns))
        return np.triu(np.stack(list(each))).reshape(*batch, columns, columns)


class NumPyBackend(MutableBackend):
    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        return array.reshape(shape)

    def tree_sum(self, array: Array, axis: int) -> Array | None:
        """NumPy adds pairwise only along a contiguous axis."""
        if array.size > SMALL_SUM:
            return None
        if array.shape[axis] <= 16:
            return np.add.reduce(array, axis)
        others = [other for other in range(array.ndim) if other != axis % array.ndim]
        return np.ascontiguousarray(array.transpose(*others, axis)).sum(axis=-1)

    def assign(self, array: Array, positions: np.ndarray, values: Array) -> Array:
        if array.ndim == 1 or not array.size or not array.flags.c_contiguous:
            return super().assign(array, positions, values)
        # NumPy scatters short rows much faster when it takes each for one opaque element.
        row = np.dtype((np.void, array[0].nbytes))
        values = np.broadcast_to(values, (len(positions), *array.shape[1:]))
        values = np.ascontiguousarray(values, array.dtype)
        array.reshape(-1).view(row)[positions] = values.reshape(-1).view(row)
        return array

    def map(
        self, function: Callable[[Any], Result], items: Sequence[Any], threaded: bool = True
    ) -> list[Result]:
        if len(items) > 1:
            reuse_freed_blocks()
        if not threaded:
            return super().map(function, items, threaded)
        results: list[Any] = [None] * len(items)

        def work(index: int, _: int) -> None:
            with self.context():
                results[index] = function(items[index])

        in_parallel(work, len(items), 1, ARRAY_THREADS)
        return results


NUMPY = NumPyBackend("numpy", np, NumPyAlgebra(np))
