"""The verdict on an answer from the normal equations, for every engine.

These are scalar functions (see numerics/scalar.py), and a NaN fails them all. They rest on the
first-order bound for a linear system whose entries have a relative `error`, with the Gram matrix
scaled to a unit diagonal:

- `kappa` is the trace of its inverse, which is within a factor of the number of terms of cond**2;
- a parameter's `response` is the norm of its row of that inverse, taken to raw terms;
- `gain` is the norm of the responses of all the scaled coefficients;
- `magnitude` is the norm of the shifted target plus that of its scaled internal coefficients.
"""

from math import sqrt
from typing import Any

from ..numerics.scalar import LARGEST, in_range

# Of a short float64 sum. This and `sum_error` are checked in tests/test_estimate.py.
PLAIN_ERROR = 4e-16
EXTENDED_ERROR = 1e-31
# What double-double itself can leave of a dependent term, relative to the terms combined.
EXTENDED_FLOOR = 2.0**-50
SMALLEST_TOLERANCE = 2.0**-159  # for an empty column, which has no rounding at all
COEF_TOLERANCE = 1e-11
OTHER_TOLERANCE = 1e-8

# A single problem up to this size owes 13 digits in each parameter and standard error.
LAST_DIGITS, LAST_DIGITS_ROWS, LAST_DIGITS_PARAMETERS = 1e-13, 256, 16


# A row whose leverage is nearer to 1 says nothing about its own error. The second is for float32.
LEVERAGE_MARGIN, SINGLE_LEVERAGE_MARGIN = 2.0**-40, 2.0**-17
MARGIN_GROWTH = 2.0**-7  # and it grows by this share of what cancels as the row is whitened

CLEAR_MARGIN = 1e6  # how many times its error bound a quantity must be to count as surely not 0
MAX_SHIFT_LOSS = 1e3  # a worse shift than this inflates the squares enough to cost the rss digits
MIN_WEIGHT_SUM = 1e-6  # with less, products can underflow to 0 for a target that is not constant


def sum_error(length: Any) -> Any:
    """With `length` terms added one after another: repeated values all round the same way."""
    return PLAIN_ERROR + 1.2e-17 * length


def length_for_twice_the_error(length: int) -> int:
    return 2 * length + 34


def has_enough_rows(
    usable: Any, present: Any, min_rows: Any, zero_terms: Any, first: int, allow_wide: bool
) -> Any:
    """Terms that are 0 in every row need no row, but one row at the origin is still no line.

    With `allow_wide`, a problem that has lost no row is solved however few it has.
    """
    enough = (usable >= min_rows) | ((usable + zero_terms >= min_rows) & (usable > 1.0 - first))
    if allow_wide:
        enough = enough | ((usable == present) & (usable > 0.0))
    return enough


def squared_rounding(rounding: Any, shift: Any, weight_sum: Any, squared_norm: Any) -> Any:
    """That of an input column, whose squared norm is given after the shift."""
    return rounding * rounding * (squared_norm + shift * shift * weight_sum)


def is_negligible(squared_norm: Any, squared_noise: Any) -> Any:
    """Whether a shifted feature is only noise, or has underflowed; see inputs/underflow.py."""
    return (squared_norm <= squared_noise) & (squared_norm < LARGEST)


def smallest_pivot(error: Any, input_noise: Any) -> Any:
    """Relative to its term's squared norm. With less, `factor_is_accepted` is sure to fail."""
    return input_noise * 4.0 + error / (0.1 * OTHER_TOLERANCE)


def is_near_mean(along_constant: Any, norm: Any) -> Any:
    """Whether a column's shift is within a few of its standard deviations from its mean."""
    return abs(along_constant) < norm * 0.999


def is_constant_term(total: Any, squared_norm: Any, weight_sum: Any, penalised: bool) -> Any:
    """Without an intercept, from a term's weighted sum. A ridge hides what the terms span, so there
    this is the only test, and takes any value; otherwise it is a shortcut for a column of ones."""
    if not penalised:
        return (total == weight_sum) & (squared_norm == weight_sum)
    return abs(total * (total / weight_sum) - squared_norm) < squared_norm * 1e-14


def constant_is_outside(outside_share: Any, error: Any, kappa: Any) -> Any:
    """Without an intercept: whether the terms surely do not span the constant, given the share of
    its squares that they leave. R-squared depends on that."""
    return outside_share > CLEAR_MARGIN * error * kappa


def terms_add_up_to_constant(outside_share: Any, covered: Any, error: Any, kappa: Any) -> Any:
    """As a full set of dummies or B-splines does. The share is a square, and so cannot show that to
    more than half the digits; `covered` is the mean of those terms' sum, which can."""
    return (outside_share < kappa * (4.0 * error)) & (abs(covered - 1.0) < 1e-14)


def factor_is_accepted(
    is_checked: bool, error: Any, kappa: Any, input_noise: Any, degree: Any
) -> Any:
    """Whether the full rank is beyond doubt and, if `is_checked`, the covariance accurate.

    `input_noise` adds up each feature's squared rounding and noise floor over its squared norm.
    """
    if not is_checked:
        return (PLAIN_ERROR * kappa < 1e-3) & (kappa * input_noise < 0.25)
    is_accurate = error * kappa < 0.1 * OTHER_TOLERANCE
    return is_accurate & (kappa * input_noise * (degree * degree * degree) < 0.25)


def magnitude_of(squares: Any, internal_squares: Any) -> Any:
    return sqrt(squares) + sqrt(internal_squares)


def target_is_accurate(
    error: Any, gain: Any, magnitude: Any, coef_squares: Any, rss: Any, tss: Any, may_be_exact: Any
) -> Any:
    """Whether the coefficients are within COEF_TOLERANCE and the rss within OTHER_TOLERANCE.

    The rss is a difference of large sums. `may_be_exact` waives its test where 0 is a good answer.
    """
    bound = gain * magnitude * (error / COEF_TOLERANCE)
    has_coef = (bound * bound < coef_squares) | (bound * bound < tss)
    return has_coef & ((error * magnitude * magnitude < OTHER_TOLERANCE * rss) | may_be_exact)


def is_well_shifted(squares: Any, constant_squares: Any, tss: Any) -> Any:
    """Whether the shift was near the mean, so that double-double finds even a tiny rss well."""
    return squares + constant_squares < MAX_SHIFT_LOSS * tss


def target_is_accepted(is_accurate: Any, squares: Any, products: Any, weight_sum: Any) -> Any:
    """A constant target has nothing to get wrong. That shows in the absolute sum of its `products`
    with the terms, unless tiny weights have made those underflow."""
    is_constant = (products + squares == 0.0) & (weight_sum > MIN_WEIGHT_SUM)
    return (is_accurate & in_range(squares)) | is_constant


def parameter_keeps_digits(error: Any, response: Any, magnitude: Any, parameter: Any) -> Any:
    return error * response * magnitude <= LAST_DIGITS * abs(parameter)


def errors_keep_digits(error: Any, kappa: Any, magnitude: Any, rss: Any) -> Any:
    """A standard error is a square root, which halves these errors."""
    has_rss = error * magnitude * magnitude <= 2 * LAST_DIGITS * rss
    return (error * kappa < 2 * LAST_DIGITS) & has_rss
