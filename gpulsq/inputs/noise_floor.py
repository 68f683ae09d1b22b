"""The size below which a column that has lost rows is only rounding noise.

The sine of a whole number of years is about 1e-13, not 0. By itself such a column looks healthy in
small units, but the rows that were dropped show what size it really has.
"""

from functools import cached_property
from typing import Any

import numpy as np

from ..libraries import NUMPY, download
from ..numerics.double_double import rounded
from .convert import side_by_side
from .data import Data

NOISE_SHARE = 1e-10  # of a column's spread over all the rows
NOISE_SAMPLE_ROWS = 1024


class NoiseFloor:
    """Of each feature of a single design. It is worked out only if it is needed."""

    def __init__(self, data: Data) -> None:
        step = -(-data.y.shape[1] // NOISE_SAMPLE_ROWS)
        self._parts, self._rows = data.x, slice(None, None, step)

    @cached_property
    def sample(self) -> list[Any]:
        return [part[:, self._rows, :] for part in self._parts]

    @cached_property
    def values(self) -> np.ndarray:
        """A share of the median absolute deviation, which no outlier can inflate."""
        x = rounded(side_by_side(download(self.sample), NUMPY))[0]
        middle = (len(x) - 1) // 2
        deviations = np.abs(x - np.partition(x, middle, axis=0)[middle])
        spread = np.partition(deviations, middle, axis=0)[middle]
        return NOISE_SHARE * np.nan_to_num(spread, posinf=0.0)
