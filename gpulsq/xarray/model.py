"""The model in a result Dataset: the arrays of a saved fit that predictions need."""

import json
import zlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..libraries import Array, backend_of
from ..numerics.powers_of_two import times_power_of_two
from ..numerics.trees import on_host
from ..results.fit import Fit
from ..results.saved.arrays import FIELDS, Arrays, Field, arrays_of, axis_lengths, state_of
from ..results.saved.header import Header, NewerVersion, description_of, header_of, parsed
from ..results.state import Description
from ..solution.records import Status, Targets
from ..terms.protocol import Terms

PARAM, PAIR, PREFIX, HEADER = "param", "model_pair", "model_", "gpulsq_model"
FOR_PREDICTIONS = ("centred_params", "y_centre", "centre", "exponent")
CHECKSUM = "checksum"
MIXER = 0x9E3779B97F4A7C15  # an odd number whose multiples spread a change over the higher bits
HOLDER = PREFIX + FOR_PREDICTIONS[0]  # the variable that has the header as an attribute
LAST_DIMS = {None: (), "terms": (PARAM,), "features": (PARAM,), "pairs": (PAIR,)}
VARIABLES = FIELDS | {CHECKSUM: Field(Targets, CHECKSUM, dtype="i4")}


def stored_names(description: Description, intervals: bool) -> tuple[str, ...]:
    if not intervals:
        return (*FOR_PREDICTIONS, CHECKSUM)
    names = [*FOR_PREDICTIONS, CHECKSUM, "nobs", "residual_norm", "dependent", "factor"]
    names += ["scale", "noise"] * (description.loss is not None)
    names += ["total_norm", "meat"] * (description.cov != "classical")
    names += ["clusters"] * (description.cov == "cluster")
    return (*names, *["unit_leverage"] * (description.cov in ("HC2", "HC3")))


def last_axes(terms: Terms, name: str) -> dict[str, int]:
    """Terms and features both run along `param`, so the model adds no dimension to a result."""
    lengths = {PARAM: terms.size - terms.first, PAIR: axis_lengths(terms)["pairs"]}
    return {dim: lengths[dim] for dim in LAST_DIMS[VARIABLES[name].axis]}


def model_values(fit: Fit, names: tuple[str, ...], seed: int) -> dict[str, Array]:
    """With a value for every problem, so that any part of a result stands alone."""
    terms, state = fit.description.terms, fit._state
    if fit.description.origin.library != "cupy":
        state = on_host(state._replace(method=None))
    backend, found = backend_of(state.solution.status), {}
    with backend.context_for(state, state.solution.status):
        xp, arrays = backend.xp, arrays_of(fit.description, state)
        if not terms.intercept:
            arrays["y_centre"] = arrays["y_centre"] + arrays["centred_params"][..., 0]
        for name in (name for name in names if name != CHECKSUM):
            field = VARIABLES[name]
            last = last_axes(terms, name).values()
            given = arrays.get(name)
            values = xp.zeros((*arrays["status"].shape, *last), dtype=field.dtype)
            if given is not None and given.size and field.axis == "features":
                values[..., _feature_places(terms)] = given
            elif given is not None and given.size:
                values[...] = given[..., terms.first :] if field.axis == "terms" else given
            found[name] = values
        found[CHECKSUM] = checksum(found, seed)
    return {
        PREFIX + name: found[name].reshape((*fit.shape, *found[name].shape[2:])) for name in names
    }


def checksum(stored: dict[str, Array], seed: int) -> Array:
    """(sets, targets). It shows a problem that has been rounded or averaged, or joined to a result
    of other options, whose header alone xarray keeps."""
    total = backend_of(stored["y_centre"]).xp.full(stored["y_centre"].shape, seed, dtype=np.uint64)
    for name in FOR_PREDICTIONS:
        values = stored[name].astype(float, copy=False) + 0.0  # -0.0 becomes 0.0
        bits = values.view(np.uint64).reshape(*total.shape, -1)
        for at in range(bits.shape[2]):
            total += bits[..., at]
            total *= np.uint64(MIXER)
    return (total >> np.uint64(33)).astype(np.int32)


def _feature_places(terms: Terms) -> np.ndarray | slice:
    """Along `param`: where each feature has its first power."""
    return slice(1 - terms.first, None) if terms.is_linear else terms.linear - terms.first


class FittedLayout(NamedTuple):
    """What the header of a Dataset adds, under these names."""

    dims: list[Hashable]  # of the y that was fitted
    dim: Hashable  # of its rows
    x_dims: list[Hashable]
    coords: list[Hashable]  # those that tell its problems apart
    feature_dim: Hashable | None
    feature_labels: bool  # whether that had a coordinate
    seed: int  # of the checksums


