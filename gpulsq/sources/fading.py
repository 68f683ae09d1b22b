"""Weights that halve with each half-life of a row's age."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..inputs.convert import numbers_of, stored
from ..inputs.data import Data
from ..kernels.engine import Engine
from ..libraries import Array, Backend, to_host
from ..numerics.double_double import rounded
from ..numerics.recurrences import add_up_fading
from ..summary.gram import Sums
from ..summary.weights import weight_power
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .groups import Groups
from .window_bounds import Bounds

# An older row is outside the window. Its weight of 1e-77 is still far from underflow.
OLDEST_HALF_LIVES = 256


class Fading(NamedTuple):
    times: np.ndarray | None  # by position; None if they are the positions themselves
    halflife: float

    def factor(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """What a row at the `earlier` position has faded to by the `later`; never above 1."""
        ages = later - earlier if self.times is None else self.times[later] - self.times[earlier]
        return self._after(ages)

    def steps(self) -> np.ndarray:
        """The factor from the position before each; a single one if all are the same."""
        return self._after(np.ones(1) if self.times is None else np.diff(self.times, prepend=0))

    def _after(self, ages: np.ndarray) -> np.ndarray:
        halvings = ages / -self.halflife
        return np.exp2(np.minimum(halvings, 0.0, out=halvings), out=halvings)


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
        factors = self.fading.factor(positions, self.segments.stop[self.sets, None] - 1)
        return faded(super()._segment_data(backend, positions), factors, backend)

    def sums(self, engine: Engine, terms: Terms, scaling: Scaling, extended: bool) -> Sums:
        return super().sums(engine._replace(kernels=None), terms, scaling, extended)


class FadedCounts(NamedTuple):
    """For each window, from the factors `d` of its usable rows."""

    rows: Array  # sum(d)**2 / sum(d**2)
    scale: Array  # what makes `d` add up to that
    log_weight: Array  # the sum of the logarithms of the rows' own weights, each times scaled `d`


def faded_counts(
    table: Groups, fading: Fading, bounds: Bounds | None, engine: Engine
) -> FadedCounts:
    """As (positions, targets or 1). Without `bounds`, windows reach back to their group's start."""
    usable, logs = _usable_and_logs(table, engine.backend)
    count, groups = usable.shape[1], table.segments
    fade = np.array(np.broadcast_to(fading.steps(), len(usable)))
    fade[groups.start[groups.lengths > 0]] = 0.0
    sums, squares = np.concatenate([usable, *logs], axis=1, dtype=float), usable.astype(float)
    engine.compiled(add_up_fading)(fade, sums, squares)
    if bounds is not None:  # safe to subtract, as the rows that go weigh less than those that stay
        ends = np.arange(len(usable))
        starts = bounds.start_of(ends)
        gone = (fade[starts] * fading.factor(starts, ends))[:, None]
        sums -= gone * sums[starts - 1]
        squares -= gone * gone * squares[starts - 1]
    scale = sums[:, :count] / squares
    log_weight = sums[:, count:] * scale if logs else np.zeros((len(usable), 1))
    return FadedCounts(sums[:, :count] * scale, scale, log_weight)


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
