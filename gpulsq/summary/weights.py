"""What a row counts for. Scalar functions, shared by the array engine and all kernels."""

from math import sqrt
from typing import Any

from ..numerics.scalar import NAN, is_finite, where

# The entries of the row counts: usable rows, rows of nonzero weight (usable or not), and the sum of
# the logarithms of the usable rows' weights.
USABLE, PRESENT, LOG_WEIGHT, ROW_COUNTS = range(4)


def weigh_row(
    inside: Any, complete: Any, weight: Any, is_sigma: bool, drop: bool
) -> tuple[Any, Any, Any, Any]:
    """(root of the weight, usable, present, `weight` with 1 for a gap); the middle two are 0 or 1.

    `inside` is 0 for a row that only pads a block, and `complete` also for one with a gap in X or
    y. An invalid weight or sigma gives a root of NaN, and so shows up in the sums.
    """
    is_nonzero = weight != 0.0
    present = where(is_nonzero, inside, 0.0)
    if drop:
        complete = where(weight == weight, complete, 0.0)
        weight = where(weight == weight, weight, 1.0)
    if is_sigma:
        root = complete * where((weight > 0.0) & is_finite(weight), 1.0 / weight, NAN)
    else:  # the root of 0 has no derivative, so it is never taken
        root = where(is_nonzero, complete, 0.0) * sqrt(where(is_nonzero, weight, 1.0))
    return root, where(root > 0.0, complete, 0.0), present, weight


def refined_root(root: Any, weight: Any, is_sigma: bool) -> Any:
    """The `root` of `weigh_row` to twice the digits, from the weight in double-double."""
    refined = type(weight)(1.0, 0.0) / weight if is_sigma else weight.refine_root(root)
    return where(root > 0.0, refined, root)


def weight_power(is_sigma: bool) -> float:
    """A row's weight is this power of the number that was passed for it."""
    return -2.0 if is_sigma else 1.0
