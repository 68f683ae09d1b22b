"""`fit` along a named dimension of xarray objects."""

import json
import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..api.fit import fit as fit_arrays
from ..api.job import constraints_of
from ..inputs.arrays import plain_array
from ..inputs.axes import axes_of, require_same_axes, row_axis_of
from ..inputs.encoding import encoding_for
from ..inputs.kinds import NULL, Kinds, sigma_kinds
from ..inputs.options import Options
from ..libraries.origin import Origin
from ..results.fit import Fit
from ..results.state import Description
from ..solution.records import Status
from ..terms.kinds import terms_for
from .arguments import Dims, feature_names, kind_of, require_data_array, without_zone
from .model import (
    HEADER,
    HOLDER,
    PARAM,
    PREFIX,
    VARIABLES,
    dataset_header,
    last_axes,
    model_values,
    stored_names,
)

PER_PARAMETER = ("params", "stderr", "pvalues")
PER_PROBLEM = ("r2", "nobs", "status")
INTEGERS = {"nobs": "i8", "iterations": "i8", "status": "i1"}


def fit(
    X: Any, y: xr.DataArray, dim: Hashable, *, intervals: bool = False, **options: Any
) -> xr.Dataset:
    """Fit `y` along `dim`, for every position in its other dimensions.

    Args:
        X: The name of a coordinate of `y`, or a DataArray with the dimension `dim`. It may share
            other dimensions with `y`, and have one that `y` lacks, which counts the features.
        y: The observations. If any argument is backed by Dask, the result is lazy.
        dim: The dimension of the rows.
        intervals: Whether to keep what `interval` needs: a matrix for each problem.
        **options: Those of `gpulsq.fit`, but `missing` defaults to `"drop"`, as xarray skips NaN.
            `weights` and `sigma` may be DataArrays over any of the dimensions of `y`.

    Returns:
        `params`, `stderr` and `pvalues` along a new last dimension `"param"`, and `r2`, `nobs`
        and `status`. A ridge or bounded fit has no `stderr` or `pvalues`. The variables `model_*`
        that follow are what `predict`, `residuals` and `interval` read.
    """
    given = {name: options.pop(name, None) for name in ("weights", "sigma")}
    options = {"missing": "drop"} | options
    checked = Options.of(options)
    X = _features(X, y, dim)
    feature = tuple(name for name in X.dims if name not in y.dims)
    description = _description(checked, X, y, feature, given)
    given = {name: _spread(name, value, y, dim) for name, value in given.items()}
    xr.align(
        X, y, *(value for value in given.values() if value is not None), join="exact", copy=False
    )

    batch, targets = _batch_and_targets(X, y, dim)
    arrays = [
        _laid_out(X, y, (*batch, dim), feature),
        _laid_out(y, y, (*batch, dim, *targets)),
        *(_weights_laid_out(value, y, batch, dim, targets) for value in given.values()),
    ]
    if not feature:
        arrays[0] = arrays[0][..., None]
    if description.constraints is not None:  # only this knows the names that may label bounds
        options["bounds"] = description.constraints[:2]
        checked = Options.of(options)
    if intervals:
        description.require_errors()
    wanted = (*(PER_PARAMETER if description.has_errors else ["params"]), *PER_PROBLEM)
    wanted += ("scale", "iterations") * (checked.loss is not None)
    stored, names = stored_names(description, intervals), description.parameter_names
    last = {name: {PARAM: len(names)} if name in PER_PARAMETER else {} for name in wanted}
    last |= {PREFIX + name: last_axes(description.terms, name) for name in stored}
    header = dataset_header(description, X, y, dim, feature[0] if feature else None)
    statistics = partial(_statistics, wanted, stored, header["seed"])
    if any(value is not None and value.chunks is not None for value in (X, y, *given.values())):
        dtypes = INTEGERS | {PREFIX + name: VARIABLES[name].dtype for name in stored}
        dtypes["params"] = "f4" if description.single_precision else "f8"
        found = _lazy_statistics(arrays, checked, statistics, last, dtypes)
    else:
        found = statistics(fit_arrays(*arrays[:2], weights=arrays[2], sigma=arrays[3], **options))

    kept = [name for name in y.dims if name != dim]
    variables = {
        name: xr.Variable((*batch, *targets, *last[name]), values).transpose(*kept, ...)
        for name, values in found.items()
    }
    variables[HOLDER].attrs[HEADER] = json.dumps(header, default=str)
    variables["status"].attrs.update(
        flag_values=np.array(list(Status), "int8"),
        flag_meanings=" ".join(status.name for status in Status),
    )
    coords = y.coords.to_dataset().drop_dims([dim], errors="ignore").coords
    return xr.Dataset(variables, coords).assign_coords({PARAM: list(names)})


def _features(X: Any, y: Any, dim: Hashable) -> xr.DataArray:
    require_data_array("y", y)
    if isinstance(X, str):
        X = y[X]
    if not isinstance(X, xr.DataArray):
        raise TypeError(
            f"X must be the name of a coordinate or a DataArray, not {type(X).__name__}."
            + " Stack its variables with X.to_dataarray()." * isinstance(X, xr.Dataset)
        )
    for name, array in (("y", y), ("X", X)):
        if dim not in array.dims:
            raise ValueError(f"{name} has no dimension {dim!r}; it has {array.dims}.")
    if len(own := [name for name in X.dims if name not in y.dims]) > 1:
        raise ValueError(
            f"X has the dimensions {own}, which y lacks, and only one can count the features. "
            "Stack them, or broadcast y against the others."
        )
    if PARAM in y.coords or PARAM in y.dims:
        raise ValueError(f"The result needs the name {PARAM!r}, which y uses. Rename it in y.")
    return without_zone(X)


