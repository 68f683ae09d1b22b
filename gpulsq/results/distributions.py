"""Tails and quantiles of Student's t and of F, on the device that holds the statistic.

A `dof` of None means a known variance: the normal distribution, and chi-squared over its degrees of
freedom.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ..libraries import Array, Backend, any_traced, backend_of, to_host
from ..libraries.threads import in_parallel


def t_tails(statistic: Array, dof: Array | None) -> Array:
    """P(|T| > |statistic|)"""
    backend = backend_of(statistic)
    if backend.special is not None:
        return f_tail(statistic * statistic, 1, dof)
    below = -backend.xp.abs(statistic)
    return 2 * (_by_scipy("ndtr", below) if dof is None else _by_scipy("stdtr", dof, below))


def f_tail(statistic: Array, constraints: int, dof: Array | None) -> Array:
    """P(F > statistic)"""
    backend = backend_of(statistic)
    if backend.special is not None:
        return _f_tail_on(backend, constraints)(statistic, dof)
    if dof is None:
        return _by_scipy("chdtrc", constraints, constraints * statistic)
    return _by_scipy("fdtrc", constraints, dof, statistic)


def chi2_tail(statistic: Array, dof: Array) -> Array:
    """P(chi-squared > statistic)"""
    if (special := backend_of(statistic).special) is not None:
        return special.gammaincc(dof / 2, statistic / 2)
    return _by_scipy("chdtrc", dof, statistic)


def t_quantile(tails: float, dof: Array) -> Array:
    """The t that leaves `tails` in both tails together."""
    backend = backend_of(dof)
    xp = backend.xp
    if any_traced(dof):  # by bisection of its logarithm

        def halve(step: Any, log_t: Array) -> Array:
            beyond = t_tails(xp.exp(log_t), dof) > tails
            return log_t + xp.where(beyond, 16.0, -16.0) * 0.5**step

        return xp.exp(backend.loop(6 + xp.finfo(dof.dtype).nmant, halve, 0 * dof))
    # A batch has few distinct degrees of freedom, and only those travel to the host.
    distinct, inverse = xp.unique_inverse(xp.reshape(dof, (-1,)))
    return xp.reshape(xp.take(-_by_scipy("stdtrit", distinct, tails / 2), inverse), dof.shape)


def _by_scipy(name: str, *arguments: Any) -> Array:
    """A function of `scipy.special`, on all cores, as the kind of array among its arguments."""
    from scipy import special

    backend = backend_of(next(each for each in arguments if hasattr(each, "shape")))
    arrays = np.broadcast_arrays(*map(to_host, arguments))
    flat = [array.ravel() for array in arrays]
    result = np.empty(arrays[0].size)

    def fill(start: int, stop: int) -> None:
        getattr(special, name)(*(array[start:stop] for array in flat), out=result[start:stop])

    in_parallel(fill, result.size, 1 << 14)
    return backend.from_host(result.reshape(arrays[0].shape))


@cache
def _f_tail_on(backend: Backend, constraints: int) -> Callable[[Array, Array | None], Array]:
    return backend.compiled(partial(_f_tail_by_beta, backend.xp, backend.special, constraints))


def _f_tail_by_beta(xp: Any, special: Any, constraints: int, statistic: Array, dof: Array) -> Array:
    """For libraries that have only the incomplete beta and gamma functions."""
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
