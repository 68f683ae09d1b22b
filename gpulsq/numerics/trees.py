"""Operations on trees: arrays, double-double arrays, and named tuples of them or of None."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..libraries import Array, Backend, backend_of, download, put
from .double_double import DoubleDouble, Number, as_double_double
from .indexing import Positions

Tree = TypeVar("Tree")
_BRANCHES = (tuple, DoubleDouble, type(None))


def tree_map(function: Callable[..., Array], *trees: Any) -> Any:
    """Apply `function` to corresponding arrays of numbers, or of named tuples of them."""
    first = trees[0]
    if first is None:
        return None
    if isinstance(first, tuple):
        fields = [tree_map(function, *same) for same in zip(*trees, strict=True)]
        return tuple(fields) if type(first) is tuple else type(first)(*fields)
    if any(isinstance(tree, DoubleDouble) for tree in trees):
        pairs = [as_double_double(tree) for tree in trees]
        return DoubleDouble(function(*(p.high for p in pairs)), function(*(p.low for p in pairs)))
    return function(*trees)


def on_host(tree: Tree) -> Tree:
    """All the arrays of `tree` as NumPy's, after one wait for their device."""
    arrays: list[Array] = []
    tree_map(arrays.append, tree)
    copies = iter(download(arrays))
    return tree_map(lambda _: next(copies), tree)


def concat(values: Sequence[Tree], axis: int = 0) -> Tree:
    if len(values) == 1:
        return values[0]
    if isinstance(values[0], _BRANCHES) or DoubleDouble in map(type, values):
        return tree_map(lambda *parts: concat(parts, axis), *values)
    return backend_of(values[0]).xp.concat(values, axis=axis)


def reshape(value: Number, shape: tuple[int, ...]) -> Number:
    if isinstance(value, _BRANCHES):
        return tree_map(lambda part: reshape(part, shape), value)
    return backend_of(value).reshape(value, shape)


def take(value: Any, index: Positions, axis: int = 0) -> Any:
    """Entries along an axis, which is replaced by the axes of `index`."""
    if isinstance(value, _BRANCHES):
        return tree_map(lambda part: take(part, index, axis), value)
    shape, at = value.shape, axis % value.ndim
    if isinstance(index, slice):
        return value if index == slice(0, shape[at]) else value[(*[slice(None)] * at, index, ...)]
    if isinstance(value, np.ndarray):
        return value.take(index, axis)
    backend = backend_of(value)
    picked = backend.xp.take(value, backend.from_host(index.ravel()), axis=axis)
    return backend.xp.reshape(picked, (*shape[:at], *index.shape, *shape[at + 1 :]))


def design_for_each_target(by_design: Any, by_target: Any, width: int) -> tuple[Any, Any]:
    """Trees of shapes (designs, ...) and (designs, width, ...) as (designs * width, ...) and
    (designs * width, 1, ...): the same problems, with no two targets sharing a design."""

    def repeated(part: Array) -> Array:
        designs, *rest = part.shape
        copies = backend_of(part).xp.broadcast_to(part[:, None, ...], (designs, width, *rest))
        return reshape(copies, (designs * width, *rest))

    def apart(part: Array) -> Array:
        return reshape(part, (part.shape[0] * width, 1, *part.shape[2:]))

    return tree_map(repeated, by_design), tree_map(apart, by_target)


def assign(tree: Tree, positions: np.ndarray, values: Tree) -> Tree:
    """`tree` with `values` at `positions` of the first axis. It may be changed in place."""
    return tree_map(lambda old, new: backend_of(old).assign(old, positions, new), tree, values)


def where_by_design(condition: Array, then: Tree, otherwise: Tree) -> Tree:
    """For a `condition` with one entry for each along the first axis."""
    xp = backend_of(condition).xp
    return tree_map(
        lambda a, b: xp.where(reshape(condition, (-1, *[1] * (a.ndim - 1))), a, b), then, otherwise
    )


def copied(tree: Tree) -> Tree:
    return tree_map(lambda part: backend_of(part).xp.asarray(part, copy=True), tree)


class PairwiseFold:
    """Merges a stream pairwise, holding only a logarithmic number of partial results."""

    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merge, self._count, self._partial = merge, 0, list[Any]()

    def add(self, item: Any) -> None:
        self._count = count = self._count + 1
        while count % 2 == 0:
            item, count = self._merge(self._partial.pop(), item), count // 2
        self._partial.append(item)

    def result(self) -> Any:
        *earlier, item = self._partial
        for other in reversed(earlier):
            item = self._merge(other, item)
        return item


def fold(merge: Callable[[Tree, Tree], Tree], items: Iterable[Tree]) -> Tree:
    folded = PairwiseFold(merge)
    for item in items:
        folded.add(item)
    return folded.result()


def added(first: Tree, second: Tree) -> Tree:
    if isinstance(first, tuple):
        sums = map(added, first, second)  # type: ignore[call-overload]
        return tuple(sums) if type(first) is tuple else type(first)(*sums)  # type: ignore[return-value]
    return None if first is None else first + second  # type: ignore[operator, return-value]


def in_order(positions: Sequence[Positions], trees: Sequence[Tree]) -> Tree:
    """Join trees whose positions together cover a range."""
    joined = concat(trees)
    if isinstance(positions[0], slice):
        return joined
    source: np.ndarray = np.concatenate(positions)  # type: ignore[arg-type]
    if (source[1:] > source[:-1]).all():
        return joined
    source[source.copy()] = np.arange(len(source))
    return take(joined, source)


def put_all(backend: Backend, tree: Tree) -> Tree:
    return tree_map(partial(put, backend), tree)
