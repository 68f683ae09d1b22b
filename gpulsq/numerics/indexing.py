"""Ranges of positions."""

from collections.abc import Iterator

import numpy as np

Positions = slice | np.ndarray


def slices(count: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def ragged_range(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each (i, j) with j < counts[i]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
