"""What fitting and predicting both ask of a DataArray."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from ..inputs.arrays import values_of
from ..inputs.kinds import Kind, unit_of

Dims = tuple[Hashable, ...]


def require_data_array(name: str, value: Any) -> None:
    if not isinstance(value, xr.DataArray):
        hint = f" Pick one variable, or stack them with {name}.to_dataarray()."
        hint *= isinstance(value, xr.Dataset)
        raise TypeError(f"{name} must be a DataArray, not {type(value).__name__}.{hint}")


def without_zone(X: xr.DataArray) -> xr.DataArray:
    """In UTC, since xarray cannot reshape times that have a zone."""
    if getattr(X.dtype, "tz", None) is None:
        return X
    return xr.DataArray(X.variable.to_index().tz_convert(None).to_numpy(), X.coords, X.dims, X.name)


def kind_of(value: Any, argument: str) -> Kind:
    """It computes nothing of a lazy array, unless that holds objects, such as cftime dates."""
    if not isinstance(value, xr.DataArray):
        return values_of(value, argument).kind
    if value.dtype == object:
        some = value.isel({dim: slice(1) for dim in value.dims}) if value.chunks else value
        return values_of(some, argument).kind
    if not isinstance(value.dtype, np.dtype):
        return values_of(value, argument).kind
    kind = values_of(np.zeros(0, value.dtype), argument).kind
    return kind._replace(unit=unit_of(value.data)) if kind.quantity == "number" else kind


def feature_names(X: xr.DataArray, feature: Dims) -> list[str]:
    if not feature:
        return ["x0" if X.name is None else str(X.name)]
    prefix = "" if feature[0] in X.coords else "x"
    return [f"{prefix}{label}" for label in X[feature[0]].values]
