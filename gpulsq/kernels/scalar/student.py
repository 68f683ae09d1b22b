"""The two-sided tail of Student's t, as scalar logic with no branch and no open-ended loop.

The tail is the incomplete beta function I(x; a, 1/2), with a = dof / 2 and x = dof / (dof + t**2).
The first terms of its series in x raise `a` by `STEPS`. What is left then has a fast expansion in
incomplete gamma functions (Temme's, as in DiDonato and Morris's BGRAT).
"""

from math import erfc, exp, factorial, log1p, pi, sqrt
from typing import Any

from ...numerics.scalar import where

STEPS = 16
EXPANSION_TERMS = 7
HUGE_SQUARE = 1e300  # of t; from here on the tail counts as 0


def _expansion() -> tuple[float, ...]:
    """The coefficients of (sinh(z/2) / (z/2))**-0.5 in z**2, by Miller's rule for a power."""
    series = [1 / (factorial(2 * k + 1) * 4**k) for k in range(EXPANSION_TERMS)]
    power = [1.0]
    for n in range(1, EXPANSION_TERMS):
        power.append(sum((k / 2 - n) * series[k] * power[n - k] for k in range(1, n + 1)) / n)
    return tuple(power)


EXPANSION = _expansion()


def normal_tails(statistic: Any) -> Any:
    return erfc(abs(statistic) * sqrt(0.5))


def t_tails(statistic: Any, dof: Any) -> Any:
    """P(|T| > |statistic|)"""
    is_huge = statistic * statistic > HUGE_SQUARE
    square = where(is_huge, HUGE_SQUARE, statistic * statistic)
    a, x, z = dof * 0.5, dof / (dof + square), log1p(square / dof)
    rate = a + (STEPS - 0.25)

    # Gamma(m + 1/2, rate * z) / (sqrt(pi) * rate**m) for rising m, and the same at z = 0.
    partial, whole = erfc(sqrt(rate * z)), 1.0
    density, reciprocal = exp(-rate * z) * sqrt(rate * z / pi), 1.0 / rate
    remainder, norm = partial, 1.0
    for m in range(2 * EXPANSION_TERMS - 2):
        partial = (partial * (m + 0.5) + density) * reciprocal
        whole, density = whole * (m + 0.5) * reciprocal, density * z
        if m % 2:
            remainder = remainder + partial * EXPANSION[m // 2 + 1]
            norm = norm + whole * EXPANSION[m // 2 + 1]

    # Horner's rule, on the coefficients 1 / ((a + k) * Beta(a + k, 1/2)) times `norm`.
    coefficient, series = sqrt(rate / pi) / (a + STEPS), 0.0
    for k in range(STEPS - 1, -1, -1):
        coefficient = coefficient * (a + (k + 1.0)) / (a + (k + 0.5))
        series = series * x + coefficient
    leading = exp(-a * z) * sqrt(square / (dof + square))
    return where(is_huge, 0.0 * dof, (leading * series + remainder) / norm)
