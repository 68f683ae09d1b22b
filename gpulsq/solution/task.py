"""What to solve for, apart from the rows."""

from typing import Any, NamedTuple

import numpy as np

from ..inputs.noise_floor import NoiseFloor
from ..libraries import Array, backend_of
from ..summary.weights import PRESENT, USABLE
from ..terms.protocol import Terms


class Task(NamedTuple):
    terms: Terms
    rounding: np.ndarray  # the unit roundoff of each feature's own dtype
    ridge: Any  # None without a penalty; may be traced
    min_rows: int
    allow_wide: bool  # whether complete data is solved even with fewer than `min_rows` rows
    method: str  # "auto", or one of METHODS
    sum_length: int  # the most rows that the engine adds one after another
    last_digits_rows: float = 0  # with up to so many, each parameter and error owes 13 digits
    noise_floor: NoiseFloor | None = None

    def noise_floor_by_design(self, row_counts: Array) -> Array:
        """(designs, features); 0 for a design that has lost no row."""
        assert self.noise_floor is not None
        backend = backend_of(row_counts)
        has_lost_rows = row_counts[:, USABLE, None] < row_counts[:, PRESENT, None]
        return backend.xp.where(has_lost_rows, backend.from_host(self.noise_floor.values), 0.0)

    @property
    def is_checked(self) -> bool:
        """Whether answers are held to the accuracy promise, and not only to a clear rank."""
        return self.method in ("auto", "extended")
