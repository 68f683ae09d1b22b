"""Match the problems of a result with those of new data, by their coordinates."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from .model import PAIR, PARAM, Model

Given = dict[str, xr.DataArray]


def in_common_region(model: Model, given: Given) -> tuple[xr.Dataset, Given]:
    """Along each dimension, either may cover only part of the other. Rows must agree exactly."""
    variables, given = model.variables, dict(given)
    problems = dict.fromkeys([*model.layout.dims, *variables.dims])
    dims = [dim for dim in problems if dim not in (model.layout.dim, PARAM, PAIR)]
    for name in [*given, *given]:  # twice, since a later argument may narrow the region again
        for dim in dims:
            is_labelled = dim in variables.coords and dim in given[name].coords
            # The dates of one pixel keep its coordinates, but stand for those of any.
            if is_labelled and (name == "y" or dim in given[name].dims):
                variables, given[name] = _narrowed(variables, given[name], name, dim)
    xr.align(variables, *given.values(), join="exact", copy=False)
    for name, array in given.items():
        _require_same_coords(model, variables, name, array)
    return variables, given


def _require_same_coords(
    model: Model, variables: xr.Dataset, name: str, array: xr.DataArray
) -> None:
    """Those without an index, such as the latitudes of a curved grid, select nothing."""
    for coord in set(variables.coords) & set(array.coords):
        ours, theirs = variables[coord].variable, array[coord].variable
        tells_apart = theirs.dims or (name == "y" and coord in model.layout.coords)
        if coord in variables.xindexes or ours.chunks or theirs.chunks or not tells_apart:
            continue
        if set(ours.dims) != set(theirs.dims) or not ours.equals(theirs.transpose(*ours.dims)):
            raise ValueError(
                f"The coordinate {coord!r} differs between {name} and the result. Select the same "
                "problems from both, in the same order."
            )


def _narrowed(variables: xr.Dataset, array: xr.DataArray, name: str, dim: Hashable) -> Any:
    ours, theirs = variables[dim].variable, array[dim].variable
    if ours.equals(theirs):
        return variables, array
    if ours.dims == (dim,) and (positions := _places_among(theirs, ours)) is not None:
        return variables.isel({dim: positions}), array
    if theirs.dims == (dim,) and (positions := _places_among(ours, theirs)) is not None:
        return variables, array.isel({dim: positions})
    raise ValueError(
        f"{name} and the result have different labels along {dim!r}, and neither has all of the "
        "other's. Select the same ones with .sel, and stack both or neither."
    )


def _places_among(wanted: xr.Variable, known: xr.Variable) -> xr.Variable | None:
    """None unless each is there, once."""
    index = known.to_index()
    if not index.is_unique:
        return None
    found = index.get_indexer(wanted.values.ravel()).reshape(wanted.shape)
    return None if (found < 0).any() else xr.Variable(wanted.dims, found)
