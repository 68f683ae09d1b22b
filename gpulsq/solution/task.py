"""What to solve for, apart from the rows."""

from typing import Any, NamedTuple

import numpy as np

from ..inputs.constraints import Constraints
from ..inputs.data import Data
from ..inputs.noise_floor import NoiseFloor, PhaseNoise
from ..libraries import Array, backend_of, to_host
from ..summary.weights import USABLE
from ..terms.protocol import Terms
from .losses import Reweighting


class Task(NamedTuple):
    terms: Terms
    rounding: np.ndarray  # the unit roundoff of each feature's own dtype
    ridge: Any  # None without a penalty; may be traced
    min_rows: int
    allow_wide: bool  # whether complete data is solved even with fewer than `min_rows` rows
    discounts_zero_terms: bool  # whether `min_rows` is 1 less for each term that is 0 in every row
    method: str  # "auto", or one of METHODS
    sum_length: int  # the most rows that the engine adds one after another
    last_digits_rows: float = 0  # with up to so many, each parameter and error owes 13 digits
    noise_floor: NoiseFloor | None = None
    needs_factor: bool = False  # even of a problem that has no degrees of freedom
    own_constant: int = 0  # the term that takes over the intercept; see solve/own_constant.py
    reweighting: Reweighting | None = None
    constraints: Constraints | None = None

    @property
    def whole_rows(self) -> float:
        """The noise floor applies to a design with fewer usable rows than this."""
        return 0.0 if self.noise_floor is None else float(self.noise_floor.rows)

    @property
    def takes_noise_floor(self) -> bool:
        """A ridge leaves nothing to noise, and the mean alone has no column to judge."""
        return self.ridge is None and self.terms.size > 1

    @property
    def has_phase_noise(self) -> bool:
        return isinstance(self.noise_floor, PhaseNoise)

    def with_noise_floor(self, data: Data) -> "Task":
        """For a call that holds each design whole."""
        is_weighted = data.is_weighted or self.reweighting is not None
        applies = is_weighted and self.takes_noise_floor and not self.has_phase_noise
        return self._replace(noise_floor=NoiseFloor(data.x, data.y.shape[1])) if applies else self

    def for_chunk(self, data: Data) -> "Task":
        """For some of the problems, as data of their own."""
        is_batch = self.noise_floor is not None and self.noise_floor.batch > 1
        if is_batch and self.has_phase_noise:
            return self._replace(noise_floor=PhaseNoise.of(data.x))
        return self.with_noise_floor(data) if is_batch else self

    def for_sets(self, sets: Array | None) -> "Task":
        """For designs that come from these entries of the batch, each with its own noise floor."""
        if self.noise_floor is None:
            return self
        return self._replace(noise_floor=self.noise_floor.for_sets(to_host(sets)))

    def noise_floor_by_design(self, row_counts: Array) -> Array:
        """(designs, features); 0 for a design that has lost no row."""
        assert self.noise_floor is not None
        backend = backend_of(row_counts)
        has_lost_rows = row_counts[:, USABLE, None] < self.whole_rows
        return backend.xp.where(has_lost_rows, backend.from_host(self.noise_floor.values), 0.0)

    @property
    def is_checked(self) -> bool:
        """Whether answers are held to the accuracy promise, and not only to a clear rank."""
        return self.method in ("auto", "extended")
