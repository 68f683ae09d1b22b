"""Arithmetic that takes plain and double-double arrays alike."""

import math
from typing import Any

from ..libraries import Array, backend_of
from .double_double import DoubleDouble, Number, backend_for, rounded
from .indexing import slices
from .trees import concat, fold, tree_map


def select(condition: Array, value: Number, otherwise: Any = 0.0) -> Number:
    xp = backend_of(condition).xp
    if isinstance(value, DoubleDouble):
        high = xp.where(condition, value.high, otherwise)
        return DoubleDouble(high, xp.where(condition, value.low, 0.0))
    return xp.where(condition, value, otherwise)


def minimum(values: Array, others: Any) -> Array:
    return backend_of(values).xp.minimum(values, others)


def maximum(values: Array, others: Any) -> Array:
    return backend_of(values).xp.maximum(values, others)


def diagonal(matrices: Number) -> Number:
    return tree_map(lambda part: backend_of(part).xp.linalg.diagonal(part), matrices)


def square_root(value: Number) -> Number:
    root = backend_for(value).xp.sqrt(rounded(value))
    return value.refine_root(root) if isinstance(value, DoubleDouble) else root


def pairwise_sum(value: Number, axis: int) -> Number:
    """A pairwise sum, whose error does not grow with the number of terms."""

    def cut(index: int | slice) -> Number:
        return value[(*[slice(None)] * (axis % len(value.shape)), index, ...)]

    if (
        not isinstance(value, DoubleDouble)
        and (summed := backend_of(value).tree_sum(value, axis)) is not None
    ):
        return summed
    while (count := value.shape[axis]) > 1:
        half = count // 2
        pairs = cut(slice(0, half)) + cut(slice(half, 2 * half))
        value = concat([pairs, cut(slice(count - 1, count))], axis) if count % 2 else pairs
    return cut(0)


def dot(left: Number, right: Number) -> Number:
    """A matrix product. In double-double each entry is right relative to its own terms."""
    if not isinstance(left, DoubleDouble):
        return left @ right
    cuts = slices(left.shape[-1], (1 << 16) // (math.prod(left.shape[:-1]) * right.shape[-1]))
    parts = (pairwise_sum(left[..., cut, None] * right[..., None, cut, :], -2) for cut in cuts)
    return fold(DoubleDouble.__add__, parts)


def unit_roundoff(value: Array) -> float:
    return 2.0**-24 if value.dtype == backend_of(value).xp.float32 else 2.0**-53