def _spread(name: str, value: Any, y: xr.DataArray, dim: Hashable) -> xr.DataArray | None:
    """Weights or sigmas with named dimensions."""
    if value is None:
        return None
    if not isinstance(value, xr.DataArray):
        rows = axes_of(y)[y.dims.index(dim)]
        require_same_axes({"y": {0: rows}, name: row_axis_of(value)})
        if not hasattr(value, "dask"):
            value = plain_array(value, name)  # xarray turns its mask into NaN
        if value.ndim > 1:
            raise TypeError(f"{name} with several dimensions must be a DataArray, to name them.")
        value = xr.DataArray(value, dims=(dim,) * value.ndim)
    if extra := [other for other in value.dims if other not in y.dims]:
        raise ValueError(f"{name} has the dimensions {extra}, which y lacks.")
    return value


def _batch_and_targets(X: xr.DataArray, y: xr.DataArray, dim: Hashable) -> tuple[Dims, Dims]:
    """The other dimensions of `y`, in an order that lets `fit` read it where it lies."""
    strides = getattr(y.data, "strides", range(y.ndim, 0, -1))
    order = sorted(y.dims, key=lambda name: -abs(strides[y.dims.index(name)]))
    at = order.index(dim)
    batch = [name for name in order if name in X.dims and name != dim]
    # The axes on both sides of `dim` flatten into one only by a copy; a batch needs none.
    if y.chunks is None and math.prod(y.sizes[name] for name in order[at + 1 :]) > 1:
        batch = batch or order[:at]
    return tuple(batch), tuple(name for name in order if name not in (*batch, dim))


def _laid_out(array: xr.DataArray, y: xr.DataArray, dims: Dims, own: Dims = ()) -> Any:
    sizes = {name: y.sizes[name] for name in dims} | {name: array.sizes[name] for name in own}
    return array.variable.set_dims(sizes).data


def _weights_laid_out(
    value: xr.DataArray | None, y: xr.DataArray, batch: Dims, dim: Hashable, targets: Dims
) -> Any:
    """Broadcast no further than needed, so that targets go on sharing a design."""
    if value is None:
        return None
    layouts = [(dim,), (*batch, dim), (*batch, dim, *targets)]
    return _laid_out(value, y, next(dims for dims in layouts if set(value.dims) <= set(dims)))


def _description(
    options: Options, X: xr.DataArray, y: xr.DataArray, feature: Dims, given: dict[str, Any]
) -> Description:
    """That of one problem, known before anything lazy is computed."""
    columns, weighting = feature_names(X, feature), None
    kinds = Kinds((kind_of(X, "X"),) * len(columns), (kind_of(y, "y"),), (NULL,))
    for name, value in given.items():
        if value is not None:  # here, because broadcasting can lose a unit
            kind = kind_of(value, name)
            own = sigma_kinds(kinds.targets, [kind]) if name == "sigma" else (kind,)
            weighting, kinds = name, kinds._replace(weights=own)
    encoding = encoding_for(options, kinds.features)
    terms = terms_for(options, len(encoding.names(columns) if encoding else columns), encoding)
    return Description(
        terms=terms,
        batch=(),
        targets=(),
        feature_names=tuple(columns),
        target_names=None,
        single_precision=terms.is_linear and not options.harmonics and X.dtype == y.dtype == "f4",
        backend="numpy",
        engine=options.engine,
        cov=str(options.cov),
        weighting=weighting,
        penalised=options.penalty is not None,
        kinds=kinds,
        encoding=encoding,
        loss=options.loss,
        constraints=constraints_of(options, terms, columns, encoding)
        if options.is_constrained
        else None,
    )


def _statistics(
    wanted: tuple[str, ...], stored: tuple[str, ...], seed: int, result: Fit
) -> dict[str, Any]:
    # Copies, since the arrays of a Fit are read-only and those of a Dataset are not.
    return {name: getattr(result, name).copy() for name in wanted} | model_values(
        result, stored, seed
    )


def _lazy_statistics(
    arrays: list[Any],
    options: Options,
    statistics: Callable[[Fit], dict[str, Any]],
    last: dict[str, dict[str, int]],
    dtypes: dict[str, str],
) -> dict[str, Any]:
    """`last` has, for each of them, the length of any axis after those of the problems."""
    import dask
    import dask.array as da

    from ..api.dask.fit import plan
    from ..api.dask.tasks import after_second_pass, answer_of, needs_second_pass

    X, y, weights, sigma = arrays
    grid, options = plan(X, y, weights, sigma, options, measure=True)
    spans = [(*cell.batch, *cell.targets) for cell in grid.cells]
    counts = [len(set(along)) for along in zip(*spans, strict=True)]
    answers = [answer_of(options, cell) for cell in grid.cells]
    if needs_second_pass(options, grid.cells[0]):
        answers = list(map(partial(after_second_pass, options), grid.cells, answers))
    blocks = list(map(dask.delayed(partial(_on_host, statistics)), answers))

    def assembled(name: str) -> Any:
        lengths = last[name].values()
        shapes = [(*(stop - start for start, stop in own), *lengths) for own in spans]
        parts = (
            da.from_delayed(block[name], shape, dtypes.get(name, "f8"))
            for block, shape in zip(blocks, shapes, strict=True)
        )
        return da.block(np.fromiter(parts, object).reshape(counts + [1] * len(lengths)).tolist())

    return {name: assembled(name) for name in last}


def _on_host(statistics: Callable[[Fit], dict[str, Any]], answer: Any) -> dict[str, Any]:
    description, state = answer
    return statistics(Fit(description._replace(origin=Origin()), state))
