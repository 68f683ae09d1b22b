"""A summary and some constraints in the form that the active set takes."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..inputs.constraints import Constraints
from ..kernels.scalar.active_set import FREE, LOWER, NO_BOUND, UPPER, Box, Quadratic
from ..libraries import Array, backend_of
from ..numerics.arithmetic import diagonal, select
from ..numerics.double_double import DoubleDouble, backend_for, rounded
from ..numerics.powers_of_two import exponent_of, power_of_two, times_power_of_two
from ..numerics.trees import concat
from ..solution import accept
from ..solution.task import Task
from ..summary.gram import Summary, Sums

BOLD_STEPS = 10
PIVOT_FLOORS = {False: 1e-11, True: 1e-28}  # in float64, and in double-double


class Units(NamedTuple):
    """What unscaled sums are still divided by, (designs, 1): each value, and each weighted norm."""

    value: Any = 1.0
    norm: Any = 1.0


def unscaled(summary: Summary) -> tuple[Sums, Units]:
    """Sums whose coefficients are in the caller's units, so that the bounds are exact. To stay in
    range, the features and the targets are all still divided by one power of two."""
    (gram, cross, squares, row_counts), (x, y, root) = summary.sums, summary.scaling.exponents()
    xp = backend_of(x).xp
    common = (xp.max(x, axis=1, keepdims=True) + xp.min(x, axis=1, keepdims=True)) // 2
    by_term, y = concat([xp.zeros_like(common), x - common], 1), y - common
    gram = times_power_of_two(gram, by_term[:, :, None] + by_term[:, None, :])
    cross = times_power_of_two(cross, by_term[:, :, None] + y[:, None, :])
    units = Units(power_of_two(common), power_of_two(common + root[:, None]))
    return Sums(gram, cross, times_power_of_two(squares, 2 * y), row_counts), units


def quadratic_of(task: Task, summary: Summary, units: Units) -> tuple[Quadratic, Array]:
    """Without the intercept and with the ridge; and which features are constant, or only noise.

    The sum's squared violation is added too. It is 0 wherever it matters, and makes a column
    independent if the sum alone determines its coefficient.
    """
    (scaling, (gram, cross, squares, row_counts), _), constraints = summary, task.constraints
    assert constraints is not None
    backend, size = backend_for(gram), task.terms.size - 1
    xp, weight_sum = backend.xp, gram[:, :1, 0]
    squared_norms = diagonal(rounded(gram))[:, 1:]
    y_squares = rounded(squares)
    offset = scaling.shift / units.value * float(task.terms.intercept)
    rounding = backend.from_host(task.rounding)
    noise = accept.squared_rounding(rounding, offset, rounded(weight_sum), squared_norms)
    if task.noise_floor is not None and (
        isinstance(gram, DoubleDouble) or task.noise_floor.batch == 1
    ):
        noise = (
            noise
            + rounded(weight_sum) * (task.noise_floor_by_design(row_counts) / units.value) ** 2
        )
    totals, y_totals = gram[:, 0, 1:], cross[:, 0, :]
    gram, cross = gram[:, 1:, 1:], cross[:, 1:, :].mT
    if task.terms.intercept:
        means = totals / weight_sum
        gram = gram - means[:, :, None] * totals[:, None, :]
        cross = cross - y_totals[..., None] * means[:, None, :]
        squares = squares - y_totals * (y_totals / weight_sum)
    is_empty = accept.is_negligible(squared_norms, noise)
    if task.ridge is not None:
        is_empty = xp.zeros_like(is_empty)
        ridge = task.ridge / units.norm / units.norm + xp.zeros_like(offset[:, :1])
        gram = gram + ridge[..., None] * xp.eye(size, dtype=offset.dtype)
        squared_norms = squared_norms + ridge
        noise = xp.zeros_like(noise)
    gram = select(~(is_empty[:, :, None] | is_empty[:, None, :]), gram)
    cross = select(~is_empty[:, None, :], cross)
    squared_norms = xp.where(is_empty, 0.0, squared_norms)
    input_noise = xp.sum(xp.where(is_empty, 0.0, noise / squared_norms), axis=-1)
    if constraints.total is not None:
        least = xp.min(xp.where(is_empty, xp.inf, squared_norms), axis=-1, keepdims=True)
        weight = power_of_two(exponent_of(least) - 1)
        gram, cross = gram + weight[..., None], cross + (weight * constraints.total)[..., None]
        violation = (squares * 0.0 + weight * constraints.total) * constraints.total
        squares, y_squares = squares + violation, y_squares + rounded(violation)
        squared_norms = squared_norms + weight
    floor = PIVOT_FLOORS[isinstance(gram, DoubleDouble)] + 4 * input_noise
    return Quadratic(
        gram, cross, squares, xp.sqrt(squared_norms), xp.sqrt(y_squares), floor
    ), is_empty


@lru_cache(maxsize=8)
def box_of(constraints: Constraints, error: float) -> Box:
    """It starts as near to 0 as it may, and then moves one variable after another to meet a sum."""
    lower, upper = (np.clip(side, -NO_BOUND, NO_BOUND) for side in constraints[:2])
    origin = np.zeros(len(lower)).clip(lower, upper)
    start = origin.copy()
    moved = 0
    total = constraints.total
    if total is not None:
        for at in range(len(start)):
            new = np.clip(start[at] + (total - math.fsum(start)), lower[at], upper[at])
            start[at], moved = new, at if new != start[at] else moved
    sides = np.where(start == lower, LOWER, np.where(start == upper, UPPER, FREE))
    if total is not None:
        sides[moved] = FREE
    return Box(
        size=len(start),
        lower=lower,
        upper=upper,
        origin=origin,
        start=start,
        start_side=sides,
        has_total=total is not None,
        total=total or 0.0,
        error=error,
        bold_steps=BOLD_STEPS,
        most_steps=BOLD_STEPS + 30 + 10 * len(start),
        most_free=len(start),
    )
