"""The labels that pandas and xarray put on axes. Values are matched by position, so the labels of
two arguments must agree on what each position is."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..libraries import imported
from .shapes import RowMismatch, Shape

FEATURES = -1  # the place of the one axis of X that y lacks


@dataclass(frozen=True, eq=False)
class Axis:
    """It compares by value and hashes, as JAX needs of what a `Fit` keeps."""

    dim: Any  # xarray's name for it, or None
    index: Any  # a pandas index, or None
    is_columns: bool = False  # of a frame, which may have names of their own, as errors do

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Axis) or (self.index is None) != (other.index is None):
            return False
        return self.dim == other.dim and (self.index is None or self.index.equals(other.index))

    def __hash__(self) -> int:
        return hash(self.dim)


Placed = dict[int, Axis]  # by the number of the axis of y that each runs along
KeptAxes = tuple[tuple[int, Axis], ...]  # the same, in a form that hashes


def axes_of(value: Any) -> tuple[Axis, ...]:
    """Those of a pandas object or a DataArray, or none."""
    if type(value) is np.ndarray or (pandas := imported("pandas")) is None:
        return ()
    value = getattr(value, "__wrapped__", value)  # a formulaic model matrix
    if isinstance(value, pandas.DataFrame):
        return Axis(None, value.index), Axis(None, value.columns, is_columns=True)
    if isinstance(value, pandas.Series):
        return (Axis(None, value.index),)
    if (xarray := imported("xarray")) and isinstance(value, xarray.DataArray):
        return tuple(Axis(dim, value.indexes.get(dim)) for dim in value.dims)
    return ()


def row_axis_of(value: Any) -> Placed:
    """For an argument that has only rows, such as group labels."""
    return dict(enumerate(axes_of(value)[:1]))


def placed(argument: str, axes: tuple[Axis, ...], shape: Shape, row: int) -> Placed:
    """For an argument of this `shape`, where y has its rows on the axis `row`."""
    places = [row] if len(shape) == 1 else list(range(len(shape)))
    if argument == "X" and len(shape) > 1:
        places[-1] = FEATURES
    return dict(zip(places, axes, strict=False))


def agreed_axes(
    arguments: dict[str, tuple[tuple[Axis, ...], Shape]], row: int
) -> dict[str, Placed]:
    """The axes of those arguments that have labels, from each one's `axes_of` and shape."""
    found = {name: placed(name, *own, row) for name, own in arguments.items() if own[0]}
    if found:
        require_same_axes(found)
    return found


def problem_axes(arguments: dict[str, Placed], row: int | None) -> KeptAxes:
    """The labels that tell problems apart: those of every axis of y but `row`."""
    found = {
        place: axis
        for axes in arguments.values()
        for place, axis in axes.items()
        if axis.index is not None and place not in (row, FEATURES)
    }
    return tuple(found.items())


def require_same_axes(arguments: dict[str, Placed]) -> None:
    for (first, ours), (name, theirs) in itertools.combinations(arguments.items(), 2):
        for place in sorted((ours.keys() & theirs.keys()) - {FEATURES}):
            expected, axis = ours[place], theirs[place]
            if expected.dim != axis.dim and (_has(theirs, expected) or _has(ours, axis)):
                raise RowMismatch(
                    f"{name} has the dimension {axis.dim!r} where {first} has {expected.dim!r}. "
                    "Axes are matched by position: transpose one, or use gpulsq.xarray.fit."
                )
            _require_same_index(first, expected, name, axis)


def _has(axes: Placed, wanted: Axis) -> bool:
    return wanted.dim is not None and any(axis.dim == wanted.dim for axis in axes.values())


def _require_same_index(first: str, expected: Axis, name: str, axis: Axis) -> None:
    if expected.index is None or axis.index is None or len(axis.index) != len(expected.index):
        return
    if axis.index.equals(expected.index):
        return
    if axis.is_columns or expected.is_columns:
        if set(axis.index) == set(expected.index):
            raise RowMismatch(f"{name} has the columns of {first} in another order.")
        return
    if axis.dim is None and expected.dim is None:
        raise RowMismatch(
            f"The index of {name} differs from the index of {first}. Align them with "
            f".loc, or pass {name}.to_numpy() to match rows by position."
        )
    raise RowMismatch(
        f"The labels along {axis.dim or expected.dim!r} differ between {first} and {name}. "
        "Put them in one order with .sel or .loc, or pass .to_numpy() to match by position."
    )
