"""The problems of a fit one by one: their labels, and their numbers on the host."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.numbers import each
from ..core.solution import Solution
from ..inputs.arrays import plain_array
from ..libraries import NUMPY, Array, any_traced, backend_of, to_host
from ..libraries.origin import Origin
from .state import Description, State

if TYPE_CHECKING:
    from .fit import Fit


def on_host(values: Any) -> np.ndarray:
    """Any array that a fit returns, tensors included, as NumPy's."""
    return np.asarray(to_host(plain_array(values, "The result")))


def in_float64(array: Array) -> np.ndarray:
    values = np.asarray(to_host(array))
    return values.astype(float, copy=False) if values.dtype.kind == "f" else values


def has_values(fit: "Fit") -> bool:
    """False under tracing, and after a tree map has put other things in place of the arrays."""
    status, description = fit._state.solution.targets.status, fit._description
    is_array = isinstance(status, np.ndarray) or backend_of(status) is not NUMPY
    return (
        is_array
        and not any_traced(fit._state)
        and backend_of(status).numpy_dtype(status) == np.int8
        and status.ndim >= 2
        and math.prod(status.shape[-2:]) == math.prod(description.batch + description.targets)
    )


def require_values(fit: "Fit", caller: str) -> None:
    if not has_values(fit):
        raise TypeError(
            f"{caller} needs the numbers of the fit, which JAX is tracing or has replaced. "
            "Return the Fit from the transformed function, and call it on that."
        )


def one_problem(fit: "Fit", position: int) -> "Fit":
    """The problem at a flat `position`, as a NumPy fit of its own."""
    solved = fit._solved
    index = np.unravel_index(position, solved.targets.status.shape)

    def pick(array: Array) -> np.ndarray:
        starts = (int(at) % size for at, size in zip(index, array.shape, strict=False))
        return in_float64(array[(*(slice(at, at + 1) for at in starts), ...)])[0]

    with fit._computing():
        designs, targets, robust, degree = each(pick, solved)
    solution = Solution(each(lambda array: array[0], designs), targets)
    description = replace(
        fit._description, batch=(), targets=(), groups=None, origin=Origin(), single_precision=False
    )
    return type(fit)(description, State(solution, 0, robust, degree))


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