def dataset_header(
    description: Description,
    X: xr.DataArray,
    y: xr.DataArray,
    dim: Hashable,
    feature: Hashable | None,
) -> Header:
    header = header_of(description)
    layout = FittedLayout(
        dims=list(y.dims),
        dim=dim,
        x_dims=list(X.dims),
        coords=[name for name, own in y.coords.items() if own.dims and dim not in own.dims],
        feature_dim=feature,
        feature_labels=feature in X.coords,
        seed=zlib.crc32(json.dumps(header).encode()),
    )
    return header | layout._asdict()


class Model(NamedTuple):
    description: Description
    layout: FittedLayout
    variables: xr.Dataset


def model_of(result: xr.Dataset, intervals: bool) -> Model:
    if not isinstance(result, xr.Dataset) or HOLDER not in result:
        raise ValueError(
            f"result must be a Dataset from gpulsq.xarray.fit, with its variables {PREFIX}*."
        )
    try:
        header: Any = parsed(result[HOLDER].attrs[HEADER])
        description = description_of(header)
        layout = FittedLayout(*(header[entry] for entry in FittedLayout._fields))
    except NewerVersion as error:
        raise ValueError(f"result {error}") from None
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise ValueError(
            f"The attribute {HEADER!r} of {HOLDER} is lost or damaged ({error!r})."
        ) from error
    if intervals and PREFIX + "factor" not in result:
        raise ValueError("interval needs a result of gpulsq.xarray.fit(..., intervals=True).")
    wanted = {PREFIX + name: name for name in stored_names(description, intervals)}
    if lacking := [name for name in wanted if name not in result]:
        raise ValueError(f"result lacks the variables {lacking}, which hold its model.")
    variables = _with_all_params(result[list(wanted)], list(description.parameter_names))
    for stored, name in wanted.items():
        variable = variables[stored]
        if VARIABLES[name].dtype == "f8" and variable.dtype.itemsize < 8:
            raise ValueError(f"{stored} has been rounded to {variable.dtype}. Store it as float64.")
        last = {dim: variable.sizes[dim] for dim in (PARAM, PAIR) if dim in variable.dims}
        if last != last_axes(description.terms, name):
            raise ValueError(
                f"{stored} has lost or gained entries for each problem. Select and mask whole "
                'problems, as in result.where(result.pvalues.sel(param="time", drop=True) < 0.05).'
            )
    return Model(description, layout, variables)


def _with_all_params(variables: xr.Dataset, names: list[str]) -> xr.Dataset:
    found = list(variables.indexes.get(PARAM, ()))
    if found != names and not set(names) <= set(found):
        raise ValueError(f"result must keep all its parameters, {names}. Select problems only.")
    return variables if found == names else variables.sel({PARAM: names})


def fit_of(description: Description, stored: Arrays, seed: int) -> Fit:
    """From arrays of shape (sets, targets, ...). A problem that is masked predicts NaN."""
    terms, (sets, targets) = description.terms, stored["y_centre"].shape
    is_intact = checksum(stored, seed) == stored.pop(CHECKSUM)
    if not (is_intact.all() or (is_intact | np.isnan(stored["centred_params"][..., -1])).all()):
        raise ValueError(
            f"The variables {PREFIX}* of result do not match their checksum. They have been "
            "rounded, averaged or edited, or joined with a result of other options."
        )
    by_design = [values for name, values in stored.items() if VARIABLES[name].is_by_design]
    is_shared = all((values == values[:, :1]).all() for values in by_design)
    arrays = {}
    for name, values in stored.items():
        field = VARIABLES[name]
        values = values[:, :1] if is_shared and field.is_by_design else values
        if values.dtype.kind == "f" and field.dtype != "f8":
            values = np.nan_to_num(values)
        if field.axis == "features":
            values = values[..., _feature_places(terms)]
        elif field.axis == "terms" and not terms.intercept:
            values = np.concatenate([np.zeros_like(values[..., :1]), values], axis=-1)
        arrays[name] = values.astype(field.dtype, copy=False)
    centred = arrays["centred_params"]
    arrays.setdefault("nobs", np.zeros(arrays["centre"].shape[:2]))
    arrays["status"] = np.where(np.isnan(centred[..., -1]), Status.NOT_FINITE.value, 0)
    # Of these, predictions read only the slopes of a linear model, which no centre changes.
    arrays["params"] = times_power_of_two(centred, -terms.exponents(arrays["exponent"]))
    shaped = description._replace(batch=(sets,), targets=(targets,), feature_names=None)
    return Fit(shaped, state_of(arrays))
