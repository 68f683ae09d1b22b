"""Scaling by powers of two, which is exact and so costs no digit."""

import numpy as np

from ..libraries import Array, backend_of
from ..libraries.backend import exponent_limit
from .double_double import Number
from .scalar import LARGEST, SMALLEST
from .trees import tree_map


def exponent_of(magnitude: Array) -> Array:
    """The exponent of a power of two that is at least `magnitude`; 0 for 0, infinity and NaN."""
    xp = backend_of(magnitude).xp
    usable = (magnitude > 0) & xp.isfinite(magnitude)
    exponent = xp.ceil(xp.log2(xp.where(usable, magnitude, 1.0)))
    limit = exponent_limit(magnitude.dtype == xp.float32)
    return xp.astype(xp.clip(exponent, -limit, limit), xp.int32)


def power_of_two(exponent: Array) -> Array:
    """Exact, and clipped to the range of normal floats."""
    return backend_of(exponent).power_of_two(exponent)


def exactly_times(value: Number, factor: Array) -> Number:
    """Multiply by zeros or powers of two."""
    return tree_map(lambda part: part * factor, value)


def times_power_of_two(value: Number, exponent: Array) -> Number:
    return tree_map(lambda part: backend_of(exponent).ldexp(part, exponent), value)


def norm_of(vectors: Array) -> Array:
    """Euclidean norms along the last axis, free of overflow and underflow."""
    xp = backend_of(vectors).xp
    if xp is np and vectors.size:  # where a look costs nothing, most need no scaling
        squares = np.einsum("...i,...i->...", vectors, vectors)
        if np.fmin.reduce(squares, None) > SMALLEST and np.fmax.reduce(squares, None) < LARGEST:
            return np.sqrt(squares)
    exponent = exponent_of(xp.sum(xp.abs(vectors), axis=-1))
    scaled = vectors * power_of_two(-exponent)[..., None]
    squares = xp.vecdot(scaled, scaled)
    # The root of zero has no derivative, so it is never taken.
    root = xp.where(squares == 0, 0.0, xp.sqrt(xp.where(squares == 0, 1.0, squares)))
    return root * power_of_two(exponent)
