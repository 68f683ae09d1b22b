"""X, y and the weights of one call as `Data`, with what is needed to shape the results."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..libraries import NUMPY, Array, backend_of, viewed
from ..libraries.origin import Origin, common_card, origin_of
from ..numerics.double_double import rounded
from .arrays import array_of
from .convert import dtype_of, numbers_of
from .data import Data
from .frames import frame_of, label_of, part_of, require_same_index, values_of
from .shapes import Shape, split_x, targets_of, weight_layout


class Features(NamedTuple):
    parts: tuple[Any, ...]  # (batch, rows, columns) each
    shape: Shape  # as the caller gave it
    names: tuple[str, ...] | None
    is_frame: bool = False
    row_labels: Any = None
    origin: Origin = Origin()

    def named(self, names: tuple[str, ...] | None, count: int, of: str) -> "Features":
        """The columns that an earlier X had: by name if both are frames, else by position."""
        if self.is_frame and self.names is not None and names is not None and self.names != names:
            if absent := [name for name in names if name not in self.names]:
                raise ValueError(
                    f"X lacks the columns {absent} of {of}; it has {list(self.names)}."
                )
            parts = tuple(self.parts[self.names.index(name)] for name in names)
            return self._replace(parts=parts, shape=(self.shape[0], count), names=names)
        if split_x(self.shape)[2] != count:
            hint = " For one row, pass X[None, :] or frame.iloc[[row]]." * (self.shape == (count,))
            raise ValueError(f"X has shape {self.shape}, but {of} has {count} features.{hint}")
        return self


class Inputs(NamedTuple):
    data: Data
    features: Features
    batch: Shape
    targets: Shape
    target_names: tuple[str, ...] | None
    weights_shape: Shape
    origin: Origin
    row_labels: dict[str, Any]
    card: int | None  # the GPU that holds the data, if any does

    @property
    def is_single_precision(self) -> bool:
        return {dtype_of(part).char for part in (*self.data.x, self.data.y)} == {"f"}


def features_of(X: Any) -> Features:
    if isinstance(X, Features):
        return X
    frame = frame_of(X, "X")
    if frame is None:
        array = array_of(X, "X")
        batch, rows, columns = split_x(array.shape)
        names = getattr(getattr(X, "model_spec", None), "column_names", None)  # from formulaic
        part = _reshaped(array, math.prod(batch), rows, columns)
        return Features((part,), array.shape, names and tuple(names), origin=origin_of(X, array))
    rows = len(frame.columns[0]) if frame.columns else 0
    parts = tuple(
        part_of(series, label_of("X", name))
        for series, name in zip(frame.columns, frame.names, strict=True)
    )
    names = None if None in frame.names else tuple(map(str, frame.names))
    shape = (rows,) if frame.is_series else (rows, len(parts))
    return Features(parts, shape, names, not frame.is_series, frame.index)


def whole_array(value: Any, argument: str) -> tuple[Array, tuple[str, ...] | None, Any]:
    """An argument other than X as one array, with its column names and row labels."""
    frame = frame_of(value, argument)
    if frame is None:
        return array_of(value, argument), None, None
    columns = [
        values_of(series, label_of(argument, name))
        for series, name in zip(frame.columns, frame.names, strict=True)
    ]
    names = None if None in frame.names else tuple(map(str, frame.names))
    if frame.is_series:
        return columns[0], names, frame.index
    if len({column.dtype for column in columns}) > 1:
        columns = [rounded(numbers_of(column, NUMPY)) for column in columns]
    return np.array(columns, ndmin=2).T, names, frame.index


def inputs_of(
    X: Any, y: Any, weights: Any, sigma: Any, missing: str, allow_empty: bool = False
) -> Inputs:
    if weights is not None and sigma is not None:
        raise ValueError("Pass weights or sigma, not both: sigma already sets the weights.")
    if X is None or y is None:
        raise TypeError(f"{'X' if X is None else 'y'} is None; it must be an array or a frame.")
    features = features_of(X)
    targets, target_names, y_labels = whole_array(y, "y")
    batch, rows, columns = split_x(features.shape)
    target_shape = targets_of(features.shape, targets.shape)
    sets, width = math.prod(batch), math.prod(target_shape)
    if not (sets and columns and width and (rows or allow_empty)):
        raise ValueError(f"The input is empty: X has shape {features.shape} and y {targets.shape}.")
    row_labels, row_weights, weights_shape = {"X": features.row_labels, "y": y_labels}, None, ()
    name, value = ("weights", weights) if sigma is None else ("sigma", sigma)
    origin = origin_of(y, targets) if features.origin.library == "numpy" else features.origin
    if value is not None:
        row_weights, names, row_labels[name] = whole_array(value, name)
        origin = origin_of(value, row_weights) if origin.library == "numpy" else origin
        if names != target_names and sorted(names or ()) == sorted(target_names or ()):
            raise ValueError(f"{name} has the columns of y in another order: {names}.")
        weights_shape = row_weights.shape
        layout = weight_layout(name, weights_shape, batch, rows, target_shape)
        row_weights = _reshaped(
            row_weights,
            *(n if on else 1 for n, on in zip((sets, rows, width), layout, strict=True)),
        )
        row_weights = _broadcast(row_weights, (sets, rows, row_weights.shape[2]))
    require_same_index(row_labels)
    data = Data(
        x=features.parts,
        y=_reshaped(targets, sets, rows, width),
        weights=row_weights,
        is_sigma=sigma is not None,
        drop=missing == "drop",
    )
    data = data._replace(drop=True) if data.is_masked else data
    card = common_card({"X": data.x[0], "y": data.y, name: row_weights})
    return Inputs(
        data=data,
        features=features,
        batch=batch,
        targets=target_shape,
        target_names=target_names,
        weights_shape=weights_shape,
        origin=origin,
        row_labels=row_labels,
        card=card,
    )


def _reshaped(array: Array, *shape: int) -> Array:
    array = viewed(array)
    return backend_of(array).reshape(array, shape)


def _broadcast(array: Array, shape: Shape) -> Array:
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.array(
            np.broadcast_to(array.data, shape), mask=np.broadcast_to(array.mask, shape)
        )
    return array if array.shape == shape else backend_of(array).xp.broadcast_to(array, shape)
