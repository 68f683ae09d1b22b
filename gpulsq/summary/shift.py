"""The last step of choosing a shift. A scalar function, shared by all engines."""

from typing import Any

from ..numerics.scalar import where


def snapped(mean: Any, value: Any) -> Any:
    """A column's `mean`, or one `value` of it if only rounding tells them apart. A constant column
    then becomes exactly 0."""
    return where(abs(mean - value) < abs(value) * 1e-13, value, mean)
