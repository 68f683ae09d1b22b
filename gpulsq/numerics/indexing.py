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


def any_design(flags: np.ndarray) -> np.ndarray:
    """`flags.any(axis=0)` of (designs, columns), which NumPy would take a short row at a time."""
    whole = len(flags) // 256 * 256
    folded = flags[:whole].reshape(-1, 256 * flags.shape[1]).any(axis=0)
    return np.asarray(np.concatenate([folded.reshape(256, -1), flags[whole:]]).any(axis=0))
