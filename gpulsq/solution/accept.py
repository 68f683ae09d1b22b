"""When an answer from the normal equations may stand.

Operators only, so that arrays, CPU vectors and CUDA scalars share the rules. A NaN fails them all.
`error` is the relative error of the sums, and `kappa` the trace of the inverse of the Gram matrix
scaled to a unit diagonal, which lies within a factor of the number of terms of cond**2.
"""

from typing import Any

# Of a short float64 sum. This and `sum_error` are checked in tests/test_estimate.py.
PLAIN_ERROR = 4e-16
EXTENDED_ERROR = 1e-31
COEF_TOLERANCE = 1e-11
OTHER_TOLERANCE = 1e-8

# A single problem up to this size owes 13 digits in each parameter and standard error.
LAST_DIGITS, LAST_DIGITS_ROWS, LAST_DIGITS_PARAMETERS = 1e-13, 256, 16


# Between these, float64 sums cannot tell whether the terms span the constant.
FAR_FROM_CONSTANT = 1e6


def sum_error(run: Any) -> Any:
    """With `run` terms added one after another: repeated values all round the same way."""
    return PLAIN_ERROR + 1.2e-17 * run


def is_constant(products: Any, weight_sum: Any) -> Any:
    """From the absolute sum of a shifted target's products, which tiny weights could underflow."""
    return (products == 0.0) & (weight_sum > 1e-6)


def has_enough_rows(usable: Any, present: Any, min_rows: Any, allow_wide: Any) -> Any:
    """With `allow_wide`, a problem that has lost no row is solved however few it has."""
    enough = usable >= min_rows
    if allow_wide:
        enough = enough | ((usable == present) & (usable > 0.0))
    return enough


def rounding_share(rounding: Any, shift: Any, weight_sum: Any, squared_norm: Any) -> Any:
    """The squared rounding of an input column, relative to its squared norm after the shift."""
    return rounding * rounding * (1.0 + shift * shift * weight_sum / squared_norm)


def noise_share(noise: Any, weight_sum: Any, squared_norm: Any) -> Any:
    """The same for a column's noise floor, which is absolute."""
    return weight_sum * (noise * noise) / squared_norm


def factor_is_accurate(error: Any, kappa: Any, rounding: Any, degree: Any) -> Any:
    """Whether the covariance is accurate and the full rank beyond doubt.

    `rounding` is the sum of `rounding_share` over the features.
    """
    return (error * kappa < 0.1 * OTHER_TOLERANCE) & (
        kappa * rounding * (degree * degree * degree) < 0.25
    )


def rank_is_clear(kappa: Any, rounding: Any) -> Any:
    """Whether a forced method may take the rank to be full."""
    return (PLAIN_ERROR * kappa < 1e-3) & (kappa * rounding < 0.25)


def coef_is_accurate(error: Any, gain: Any, size: Any, coef_squares: Any, tss: Any) -> Any:
    """`size` is the norm of the target plus that of the scaled internal coefficients; `gain`
    turns an error of that size in the sums into one of the scaled raw coefficients."""
    bound = gain * size * (error / COEF_TOLERANCE)
    return (bound * bound < coef_squares) | (bound * bound < tss)


def rss_is_accurate(error: Any, size: Any, rss: Any, tolerance: Any) -> Any:
    """The rss is a difference of sums, and cancels when the fit is nearly exact."""
    return error * size * size < tolerance * rss


def parameter_keeps_digits(error: Any, response: Any, size: Any, parameter: Any) -> Any:
    """`response` is how far an error in the scaled sums moves this raw parameter."""
    return error * response * size < LAST_DIGITS * abs(parameter)


def errors_keep_digits(error: Any, kappa: Any, size: Any, rss: Any) -> Any:
    """A standard error is a square root, which halves these errors."""
    return (error * kappa < 2 * LAST_DIGITS) & rss_is_accurate(error, size, rss, 2 * LAST_DIGITS)


# In unit roundoffs. A row whose leverage is nearer to 1 says nothing about its own error.
LEVERAGE_MARGIN = 128
