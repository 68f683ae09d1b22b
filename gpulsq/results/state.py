"""What a `Fit` holds: arrays, and a fixed description of what they mean."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..covariance.protocol import Robust
from ..inputs.axes import KeptAxes
from ..inputs.kinds import Kinds
from ..inputs.labels import Labels
from ..libraries import Array, backend_of, to_host
from ..libraries.origin import Origin
from ..numerics.trees import take, tree_map
from ..solution.records import Designs, Solution, Status, Targets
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
    is_rolling: bool = False

    @property
    def uses_normal(self) -> bool:
        """Whether tests and intervals use the normal distribution, and not Student's t."""
        return self.cov == "classical" and self.weighting == "sigma"


class State(NamedTuple):
    """The leaves of the pytree. `jax.vmap` puts more axes in front of them."""

    solution: Solution
    method: Any  # an index into METHODS
    robust: Robust | None = None
    degree: Array | None = None  # (designs, targets), where each problem has its own
    slots: Array | None = None  # for each group, the one stored for it; see solve/census.py


class Solved(NamedTuple):
    """A state with axes (batch, designs of each, targets of each, ...) on every array.

    One of the last two has length 1, and together they count the targets. Arrays of `designs`
    have length 1 on the third axis, so everything broadcasts.
    """

    designs: Designs
    targets: Targets
    robust: Robust | None
    degree: Array | None

    def pick(self, index: np.ndarray | slice, axis: int = 0) -> "Solved":
        return take(self, index, axis)

    @property
    def answered(self) -> Array:
        return self.targets.status < Status.TOO_FEW_ROWS.value


def solved_of(description: Description, state: State) -> Solved:
    designs, targets = state.solution
    *mapped, count, width = targets.status.shape
    per_set = math.prod(description.targets) // width
    shape = (math.prod(mapped) * count // per_set, per_set)

    def regular(tree: Any, axes: int, count: int) -> Any:
        def reshape(array: Array) -> Array:
            rest = array.shape[len(mapped) + axes :]
            return backend_of(array).xp.reshape(array, (*shape, count, *rest))

        return tree_map(reshape, tree)

    by_target = (regular(tree, 2, width) for tree in (targets, state.robust, state.degree))
    return Solved(regular(designs, 1, 1), *by_target)


def in_float64(array: Array) -> np.ndarray:
    values = np.asarray(to_host(array))
    return values.astype(float, copy=False) if values.dtype.kind == "f" else values
