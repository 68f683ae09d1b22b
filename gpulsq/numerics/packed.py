"""Lower triangles of matrices, packed row after row."""

from functools import lru_cache
from typing import Any

import numpy as np

from .double_double import Number
from .trees import reshape, take


def row_start(row: Any) -> Any:
    """Where a row begins; so also the length of a triangle with that many rows."""
    return row * (row + 1) >> 1


def packed(matrices: Number) -> Number:
    *batch, size, _ = matrices.shape
    return take(reshape(matrices, (*batch, size * size)), lower_triangle(size), -1)


def unpacked(triangles: Number, size: int) -> Number:
    """The symmetric matrices whose triangles begin the last axis."""
    return take(triangles, packed_position(size), -1)


@lru_cache(maxsize=16)
def packed_position(size: int) -> np.ndarray:
    """For each entry of a symmetric matrix, where it stands in the triangle."""
    index = np.arange(size)
    return row_start(np.maximum.outer(index, index)) + np.minimum.outer(index, index)


@lru_cache(maxsize=16)
def lower_triangle(size: int) -> np.ndarray:
    """Where the entries of the triangle stand in the flattened matrix."""
    return np.flatnonzero(np.tri(size, dtype=bool))
