"""Predictions, residuals and intervals from a result Dataset."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..inputs.kinds import joined_kinds, sigma_kinds, unit_of
from ..inputs.options import require_choice
from ..libraries import to_host
from ..results.fit import Fit
from ..results.inference import require_level
from ..results.labelled import step_of, without_unit
from ..results.state import Description
from .arguments import feature_names, kind_of, require_data_array, without_zone
from .model import PAIR, PARAM, PREFIX, Model, fit_of, model_of
from .regions import in_common_region

FEATURE = "gpulsq_feature"

OfBlock = Callable[..., tuple[Any, ...]]  # of a Fit, and X and any other arguments by name


class Axes(NamedTuple):
    """Those of a block, by what they are to a `Fit`."""

    sets: list[int]  # problems that have an X of their own
    rows: list[int]
    targets: list[int]  # problems that share one


def predict(result: xr.Dataset, X: xr.DataArray) -> xr.DataArray:
    """The fitted values of every problem of `result` at `X`; lazy if either is.

    `X` is a DataArray such as the one that was fitted, with any other rows.
    """
    return _evaluate(_predict, 1, model_of(result, intervals=False), X)[0]


def residuals(result: xr.Dataset, X: Any, y: xr.DataArray) -> xr.DataArray:
    """`y - predict(result, X)`, with the dimensions and coordinates of `y`.

    `X` may be the name of a coordinate of `y`. `y` may cover only some of the problems.
    """
    require_data_array("y", y)
    model = model_of(result, intervals=False)
    joined_kinds(model.description.kinds.targets, [kind_of(y, "y")], "y", "the fit")
    (found,) = _evaluate(_residuals, 1, model, y[X] if isinstance(X, str) else X, y=y)
    found = found.transpose(*y.dims, missing_dims="ignore").rename(y.name)
    return found.copy(data=found.data * step_of(y.data)) if unit_of(y.data) else found


def interval(
    result: xr.Dataset,
    X: xr.DataArray,
    level: float = 0.95,
    kind: str = "mean",
    *,
    weights: Any = None,
    sigma: Any = None,
) -> tuple[xr.DataArray, xr.DataArray]:
    """`(lower, upper)` for the mean at `X`, or for a new `"observation"` there.

    `result` must come from `fit(..., intervals=True)`. After a weighted fit, an observation
    takes its `weights` or `sigma`, as a number or a DataArray.
    """
    require_level(level)
    require_choice("kind", kind, ("mean", "observation"))
    model, given = model_of(result, intervals=True), {}
    for name, value in {"weights": weights, "sigma": sigma}.items():
        if value is not None:
            kinds, own = model.description.kinds, [kind_of(value, name)]
            own = own if name == "weights" else list(sigma_kinds(kinds.targets, own))
            joined_kinds(kinds.weights, own, name, "the fit")
            given[name] = value if np.ndim(value) else xr.DataArray(without_unit(value))
            require_data_array(name, given[name])
    of_block = partial(Fit.interval, level=level, kind=kind)
    lower, upper = _evaluate(of_block, 2, model, X, **given)
    return lower, upper


def _predict(fit: Fit, X: Any) -> tuple[Any, ...]:
    return (fit.predict(X),)


def _residuals(fit: Fit, X: Any, y: Any) -> tuple[Any, ...]:
    return (fit.residuals(X, y),)


def _evaluate(
    function: OfBlock, outputs: int, model: Model, X: Any, **others: xr.DataArray
) -> tuple[xr.DataArray, ...]:
    variables, given = in_common_region(model, others | {"X": _along_features(model, X)})
    problems = [dim for dim in variables.dims if dim not in (PARAM, PAIR)]
    dims, X = _in_fitted_order(model, problems, given), given["X"]
    _refuse_outer_products(model, problems, dims, given)
    axes = Axes(
        sets=[at for at, dim in enumerate(dims) if dim in problems and dim in X.dims],
        rows=[at for at, dim in enumerate(dims) if dim not in problems],
        targets=[at for at, dim in enumerate(dims) if dim in problems and dim not in X.dims],
    )
    arrays = {name: array.variable for name, array in (given | dict(variables)).items()}
    last = [[dim for dim in array.dims if dim not in dims] for array in arrays.values()]
    # Each gets every dimension, if only with length 1, so that their axes line up.
    data = [
        without_unit(array.set_dims([*dims, *own]).data)
        for array, own in zip(arrays.values(), last, strict=True)
    ]
    of_block = partial(
        _of_block, function, outputs, model.description, model.layout.seed, list(arrays), axes
    )
    if any(array.chunks is not None for array in arrays.values()):
        found = _lazily(of_block, outputs, data, last, axes, _dtype(model.description))
    else:
        found = of_block(*data)
    coords = variables.coords.to_dataset().drop_dims([PARAM, PAIR], errors="ignore")
    for name, array in given.items():
        own = array.coords.to_dataset().drop_dims([FEATURE], errors="ignore")
        known = [coord for coord in coords.coords if name != "y" or coords[coord].dims]
        coords = coords.assign_coords(own.drop_vars(known, errors="ignore").coords)
    return tuple(xr.DataArray(values, coords.coords, dims) for values in found)


def _lazily(
    of_block: Callable[..., list[np.ndarray]],
    outputs: int,
    data: list[Any],
    last_dims: list[list[Hashable]],
    axes: Axes,
    dtype: str,
) -> list[Any]:
    import dask.array as da

    from ..inputs.dask_joining import joined_chunks

    data = [own if isinstance(own, da.Array) else da.from_array(own, -1) for own in data]
    count = sum(map(len, axes))
    largest = max(data, key=lambda own: math.prod(own.shape[:count]))
    chunks = dict(enumerate(largest.chunks[:count]))
    # Each block reads its problems' whole model, which is as large as some 20 rows.
    joined = axes.rows and largest.size and joined_chunks(chunks, axes.rows[-1], features=(0,))
    if joined:
        data = [
            own.rechunk({at: new for at, new in joined.items() if own.shape[at] == sum(new)})
            for own in data
        ]
    stacked = da.apply_gufunc(
        lambda *blocks: np.stack(of_block(*blocks), axis=-1),
        ",".join(f"({''.join(map(str, own))})" for own in last_dims) + "->(output)",
        *data,
        output_sizes={"output": outputs},
        allow_rechunk=True,
        meta=np.empty((0,) * (count + 1), dtype),
    )
    if joined:
        stacked = stacked.rechunk({at: chunks[at] for at in joined})
    return [stacked[..., at] for at in range(outputs)]


def _refuse_outer_products(
    model: Model, problems: list[Hashable], dims: list[Hashable], given: dict[str, xr.DataArray]
) -> None:
    """A dimension that has been renamed would otherwise be broadcast against itself."""
    name = "y" if "y" in given else "X"
    needed = dims
    if name == "X":  # one set of rows may serve problems that each had their own
        has_plain_rows = len(dims) <= len(problems) + 1
        needed = [] if has_plain_rows else [dim for dim in problems if dim in model.layout.x_dims]
    if lacking := [dim for dim in needed if dim not in given[name].dims]:
        raise ValueError(
            f"{name} lacks the dimensions {lacking}. Rename its own to match, or select from the "
            "result."
        )


def _of_block(
    function: OfBlock,
    outputs: int,
    description: Description,
    seed: int,
    names: list[Any],
    axes: Axes,
    *blocks: Any,
) -> list[np.ndarray]:
    """`function` of a `Fit` that is made of the blocks of the model."""
    order = [*axes.sets, *axes.rows, *axes.targets]
    shape = np.broadcast_shapes(*(block.shape[: len(order)] for block in blocks))
    if not math.prod(shape):
        return [np.empty(shape, _dtype(description))] * outputs

    def flattened(block: Any, *groups: list[int]) -> np.ndarray:
        """With one axis for each group, and then the block's own last axis."""
        used = [at for group in groups for at in group]
        last = block.shape[len(order) :]
        lengths = [length if at in used else 1 for at, length in enumerate(shape)]
        moved = np.moveaxis(
            np.broadcast_to(to_host(block), (*lengths, *last)), used, range(len(used))
        )
        return moved.reshape((*(math.prod(shape[at] for at in group) for group in groups), *last))

    stored, given = {}, {}
    for name, block in zip(names, blocks, strict=True):
        if name.startswith(PREFIX):
            stored[name.removeprefix(PREFIX)] = flattened(block, axes.sets, axes.targets)
        else:
            given[name] = flattened(block, *axes[:2]) if name == "X" else flattened(block, *axes)
    found = function(fit_of(description, stored, seed), **given)
    return [own.reshape([shape[at] for at in order]).transpose(np.argsort(order)) for own in found]


