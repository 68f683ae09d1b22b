"""The scores of a row, whose Gram matrix is the meat of HC0 to HC3. See covariance/."""

from math import sqrt
from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import NAN, accumulator, where
from ...solution.accept import LEVERAGE_MARGIN, MARGIN_GROWTH


def turn_into_scores(
    size: int,
    row: Any,
    stride: int,
    factor: Any,
    dependent: Any,
    internal: Any,
    norm: Any,
    leverage_power: Any,
) -> None:
    """Replace a row's terms by their whitened values times its residual over the `norm` of all.

    The terms stand `stride` apart, and the target after them. That `leverage_power` of one minus
    the leverage divides the residual.
    """
    residual = accumulator(row[size * stride])
    for term in range(size):
        residual -= row[term * stride] * internal[term]
    rest = accumulator(norm * 0.0 + 1.0)  # one minus the leverage
    cancelled = accumulator(norm * 0.0)  # squared
    for term in range(size - 1, -1, -1):  # each needs only the terms before it
        start, total = row_start(term), accumulator(0.0)
        for earlier in range(term + 1):
            total += factor[start + earlier] * row[earlier * stride]
        whitened = where(dependent[term] != 0, 0.0, total)
        if leverage_power:
            own = where(dependent[term] != 0, 0.0, factor[start + term] * row[term * stride])
            cancelled += own * own
        row[term * stride] = whitened
        rest -= whitened * whitened
    divisor = where(norm > 0.0, norm, 1.0)
    if leverage_power:
        margin = LEVERAGE_MARGIN * (1.0 + MARGIN_GROWTH * sqrt(cancelled))
        left = where(rest > margin, rest, NAN)
        divisor = divisor * (left if leverage_power == 1 else sqrt(left))
    scale = residual / divisor
    for term in range(size):
        row[term * stride] *= scale
