"""A counting sort of rows by group, on all cores."""

from typing import Any

import numpy as np

from ...libraries.threads import in_parallel, thread_count
from .numba_api import kernel


def counting_sort(codes: np.ndarray, low: int, span: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable order that sorts `codes`, all in `range(low, low + span)`, and where each starts."""
    codes, rows = np.ascontiguousarray(codes, np.int64).view(), len(codes)
    codes.flags.writeable = False  # one specialisation for read-only and writable labels
    step = -(-rows // min(thread_count(), max(1, rows // span)))
    counts = np.zeros((-(-rows // step), span), np.int64)
    in_parallel(
        lambda begin, end: _count(codes, low, counts[begin // step], begin, end), rows, step
    )
    totals = counts.sum(axis=0)
    starts = np.cumsum(totals) - totals
    places = starts + np.cumsum(counts, axis=0) - counts
    order = np.empty(rows, np.int64)
    in_parallel(
        lambda begin, end: _place(codes, low, places[begin // step], order, begin, end), rows, step
    )
    return order, starts[totals > 0]


@kernel
def _count(codes: Any, low: int, counts: Any, begin: int, end: int) -> None:
    for row in range(begin, end):
        counts[codes[row] - low] += 1


@kernel
def _place(codes: Any, low: int, places: Any, order: Any, begin: int, end: int) -> None:
    for row in range(begin, end):
        code = codes[row] - low
        order[places[code]] = row
        places[code] += 1
