"""Find and name the values that no fit can take. Clean data is never scanned."""

from typing import Any

import numpy as np

from ..libraries import backend_of, to_host
from ..numerics.double_double import rounded
from ..numerics.indexing import slices
from .arrays import InvalidValue
from .convert import numbers_of
from .data import Data
from .prepare import Inputs

SCAN_VALUES = 1 << 20


def has_gaps(part: Any) -> bool:
    return _first(part, lambda xp, values: xp.isnan(values), unmasked_only=False) is not None


def all_valid(data: Data) -> bool:
    """A quick test of a few NumPy values. If it fails, `refuse_invalid` still has to look."""
    for part in data.parts:
        if np.isinf(part).any() if data.drop else not np.isfinite(part).all():
            return False
    weights = data.weights
    if weights is None:
        return True
    return (
        weights.dtype.kind in "fiub" and not (weights <= 0 if data.is_sigma else weights < 0).any()
    )


def refuse_invalid(inputs: Inputs, missing: str) -> None:
    """Raise for the first value that no fit can take, if there is one."""
    data, features = inputs.as_given or inputs.data, inputs.features
    rows = data.y.shape[1]
    arguments = [
        ("X", data.x, features.shape),
        ("y", (data.y,), (*inputs.batch, rows, *inputs.targets)),
    ]
    faults = {"is infinite": lambda xp, values: xp.isinf(values)}
    if missing == "raise":
        faults['is NaN or null. Pass missing="drop" to leave such rows out'] = lambda xp, values: (
            xp.isnan(values)
        )
    if data.weights is not None:
        arguments.append(
            ("sigma" if data.is_sigma else "weights", (data.weights,), inputs.weights_shape)
        )
    for argument, parts, shape in arguments:
        if argument == "sigma":
            faults["is not positive"] = lambda xp, values: values <= 0
        elif argument == "weights":
            faults["is negative"] = lambda xp, values: values < 0
        for fault, test in faults.items():
            found = [(_first(part, test), column) for column, part in enumerate(parts)]
            if places := [at * len(parts) + column for at, column in found if at is not None]:
                position = tuple(map(int, np.unravel_index(min(places), shape))) if shape else ()
                if argument == "X" and len(shape) > 1 and features.names:
                    fault = f"(column {features.names[position[-1]]!r}) {fault}"
                raise InvalidValue(argument, position, fault)


def _first(part: Any, test: Any, unmasked_only: bool = True) -> int | None:
    """The flat position of the first value of `part` that passes `test`."""
    batch, rows, columns = part.shape
    if not rows * columns:
        return None
    backend = backend_of(part)
    step = max(SCAN_VALUES, backend.block_values)
    for sets in slices(batch, step // (rows * columns)):
        for cut in slices(rows, step // columns):
            block = part[sets, cut, :]
            found = test(backend.xp, rounded(numbers_of(block, backend)))
            if unmasked_only and np.ma.is_masked(block):
                found &= ~block.mask
            if backend.xp.any(found):
                return (sets.start * rows + cut.start) * columns + int(to_host(found).argmax())
    return None


def targets_differ(data: Data) -> bool:
    """Whether the targets of a design use different rows or weights."""
    if data.y.shape[2] == 1:
        return False
    own_weights = data.weights is not None and data.weights.shape[2] > 1
    return own_weights or (data.drop and has_gaps(data.y))
