"""A fit as a data frame."""

import importlib.util
import math
from typing import Any

import numpy as np

from ..inputs.options import require_choice
from ..solution.records import Status
from .problems import as_numpy, keys_of, require_values
from .statistics import Statistics

FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")


def parameter_columns(fit: Statistics) -> dict[str, np.ndarray]:
    """What is known about each parameter."""
    columns = {"estimate": fit.params}
    if fit.description.has_errors:
        lower, upper = np.moveaxis(as_numpy(fit.conf_int()), -1, 0)
        columns |= {"stderr": fit.stderr, "statistic": fit.tvalues, "pvalue": fit.pvalues}
        columns |= {"lower": lower, "upper": upper}
    return {name: as_numpy(values) for name, values in columns.items()}


def to_frame(fit: Statistics, library: str | None, long: bool) -> Any:
    import narwhals as nw

    require_values(fit, "to_frame")
    if library is None:
        library = next(filter(importlib.util.find_spec, FRAME_LIBRARIES), None)
        if library is None:
            raise ImportError("to_frame needs pandas, Polars or PyArrow: `pip install pandas`.")
    require_choice("library", library, FRAME_LIBRARIES)
    columns = _problem_columns(fit) if fit.shape and not long else _term_columns(fit)
    portable = {name: _portable(values) for name, values in columns.items()}
    frame = nw.from_dict(portable, backend=importlib.import_module(library)).to_native()
    rows = dict(fit.description.axes).get(0) if fit.description.timeline else None
    if library == "pandas" and rows is not None:
        taken = set(rows.index.names) & set(frame.columns)
        frame = frame.rename(
            columns=dict(zip(taken, _distinct(list(taken), set(frame.columns)), strict=True))
        )
        frame.index = rows.index.repeat(len(frame) // len(rows.index))
    return frame


def _term_columns(fit: Statistics) -> dict[str, np.ndarray]:
    count, terms = math.prod(fit.shape), np.array(fit.names, object)
    own = {"term": np.tile(terms, count)}
    own |= {name: values.ravel() for name, values in parameter_columns(fit).items()}
    keys = keys_of(fit.description, fit.shape, np.arange(count)) if fit.shape else []
    names = _distinct([name for name, _ in keys], set(own))
    return {name: key.repeat(len(terms)) for name, (_, key) in zip(names, keys, strict=True)} | own


def _problem_columns(fit: Statistics) -> dict[str, np.ndarray]:
    count = math.prod(fit.shape)
    scalars = ["degree"] * (fit.description.selects_degree) + ["nobs", "dof", "rss", "r2"]
    scalars += ["scale", "iterations"] * (fit.description.loss is not None)
    own = {name: as_numpy(getattr(fit, name)).ravel() for name in scalars}
    own["status"] = np.array([s.name for s in Status], object)[as_numpy(fit.status).ravel()]
    statistics = {"": fit.params}
    if fit.description.has_errors:
        statistics |= {"_stderr": fit.stderr, "_pvalue": fit.pvalues}
    keys = keys_of(fit.description, fit.shape, np.arange(count))
    # The intercept claims its name before a key does, so that own columns never change meaning.
    reserved = {*own, *["intercept"] * fit.description.terms.intercept}
    fixed = fit.names[: fit.description.terms.intercept]
    names = _distinct([name for name, _ in keys] + list(fit.names[len(fixed) :]), reserved)
    columns = dict(zip(names, (labels for _, labels in keys), strict=False))
    term_names = [*fixed, *names[len(keys) :]]
    for suffix, values in statistics.items():
        names = _distinct([term + suffix for term in term_names], {*columns, *own})
        columns |= zip(names, as_numpy(values).reshape(count, -1).T, strict=True)
    return columns | own


def _distinct(names: list[str], taken: set[str]) -> list[str]:
    """`names`, with underscores added to those that are taken or repeated."""
    result, taken, wanted = [], set(taken), set(names)
    for original in names:
        name = original
        while name in taken or (name != original and name in wanted):
            name += "_"
        taken.add(name)
        result.append(name)
    return result


def _portable(values: np.ndarray) -> Any:
    """A copy in a form that all three libraries take."""
    if values.dtype.kind == "O":
        return values.tolist()
    if values.dtype.kind in "mM" and values.dtype.name != "datetime64[D]":
        return values.astype(np.promote_types(values.dtype, f"{values.dtype.kind}8[ms]"))
    return values.copy()
