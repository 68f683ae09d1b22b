"""NumPy, with SciPy's special functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .base import Array, Backend, State, exponent_limit
from .threads import in_parallel

# glibc returns freed blocks to the system, to be faulted in again, until it has seen a larger one
# freed. Without this, which touches no memory, a loop over blocks can take twice as long.
np.empty(30 << 20, np.uint8)

ARRAY_THREADS = 4  # more would only wait for the GIL, each holding its temporaries


class MutableBackend(Backend):
    """What NumPy and CuPy have in common."""

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def numpy_dtype(self, array: Array) -> np.dtype:
        return array.dtype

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
        array[self.put(positions)] = values
        return array

    def join(self, function: Callable[[slice], Array], cuts: Iterable[slice], axis: int) -> Array:
        """Without holding all the blocks beside the result."""
        start, *others = cuts
        first = function(start)
        if not others:
            return first
        shape = (*first.shape[:axis], others[-1].stop, *first.shape[axis + 1 :])
        result, before = self.xp.empty(shape, dtype=first.dtype), (slice(None),) * axis
        result[(*before, start)] = first
        self.map(lambda cut: result.__setitem__((*before, cut), function(cut)), others)
        return result

    def triangle(self, matrices: Array) -> Array:
        return self.xp.linalg.qr(matrices, mode="r")


class NumPyBackend(MutableBackend):
    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        return array.reshape(shape)

    def map(self, function: Callable[[Any], State], items: Sequence[Any]) -> list[State]:
        results: list[Any] = [None] * len(items)

        def work(index: int, _: int) -> None:
            with self.context():
                results[index] = function(items[index])

        in_parallel(work, len(items), 1, ARRAY_THREADS)
        return results


NUMPY = NumPyBackend("numpy", np)


def t_tails(statistic: np.ndarray, dof: np.ndarray | None) -> np.ndarray:
    from scipy import special

    if dof is None:
        return 2 * _on_all_cores(special.ndtr, -abs(statistic))
    return 2 * _on_all_cores(special.stdtr, dof, -abs(statistic))


def f_tail(statistic: np.ndarray, constraints: int, dof: np.ndarray | None) -> np.ndarray:
    from scipy import special

    if dof is None:
        return _on_all_cores(special.chdtrc, constraints, constraints * statistic)
    return _on_all_cores(special.fdtrc, constraints, dof, statistic)


def _on_all_cores(function: Callable[..., Any], *arguments: Any) -> np.ndarray:
    arrays = np.broadcast_arrays(*arguments)
    flat = [array.ravel() for array in arrays]
    result = np.empty(arrays[0].size)

    def fill(start: int, stop: int) -> None:
        function(*(array[start:stop] for array in flat), out=result[start:stop])

    in_parallel(fill, result.size, 1 << 14)
    return result.reshape(arrays[0].shape)
