"""NumPy, with SciPy's special functions."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .base import Array, Backend, exponent_limit
from .threads import in_parallel


class NumPyBackend(Backend):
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
        return array[batch, rows]

    def assign(self, array: Array, positions: np.ndarray, values: Array) -> Array:
        array[self.from_host(positions)] = values
        return array

    def join(self, blocks: Iterator[Array], count: int, axis: int) -> Array:
        """Without holding all the blocks beside the result."""
        first = next(blocks)
        if first.shape[axis] == count:
            return first
        result = self.xp.empty(
            (*first.shape[:axis], count, *first.shape[axis + 1 :]), dtype=first.dtype
        )
        along, start = self.xp.moveaxis(result, axis, 0), 0
        for block in itertools.chain([first], blocks):
            along[start : start + block.shape[axis]] = self.xp.moveaxis(block, axis, 0)
            start += block.shape[axis]
        return result

    def triangle(self, matrices: Array) -> Array:
        return self.xp.linalg.qr(matrices, mode="r")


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
