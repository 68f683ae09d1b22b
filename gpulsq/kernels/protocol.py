"""The seam at which kernels plug in. Each method returns what the array engine would."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..core.data import Data
from ..core.design import Basis
from ..core.model import Model
from ..core.problems import Problems
from ..core.solution import Designs, Solution, Targets, Task
from ..core.summary import Sums
from ..core.windows import Windows
from ..libraries import Array


class Kernels(Protocol):
    """All but `load` take data that `load` has returned."""

    judges_last_digits: bool  # whether `fit` can hold an answer to 13 digits in each parameter
    scans_extended: bool  # whether `fit_windows` also runs in double-double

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

    def fusable_rows(self, model: Model, problems: Problems, extended: bool) -> int:
        """The most rows that a design among these may have to suit `fit`."""

    def fit(self, task: Task, problems: Problems, extended: bool) -> Solution:
        """Shift, sum and solve in one go. Failures have the status REDO or NOT_FINITE."""

    def robust_meat(
        self, model: Model, problems: Problems, solution: Solution, leverage_power: float
    ) -> Array | None:
        """`sandwich.independent_meat`, or None where the array engine is the better one."""

    def direct_window(self, model: Model) -> int:
        """The longest windows that are quicker to fit one by one than from shared sums."""

    def run_length(self, model: Model) -> int | None:
        """The rows in a run for `fit_windows`, or None if that cannot take the model."""

    def fit_windows(self, task: Task, windows: Windows, failed: Solution | None) -> Solution:
        """Every window, aligned with the rows; or, in double-double and in place, the `failed`."""


def empty_solution(
    empty: Callable[..., Array], zeros: Callable[..., Array], model: Model, designs: int, width: int
) -> Solution:
    """Room for a kernel's results. `zeros` makes the arrays that not every kernel sets."""
    size = model.size

    def floats(*shape: int) -> Array:
        return empty((designs, *shape))

    return Solution(
        Designs(
            shift=floats(model.features),
            exponent=zeros((designs, model.features), np.int32),
            factor=floats(size * (size + 1) // 2),
            dependent=zeros((designs, size), np.bool),
            unit_error=zeros((designs, size)),
            nobs=floats(),
            log_weight=zeros(designs),
            has_constant=empty(designs, np.bool),
        ),
        Targets(
            params=floats(width, size),
            internal=floats(width, size),
            level=floats(width),
            residual=floats(width),
            total=floats(width),
            status=empty((designs, width), np.int8),
        ),
    )
