"""Gaps that leave only the rounding noise of a design.

The sine of a whole number of years is about 1e-13, not 0. By itself such a column looks healthy in
small units, but the rest of the design shows what size it really has.
"""

import numpy as np

from ..libraries import NUMPY, Array, backend_of, to_host
from .data import Data, side_by_side
from .model import Model
from .numbers import power_of_two, rounded, slices, take
from .solution import Solution, Status

GRAIN = 1e-10  # of a column's spread over all the rows
SAMPLE_ROWS = 1024


def grain_of(data: Data) -> np.ndarray:
    """For each feature, the variation below which it counts as constant."""
    step = -(-data.y.shape[1] // SAMPLE_ROWS)
    x = rounded(side_by_side((part[:, ::step, :] for part in data.x), NUMPY))[0]

    def median(values: np.ndarray) -> np.ndarray:
        """One of the values, so that no outlier can inflate it."""
        return np.partition(values, (len(values) - 1) // 2, axis=0)[(len(values) - 1) // 2]

    return GRAIN * np.nan_to_num(median(np.abs(x - median(x))), posinf=0.0)


def within_grain(model: Model, solution: Solution, grain: np.ndarray) -> np.ndarray:
    """The designs in which what is new in some feature may be no more than the grain."""
    backend = backend_of(solution.designs.factor)
    xp, diagonal = backend.xp, model.packed_position[model.linear, model.linear]
    # Generous, since the grain of earlier features counts too; the careful solve decides.
    limits = backend.from_host(1e3 * grain)

    def suspect(cut: slice) -> Array:
        designs, targets = take(solution, cut)
        shares = take(designs.factor, diagonal, -1) * limits
        if xp.any(designs.exponent != 0):
            shares = shares * power_of_two(-designs.exponent)
        if xp.any(designs.dependent):
            shares = xp.where(take(designs.dependent, model.linear, -1), 0.0, shares)
        mass = designs.nobs * xp.exp(designs.log_weight / designs.nobs)
        answered = targets.status[:, 0] < Status.TOO_FEW_ROWS.value
        return answered & (xp.vecdot(shares, shares) * mass > 1)

    cuts = slices(solution.designs.nobs.shape[0], backend.block_values // (8 * model.size))
    return np.flatnonzero(to_host(backend.join(suspect, cuts, 0)))
