"""Gaps that leave only the rounding noise of a design.

The sine of a whole number of years is about 1e-13, not 0. By itself such a column looks healthy in
small units, but the rest of the design shows what size it really has.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..libraries import NUMPY, download
from .data import Data, side_by_side
from .numbers import rounded

GRAIN = 1e-10  # of a column's spread over all the rows
SAMPLE_ROWS = 1024


def sampled_features(data: Data) -> list[Any]:
    step = -(-data.y.shape[1] // SAMPLE_ROWS)
    return [part[:1, ::step, :] for part in data.x]


def grain_of(sample: Sequence[Any]) -> np.ndarray:
    """For each feature, the variation below which it counts as constant once rows are dropped."""
    x = rounded(side_by_side(iter(download(sample)), NUMPY))[0]

    def median(values: np.ndarray) -> np.ndarray:
        """One of the values, so that no outlier can inflate it."""
        return np.partition(values, (len(values) - 1) // 2, axis=0)[(len(values) - 1) // 2]

    return GRAIN * np.nan_to_num(median(np.abs(x - median(x))), posinf=0.0)
