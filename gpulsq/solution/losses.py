"""Iteratively reweighted least squares, as scalar functions that arrays and all kernels share.

A round takes the residuals of the last fit, their scale and the weights that these give, and fits
again. Residuals here are absolute, and already times the root of the row's own weight.
"""

from math import sqrt
from typing import Any, NamedTuple

from ..inputs.losses import BISQUARE, CLIP, HUBER, Loss
from ..libraries import Array
from ..numerics.scalar import NAN, where
from .records import Solution

UPPER_QUARTILE = 0.6744897501960817  # of the normal distribution
SETTLED = 1e-7  # of the scale: how far the fitted values may still move
RESIDUAL_ROUNDING = 2.0**-47  # of the values that a residual is the difference of
FLOOR_ROUNDINGS, SMALLEST_SCALE = 4, 1e-300
MOST_SCALES = 1e140  # a residual beyond so many is rejected under any loss; its square is finite
STEADY_SCALE = 0.99  # of the last round's: a scale that falls faster is heading for an exact fit
SWAMPING, SWAMPED_SHARE = 16, 0.25
SAME_SCALE = 1e-9  # a clip whose scale comes back so nearly is going round in a cycle
FAR = 1e300  # stands for the residual of a row that does not count


class Reweighting(NamedTuple):
    loss: Loss
    max_iter: int
    rounding: float  # the unit roundoff of y


class Outliers(NamedTuple):
    """What the rounds add to a solution, each (designs, 1)."""

    scale: Array
    iterations: Array
    noise: Array  # what stands for sigma in the errors, or NaN; for a clip, a factor of sigma
    is_settled: Array  # 1 or 0


class Reweighted(NamedTuple):
    solution: Solution  # of the last weighted fit
    outliers: Outliers

    @property
    def status(self) -> Array:
        return self.solution.status

    @property
    def designs(self) -> Any:
        return self.solution.designs


def loss_weight(kind: int, c: Any, size: Any) -> Any:
    """For a residual of this `size` in scales."""
    if kind == HUBER:
        return where(size < MOST_SCALES, c / max(size, c), 0.0)
    if kind == BISQUARE:
        share = where(size < c, size * (1.0 / c), 1.0)
        rest = 1.0 - share * share
        return rest * rest
    return where(size <= c, size * 0.0 + 1.0, 0.0)


def loss_curvature(kind: int, c: Any, size: Any) -> Any:
    """The second derivative of the loss."""
    if kind == BISQUARE:
        share = where(size < c, size * (1.0 / c), 1.0)
        rest = 1.0 - share * share
        return rest * (rest * 5.0 - 4.0)
    return where(size <= c, size * 0.0 + 1.0, 0.0)


def in_scales(residual: Any, reciprocal_scale: Any) -> Any:
    return min(residual * reciprocal_scale, MOST_SCALES)


def is_swamped(y: Any, shift: Any) -> Any:
    """Whether subtracting `shift` rounds digits of `y` away. If that holds for a SWAMPED_SHARE of
    the rows, the shift comes from an outlier, and a kernel that keeps it must use 0 instead."""
    return abs(y) * SWAMPING < abs(shift)


def movement(new: Any, old: Any, magnitude: Any) -> Any:
    """How far a fitted value has moved, beyond what rounding explains."""
    return abs(new - old) - magnitude * RESIDUAL_ROUNDING


def typical_parts(y: Any, fitted: Any, root: Any) -> tuple[Any, Any]:
    """What a row adds to two sums, whose ratio is the typical size of weighted y. It takes the
    smaller of y and its fitted value, so that no outlier raises it; nor does a heavy row."""
    lightness = where(root > 0.0, 1.0 / root, 0.0)
    return min(abs(y), abs(fitted)) * lightness, lightness


def smallest_scale(rounding: Any, typical: Any, least: Any) -> Any:
    """The rounding of y. Where most of y is 0, it comes from the `least` value that is not, but
    from no more than 1, since that value may be an outlier."""
    of_zeros = where(least < FAR, where(least < 1.0, least, 1.0), 0.0) * 2.0**-53
    return (typical * rounding + of_zeros) * FLOOR_ROUNDINGS + SMALLEST_SCALE


def judge_round(
    kind: int, median: Any, floor: Any, moved: Any, last: Any, marked: Any, frozen: Any
) -> tuple[Any, Any, Any]:
    """The scale; 1 if the problem has settled, else 0; and the new `frozen`.

    It is given three earlier scales: that of the `last` round, that of the last round which
    `is_marked`, and the one that is `frozen` for all later rounds, or 0.
    """
    scale = median * (1.0 / UPPER_QUARTILE)
    scale = where(frozen > 0.0, frozen, where(scale > floor, scale, floor))
    is_steady = (scale >= last * STEADY_SCALE) | (scale <= floor)
    is_settled = where((moved <= scale * SETTLED + floor) & is_steady, scale * 0.0 + 1.0, 0.0)
    if kind == CLIP:  # at a fixed scale, each round lowers the loss, and so they must end
        frozen = where(abs(scale - marked) <= scale * SAME_SCALE, scale, frozen)
    return scale, is_settled, frozen


def is_marked(iteration: Any) -> Any:
    """Rounds 0, 1, 2, 4, 8, ...: Brent's way to find a cycle of any length."""
    return (iteration & (iteration - 1)) == 0


def noise_of(
    kind: int,
    scale: Any,
    floor: Any,
    rows: Any,
    rank: Any,
    pulls: Any,
    curvatures: Any,
    squares: Any,
) -> Any:
    """Huber's first correction (H1), from sums over the rows: of the squared first derivative of
    the loss, of its second, and of that squared. NaN if most rows fit exactly."""
    noise = scale * 0.0 + 1.0
    if kind != CLIP:
        mean = curvatures / rows
        correction = 1.0 + rank / rows * (squares / rows / (mean * mean) - 1.0)
        noise = where(mean > 0.0, correction * scale * sqrt(pulls / (rows - rank)) / mean, NAN)
    return where((scale > floor) & (rows > rank), noise, NAN)
