"""A fit as a data frame, or as NumPy polynomials."""

import importlib.util
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.design import rebased_coefficients
from ..core.model import Model, model_of
from ..core.numbers import each
from ..core.solution import Designs, Status
from ..inputs.options import require_choice
from ..libraries import any_traced
from .problems import in_float64, keys_of, on_host, require_values
from .state import Description, Solved

if TYPE_CHECKING:
    from .fit import Fit

FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")


def parameter_columns(fit: "Fit", description: Description) -> dict[str, np.ndarray]:
    """What is known about each parameter of a single problem."""
    columns = {"estimate": fit.params}
    if not description.penalised:
        lower, upper = on_host(fit.conf_int()).T
        columns |= {"stderr": fit.stderr, "statistic": fit.tvalues, "pvalue": fit.pvalues}
        columns |= {"lower": lower, "upper": upper}
    return {name: on_host(values) for name, values in columns.items()}


def to_frame(fit: "Fit", description: Description, library: str | None) -> Any:
    import narwhals as nw

    require_values(fit, "to_frame")
    if library is None:
        library = next(filter(importlib.util.find_spec, FRAME_LIBRARIES), None)
        if library is None:
            raise ImportError("to_frame needs pandas, Polars or PyArrow: `pip install pandas`.")
    require_choice("library", library, FRAME_LIBRARIES)
    if fit.shape:
        columns = _problem_columns(fit, description)
    else:
        columns = {"term": np.array(fit.names, object)} | parameter_columns(fit, description)
    portable = {name: _portable(values) for name, values in columns.items()}
    return nw.from_dict(portable, backend=importlib.import_module(library)).to_native()


def _problem_columns(fit: "Fit", description: Description) -> dict[str, np.ndarray]:
    count = math.prod(fit.shape)
    scalars = ["degree"] * (fit._state.degree is not None) + ["nobs", "dof", "rss", "r2"]
    own = {name: on_host(getattr(fit, name)).ravel() for name in scalars}
    own["status"] = np.array([s.name for s in Status], object)[on_host(fit.status).ravel()]
    statistics = {"": fit.params}
    if not description.penalised:
        statistics |= {"_stderr": fit.stderr, "_pvalue": fit.pvalues}
    keys = keys_of(description, fit.shape, np.arange(count))
    # The intercept claims its name before a key does, so that own columns never change meaning.
    reserved = {*own, *["intercept"] * description.model.intercept}
    fixed = fit.names[: description.model.intercept]
    names = _distinct([name for name, _ in keys] + list(fit.names[len(fixed) :]), reserved)
    columns = dict(zip(names, (labels for _, labels in keys), strict=False))
    terms = [*fixed, *names[len(keys) :]]
    for suffix, values in statistics.items():
        names = _distinct([term + suffix for term in terms], {*columns, *own})
        columns |= zip(names, on_host(values).reshape(count, -1).T, strict=True)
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


def to_polynomial(description: Description, solved: Solved, shape: tuple[int, ...]) -> Any:
    """One polynomial, or an object array of them with the shape of the problems."""
    model = description.model
    if model.features != 1:
        raise ValueError(
            f"to_polynomial needs a fit with one feature, and this has {model.features}. "
            "Use predict to evaluate it."
        )
    if any_traced(solved):
        raise TypeError("to_polynomial cannot be traced by JAX. Use predict, or return the Fit.")
    designs, targets, _, degree = each(in_float64, solved)
    shift, exponent = np.nan_to_num(designs.shift[:, :, 0]), designs.exponent[:, :, 0]
    coefficients = targets.internal.copy()
    if model.shifted and not model.intercept:
        # Each term is x times a power of u, and scaled x is u plus the scaled shift.
        coefficients[..., :-1] += np.ldexp(shift, -exponent)[..., None] * targets.internal[..., 1:]
    centre, reach = _exact_domain(shift, exponent + _spread_exponent(model, designs))
    coefficients = rebased_coefficients(
        model_of(1, model.degree, False, True), coefficients, (shift, exponent), (centre, reach)
    )
    coefficients[..., 0] += targets.level
    domains = centre[..., None] + np.ldexp([-1.0, 1.0], reach[..., None])
    grid = targets.status.shape
    domains = np.broadcast_to(domains, (*grid, 2))
    degrees = np.broadcast_to(model.degree if degree is None else degree, grid)
    polynomials = (
        np.polynomial.Polynomial(coefficients[at][: degrees[at] + 1], domains[at])
        for at in np.ndindex(grid)
    )
    return np.fromiter(polynomials, object).reshape(shape)[()]


def _spread_exponent(model: Model, designs: Designs) -> np.ndarray:
    """The power of two by which the data's reach exceeds the scale of the internal basis.

    Fast fits leave that basis unscaled, but the diagonal of the factor still tells the spread.
    """
    constant, linear = designs.factor[..., 0], designs.factor[..., 2]
    with np.errstate(all="ignore"):
        if not model.intercept:
            constant = 1 / np.sqrt(designs.nobs * np.exp(designs.log_weight / designs.nobs))
        reach = math.sqrt(3) * np.abs(constant / linear)  # that of evenly spread data
    unscaled = (designs.exponent[..., 0] == 0) & ~designs.dependent[..., 1] & np.isfinite(reach)
    return np.where(unscaled, np.frexp(reach / math.sqrt(2))[1], 0)


def _exact_domain(shift: np.ndarray, exponent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a power of two whose sum and difference are exact.

    NumPy then maps `x` to the window with a single rounding, as the fit itself does.
    """
    step = 2 * np.spacing(np.abs(shift) + np.ldexp(1.0, exponent))
    return np.round(shift / step) * step, np.maximum(exponent, np.frexp(step)[1])
