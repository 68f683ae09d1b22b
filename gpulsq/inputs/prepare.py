"""X, y and the weights of one call as `Data`, with what is needed to shape the results."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..libraries import NUMPY, Array, backend_of
from ..libraries.origin import Origin, common_card, origin_of
from ..numerics.double_double import rounded
from .arrays import plain_array, values_of
from .axes import Placed, agreed_axes, axes_of
from .convert import dtype_of, numbers_of
from .data import Data
from .features import Features, features_of, reshaped
from .frames import frame_of, series_values
from .kinds import Kind, Kinds, label_of, sigma_kinds
from .shapes import Shape, split_x, targets_of, weight_layout


class Inputs(NamedTuple):
    data: Data
    features: Features
    batch: Shape
    targets: Shape
    target_names: tuple[str, ...] | None
    weights_shape: Shape
    origin: Origin
    kinds: Kinds
    axes: dict[str, Placed]  # of the arguments that have labels
    card: int | None  # the GPU that holds the data, if any does
    encoding: Any = None  # the `Encoding` that has made the features in `data`, if any has
    as_given: Data | None = None  # `data` before that

    @property
    def row_labels(self) -> dict[str, Placed]:
        """`axes` for comparing with an argument that has only rows."""
        row = len(self.batch)
        return {name: {0: axes[row]} for name, axes in self.axes.items() if row in axes}

    @property
    def is_single_precision(self) -> bool:
        return {dtype_of(part).char for part in (*self.data.x, self.data.y)} == {"f"}


class Argument(NamedTuple):
    """One other than X, as a single array."""

    array: Array
    names: tuple[str, ...] | None
    kinds: tuple[Kind, ...]  # of each column of a frame, or one for an array


def argument_of(value: Any, argument: str) -> Argument:
    frame = frame_of(value, argument)
    if frame is None:
        array, kind = values_of(value, argument)
        return Argument(array, None, (kind,))
    found = [
        series_values(series, label_of(argument, name))
        for series, name in zip(frame.columns, frame.names, strict=True)
    ]
    columns = [each.array for each in found]
    kinds = tuple(each.kind for each in found)
    names = None if None in frame.names else tuple(map(str, frame.names))
    if frame.is_series:
        return Argument(columns[0], names, kinds)
    if len({column.dtype for column in columns}) > 1:
        columns = [rounded(numbers_of(column, NUMPY)) for column in columns]
    return Argument(np.array(columns, ndmin=2).T, names, kinds)


def response_of(y: Any) -> Any:
    """The left side of a formula is a matrix, but with one column it means one target."""
    if not hasattr(type(y), "model_spec") or y.shape[1:] != (1,):
        return y
    matrix = y.__wrapped__
    frame = frame_of(matrix, "y")
    return plain_array(matrix, "y")[:, 0] if frame is None else frame.columns[0].to_native()


def inputs_of(
    X: Any, y: Any, weights: Any, sigma: Any, missing: str, allow_empty: bool = False
) -> Inputs:
    if weights is not None and sigma is not None:
        raise ValueError("Pass weights or sigma, not both: sigma already sets the weights.")
    if X is None or y is None:
        raise TypeError(f"{'X' if X is None else 'y'} is None; it must be an array or a frame.")
    features, y = features_of(X), response_of(y)
    targets, target_names, target_kinds = argument_of(y, "y")
    batch, rows, _ = split_x(features.shape)
    target_shape = targets_of(features.shape, targets.shape)
    sizes = math.prod(batch), rows, math.prod(target_shape)
    if not (sizes[0] and sizes[2] and (rows or allow_empty)):
        raise ValueError(f"The input is empty: X has shape {features.shape} and y {targets.shape}.")
    labelled = {"X": (features.axes, features.shape), "y": (axes_of(y), targets.shape)}
    kinds, row_weights, weights_shape = Kinds(features.kinds, target_kinds), None, ()
    name, value = ("weights", weights) if sigma is None else ("sigma", sigma)
    origin = origin_of(y, targets) if features.origin.library == "numpy" else features.origin
    if value is not None:
        row_weights, names, own_kinds = argument_of(value, name)
        origin = origin_of(value, row_weights) if origin.library == "numpy" else origin
        if names != target_names and sorted(names or ()) == sorted(target_names or ()):
            raise ValueError(f"{name} has the columns of y in another order: {names}.")
        weights_shape = row_weights.shape
        labelled[name] = axes_of(value), weights_shape
        layout = weight_layout(name, weights_shape, batch, rows, target_shape)
        own_kinds = own_kinds if sigma is None else sigma_kinds(target_kinds, own_kinds)
        kinds = kinds._replace(weights=own_kinds)
        row_weights = reshaped(
            row_weights,
            *(size if varies else 1 for size, varies in zip(sizes, layout, strict=True)),
        )
        row_weights = _broadcast(row_weights, (*sizes[:2], row_weights.shape[2]))
    data = Data(
        x=features.parts,
        y=reshaped(targets, *sizes),
        weights=row_weights,
        is_sigma=sigma is not None,
        drop=missing == "drop",
    )
    return Inputs(
        data=data._replace(drop=True) if data.is_masked else data,
        features=features,
        batch=batch,
        targets=target_shape,
        target_names=target_names,
        weights_shape=weights_shape,
        origin=origin,
        kinds=kinds,
        axes=agreed_axes(labelled, len(batch)),
        card=common_card({"X": data.x[0], "y": data.y, name: row_weights}),
    )


def _broadcast(array: Array, shape: Shape) -> Array:
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.array(
            np.broadcast_to(array.data, shape), mask=np.broadcast_to(array.mask, shape)
        )
    return array if array.shape == shape else backend_of(array).xp.broadcast_to(array, shape)
