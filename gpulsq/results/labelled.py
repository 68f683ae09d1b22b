"""Values for each row, in the kind of container that holds `y`, and with its labels."""

from typing import Any

import numpy as np

from ..inputs.frames import frame_of
from ..inputs.kinds import unit_of
from ..libraries import Array, any_traced, imported, to_host
from ..libraries.origin import origin_of


def like(y: Any, values: Array, dtype: str | None, has_unit: bool) -> Any:
    """`values` must have the shape of `y`. If it `has_unit`, it gets that of a difference of y."""
    y = getattr(y, "__wrapped__", y)  # a formulaic model matrix
    if (xarray := imported("xarray")) and isinstance(y, xarray.DataArray):
        return xarray.DataArray(like(y.data, values, dtype, has_unit), y.coords, y.dims, y.name, {})
    if unit_of(y) and has_unit:
        return like(without_unit(y), values, dtype, False) * step_of(y)
    if (frame := frame_of(y, "y")) is not None:
        return _like_frame(y, frame, np.asarray(to_host(values), dtype))
    result = origin_of(
        y, getattr(y, "magnitude", None), values if any_traced(values) else None
    ).export(values, dtype)
    return np.ma.masked_invalid(result, copy=False) if np.ma.isMaskedArray(y) else result


def without_unit(value: Any) -> Any:
    if not unit_of(value):
        return value
    return value.magnitude if hasattr(value, "magnitude") else value.value


def step_of(quantity: Any) -> Any:
    """The unit of a difference of two of its values."""
    step = quantity.ravel()[:0] - quantity.ravel()[:0]
    return step.unit if hasattr(step, "unit") else step.units


def _like_frame(y: Any, frame: Any, values: np.ndarray) -> Any:
    import narwhals as nw

    if hasattr(y, "iloc"):
        labels = {"name": y.name} if frame.is_series else {"columns": y.columns}
        return type(y)(values, index=y.index, copy=False, **labels)
    library = frame.columns[0].implementation
    if library.is_pandas_like():  # an index or a bare array of pandas'
        return values
    # In Polars and Arrow, a value that is missing is null.
    by_column = zip(frame.columns, values.reshape(len(values), len(frame.columns)).T, strict=True)
    columns = [
        nw.new_series(old.name, new, backend=library).fill_nan(None) for old, new in by_column
    ]
    if not frame.is_series:
        return nw.from_dict(
            {column.name: column for column in columns}, backend=library
        ).to_native()
    series = columns[0].to_native()
    return series.combine_chunks() if hasattr(y, "buffers") else series
