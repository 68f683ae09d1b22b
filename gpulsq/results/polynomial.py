"""A fit with one feature as NumPy polynomials."""

import math
from typing import Any

import numpy as np

from ..libraries import any_traced
from ..numerics.trees import tree_map
from ..solution.records import Designs
from ..terms.columns import rebased_coefficients
from ..terms.polynomial import Polynomial, polynomial_of
from ..terms.protocol import Terms
from .state import Description, Solved, in_float64


def to_polynomial(description: Description, solved: Solved, shape: tuple[int, ...]) -> Any:
    """One polynomial, or an object array of them with the shape of the problems."""
    terms = description.terms
    if description.encoding and (description.encoding.harmonics or description.encoding.categories):
        raise ValueError("A fit with harmonics or categories is no polynomial. Use predict.")
    if terms.size > 1 and (terms.features != 1 or not isinstance(terms, Polynomial)):
        raise ValueError(
            f"to_polynomial needs a fit with one feature, and this has {terms.features}. "
            "Use predict to evaluate it."
        )
    if any_traced(solved):
        raise TypeError("to_polynomial cannot be traced by JAX. Use predict, or return the Fit.")
    designs, targets, _, degree, *_ = tree_map(in_float64, solved)
    if terms.size == 1:
        means = map(np.polynomial.Polynomial, targets.params.ravel())
        return np.fromiter(means, object).reshape(shape)[()]
    shift, exponent = np.nan_to_num(designs.shift[:, :, 0]), designs.exponent[:, :, 0]
    coefficients = targets.internal.copy()
    if terms.is_shifted and not terms.intercept:
        # Each term is x times a power of u, and scaled x is u plus the scaled shift.
        coefficients[..., :-1] += np.ldexp(shift, -exponent)[..., None] * targets.internal[..., 1:]
    centre, reach = _exact_domain(shift, exponent + _spread_exponent(terms, designs))
    coefficients = rebased_coefficients(
        polynomial_of(1, terms.degree, False, True),
        coefficients,
        (shift, exponent),
        (centre, reach),
    )
    coefficients[..., 0] += targets.y_shift
    domains = centre[..., None] + np.ldexp([-1.0, 1.0], reach[..., None])
    grid = targets.status.shape
    domains = np.broadcast_to(domains, (*grid, 2))
    degrees = np.broadcast_to(terms.degree if degree is None else degree, grid)
    polynomials = (
        np.polynomial.Polynomial(coefficients[at][: degrees[at] + 1], domains[at])
        for at in np.ndindex(grid)
    )
    return np.fromiter(polynomials, object).reshape(shape)[()]


def _spread_exponent(terms: Terms, designs: Designs) -> np.ndarray:
    """The power of two by which the data's reach exceeds the scale of the internal terms.

    Fast fits leave those unscaled, but the diagonal of the factor still tells the spread.
    """
    constant, linear = designs.factor[..., 0], designs.factor[..., 2]
    with np.errstate(all="ignore"):
        if not terms.intercept:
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
