"""Double-double arithmetic: a value is the unevaluated sum of two floats, about 32 digits.

The steps use operators only, so arrays, CPU vectors and CUDA scalars all share them. They rely on
each operation being rounded by itself: keep them away from fast-math, contraction and `jax.jit`.
"""

from collections.abc import Callable
from typing import Any, Self, TypeAlias

from ..libraries import Array, Backend, backend_of

Pair = tuple[Any, Any]


def two_sum(a: Any, b: Any) -> Pair:
    """`a + b` and its rounding error (Knuth's TwoSum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def renormalise(high: Any, low: Any) -> Pair:
    """`two_sum` for `|high| >= |low|` (Dekker's FastTwoSum)."""
    total = high + low
    return total, low - (total - high)


def add(a_high: Any, a_low: Any, b_high: Any, b_low: Any) -> Pair:
    total, error = two_sum(a_high, b_high)
    return renormalise(total, error + (a_low + b_low))


def two_product(a: Any, b: Any) -> Pair:
    """`a * b` and its rounding error, without a fused multiply-add (Dekker's product)."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(a: Any) -> Pair:
    """Two floats of 26 bits that add up to `a` (Veltkamp's splitting)."""
    spread = 134217729.0 * a  # 2**27 + 1
    high = spread - (spread - a)
    return high, a - high


class DoubleDouble:
    """Double-double values with arithmetic operators. Keep it left of a plain operand."""

    __slots__ = ("high", "low")
    __array_ufunc__ = None
    two_product = staticmethod(two_product)

    def __init__(self, high: Any, low: Any) -> None:
        self.high = high
        self.low = low

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    @property
    def mT(self) -> Self:
        return self.map_parts(lambda part: part.mT)

    def map_parts(self, function: Callable[[Any], Any]) -> Self:
        """Apply to both parts a function that moves values or scales them exactly."""
        return type(self)(function(self.high), function(self.low))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.high[index], self.low[index])

    def __neg__(self) -> Self:
        return type(self)(-self.high, -self.low)

    def __add__(self, other: Any) -> Self:
        if isinstance(other, DoubleDouble):
            return type(self)(*add(self.high, self.low, other.high, other.low))
        total, error = two_sum(self.high, other)
        return type(self)(*renormalise(total, error + self.low))

    def __sub__(self, other: Any) -> Self:
        return self + -other

    def __mul__(self, other: Any) -> Self:
        if isinstance(other, DoubleDouble):
            product, error = self.two_product(self.high, other.high)
            error = error + (self.high * other.low + self.low * other.high)
        else:
            product, error = self.two_product(self.high, other)
            error = error + self.low * other
        return type(self)(*renormalise(product, error))

    def __truediv__(self, other: Any) -> Self:
        """Long division: the plain quotient, then that of what it leaves."""
        if not isinstance(other, DoubleDouble):
            other = type(self)(other, other * 0.0)
        quotient = self.high / other.high
        remainder = self - other * quotient
        return type(self)(*renormalise(quotient, remainder.high / other.high))

    def refine_root(self, root: Any) -> Self:
        """The square root, by one Newton step from the plain square root of the high part."""
        remainder = self - type(self)(*self.two_product(root, root))
        # The tiny term keeps the root of zero from being 0 / 0.
        return type(self)(*renormalise(root, remainder.high / (root * 2.0 + 1e-300)))


Number: TypeAlias = Any  # an Array or a DoubleDouble of arrays


def rounded(value: Number) -> Array:
    return value.high if isinstance(value, DoubleDouble) else value


def backend_for(value: Number) -> Backend:
    return backend_of(rounded(value))


def as_double_double(value: Number) -> DoubleDouble:
    if isinstance(value, DoubleDouble):
        return value
    return DoubleDouble(value, backend_of(value).xp.zeros_like(value))
