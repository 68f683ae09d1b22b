"""Array operations that take plain and double-double arrays alike."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..libraries import Array, Backend, backend_of, download
from ..libraries.base import exponent_limit
from .doubled import Doubled

Number: TypeAlias = Any  # an Array or a Doubled of arrays
Tree = TypeVar("Tree")


def rounded(value: Number) -> Array:
    return value.high if isinstance(value, Doubled) else value


def backend_for(value: Number) -> Backend:
    return backend_of(rounded(value))


def doubled(value: Number) -> Doubled:
    if isinstance(value, Doubled):
        return value
    return Doubled(value, backend_of(value).xp.zeros_like(value))


def each(function: Callable[..., Array], *trees: Any) -> Any:
    """Apply `function` to corresponding arrays of numbers, or of named tuples of them."""
    first = trees[0]
    if first is None:
        return None
    if isinstance(first, tuple):
        return type(first)(*(each(function, *fields) for fields in zip(*trees, strict=True)))
    if any(isinstance(tree, Doubled) for tree in trees):
        pairs = [doubled(tree) for tree in trees]
        return Doubled(function(*(p.high for p in pairs)), function(*(p.low for p in pairs)))
    return function(*trees)


def on_host(tree: Tree) -> Tree:
    """All the arrays of `tree` as NumPy's, after one wait for their device."""
    arrays: list[Array] = []
    each(arrays.append, tree)
    copies = iter(download(arrays))
    return each(lambda _: next(copies), tree)


def concat(values: Sequence[Tree], axis: int = 0) -> Tree:
    if len(values) == 1:
        return values[0]
    return each(lambda *parts: backend_of(parts[0]).xp.concat(parts, axis=axis), *values)


def reshape(value: Number, shape: tuple[int, ...]) -> Number:
    return each(lambda part: backend_of(part).xp.reshape(part, shape), value)


def take(value: Tree, index: np.ndarray | slice, axis: int = 0) -> Tree:
    """Entries along an axis, which is replaced by the axes of `index`."""

    def pick(part: Array) -> Array:
        if isinstance(index, slice):
            if index == slice(0, part.shape[axis]):
                return part
            return part[(*[slice(None)] * (axis % part.ndim), index, ...)]
        if isinstance(part, np.ndarray):
            return part.take(index, axis)
        backend = backend_of(part)
        picked = backend.xp.take(part, backend.from_host(index.ravel()), axis=axis)
        shape, at = part.shape, axis % part.ndim
        return backend.xp.reshape(picked, (*shape[:at], *index.shape, *shape[at + 1 :]))

    return each(pick, value)


def assign(tree: Tree, positions: np.ndarray, values: Tree) -> Tree:
    """`tree` with `values` at `positions` of the first axis. It may be changed in place."""
    return each(lambda old, new: backend_of(old).assign(old, positions, new), tree, values)


def copied(tree: Tree) -> Tree:
    return each(lambda part: backend_of(part).xp.asarray(part, copy=True), tree)


def slices(count: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def ragged_range(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each (i, j) with j < counts[i]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def where(condition: Array, value: Number, otherwise: float = 0.0) -> Number:
    xp = backend_of(condition).xp
    if isinstance(value, Doubled):
        high = xp.where(condition, value.high, otherwise)
        return Doubled(high, xp.where(condition, value.low, 0.0))
    return xp.where(condition, value, otherwise)


def diagonal(matrices: Number) -> Number:
    return each(lambda part: backend_of(part).xp.linalg.diagonal(part), matrices)


def sqrt(value: Number) -> Number:
    root = backend_for(value).xp.sqrt(rounded(value))
    return value.refine_root(root) if isinstance(value, Doubled) else root


def exactly_times(value: Number, factor: Array) -> Number:
    """Multiply by zeros or powers of two."""
    return each(lambda part: part * factor, value)


def total(value: Number, axis: int) -> Number:
    """A pairwise sum, whose error does not grow with the number of terms."""

    def cut(index: int | slice) -> Number:
        return value[(*[slice(None)] * (axis % len(value.shape)), index, ...)]

    if (
        not isinstance(value, Doubled)
        and (summed := backend_of(value).tree_sum(value, axis)) is not None
    ):
        return summed
    while (count := value.shape[axis]) > 1:
        half = count // 2
        pairs = cut(slice(0, half)) + cut(slice(half, 2 * half))
        value = concat([pairs, cut(slice(count - 1, count))], axis) if count % 2 else pairs
    return cut(0)


def fold(merge: Callable[[Tree, Tree], Tree], items: Iterable[Tree]) -> Tree:
    """Merge a stream pairwise, holding only a logarithmic number of partial results."""
    stack: list[Tree] = []
    for count, item in enumerate(items, 1):
        while count % 2 == 0:
            item, count = merge(stack.pop(), item), count // 2
        stack.append(item)
    item = stack.pop()
    while stack:
        item = merge(stack.pop(), item)
    return item


def dot(left: Number, right: Number) -> Number:
    """A matrix product. In double-double each entry is right relative to its own terms."""
    if not isinstance(left, Doubled):
        return left @ right
    cuts = slices(left.shape[-1], (1 << 16) // (math.prod(left.shape[:-1]) * right.shape[-1]))
    parts = (total(left[..., cut, None] * right[..., None, cut, :], -2) for cut in cuts)
    return fold(Doubled.__add__, parts)


def exponent_of(magnitude: Array) -> Array:
    """The exponent of a power of two that is at least `magnitude`; 0 for 0, infinity and NaN."""
    xp = backend_of(magnitude).xp
    usable = (magnitude > 0) & xp.isfinite(magnitude)
    exponent = xp.ceil(xp.log2(xp.where(usable, magnitude, 1.0)))
    limit = exponent_limit(magnitude.dtype == xp.float32)
    return xp.astype(xp.clip(exponent, -limit, limit), xp.int32)


def power_of_two(exponent: Array) -> Array:
    """Exact, and clipped to the range of normal floats."""
    return backend_of(exponent).power_of_two(exponent)


def times_power_of_two(value: Number, exponent: Array) -> Number:
    return each(lambda part: backend_of(exponent).ldexp(part, exponent), value)


def length(vectors: Array) -> Array:
    """Euclidean norms along the last axis, free of overflow and underflow."""
    xp = backend_of(vectors).xp
    exponent = exponent_of(xp.sum(xp.abs(vectors), axis=-1))
    scaled = vectors * power_of_two(-exponent)[..., None]
    squares = xp.vecdot(scaled, scaled)
    # The root of zero has no derivative, so it is never taken.
    root = xp.where(squares == 0, 0.0, xp.sqrt(xp.where(squares == 0, 1.0, squares)))
    return root * power_of_two(exponent)


def unit_roundoff(value: Array) -> float:
    return 2.0**-24 if value.dtype == backend_of(value).xp.float32 else 2.0**-53
