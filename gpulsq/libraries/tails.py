"""The F distribution's tail for libraries that have only the incomplete beta and gamma."""

from typing import Any

from .base import Array


def f_tail(xp: Any, special: Any, statistic: Array, constraints: int, dof: Array) -> Array:
    """P(F > statistic); `dof` None means chi-squared over its degrees of freedom."""
    total = constraints * statistic
    if dof is None:
        return special.gammaincc(constraints / 2, total / 2)
    # Each form is used where its argument is far from 1, so that no digit is lost to 1 - x.
    far = special.betainc(dof / 2, constraints / 2, dof / (dof + total))
    near = 1 - special.betainc(constraints / 2, dof / 2, total / (dof + total))
    tail = xp.where((near > 0.01) & (total < dof), near, far)
    many = dof > (200 if tail.dtype == xp.float32 else 20_000) * max(1, constraints // 8)
    return xp.where(many, _for_many_rows(xp, special, total, constraints / 2, dof), tail)


def _for_many_rows(xp: Any, special: Any, total: Array, half: float, dof: Array) -> Array:
    """The incomplete beta loses digits as `dof` grows, while its series in gamma tails gains.

    In z = log(1 + total / dof) the density is a gamma's times (sinh(z/2) / (z/2))**(half - 1).
    """
    rate = (dof + half - 1) / 2
    point = rate * xp.log1p(total / dof)
    second = (half - 1) / 24 * half * (half + 1) / rate**2
    fourth = second * (5 * half - 7) / 240 * (half + 2) * (half + 3) / rate**2
    first, *higher = (special.gammaincc(half + power, point) for power in (0, 2, 4))
    return (first + second * higher[0] + fourth * higher[1]) / (1 + second + fourth)
