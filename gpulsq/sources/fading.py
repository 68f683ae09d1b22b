"""Weights that halve with each half-life of a row's age."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..inputs.convert import numbers_of, stored
from ..inputs.data import Data
from ..kernels.engine import Engine
from ..libraries import NUMPY, Array, Backend, to_host
from ..libraries.lazy import cached_property
from ..numerics.double_double import rounded
from ..numerics.indexing import slices
from ..numerics.recurrences import add_up_fading
from ..summary.gram import Sums
from ..summary.weights import weight_power
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .groups import Groups
from .window_bounds import Bounds

# An older row is outside the window. Its weight of 1e-77 is still far from underflow.
OLDEST_HALF_LIVES = 256


class Fading:
    def __init__(self, times: np.ndarray | None, halflife: float) -> None:
        """The `times` are by position, or None if they are the positions themselves."""
        self.times, self.halflife = times, halflife

    def factor(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """What a row at the `earlier` position has faded to by the `later`; never above 1."""
        ages = later - earlier if self.times is None else self.times[later] - self.times[earlier]
        return self._after(ages)

    @cached_property
    def steps(self) -> np.ndarray:
        """The factor from the position before each; a single one if all are the same."""
        if (times := self.times) is None:
            return self._after(np.ones(1))

        def of_positions(cut: slice) -> np.ndarray:
            return self._after(np.diff(times[cut], prepend=times[max(cut.start - 1, 0)]))

        return NUMPY.join(of_positions, slices(len(times), 1 << 16), 0)

    def _after(self, ages: np.ndarray) -> np.ndarray:
        return np.exp(np.maximum(ages, 0) * (-math.log(2) / self.halflife))


def faded(data: Data, factors: np.ndarray, backend: Backend) -> Data:
    """With the weights times `factors`, of shape (batch, rows)."""
    factors = backend.from_host(factors[..., None] ** -0.5 if data.is_sigma else factors[..., None])
    if data.weights is None:
        return data._replace(weights=factors)
    return data._replace(weights=rounded(numbers_of(data.weights, backend)) * factors)


@dataclass(frozen=True)
class FadingWindows(Groups):
    """Windows that are read one by one. The kernels would not see their weights."""

    fading: Fading = field(kw_only=True)

    def _segment_data(self, backend: Backend, positions: np.ndarray) -> Data:
        assert self.segments is not None
        factors = self.fading.factor(positions, self.segments.stop[self.sets, None] - 1)
        return faded(super()._segment_data(backend, positions), factors, backend)

    def sums(self, engine: Engine, terms: Terms, scaling: Scaling, extended: bool) -> Sums:
        return super().sums(engine._replace(kernels=None), terms, scaling, extended)


class FadedCounts(NamedTuple):
    """For each window, sums over the factors `d` of its usable rows."""

    sums: Array
    squares: Array
    log_weights: Array | None  # of `d` times the logarithm of the row's own weight

    @property
    def scale(self) -> Array:
        """What makes `d` add up to the effective number of rows, `sum(d)**2 / sum(d**2)`."""
        return self.sums / self.squares


def faded_counts(
    table: Groups, fading: Fading, bounds: Bounds | None, engine: Engine
) -> FadedCounts:
    """As (positions, targets or 1). Without `bounds`, windows reach back to their group's start."""
    usable, logs = _usable_and_logs(table, engine.backend)
    edges, rows = np.append(table.segments.start, len(usable)), len(usable)
    steps, add_up = np.broadcast_to(fading.steps, rows), engine.compiled(add_up_fading)
    if bounds is not None:
        starts = bounds.start_of(ends := np.arange(rows))
        is_first = np.isin(starts, edges, kind="table")
        gone = np.where(is_first, 0.0, fading.factor(starts - 1, ends))[:, None]

    def total(values: np.ndarray, power: int) -> np.ndarray:
        add_up(steps, power, edges, sums := values.astype(float))
        # It is safe to subtract, as each row that goes weighs less than those that stay.
        return sums if bounds is None else sums - gone**power * sums[starts - 1]

    jobs = [(usable, 1), (usable, 2), *((own, 1) for own in logs)]
    return FadedCounts(*[*NUMPY.map(lambda job: total(*job), jobs), None][:3])


def _usable_and_logs(table: Groups, backend: Backend) -> tuple[np.ndarray, list[np.ndarray]]:
    """By position and target: whether a row counts and, if there are weights, its logarithm."""
    data, xp = table.data, backend.xp
    usable, logs = np.ones((data.y.shape[1], 1), bool), []
    if data.drop:
        for part in (*data.x, data.y):
            gaps = xp.isnan(rounded(numbers_of(stored(part), backend)))[0, ...]
            usable = usable & ~to_host(gaps if part is data.y else xp.any(gaps, axis=1)[:, None])
    if data.weights is not None:
        weights = to_host(rounded(numbers_of(data.weights, backend)))[0]
        usable = usable & (weights > 0)
        logs = [np.log(np.where(usable, weights, 1.0)) * weight_power(data.is_sigma)]
    if table.order is not None and data.is_weighted:
        usable, *logs = (part[to_host(table.order)] for part in (usable, *logs))
    return usable, logs