def _dtype(description: Description) -> str:
    return "f4" if description.single_precision else "f8"


def _along_features(model: Model, X: Any) -> xr.DataArray:
    """`X` with the fitted features, in their order, along FEATURE."""
    require_data_array("X", X)
    X = without_zone(X)
    description, dim = model.description, model.layout.feature_dim
    names = list(description.columns)
    joined_kinds(description.kinds.features[:1], [kind_of(X, "X")], "X", "the fit")
    if dim is None:
        return X.expand_dims(FEATURE, -1)
    if dim not in X.dims:
        raise ValueError(f"X needs the dimension {dim!r}, with the features {names}.")
    found = feature_names(X, (dim,))
    if dim in X.coords and model.layout.feature_labels:
        if lacking := [name for name in names if name not in found]:
            raise ValueError(f"X lacks the features {lacking} along {dim!r}; it has {found}.")
        X = X if found == names else X.isel({dim: list(map(found.index, names))})
    elif len(found) != len(names):
        raise ValueError(
            f"X has {len(found)} features along {dim!r}, but the fit has {len(names)}."
        )
    return X.drop_vars(dim, errors="ignore").rename({dim: FEATURE})


def _in_fitted_order(
    model: Model, problems: list[Hashable], given: dict[str, xr.DataArray]
) -> list[Hashable]:
    """All the dimensions. Those of the new rows stand where the fitted rows stood."""
    found = dict.fromkeys(dim for array in given.values() for dim in array.dims)
    rows = [dim for dim in found if dim not in (*problems, FEATURE)]
    before = model.layout.dims[: model.layout.dims.index(model.layout.dim)]
    first = [dim for dim in problems if dim in before]
    return [*first, *rows, *(dim for dim in problems if dim not in first)]
