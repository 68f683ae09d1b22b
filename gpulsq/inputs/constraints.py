"""Bounds on the coefficients, and on their sum."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..libraries import to_host
from .arrays import plain_array
from .axes import axes_of


class Limits(NamedTuple):
    """One side of the bounds as it was given."""

    values: tuple[float, ...] | float
    labels: tuple[str, ...] = ()  # of a pandas series


class Constraints(NamedTuple):
    lower: tuple[float, ...]  # by term, without the intercept
    upper: tuple[float, ...]
    total: float | None


def limits_of(bounds: Any) -> tuple[Limits, Limits]:
    if isinstance(bounds, str) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError("bounds must be (lower, upper), each a number or one for each term.")
    lower, upper = map(_side, bounds, ("lower", "upper"))
    return lower, upper


def total_of(sum_to: Any) -> float:
    value = np.asarray(to_host(plain_array(sum_to, "sum_to")))
    if value.ndim or value.dtype.kind not in "fiu" or not np.isfinite(value):
        raise ValueError(f"sum_to must be one finite number, not {sum_to!r}.")
    return float(value)


def constraints_for(
    bounds: tuple[Limits, Limits] | None, total: float | None, terms: Sequence[str]
) -> Constraints:
    """For the terms of these names. Constraints that nothing satisfies are refused."""
    lower, upper = (_by_term(side, terms) for side in bounds or map(Limits, (-math.inf, math.inf)))
    for name, low, high in zip(terms, lower, upper, strict=True):
        if low > high or low == math.inf or high == -math.inf:
            raise ValueError(f"No value of {name!r} lies within its bounds, {low:g} to {high:g}.")
    if total is not None:
        least, most = (math.fsum(np.clip(side, -1e300, 1e300)) for side in (lower, upper))
        slack = 2.0**-52 * sum(abs(end) for end in (*lower, *upper) if math.isfinite(end))
        slack = min(slack, 2.0**-50 * len(terms) * abs(total))  # for ten bounds of 0.1, say
        if not least - slack <= total <= most + slack:
            raise ValueError(
                f"sum_to={total:g} cannot be met: within the bounds, the coefficients add up to "
                f"between {least:g} and {most:g}."
            )
    return Constraints(lower, upper, total)


def _side(values: Any, name: str) -> Limits:
    if isinstance(values, Limits):
        return values
    array = np.asarray(to_host(plain_array(values, "bounds")))
    if array.ndim > 1 or array.dtype.kind not in "fiu" or np.isnan(array).any():
        raise ValueError(
            f"The {name} side of bounds must be a number or one for each term, with numpy.inf "
            f"where there is no bound, not {values!r}."
        )
    index = axes[0].index if (axes := axes_of(values)) else None
    labels = () if index is None else tuple(map(str, index))
    return Limits(tuple(map(float, array)) if array.ndim else float(array), labels)


def _by_term(side: Limits, terms: Sequence[str]) -> tuple[float, ...]:
    if isinstance(side.values, float):
        return (side.values,) * len(terms)
    if len(side.values) != len(terms):
        raise ValueError(
            f"bounds has {len(side.values)} entries on one side, but the model has {len(terms)} "
            "terms. The intercept takes none."
        )
    if sorted(side.labels) == sorted(terms):
        return tuple(side.values[side.labels.index(name)] for name in terms)
    is_by_name = all(_are_names(own) for own in (side.labels, terms))
    if is_by_name or set(side.labels) & set(terms):
        raise ValueError(
            f"bounds is labelled {list(side.labels)}, but the terms are {list(terms)}."
        )
    return side.values


def _are_names(labels: Sequence[str]) -> bool:
    """And not only positions, such as 0, 1 or x0, x1."""
    return not all(label.removeprefix("x").isdigit() for label in labels)
