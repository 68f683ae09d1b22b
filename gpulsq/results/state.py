"""What a `Fit` holds: arrays, and a fixed description of what they mean."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..covariance.protocol import Robust
from ..inputs.axes import KeptAxes
from ..inputs.constraints import Constraints
from ..inputs.encoding import Encoding
from ..inputs.kinds import Kinds
from ..inputs.labels import Labels
from ..inputs.losses import Loss
from ..inputs.timeline import Timeline
from ..libraries import Array, backend_of, to_host
from ..libraries.origin import Origin
from ..numerics.trees import take, tree_map
from ..solution.losses import Outliers
from ..solution.records import Designs, Solution, Status, Targets
from ..sources.fading import FadedCounts
from ..terms.protocol import Terms


class Description(NamedTuple):
    terms: Terms
    batch: tuple[int, ...]
    targets: tuple[int, ...]
    feature_names: tuple[str, ...] | None
    target_names: tuple[str, ...] | None
    single_precision: bool
    backend: str
    engine: str
    cov: str  # "classical", "HC0" to "HC3", "HAC(lags)" or "cluster"
    weighting: str | None  # "weights", "sigma" or None
    penalised: bool
    kinds: Kinds
    axes: KeptAxes = ()  # the labels of the batch and the targets, or of a rolling fit's rows
    origin: Origin = Origin()
    groups: Labels | None = None
    selects_degree: bool = False
    timeline: Timeline | None = None  # of a rolling fit
    encoding: Encoding | None = None  # unless each column of X is a feature as it is
    loss: Loss | None = None
    constraints: Constraints | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns of X."""
        return self.feature_names or tuple(f"x{at}" for at in range(len(self.kinds.features)))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.terms.names(
            self.encoding.names(self.columns) if self.encoding else self.columns
        )

    @property
    def has_errors(self) -> bool:
        return not self.penalised and self.constraints is None

    def require_errors(self) -> None:
        if self.constraints is not None:
            raise ValueError(
                "A fit with bounds or sum_to has no standard errors, tests or intervals: near a "
                "bound they would mislead. Fit without them to get those."
            )
        if self.penalised:
            raise ValueError(
                "A ridge fit has no standard errors, tests or intervals: they would ignore its "
                "bias and mislead. Fit with ridge=0 to get them."
            )

    @property
    def uses_normal(self) -> bool:
        """Whether tests and intervals use the normal distribution, and not Student's t."""
        return self.cov == "classical" and self.weighting == "sigma" and self.loss is None


class State(NamedTuple):
    """The leaves of the pytree. `jax.vmap` puts more axes in front of them."""

    solution: Solution
    method: Any  # an index into METHODS
    robust: Robust | None = None
    degree: Array | None = None  # (designs, targets), where each problem has its own
    slots: Array | None = None  # for each group or window, the one that is stored for it
    faded: FadedCounts | None = None  # (designs,), under a half-life
    absent: Array | None = None  # (designs, levels); see solution/absent.py
    outliers: Outliers | None = None  # under a loss


class Solved(NamedTuple):
    """A state with axes (batch, designs of each, targets of each, ...) on every array.

    One of the last two has length 1, and together they count the targets. Arrays of `designs`
    have length 1 on the third axis, so everything broadcasts. Under a half-life, `nobs` is the
    effective number of rows, and the rest is as for weights that add up to that.
    """

    designs: Designs
    targets: Targets
    robust: Robust | None = None
    degree: Array | None = None
    outliers: Outliers | None = None
    absent: Array | None = None
    newest_weight: Array | None = None  # under a half-life, the rescaled `d` of a row of age 0
    critical: Array | None = None  # the quantile that sets the width of an interval

    def pick(self, index: np.ndarray | slice, axis: int = 0) -> "Solved":
        return take(self, index, axis)

    @property
    def answered(self) -> Array:
        """Only TOO_FEW_ROWS and NOT_FINITE have that bit."""
        return self.targets.status & Status.TOO_FEW_ROWS.value == 0


def solved_of(description: Description, state: State) -> Solved:
    designs, targets = (
        state.solution if state.faded is None else _rescaled(state.solution, state.faded)
    )
    *mapped, count, width = targets.status.shape
    per_set = math.prod(description.targets) // width
    shape = (math.prod(mapped) * count // per_set, per_set)

    def regular(tree: Any, axes: int, count: int) -> Any:
        def reshape(array: Array) -> Array:
            rest = array.shape[len(mapped) + axes :]
            return backend_of(array).xp.reshape(array, (*shape, count, *rest))

        return tree_map(reshape, tree)

    targets, robust, degree, outliers = regular(
        (targets, state.robust, state.degree, state.outliers), 2, width
    )
    by_design = designs, state.absent, state.faded and state.faded.scale
    designs, absent, newest_weight = regular(by_design, 1, 1)
    return Solved(designs, targets, robust, degree, outliers, absent, newest_weight)


def _rescaled(solution: Solution, faded: FadedCounts) -> Solution:
    (designs, targets), xp = solution, backend_of(faded.sums).xp
    scale = faded.scale
    root = xp.sqrt(scale)[..., None]
    designs = designs._replace(
        factor=designs.factor / root,
        unit_error=designs.unit_error / root,
        nobs=xp.minimum(faded.sums * scale, designs.nobs),
        log_weight=0.0 * scale if faded.log_weights is None else faded.log_weights * scale,
    )
    return Solution(
        designs, targets._replace(residual=targets.residual * root, total=targets.total * root)
    )


def in_float64(array: Array) -> np.ndarray:
    values = np.asarray(to_host(array))
    return values.astype(float, copy=False) if values.dtype.kind == "f" else values
