"""`fit` as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from .api.accumulator import Accumulator
from .api.fit import fit
from .inputs.arrays import InvalidValue, holds_containers, plain_array
from .inputs.convert import Deferred
from .inputs.features import Features
from .inputs.kinds import NUMBER, joined_kinds
from .inputs.prepare import argument_of
from .libraries import to_host
from .results.fit import Fit

__all__ = ["LinearRegression"]


class LinearRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Linear, polynomial and ridge regression by `gpulsq.fit`.

    Args:
        degree: Each feature enters with its powers up to this one.
        interactions: Also the cross terms, in the order of `PolynomialFeatures`.
        fit_intercept: Whether to fit a constant.
        ridge: The `alpha` of `Ridge`.
        positive: Whether to keep `coef_` from being negative.
        backend: `"numpy"`, `"cupy"` or `"jax"`; None follows the input.

    Attributes:
        coef_: `(terms,)`, or `(targets, terms)` for a two-dimensional `y`.
        intercept_: A scalar, or `(targets,)`.
        rank_: The number of independent terms; as in scikit-learn, the intercept does not count.
        result_: The `Fit`, with standard errors, tests and intervals.
    """

    def __init__(
        self,
        *,
        degree: int = 1,
        interactions: bool = False,
        fit_intercept: bool = True,
        ridge: float = 0.0,
        positive: bool = False,
        backend: str | None = None,
    ) -> None:
        self.degree = degree
        self.interactions = interactions
        self.fit_intercept = fit_intercept
        self.ridge = ridge
        self.positive = positive
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LinearRegression":
        """Fit these rows, and forget any earlier ones."""
        X, y = self._training_data(X, y, reset=True)
        with _without_missing_option():
            result = fit(X, y, weights=sample_weight, **self._options())
        if sample_weight is not None and not result.nobs.reshape(-1)[0]:
            raise ValueError("Every sample weight is zero; at least one must be positive.")
        self._accumulator: Accumulator | None = None
        return self._keep(result)

    @available_if(lambda model: not model.positive)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LinearRegression":
        """Add these rows to those of earlier calls. The result is that of one `fit` on them all."""
        X, y = self._training_data(X, y, reset=not hasattr(self, "result_"))
        accumulator = getattr(self, "_accumulator", None)
        if accumulator is None and hasattr(self, "result_"):
            warnings.warn(
                "partial_fit starts afresh: fit keeps nothing of its rows to add to. To include "
                "them, pass them to partial_fit too.",
                stacklevel=2,
            )
        accumulator = accumulator or Accumulator(**self._options())
        with _without_missing_option():
            self._accumulator = accumulator.update(X, y, sample_weight)
        return self._keep(accumulator.result())

    def predict(self, X: Any) -> Any:
        """Fitted values, as the same kind of array as `X`."""
        check_is_fitted(self, "result_")
        X = self._validated(X, reset=False)
        predicted = self.result_.predict(_as_features(X))
        # The predictions are fewer than the features, and show any value that is not finite.
        if isinstance(predicted, np.ndarray) and not np.isfinite(predicted).all():
            values = X if issparse(X) else np.ma.filled(plain_array(X, "X").astype(float), 0)
            assert_all_finite(values, input_name="X")
        return predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions, without masked entries; the arrays may be on a device."""
        predicted = to_host(plain_array(self.predict(X), "y"))
        y, _, kinds = argument_of(y, "y")
        joined_kinds(self.result_.description.kinds.targets, kinds, "y", "the fit")
        weights = np.ones(len(predicted)) if sample_weight is None else sample_weight
        weights = np.ma.filled(to_host(plain_array(weights, "sample_weight")), 0)
        y = to_host(y)
        if not (np.ma.is_masked(y) or np.isnan(predicted).any()):
            return r2_score(y, predicted, sample_weight=weights)
        y, predicted = (values.reshape(len(values), -1).T for values in (y, predicted))
        kept = ~(np.ma.getmaskarray(y) | np.isnan(predicted))  # a masked row of X predicts NaN
        scores = [
            r2_score(target[rows], fitted[rows], sample_weight=weights[rows])
            for target, fitted, rows in zip(y, predicted, kept, strict=True)
        ]
        return float(np.mean(scores))

    def _options(self) -> dict[str, Any]:
        shared = ("degree", "interactions", "ridge", "backend")
        own = {"intercept": self.fit_intercept, "bounds": (0, np.inf) if self.positive else None}
        return {name: getattr(self, name) for name in shared} | own

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, X: Any, reset: bool) -> Any:
        return validate_data(self, X, reset=reset, **_checks(X))

    def _training_data(self, X: Any, y: Any, reset: bool) -> tuple[Any, Any]:
        X = _as_features(self._validated(X, reset))
        if y is None:
            raise ValueError("LinearRegression requires y to be passed, but the target y is None.")
        return X, y

    def _keep(self, result: Fit) -> "LinearRegression":
        self.result_, self.coef_, self.intercept_ = result, result.coef, result.intercept
        self.rank_ = max(int(result.rank.reshape(-1)[0]) - self.fit_intercept, 0)
        return self


@contextmanager
def _without_missing_option() -> Iterator[None]:
    try:
        yield
    except InvalidValue as error:
        fault = error.fault.replace('Pass missing="drop" to leave', "Impute it, or leave")
        raise InvalidValue(error.argument, error.position, fault) from None


def _checks(X: Any) -> dict[str, Any]:
    """Arguments of `validate_data` under which it neither reads nor copies the values of `X`."""
    if isinstance(X, list | tuple) and holds_containers(X):
        return {"skip_check_array": True}
    # Converting any other container could lose its mask or its unit.
    if type(X) in (np.ndarray, np.matrix, np.memmap) or issparse(X) or not hasattr(X, "shape"):
        return {"ensure_all_finite": False, "accept_sparse": "csr"}
    if len(X.shape) != 2:
        raise ValueError(
            f"Expected a 2D array, but X has shape {X.shape}. Reshape your data to (n, M)."
        )
    return {"skip_check_array": True}


class _SparseRows(Deferred):
    """A sparse matrix that is made dense a chunk at a time."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape, self.dtype = matrix, (1, *matrix.shape), matrix.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        sets, rows = index[:2]
        if isinstance(rows, slice):
            return self.matrix[rows].toarray()[None]
        values = self.matrix[rows.ravel()].toarray().reshape(*rows.shape, -1)
        return np.broadcast_to(values, (max(len(sets), len(rows)), *values.shape[1:]))


def _as_features(X: Any) -> Any:
    return Features((_SparseRows(X),), X.shape, None, (NUMBER,) * X.shape[1]) if issparse(X) else X
