"""The seam at which kernels plug in. Each method returns what the array engine would."""

from typing import Protocol

import numpy as np

from ..core.data import Data
from ..core.design import Basis
from ..core.model import Model
from ..core.problems import Problems
from ..core.solution import Designs, Solution, Targets, Task
from ..core.summary import Sums
from ..core.windows import Windows
from ..libraries import Backend


class Kernels(Protocol):
    """All but `load` take data that `load` has returned."""

    # Whether `fit` and `fit_windows` also run in double-double.
    solves_extended: bool

    def refusal(self, model: Model) -> str | None:
        """Why these kernels cannot sum such a model, or None if they can."""

    def longest_sum(self, model: Model) -> int:
        """The most values that are added one after another, for the error estimate."""

    def is_loaded(self, data: Data) -> bool: ...

    def load(self, data: Data) -> Data:
        """`data` where and how the kernels can read it."""

    def sums(self, model: Model, problems: Problems, basis: Basis, extended: bool) -> Sums | None:
        """Sums of designs of similar length, or None where the array engine is the better one.

        Only `extended` sums come with a basis that has scales.
        """

    def fusable(self, model: Model, problems: Problems) -> np.ndarray:
        """Which designs suit `fit`: one answer for each entry of `problems.lengths`."""

    def fit(self, task: Task, problems: Problems, extended: bool) -> Solution:
        """Shift, sum and solve in one go. Failures have the status REDO or NOT_FINITE."""

    def run_length(self, model: Model) -> int | None:
        """The rows in a run for `fit_windows`, or None if that cannot take the model."""

    def fit_windows(self, task: Task, windows: Windows, failed: Solution | None) -> Solution:
        """Every window, aligned with the rows; or, in double-double and in place, the `failed`."""


def empty_solution(backend: Backend, model: Model, designs: int, width: int) -> Solution:
    """Room for a kernel's results. What a fast solve never sets is already zero."""
    xp, size = backend.xp, model.size

    def floats(*shape: int) -> np.ndarray:
        return xp.empty((designs, *shape), dtype=xp.float64)

    return Solution(
        Designs(
            shift=floats(model.features),
            exponent=xp.zeros((designs, model.features), dtype=xp.int32),
            factor=floats(size * (size + 1) // 2),
            dependent=xp.zeros((designs, size), dtype=xp.bool),
            unit_error=xp.zeros((designs, size), dtype=xp.float64),
            nobs=floats(),
            log_weight=xp.zeros(designs, dtype=xp.float64),
            has_constant=xp.empty(designs, dtype=xp.bool),
        ),
        Targets(
            params=floats(width, size),
            internal=floats(width, size),
            level=floats(width),
            residual=floats(width),
            total=floats(width),
            status=xp.empty((designs, width), dtype=xp.int8),
        ),
    )
