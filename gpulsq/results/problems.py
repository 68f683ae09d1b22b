"""The problems of a fit as display needs them: their labels, and their numbers on the host."""

from typing import Any

import numpy as np

from ..inputs.arrays import plain_array
from ..libraries import to_host
from .state import Description
from .statistics import Statistics


def as_numpy(values: Any) -> np.ndarray:
    """Any array that a fit returns, tensors included, as NumPy's."""
    return np.asarray(to_host(plain_array(values, "The result")))


def require_values(fit: Statistics, caller: str) -> None:
    if not fit.has_values:
        raise TypeError(
            f"{caller} needs the numbers of the fit, which JAX is tracing or has replaced. "
            "Return the Fit from the transformed function, and call it on that."
        )


def keys_of(
    description: Description, shape: tuple[int, ...], positions: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """Named columns that tell the problems at the flat `positions` apart."""
    index = np.unravel_index(positions, shape)
    split = len(shape) - len(description.targets)
    batch, targets = list(index[:split]), list(index[split:])
    groups = []
    if description.groups is not None:
        labels, names = description.groups.values[batch.pop()], description.groups.names
        several = [(name, labels[name]) for name in labels.dtype.names or ()]
        groups = several or [(names[0] or "group", labels)]
    if len(targets) == 1 and description.target_names is not None:
        targets = [np.array(description.target_names, object)[targets[0]]]
    return _numbered("problem", batch) + groups + _numbered("target", targets)


def _numbered(name: str, columns: list[Any]) -> list[tuple[str, np.ndarray]]:
    return [(f"{name}{axis}" if len(columns) > 1 else name, c) for axis, c in enumerate(columns)]
