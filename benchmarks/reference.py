"""Check answers against an independent solve: LAPACK's SVD on centred, scaled terms."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from benchmarks.case import Check
from benchmarks.problems import Problem


def to_host(array: Any) -> np.ndarray:
    on_gpu = hasattr(array, "__cuda_array_interface__") and hasattr(array, "get")
    return np.asarray(array.get() if on_gpu else array, dtype=np.float64)


def close_to(expected: Any) -> Check:
    expected = to_host(expected)
    return lambda answer: np.abs(to_host(answer) - expected).max() / np.abs(expected).max()


def solves(part: Callable[[int], Problem], first: int = 0) -> Check:
    """Check `coef[i]` against `part(i)` for a few `i`, spread from `first` to the last."""
    check_of = cache(lambda index: _fitted_value_check(part(index)))

    def check(coef: Any) -> float:
        coef = np.atleast_2d(to_host(coef))
        sample = np.unique(np.linspace(first, len(coef) - 1, 5).astype(int))
        return np.max([check_of(int(index))(coef[index]) for index in sample])

    return check


def _fitted_value_check(problem: Problem) -> Check:
    # Fitted values, unlike coefficients, are well defined for collinear and wide data too.
    X, y = to_host(problem.X), to_host(problem.y)
    weights = np.ones(len(y)) if problem.weights is None else to_host(problem.weights)
    if problem.missing == "drop":
        X, y, weights = (array[~np.isnan(y)] for array in (X, y, weights))

    def centred_powers(columns: np.ndarray, degree: int) -> np.ndarray:
        powers = np.repeat(columns[..., None], degree, axis=-1)
        for power in range(1, degree):
            powers[..., power] *= powers[..., power - 1]
        terms = powers.reshape(len(y), -1)
        for _ in range(2 * problem.intercept):  # again for the rounding of a large offset
            terms -= weights @ terms / weights.sum()
        terms *= np.sqrt(weights)[:, None]
        return terms

    target = centred_powers(y[:, None], 1)[:, 0]
    terms = centred_powers(X, problem.degree)
    basis = centred_powers(X - X.mean(0), problem.degree) if problem.degree > 1 else terms
    basis = basis / np.linalg.norm(basis, axis=0).clip(1e-300)
    fitted = basis @ np.linalg.lstsq(basis, target, rcond=1e-13)[0]
    term_norms, norm = np.linalg.norm(terms, axis=0), np.linalg.norm(target)

    def error(coef: np.ndarray) -> float:
        # Capped, or huge coefficients that cancel would pass.
        magnitude = np.clip(np.linalg.norm(coef * term_norms), norm, 1e5 * norm)
        return np.linalg.norm(terms @ coef - fitted) / magnitude

    return error
