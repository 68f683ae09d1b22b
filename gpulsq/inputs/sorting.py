"""A stable order that brings rows with equal keys together, and the segments that they make."""

import math
from collections.abc import Callable

import numpy as np

from ..libraries import Array, Backend, download
from .segments import Segments

Sort = Callable[[np.ndarray, int, int], tuple[np.ndarray, np.ndarray]]

# The groups that there is room for before their number is known: this many, or one for 8 rows.
FEWEST_PLACES = 1 << 20


def sort_on_host(
    keys: list[np.ndarray], null: np.ndarray | None, sort: Sort | None
) -> tuple[np.ndarray | None, Segments]:
    """For integer keys. The order is None if the rows are in it already, and omits `null` rows."""
    codes = keys[0]
    for key in keys[1:]:
        first, second = _from_zero(codes), _from_zero(key)
        codes = first * (second.max() + 1) + second
    kept = None if null is None else np.flatnonzero(~null)
    codes = codes if kept is None else codes[kept]
    order, start = _sorted_codes(codes, sort)
    if kept is not None:
        order = kept if order is None else kept[order]
    return order, Segments(start, np.append(start[1:], len(codes)))


def sort_on_device(
    backend: Backend,
    keys: list[Array],
    null: np.ndarray | None,
    check_nulls: Callable[[np.ndarray | None], None],
) -> tuple[Array | None, Segments, np.ndarray | None]:
    """The same for keys of any real dtype, and the null rows with those that hold a NaN."""
    if null is None and (segments := _segments_if_sorted(backend, keys)) is not None:
        return None, segments, None
    xp = backend.xp
    is_null = None if null is None else backend.from_host(null)
    for key in keys:
        if key.dtype.kind == "f":
            is_null = xp.isnan(key) if is_null is None else is_null | xp.isnan(key)
    nulls = 0 if is_null is None else int(xp.count_nonzero(is_null))
    null = backend.to_host(is_null) if nulls else None
    check_nulls(null)
    order = xp.argsort(keys[-1], stable=True)
    leading: list[Array] = [is_null, *keys[:-1]] if nulls else keys[:-1]  # null rows go last
    for key in reversed(leading):
        order = order[xp.argsort(key[order], stable=True)]
    order = order[: order.shape[0] - nulls]
    segments = _segments_if_sorted(backend, [key[order] for key in keys])
    assert segments is not None
    return order, segments, null


def _segments_if_sorted(backend: Backend, keys: list[Array]) -> Segments | None:
    """None if the keys fall or hold a NaN. All that the host must know arrives in one wait."""
    xp, rows = backend.xp, keys[0].shape[0]
    if rows == 1:
        return Segments(np.array([0]), np.array([1]))
    changes, falls = keys[-1][1:] != keys[-1][:-1], keys[-1][1:] < keys[-1][:-1]
    for key in reversed(keys[:-1]):
        own = key[1:] != key[:-1]
        changes, falls = own | changes, xp.where(own, key[1:] < key[:-1], falls)
    faults = [xp.any(falls), *(xp.any(xp.isnan(key)) for key in keys if key.dtype.kind == "f")]
    dtype = xp.int32 if rows < 1 << 31 else xp.int64
    group_of_next_row = xp.cumulative_sum(changes, dtype=dtype)

    def edges_of(groups: int) -> tuple[Array, Array]:
        edges = xp.searchsorted(group_of_next_row, xp.arange(groups + 1, dtype=dtype)) + 1
        edges[0] = 0
        return edges, xp.max(edges[1:] - edges[:-1])

    places = min(rows, max(FEWEST_PLACES, rows // 8))
    edges, longest = edges_of(places)
    last, longest, *faults = download([group_of_next_row[-1], longest, *faults])
    if any(faults):
        return None
    if (count := int(last) + 1) > places:
        edges, longest = edges_of(count)
    return Segments(edges[:count], edges[1 : count + 1], int(longest))


def _from_zero(codes: np.ndarray) -> np.ndarray:
    """Codes in the same order, none larger than their number."""
    if int(codes.max()) - int(codes.min()) < len(codes):
        return codes.astype(np.int64) - codes.min()
    return np.unique(codes, return_inverse=True)[1]


def _sorted_codes(codes: np.ndarray, sort: Sort | None) -> tuple[np.ndarray | None, np.ndarray]:
    """A stable order that sorts the codes, and where each code starts in it."""
    rows, head = len(codes), codes[:1024]  # most labels that are out of order show it at once
    if not (head[1:] < head[:-1]).any():
        distinct = codes[start := _starts(codes)]
        if (distinct[1:] > distinct[:-1]).all():
            return None, start
    low, bits = int(codes.min()), math.ceil(math.log2(rows))
    span = int(codes.max()) - low + 1
    if sort is not None and span <= rows:
        return sort(codes, low, span)
    if span < 1 << (62 - bits):
        # Sorting the values is vectorised, and several times faster than argsort.
        codes = codes.astype(np.int64)
        codes -= low
        codes <<= bits
        order = np.arange(rows)
        codes |= order
        codes.sort()
        np.bitwise_and(codes, (1 << bits) - 1, out=order)
        codes >>= bits
    else:
        order = np.argsort(codes, kind="stable")
        codes = codes[order]
    return order, _starts(codes)


def _starts(codes: np.ndarray) -> np.ndarray:
    return np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
