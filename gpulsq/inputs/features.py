"""X as columns, and how they are matched with those of an earlier X."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..libraries import Array, backend_of, viewed
from ..libraries.origin import Origin, origin_of
from .arrays import values_of
from .axes import Axis, axes_of
from .frames import frame_of, kind_of_part, part_of, with_levels
from .kinds import Kind, joined_kinds, label_of
from .shapes import Shape, split_x


class Features(NamedTuple):
    parts: tuple[Any, ...]  # (batch, rows, columns) each
    shape: Shape  # as the caller gave it
    names: tuple[str, ...] | None
    known_kinds: tuple[Kind, ...] | None  # None for a frame, whose parts can tell
    axes: tuple[Axis, ...] = ()
    origin: Origin = Origin()

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (
            tuple(map(kind_of_part, self.parts)) if self.known_kinds is None else self.known_kinds
        )

    def matched(
        self, names: tuple[str, ...] | None, kinds: tuple[Kind, ...], holder: str
    ) -> "Features":
        """The columns that `holder` had: by name if both are tables with names, or by position."""
        features, count = self, len(kinds)
        if not count:  # the mean needs only the number of rows
            batch, rows, _ = split_x(self.shape)
            parts = (np.empty((math.prod(batch), rows, 0)),)
            return self._replace(parts=parts, shape=(*batch, rows, 0), names=names, known_kinds=())
        if names is not None and self._is_row_labelled_by(names):
            raise ValueError(
                "X is one row whose labels are column names. Pass a table of one row, such as "
                "frame.iloc[[row]] or array.isel(time=[row])."
            )
        if names is not None and len(self.shape) > 1 and self.names not in (None, names):
            features = self._by_name(names, holder)
        elif split_x(self.shape)[2] != count:
            hint = " For one row, pass X[None, :] or frame.iloc[[row]]." * (self.shape == (count,))
            raise ValueError(f"X has shape {self.shape}, but {holder} has {count} features.{hint}")
        if features.known_kinds is None and any(kind.levels is not None for kind in kinds):
            parts = tuple(
                part if kind.levels is None else with_levels(part, kind.levels, holder)
                for part, kind in zip(features.parts, kinds, strict=True)
            )
            features = features._replace(parts=parts)
        if features.kinds != kinds and split_x(self.shape)[1]:
            joined_kinds(kinds, features.kinds, "X", holder, names)
        return features

    def _is_row_labelled_by(self, names: tuple[str, ...]) -> bool:
        index = self.axes[0].index if len(self.shape) == 1 and self.axes else None
        return index is not None and index.dtype.kind == "O" and set(names) <= set(index)

    def _by_name(self, names: tuple[str, ...], holder: str) -> "Features":
        position = {name: column for column, name in enumerate(self.names or ())}
        if absent := [name for name in names if name not in position]:
            raise ValueError(f"X lacks the columns {absent} of {holder}; it has {list(position)}.")
        columns = [position[name] for name in names]
        is_split = len(self.parts) == len(position)
        return self._replace(
            parts=tuple(
                self.parts[c] if is_split else self.parts[0][..., c : c + 1] for c in columns
            ),
            shape=(*self.shape[:-1], len(names)),
            names=names,
            known_kinds=self.known_kinds and tuple(self.known_kinds[column] for column in columns),
        )


def features_of(X: Any) -> Features:
    if isinstance(X, Features):
        return X
    frame, axes = frame_of(X, "X"), axes_of(X)
    if frame is None:
        array, kind = values_of(X, "X")
        batch, rows, columns = split_x(array.shape)
        return Features(
            parts=(reshaped(array, math.prod(batch), rows, columns),),
            shape=array.shape,
            names=column_names(X, axes),
            known_kinds=(kind,) * columns,
            axes=axes,
            origin=origin_of(X, array),
        )
    rows = len(X)
    parts = [
        part_of(series, label_of("X", name))
        for series, name in zip(frame.columns, frame.names, strict=True)
    ]
    return Features(
        parts=tuple(parts) or (np.empty((1, rows, 0)),),
        shape=(rows,) if frame.is_series else (rows, len(parts)),
        names=None if None in frame.names else tuple(map(str, frame.names)),
        known_kinds=None if parts else (),
        axes=axes,
    )


def column_names(X: Any, axes: tuple[Axis, ...]) -> tuple[str, ...] | None:
    """Those of an array from formulaic, or the last coordinate of a DataArray."""
    names = getattr(getattr(X, "model_spec", None), "column_names", None)
    if len(axes) > 1 and axes[-1].index is not None and axes[-1].index.is_unique:
        names = axes[-1].index
    return None if names is None else tuple(map(str, names))


def reshaped(array: Array, *shape: int) -> Array:
    array = viewed(array)
    return backend_of(array).reshape(array, shape)
