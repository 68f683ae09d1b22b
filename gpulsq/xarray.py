"""`fit` along a named dimension of xarray objects."""

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from .api.fit import fit as fit_arrays
from .inputs.arrays import plain_array, values_of
from .inputs.axes import axes_of, require_same_axes, row_axis_of
from .inputs.constraints import constraints_for
from .inputs.encoding import encoding_for
from .inputs.kinds import Kind, sigma_kinds, unit_of
from .inputs.options import Options
from .libraries.origin import Origin
from .results.fit import Fit
from .solution.records import Status
from .terms.kinds import terms_for

__all__ = ["fit"]

PARAM = "param"
PER_PARAMETER = ("params", "stderr", "pvalues")
PER_PROBLEM = ("r2", "nobs", "status")

Dims = tuple[Hashable, ...]


def fit(X: Any, y: xr.DataArray, dim: Hashable, **options: Any) -> xr.Dataset:
    """Fit `y` along `dim`, for every position in its other dimensions.

    Args:
        X: The name of a coordinate of `y`, or a DataArray with the dimension `dim`. It may share
            other dimensions with `y`, and have one that `y` lacks, which counts the features.
        y: The observations. If any argument is backed by Dask, the result is lazy.
        dim: The dimension of the rows.
        **options: Those of `gpulsq.fit`, but `missing` defaults to `"drop"`, as xarray skips NaN.
            `weights` and `sigma` may be DataArrays over any of the dimensions of `y`.

    Returns:
        `params`, `stderr` and `pvalues` along a new last dimension `"param"`, and `r2`, `nobs`
        and `status`. A ridge fit has no `stderr` or `pvalues`.
    """
    given = {name: options.pop(name, None) for name in ("weights", "sigma")}
    options = {"missing": "drop"} | options
    checked = Options.of(options)
    X = _features(X, y, dim)
    given = {name: _spread(name, value, y, dim) for name, value in given.items()}
    xr.align(
        X, y, *(value for value in given.values() if value is not None), join="exact", copy=False
    )

    feature = tuple(name for name in X.dims if name not in y.dims)
    batch, targets = _batch_and_targets(X, y, dim)
    arrays = [
        _laid_out(X, y, (*batch, dim), feature),
        _laid_out(y, y, (*batch, dim, *targets)),
        *(_weights_laid_out(value, y, batch, dim, targets) for value in given.values()),
    ]
    if not feature:
        arrays[0] = arrays[0][..., None]
    names = _parameter_names(checked, X, feature)
    if (
        checked.is_constrained
    ):  # here, because only this knows the names that bounds may be labelled by
        terms = names[checked.intercept :]
        options["bounds"] = constraints_for(checked.bounds, checked.sum_to, terms)[:2]
        checked = Options.of(options)
    has_errors = checked.penalty is None and not checked.is_constrained
    wanted = (*(PER_PARAMETER if has_errors else ["params"]), *PER_PROBLEM)
    wanted += ("scale", "iterations") * (checked.loss is not None)
    if any(value is not None and value.chunks is not None for value in (X, y, *given.values())):
        found = _lazy_statistics(arrays, checked, wanted, len(names))
    else:
        result = fit_arrays(*arrays[:2], weights=arrays[2], sigma=arrays[3], **options)
        found = _statistics(result, wanted)

    kept = [name for name in y.dims if name != dim]
    variables = {
        name: xr.Variable((*batch, *targets, PARAM)[: values.ndim], values).transpose(*kept, ...)
        for name, values in found.items()
    }
    variables["status"].attrs.update(
        flag_values=np.array(list(Status), "int8"),
        flag_meanings=" ".join(status.name for status in Status),
    )
    coords = y.coords.to_dataset().drop_dims([dim], errors="ignore").coords
    return xr.Dataset(variables, coords).assign_coords({PARAM: list(names)})


def _features(X: Any, y: Any, dim: Hashable) -> xr.DataArray:
    if not isinstance(y, xr.DataArray):
        hint = " Pick one variable, or stack them with y.to_dataarray()." * isinstance(
            y, xr.Dataset
        )
        raise TypeError(f"y must be a DataArray, not {type(y).__name__}.{hint}")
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
    return X


def _spread(name: str, value: Any, y: xr.DataArray, dim: Hashable) -> xr.DataArray | None:
    """Weights or sigmas with named dimensions."""
    if value is None:
        return None
    if name == "sigma":  # here, because broadcasting can lose a unit
        units = (
            unit_of(each.data if isinstance(each, xr.DataArray) else each) for each in (y, value)
        )
        sigma_kinds(*([Kind("number", unit)] for unit in units))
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


def _parameter_names(options: Options, X: xr.DataArray, feature: Dims) -> tuple[str, ...]:
    names = _feature_names(X, feature)
    first = X.isel({name: slice(1) for name in X.dims})
    example = np.zeros(0, X.dtype) if X.chunks and X.dtype != object else first
    if encoding := encoding_for(options, (values_of(example, "X").kind,) * len(names)):
        names = encoding.names(names)
    return terms_for(options, len(names), encoding).names(names)


def _feature_names(X: xr.DataArray, feature: Dims) -> list[str]:
    if not feature:
        return ["x0" if X.name is None else str(X.name)]
    prefix = "" if feature[0] in X.coords else "x"
    return [f"{prefix}{label}" for label in X[feature[0]].values]


def _statistics(result: Fit, wanted: tuple[str, ...]) -> dict[str, Any]:
    # Copies, since the arrays of a Fit are read-only and those of a Dataset are not.
    return {name: getattr(result, name).copy() for name in wanted}


def _lazy_statistics(
    arrays: list[Any], options: Options, wanted: tuple[str, ...], parameters: int
) -> dict[str, Any]:
    import dask
    import dask.array as da

    from .api.dask.fit import plan
    from .api.dask.tasks import after_second_pass, answer_of, needs_second_pass

    X, y, weights, sigma = arrays
    single = options.degree == 1 and not options.harmonics and X.dtype == y.dtype == np.float32
    dtypes = {"params": "f4" if single else "f8", "nobs": "i8", "iterations": "i8", "status": "i1"}
    grid, options = plan(X, y, weights, sigma, options, measure=True)
    spans = [(*cell.batch, *cell.targets) for cell in grid.cells]
    counts = [len(set(along)) for along in zip(*spans, strict=True)]
    answers = [answer_of(options, cell) for cell in grid.cells]
    if needs_second_pass(options, grid.cells[0]):
        answers = list(map(partial(after_second_pass, options), grid.cells, answers))
    blocks = list(map(dask.delayed(partial(_host_statistics, wanted)), answers))

    def assembled(name: str) -> Any:
        last = (parameters,) * (name in PER_PARAMETER)
        shapes = [(*(stop - start for start, stop in own), *last) for own in spans]
        parts = (
            da.from_delayed(block[name], shape, dtypes.get(name, "f8"))
            for block, shape in zip(blocks, shapes, strict=True)
        )
        return da.block(np.fromiter(parts, object).reshape(counts + [1] * len(last)).tolist())

    return {name: assembled(name) for name in wanted}


def _host_statistics(wanted: tuple[str, ...], answer: Any) -> dict[str, Any]:
    description, state = answer
    return _statistics(Fit(description._replace(origin=Origin()), state), wanted)
