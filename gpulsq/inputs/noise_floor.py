"""The size below which a column that has lost rows is only rounding noise.

The sine of a whole number of years is about 1e-13, not 0. By itself such a column looks healthy in
small units, but the rows that were left out show what size it really has.
"""

import math
from typing import Any

import numpy as np

from ..libraries import NUMPY, Array, any_traced, backend_of, download, load
from ..libraries.lazy import cached_property
from ..numerics.double_double import rounded
from .convert import numbers_of, rounding_of, side_by_side
from .data import gather_rows
from .derived import Waves

NOISE_SHARE = 1e-10  # of a column's spread over all the rows
SAMPLE_ROWS, BATCH_SAMPLE_ROWS, SAMPLE_DESIGNS = 512, 128, 32
BATCH_MARGIN = 100  # for the designs that are larger than all those sampled
CALENDAR_FACTORS = 2 * 3 * 5 * 7 * 13 * 73  # of 12, 24, 52, 360, 365 and their kin
FEWEST_VALUES = 5  # among fewer distinct ones, fill values could be the majority
PHASE_MARGIN = 4  # roundings: x may have been computed, and the sample may miss its largest
LARGEST_SWING = 1e15  # beyond this, a pair of opposite values is taken for fill values


class NoiseFloor:
    """Of each feature. It is worked out only if it is needed."""

    def __init__(self, parts: tuple[Any, ...], rows: float, sets: np.ndarray | None = None) -> None:
        self.rows = rows  # a design with fewer has lost some
        self._parts, self._sets, self.batch = parts, sets, parts[0].shape[0]

    def for_sets(self, sets: np.ndarray) -> "NoiseFloor":
        """With `values` for each of these entries of a batch."""
        return self if self.batch == 1 else NoiseFloor(self._parts, self.rows, sets)

    @cached_property
    def sample(self) -> list[Any]:
        rows = sample_of_rows(self._parts[0])
        if self._sets is None:
            sets = slice(None, None, -(-self.batch // SAMPLE_DESIGNS))
            return [part[sets, rows, :] for part in self._parts]
        positions = np.arange(self._parts[0].shape[1])[None, rows]
        return [gather_rows(part, self._sets[:, None], positions) for part in self._parts]

    @cached_property
    def values(self) -> Array:
        """By feature. Unless `for_sets` made it, that of a batch errs on the high side: the quick
        stages then hand on too many problems, and the later ones judge each by its own."""
        if any_traced(self.sample):
            x = side_by_side(self.sample, load("jax"))
        else:
            x = side_by_side(download(self.sample), NUMPY)
        floors = NOISE_SHARE * usual_spread(rounded(x))
        if self._sets is not None:
            return floors
        return floors.max(axis=0) * (BATCH_MARGIN if self.batch > SAMPLE_DESIGNS else 1)


class PhaseNoise(NoiseFloor):
    """What the rounding of x does to its harmonics. It holds however many rows a design has."""

    def __init__(self, by_set: Array, sets: np.ndarray | None = None) -> None:
        self.by_set, self._sets = by_set, sets
        self.rows, self.batch, self.sample = math.inf, by_set.shape[0], []

    @classmethod
    def of(cls, parts: tuple[Any, ...]) -> "PhaseNoise":
        waves = next(part for part in parts if isinstance(part, Waves))
        x = waves.values[:, sample_of_rows(waves.values), :]
        backend = load("jax") if any_traced(x) else NUMPY
        xp = backend.xp
        share = PHASE_MARGIN * float(rounding_of((x,))[0]) / float(waves.period)
        turns = xp.abs(rounded(numbers_of(x, backend))) * share
        # A gap has no phase, and nor has a fill value that is too large for one.
        turns = xp.max(xp.where(turns < 0.1, turns, 0.0), axis=1)
        turns = turns + PHASE_MARGIN * xp.finfo(backend.real).eps
        multiples = [
            np.arange(2, part.columns + 2) // 2 if part is waves else np.zeros(part.shape[2])
            for part in parts
        ]
        return cls(turns * (2 * math.pi * np.concatenate(multiples)))

    def for_sets(self, sets: np.ndarray) -> "PhaseNoise":
        return self if self.batch == 1 else PhaseNoise(self.by_set, sets)

    @cached_property
    def values(self) -> Array:
        return self.by_set.max(axis=0) if self._sets is None else self.by_set[self._sets]


def sample_of_rows(part: Any) -> slice:
    """Evenly spaced, but not in step with the seasons."""
    batch, rows, _ = part.shape
    step = -(-rows // _most_sample_rows(batch))
    while math.gcd(step, CALENDAR_FACTORS) > 1:
        step += 1
    return slice(None, None, step)


def merged_sample(samples: list[np.ndarray]) -> np.ndarray:
    """Thinned at random, since even steps could fall in with the seasons."""
    sample = np.concatenate(samples, axis=1)
    batch, rows, _ = sample.shape
    return sample[:, np.random.default_rng(rows).permutation(rows)[: _most_sample_rows(batch)]]


def _most_sample_rows(batch: int) -> int:
    return SAMPLE_ROWS if batch == 1 else BATCH_SAMPLE_ROWS


def usual_spread(x: Array) -> Array:
    """Of each column of (designs, rows, features), by two measures that no fill value moves."""
    xp = backend_of(x).xp
    ordered = xp.sort(xp.where(xp.isfinite(x), x, xp.inf).mT, axis=-1)
    spread = xp.maximum(_deviation_of_distinct(ordered), _swing(ordered))
    return xp.where(xp.isfinite(spread), spread, 0.0)[..., 0]


def _deviation_of_distinct(ordered: Array) -> Array:
    """The median absolute deviation, with each value counted once however many rows hold it."""
    xp = backend_of(ordered).xp
    is_new = xp.concat([ordered[..., :1] > -xp.inf, ordered[..., 1:] > ordered[..., :-1]], axis=-1)
    is_new = is_new & xp.isfinite(ordered)
    count = xp.sum(is_new, axis=-1, keepdims=True)

    def median(values: Array) -> Array:
        distinct = xp.sort(xp.where(is_new, values, xp.inf), axis=-1)
        return xp.take_along_axis(distinct, xp.maximum(count - 1, 0) // 2, axis=-1)

    return xp.where(count >= FEWEST_VALUES, median(xp.abs(ordered - median(ordered))), 0.0)


def _swing(ordered: Array) -> Array:
    """How far a column goes to both sides alike, or 0. The sine of quarters is only -1, 1 and
    noise, so its distinct values are nearly all noise."""
    xp = backend_of(ordered).xp
    last = xp.maximum(xp.sum(xp.isfinite(ordered), axis=-1, keepdims=True) - 1, 0)
    low, middle, high = (xp.take_along_axis(ordered, last * n // 8, axis=-1) for n in (1, 4, 7))
    swing = xp.minimum(high - middle, middle - low)
    other = xp.maximum(high - middle, middle - low)
    return xp.where((other < 2 * swing) & (swing < LARGEST_SWING), swing, 0.0)
