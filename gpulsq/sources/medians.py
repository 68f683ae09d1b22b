"""Exact medians of many problems, or of a very long one."""

import numpy as np

from ..kernels.engine import Engine
from ..libraries import NUMPY, Array
from ..numerics.indexing import slices
from ..solution.losses import FAR

SORTED_ROWS = 1 << 16  # the median of more is found among those near the median of a sample


def medians(engine: Engine, sizes: Array, counts: Array) -> Array:
    """(designs, 1), of the `counts` smallest of (designs, rows); the others are FAR.

    None of the `sizes` is negative.
    """
    backend, xp = engine.backend, engine.backend.xp
    if engine.kernels and (found := engine.kernels.medians(sizes, counts)) is not None:
        return found
    if backend is NUMPY and sizes.shape[1] > SORTED_ROWS:
        pairs = zip(sizes, counts[:, 0].astype(int), strict=True)
        return np.array([[_long_median(own, count)] for own, count in pairs])
    counts = xp.astype(xp.clip(counts, min=1.0), xp.int64)
    ranks = (counts - 1) // 2, counts // 2
    if engine.kernels and backend.is_launch_bound:
        low, high = _by_bisection(engine, sizes, *ranks)
    else:
        ordered = xp.sort(sizes, axis=1)
        low, high = (xp.take_along_axis(ordered, at, axis=1) for at in ranks)
    return low * 0.5 + high * 0.5


def _by_bisection(
    engine: Engine, sizes: Array, rank: Array, next_rank: Array
) -> tuple[Array, Array]:
    """A bit at a time, as positive floats sort like their bits. A sort would wait for the device,
    and take several copies."""
    xp, keys = engine.backend.xp, sizes.view(np.int64)
    low = xp.zeros_like(rank)
    for bit in range(62, -1, -1):
        trial = low | (1 << bit)
        low = xp.where(xp.sum(keys < trial, axis=1, keepdims=True) <= rank, trial, low)
    low, high = low.view(np.float64), xp.full(rank.shape, FAR)
    for cut in slices(sizes.shape[1], engine.backend.block_values // sizes.shape[0]):
        above = xp.where(sizes[:, cut] > low, sizes[:, cut], FAR)
        high = xp.minimum(high, xp.min(above, axis=1, keepdims=True))
    return low, xp.where(xp.sum(sizes <= low, axis=1, keepdims=True) > next_rank, low, high)


def _long_median(sizes: np.ndarray, count: int) -> float:
    """Floyd and Rivest's selection, which copies only the few values near the answer."""
    sample = np.sort(sizes[np.random.default_rng(0).integers(0, len(sizes), SORTED_ROWS // 4)])
    ranks = np.array([max(count - 1, 0) // 2, count // 2])
    reach = 3 * int(len(sample) ** 0.5)
    middle = ranks[0] * len(sample) // len(sizes)
    cuts = list(slices(len(sizes), 1 << 17))
    near = sample[max(middle - reach, 0)], sample[min(middle + reach, len(sample) - 1)]
    for low, high in (near, (0.0, FAR)):

        def split(cut: slice, low: float = low, high: float = high) -> tuple[int, np.ndarray]:
            own, is_below = sizes[cut], sizes[cut] < low
            return int(np.count_nonzero(is_below)), own[(own <= high) ^ is_below]

        below, inside = zip(*NUMPY.map(split, cuts), strict=True)
        values, own = np.concatenate(inside), ranks - sum(below)
        if own[0] >= 0 and own[1] < len(values):
            break
    return float((np.partition(values, own)[own] / 2).sum())
