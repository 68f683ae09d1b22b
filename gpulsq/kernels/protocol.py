"""The seam at which kernels plug in. Each method returns what the array engine would."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..inputs.data import Data
from ..inputs.layout import Layout
from ..inputs.segments import Segments
from ..libraries import Array
from ..numerics.double_double import Number
from ..numerics.packed import row_start
from ..numerics.trees import concat, reshape
from ..solution.losses import Reweighted
from ..solution.records import Designs, Solution, Targets
from ..solution.task import Task
from ..summary.gram import Sums
from ..summary.weights import ROW_COUNTS
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .scalar.active_set import Box, Findings, Quadratic

MAX_KERNEL_TERMS = 160  # beyond this, BLAS on shifted blocks is as fast
MAX_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class WindowRuns:
    """The windows that end in some runs of rows; see sources/window_bounds.py."""

    layout: Layout  # of the runs
    heads: Segments  # by run
    bounds: Any  # the `Bounds` of the windows
    fading: Any  # the `Fading` of their rows, or None
    scaling: Scaling  # by design of `layout`
    carry: Number | None  # by design: the packed sums between its head and its run

    def outputs(self, chosen: np.ndarray | None) -> tuple[np.ndarray | None, int]:
        """Unless all are chosen, where each window's answer goes, or -1; and their number."""
        count = self.layout.data.y.shape[1] * self.layout.designs_per_set
        if chosen is None:
            return None, count
        outputs = np.full(count, -1)
        outputs[chosen] = np.arange(len(chosen))
        return outputs, len(chosen)


class Kernels(Protocol):
    """All but `load` take data that `load` has returned."""

    def refusal(self, terms: Terms, device: Any) -> str | None:
        """Why these kernels cannot sum such terms on that device, or None if they can."""

    def longest_sum(self, terms: Terms) -> int:
        """The most values that are added one after another, for the error estimate."""

    def holds(self, data: Data) -> bool: ...

    def load(self, data: Data) -> Data:
        """`data` where and how the kernels can read it."""

    def sums(self, terms: Terms, layout: Layout, scaling: Scaling, extended: bool) -> Sums | None:
        """Sums of designs of similar length, or None where the array engine is the better one.

        Only `extended` sums come with a scaling that has a spread.
        """

    def fusable_rows(self, task: Task, layout: Layout, extended: bool) -> int:
        """The most rows that a design among these may have to suit `fit`."""

    def fit(self, task: Task, layout: Layout, extended: bool) -> Solution:
        """Shift, sum and solve in one go. Failures have the status REDO or NOT_FINITE."""

    def shares_products(self, terms: Terms, targets: int) -> bool:
        """Whether to try `fit_shared` for so many targets with such terms."""

    def fit_shared(self, task: Task, layout: Layout) -> Solution | None:
        """`fit` for separate targets that all have the same X, or None if that does not suit it."""

    def reweighted_rows(self, terms: Terms, extended: bool) -> int:
        """The most rows that a design may have to suit `reweighted`."""

    def reweighted(self, task: Task, layout: Layout, extended: bool) -> Reweighted:
        """All the rounds of a robust fit, for designs with one target each."""

    def medians(self, values: Array, counts: Array) -> Array | None:
        """As in sources/medians.py, or None to leave it to arrays."""

    def residuals(self, terms: Terms, data: Data, solution: Solution) -> Array | None:
        """Of a batch with one target and without its weights, or None to leave it to arrays."""

    def minimise(
        self, box: Box, problems: Quadratic, sides: Array
    ) -> tuple[Number, Array, Findings]:
        """The active set from these `sides`, (designs, targets, variables)."""

    def robust_meat(
        self, terms: Terms, layout: Layout, solution: Solution, leverage_power: float, lags: int
    ) -> Array | None:
        """The packed meat of HC or HAC errors, or None where the array engine is the better one.

        It is NaN where a leverage of 1 would divide a residual.
        """

    def unit_errors(self, terms: Terms, solution: Solution) -> Array | None:
        """`Designs.unit_error` for every design, and NaN where that is undetermined; or None."""

    def t_tails(self, statistic: Array, dof: Array | None) -> Array:
        """Two-sided p-values, with one `dof` for all the entries on the last axis."""

    def direct_window(self, terms: Terms) -> int:
        """The longest windows that are quicker to fit one by one than from shared sums."""

    def run_length(self, terms: Terms, extended: bool = False) -> int | None:
        """The rows in a run for `fit_windows`, or None if that cannot take these terms."""

    def fit_windows(
        self, task: Task, runs: WindowRuns, chosen: np.ndarray | None, extended: bool
    ) -> Solution:
        """The `chosen` windows, numbered `row * targets + target`, or all of them."""


def empty_solution(
    empty: Callable[..., Array], zeros: Callable[..., Array], terms: Terms, designs: int, width: int
) -> Solution:
    """Room for a kernel's results. `zeros` makes the arrays that not every kernel sets."""
    size, by_target = terms.size, (designs, width)
    return Solution(
        Designs(
            shift=empty((designs, terms.features)),
            exponent=zeros((designs, terms.features), np.int32),
            factor=empty((designs, row_start(size))),
            dependent=zeros((designs, size), np.bool),
            unit_error=zeros((designs, size)),
            nobs=empty(designs),
            log_weight=zeros(designs),
            has_constant=empty(designs, np.bool),
        ),
        Targets(
            params=empty((*by_target, size)),
            internal=empty((*by_target, size)),
            y_shift=empty(by_target),
            residual=empty(by_target),
            total=empty(by_target),
            status=empty(by_target, np.int8),
        ),
    )


def sample_rows(terms: Terms, data: Data) -> int:
    """The rows from which a kernel takes the shift. Powers and weights need a better one."""
    return 4 if terms.is_linear and not data.is_weighted else min(8 * terms.degree, MAX_SAMPLE_ROWS)


def needs_mean(terms: Terms, extended: bool) -> bool:
    """Above degree 1, the solution of least norm depends on the shift."""
    return extended and not terms.is_linear


def join_targets_of_sums(terms: Terms, sums: Number, width: int, together: int) -> Number:
    """Packed sums of designs with `width` targets, from those of `together` targets at a time.

    The last of a design's parts overlaps the one before it, if they do not come out even.
    """
    if width == together:
        return sums
    parts, gram = -(-width // together), row_start(terms.size)
    sums = reshape(sums, (-1, parts, sums.shape[1]))
    leading = reshape(sums[:, :-1, gram:-ROW_COUNTS], (sums.shape[0], -1))
    overlap = (parts * together - width) * (terms.size + 1)
    return concat([sums[:, 0, :gram], leading, sums[:, -1, gram + overlap :]], -1)
