"""The problems of a fit as display needs them: their labels, and their numbers on the host."""

from typing import Any

import numpy as np

from ..inputs.arrays import plain_array
from ..inputs.labels import Labels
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
        groups = _label_columns(description.groups, batch.pop())
    elif (timeline := description.timeline) is not None:
        if timeline.labels is not None:
            groups = _label_columns(timeline.labels, timeline.codes[batch[0]])
        if (times := timeline.times) is not None and times.kind.calendar is None:
            groups.append((times.name or "on", times.values[batch[0]]))
    if len(targets) == 1 and description.target_names is not None:
        targets = [np.array(description.target_names, object)[targets[0]]]
    return _numbered("problem", batch) + groups + _numbered("target", targets)


def _label_columns(labels: Labels, codes: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """With None for a negative code."""
    values, has_none = labels.values[codes], codes < 0
    several = [(name, values[name]) for name in values.dtype.names or ()]
    columns = several or [(labels.names[0] or "group", values)]
    if not has_none.any():
        return columns
    nulls: list[Any] = [
        own.dtype.type("NaT") if own.dtype.kind in "mM" else None for _, own in columns
    ]
    return [
        (name, np.where(has_none, null, own))
        for (name, own), null in zip(columns, nulls, strict=True)
    ]


def _numbered(name: str, columns: list[Any]) -> list[tuple[str, np.ndarray]]:
    return [(f"{name}{axis}" if len(columns) > 1 else name, c) for axis, c in enumerate(columns)]
