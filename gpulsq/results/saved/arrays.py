"""The numbers of a fit under their stored names.

Each array starts with the axes (sets, targets). One that belongs to a design has length 1 on the
second if all the targets of a set share it.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ...covariance.protocol import Robust
from ...numerics.packed import row_start
from ...solution.losses import Outliers
from ...solution.records import Designs, Solution, Targets
from ...sources.fading import FadedCounts
from ...terms.protocol import Terms
from ..state import Description, State

Arrays = dict[str, np.ndarray]


class Field(NamedTuple):
    record: type  # the part of a `State` that holds it
    attribute: str
    axis: str | None = None  # what its last axis counts, if it has a third
    dtype: str = "f8"

    @property
    def is_by_design(self) -> bool:
        return self.record in (Designs, FadedCounts) or self.attribute == "absent"


FIELDS = {
    "params": Field(Targets, "params", "terms"),
    "status": Field(Targets, "status", dtype="i1"),
    "nobs": Field(Designs, "nobs"),
    "centred_params": Field(Targets, "internal", "terms"),
    "y_centre": Field(Targets, "y_shift"),
    "centre": Field(Designs, "shift", "features"),
    "exponent": Field(Designs, "exponent", "features", "i4"),
    "residual_norm": Field(Targets, "residual"),
    "total_norm": Field(Targets, "total"),
    "has_constant": Field(Designs, "has_constant", dtype="?"),
    "log_weight": Field(Designs, "log_weight"),
    "factor": Field(Designs, "factor", "pairs"),
    "dependent": Field(Designs, "dependent", "terms", "?"),
    "unit_stderr": Field(Designs, "unit_error", "terms"),
    "degree": Field(State, "degree", dtype="i8"),
    "absent": Field(State, "absent", "levels", "?"),
    "meat": Field(Robust, "meat", "pairs"),
    "clusters": Field(Robust, "clusters"),
    "unit_leverage": Field(Robust, "unit_leverage", "pairs"),
    "scale": Field(Outliers, "scale"),
    "iterations": Field(Outliers, "iterations"),
    "noise": Field(Outliers, "noise"),
    "converged": Field(Outliers, "is_settled"),
    "decay_sum": Field(FadedCounts, "sums"),
    "decay_squares": Field(FadedCounts, "squares"),
    "decay_log_weight": Field(FadedCounts, "log_weights"),
}


def axis_lengths(terms: Terms) -> dict[str, int]:
    return {
        "terms": terms.size,
        "features": terms.features,
        "pairs": row_start(terms.size),
        "levels": sum(category.levels for category in terms.categories),
    }


def required_names(description: Description) -> list[str]:
    records: list[type] = [Targets, Designs] + [Outliers] * (description.loss is not None)
    names = [name for name, field in FIELDS.items() if field.record in records]
    names += ["meat"] * (description.cov != "classical")
    return names + ["clusters"] * (description.cov == "cluster")


def arrays_of(description: Description, state: State) -> Arrays:
    """From NumPy's or CuPy's. Axes that `jax.vmap` has put in front count among the sets."""
    parts = state, *state.solution, state.robust, state.outliers, state.faded
    records = {type(part): part for part in parts}
    *mapped, count, width = state.solution.status.shape
    targets = math.prod(description.targets)
    sets, arrays = math.prod(mapped) * count * width // targets, {}
    for name, field in FIELDS.items():
        if (values := getattr(records.get(field.record), field.attribute, None)) is not None:
            shape = sets, targets // width if field.is_by_design else targets
            last = values.shape[-1:] if field.axis else ()
            arrays[name] = values.astype(field.dtype, copy=False).reshape(*shape, *last)
    return arrays


def check_arrays(description: Description, arrays: Arrays, sets: int) -> None:
    """Kernels trust these shapes, and would read past the end of a wrong one."""
    if lacking := [name for name in required_names(description) if name not in arrays]:
        raise ValueError(f"it lacks the arrays {lacking}")
    targets, lengths = math.prod(description.targets), axis_lengths(description.terms)
    designs = 1 if arrays["nobs"].shape[1:] == (1,) else targets
    for name in arrays.keys() & FIELDS.keys():
        field, values = FIELDS[name], arrays[name]
        shape: tuple[int, ...] = sets, designs if field.is_by_design else targets
        if field.axis:
            shape += (0 if name == "factor" and not values.size else lengths[field.axis],)
        if values.shape != shape or not np.can_cast(values.dtype, field.dtype, "equiv"):
            raise ValueError(
                f"{name} is {values.dtype} of shape {values.shape}, "
                f"not {np.dtype(field.dtype)} of shape {shape}"
            )


def state_of(arrays: Arrays) -> State:
    """With None for what `arrays` lacks, and for the method."""
    sets, designs = arrays["nobs"].shape
    count, width = sets * designs, arrays["status"].shape[1] // designs
    found: dict[type, dict[str, Any]] = defaultdict(dict)
    for name in arrays.keys() & FIELDS.keys():
        field, values = FIELDS[name], arrays[name]
        shape = (count,) if field.is_by_design else (count, width)
        values = np.ascontiguousarray(values, field.dtype).reshape(*shape, *values.shape[2:])
        found[field.record][field.attribute] = values

    def record(kind: Any) -> Any:
        return kind(*map(found[kind].get, kind._fields)) if found[kind] else None

    return State(
        Solution(record(Designs), record(Targets)),
        method=None,
        robust=record(Robust),
        faded=record(FadedCounts),
        outliers=record(Outliers),
        **found[State],
    )
