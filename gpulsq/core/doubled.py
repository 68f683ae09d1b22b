"""Double-double arithmetic: a value is the unevaluated sum of two floats, about 32 digits.

The steps use operators only, so arrays, CPU vectors and CUDA scalars all share them. They rely on
each operation being rounded by itself: keep them away from fast-math, contraction and `jax.jit`.
"""

from collections.abc import Callable
from typing import Any, Self

Pair = tuple[Any, Any]


def two_sum(a: Any, b: Any) -> Pair:
    """`a + b` and its rounding error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def renormalise(high: Any, low: Any) -> Pair:
    """`two_sum` for `|high| >= |low|`."""
    total = high + low
    return total, low - (total - high)


def add(a_high: Any, a_low: Any, b_high: Any, b_low: Any) -> Pair:
    total, error = two_sum(a_high, b_high)
    return renormalise(total, error + (a_low + b_low))


def two_product(a: Any, b: Any) -> Pair:
    """`a * b` and its rounding error, for hardware or libraries without a fused multiply-add."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(a: Any) -> Pair:
    spread = 134217729.0 * a  # 2**27 + 1
    high = spread - (spread - a)
    return high, a - high


class Doubled:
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
        return self.each(lambda part: part.mT)

    def each(self, function: Callable[[Any], Any]) -> Self:
        """Apply to both parts a function that moves values or scales them exactly."""
        return type(self)(function(self.high), function(self.low))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.high[index], self.low[index])

    def __neg__(self) -> Self:
        return type(self)(-self.high, -self.low)

    def __add__(self, other: Any) -> Self:
        if isinstance(other, Doubled):
            return type(self)(*add(self.high, self.low, other.high, other.low))
        total, error = two_sum(self.high, other)
        return type(self)(*renormalise(total, error + self.low))

    def __sub__(self, other: Any) -> Self:
        return self + -other

    def __mul__(self, other: Any) -> Self:
        if isinstance(other, Doubled):
            product, error = self.two_product(self.high, other.high)
            error = error + (self.high * other.low + self.low * other.high)
        else:
            product, error = self.two_product(self.high, other)
            error = error + self.low * other
        return type(self)(*renormalise(product, error))

    def __truediv__(self, other: Any) -> Self:
        if not isinstance(other, Doubled):
            other = type(self)(other, other * 0.0)
        quotient = self.high / other.high
        remainder = self - other * quotient
        return type(self)(*renormalise(quotient, remainder.high / other.high))

    def refine_root(self, root: Any) -> Self:
        """The square root, given the plain square root of the high part."""
        remainder = self - type(self)(*self.two_product(root, root))
        # The tiny term keeps the root of zero from being 0 / 0.
        return type(self)(*renormalise(root, remainder.high / (root * 2.0 + 1e-300)))
