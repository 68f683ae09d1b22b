"""The result of a fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ..core.numbers import each
from ..engine.solver import METHODS
from ..inputs.options import require_choice
from ..libraries import Array, any_traced, load, to_host
from . import display, export, inference
from .contrasts import FTest, TTest, echelon, hypothesis_of
from .new_rows import NewRows
from .prediction import fitted_values
from .state import Solved, solved_of
from .stored import Stored, read_only


class Fit(Stored):
    """One or many least-squares fits. Immutable; statistics are computed when first asked for.

    Arrays start with the axes `shape`, which has one entry for each problem.
    """

    # What was fitted, and what ran.

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each entry of `params`."""
        model, names = self._description.model, self._description.feature_names
        return model.names(names or [f"x{feature}" for feature in range(model.features)])

    @property
    def groups(self) -> np.ndarray | None:
        """The sorted distinct labels of a grouped fit."""
        labels = self._description.groups
        return None if labels is None else read_only(labels.values)

    @property
    def degree(self) -> Any:
        """The degree; after `select_degree`, that of each problem."""
        if self._state.degree is None:
            return self._description.model.degree
        return self._compute(lambda solved: solved.degree, "int64")

    @property
    def method(self) -> str:
        """The most careful method that any problem needed."""
        code = self._state.method
        return "qr" if any_traced(code) else METHODS[int(np.max(to_host(code)))]

    @property
    def backend(self) -> str:
        return self._description.backend

    @property
    def engine(self) -> str:
        return self._description.engine

    # Parameters.

    @cached_property
    def params(self) -> Array:
        """`[intercept, *coef]`, or just `coef` without an intercept."""
        return self._parameters(slice(self._description.model.first, None))

    @cached_property
    def coef(self) -> Array:
        """In the caller's own units and powers."""
        return self._parameters(slice(1, None))

    @cached_property
    def intercept(self) -> Array:
        return self._parameters(0)

    # One value for each problem.

    @cached_property
    def status(self) -> Array:
        """Integers that compare equal to the members of `Status`."""
        return self._compute(lambda solved: solved.targets.status)

    @cached_property
    def nobs(self) -> Array:
        """The rows used: neither dropped nor of weight 0."""
        return self._compute(lambda solved: solved.designs.nobs, "int64")

    @cached_property
    def rank(self) -> Array:
        """The number of independent terms, the intercept included."""
        return self._of_model(inference.rank, "int64")

    @cached_property
    def dof(self) -> Array:
        """`nobs - rank`"""
        return self._of_model(inference.dof, "int64")

    @cached_property
    def rss(self) -> Array:
        """The weighted sum of squared residuals."""
        return self._compute(lambda solved: solved.targets.residual**2)

    @cached_property
    def sigma(self) -> Array:
        """The residual standard deviation, `sqrt(rss / dof)`."""
        return self._of_model(inference.sigma)

    @cached_property
    def r2(self) -> Array:
        """About the mean if the terms span a constant, otherwise about zero."""
        return self._compute(lambda solved: 1 - inference.unexplained(solved))

    @cached_property
    def r2_adj(self) -> Array:
        return self._of_model(inference.r2_adj)

    @cached_property
    def aic(self) -> Array:
        return self._of_model(lambda model, solved: inference.information(model, solved, "aic"))

    @cached_property
    def bic(self) -> Array:
        return self._of_model(lambda model, solved: inference.information(model, solved, "bic"))

    @cached_property
    def cond(self) -> Array:
        """The condition number of the shifted, scaled design; infinite if it is singular."""
        return self._of_model(inference.condition)

    # Uncertainty. NaN wherever the data does not determine the quantity.

    @cached_property
    def stderr(self) -> Array:
        return self._export(self._errors, self._error_dtype)

    @cached_property
    def cov(self) -> Array:
        self._require_errors()
        return self._compute(
            lambda solved: inference.covariance(self._description, solved), self._error_dtype
        )

    @cached_property
    def tvalues(self) -> Array:
        with self._computing():
            return self._export(self._estimates / self._errors, self._error_dtype)

    @cached_property
    def pvalues(self) -> Array:
        """Two-sided, for the hypothesis that the parameter is 0."""
        with self._computing():
            return self._export(self._t_tails(self._estimates / self._errors), self._error_dtype)

    def conf_int(self, level: float = 0.95) -> Array:
        """Lower and upper limits on the last axis: `(*shape, parameters, 2)`."""
        backend = self._backend
        with self._computing():
            reach = self._errors * inference.critical_value(self._description, self._solved, level)
            limits = [self._estimates - reach, self._estimates + reach]
            return self._export(backend.xp.stack(limits, axis=-1), self._error_dtype)

    def t_test(self, c: Any, value: Any = 0.0) -> TTest:
        """Test `c @ params == value`; each row of a two-dimensional `c` by itself."""
        self._require_errors()
        description, (matrix, values) = self._description, hypothesis_of(c, value, self.names)

        def statistic(solved: Solved) -> Array:
            rows, goal = (
                backend.cast(backend.from_host(a)) for a in (np.atleast_2d(matrix), values)
            )
            vectors = inference.contrast_vectors(description.model, solved, rows)
            whitened = inference.whiten(description.model, solved, vectors)
            effect = solved.targets.params[..., description.model.first :] @ rows.mT - goal
            return effect / inference.errors(description, solved, *whitened)

        backend = self._backend
        with self._computing():
            t = self._in_blocks(statistic)
            results = (t, self._t_tails(t))
            return TTest(*(self._export(a if matrix.ndim == 2 else a[..., 0]) for a in results))

    def f_test(self, C: Any, value: Any = 0.0) -> FTest:
        """Test all the rows of `C @ params == value` together."""
        self._require_errors()
        description, solved = self._description, self._solved
        matrix, values = echelon(*hypothesis_of(C, value, self.names))
        backend = self._backend
        with self._computing():
            f = self._in_blocks(
                lambda part: inference.f_statistic(description, part, matrix, values)
            )
            freedom = inference.positive(inference.dof(description.model, solved))
            if solved.robust is not None and solved.robust.clusters is not None:
                freedom = inference.positive(solved.robust.clusters - 1)
            known = description.weighting == "sigma" and solved.robust is None
            tail = backend.f_tail(f, len(matrix), None if known else freedom)
            return FTest(self._export(f), self._export(tail))

    # New rows.

    def predict(self, X: Any, *, groups: Any = None) -> Array:
        """Fitted values, `(*batch, m, *targets)`, for `X` of shape `(m, M)` or `(*batch, m, M)`.

        Frames are matched by column name. With `groups`, each row is predicted by its own group.
        """
        with self._new_rows(X, groups) as rows:
            return rows.export(rows.evaluate(fitted_values))

    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "mean",
        *,
        weights: Any = None,
        sigma: Any = None,
        groups: Any = None,
    ) -> tuple[Array, Array]:
        """`(lower, upper)` for the mean response at `X`, or for a new `"observation"` there."""
        self._require_errors()
        require_choice("kind", kind, ("mean", "observation"))
        with self._new_rows(X, groups, weights, sigma) as rows:
            centre, reach = rows.evaluate(fitted_values), rows.reach(level, kind, weights, sigma)
            return rows.export(centre - reach), rows.export(centre + reach)

    # Display.

    def summary(self) -> "display.Summary":
        """A readable table; for many problems, counts by status and the parameters' spread."""
        return display.summary(self, self._description)

    def to_frame(self, library: str | None = None) -> Any:
        """A tidy `"pandas"`, `"polars"` or `"pyarrow"` frame: a row for each parameter of a single
        problem, or for each of many problems."""
        return export.to_frame(self, self._description, library)

    def to_polynomial(self) -> Any:
        """A `numpy.polynomial.Polynomial` of a fit with one feature, in its scaled domain.

        For many problems, an object array of them.
        """
        return export.to_polynomial(self._description, self._solved, self.shape)

    def plot(self, X: Any, y: Any, **options: Any) -> Any:
        """A matplotlib Figure of data, curve, band and residuals; for a rolling fit, of its paths.

        Takes `X` and `y` as fitted, and optionally `level`, `weights`, `sigma`, `groups` and
        `problems` (positions among the rows of `to_frame()`; the first six by default).
        """
        from .plot import plot

        return plot(self, self._description, X, y, **options)

    def __repr__(self) -> str:
        return display.short(self, self._description)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    # Shared by the statistics above.

    @cached_property
    def _errors(self) -> Array:
        self._require_errors()
        description, solved = self._description, self._solved
        with self._computing():
            is_stored = self._on_cuda_kernels and solved.robust is None
            if is_stored and not inference.lacks_stored_errors(description.model, solved):
                return inference.stored_errors(description, solved)
            return self._in_blocks(lambda part: inference.standard_errors(description, part))

    @property
    def _on_cuda_kernels(self) -> bool:
        return self.engine == "kernel" and self._backend.name == "cupy"

    @property
    def _estimates(self) -> Array:
        return self._solved.targets.params[..., self._description.model.first :]

    @contextmanager
    def _new_rows(self, X: Any, groups: Any, *others: Any) -> Iterator[NewRows]:
        fit = self
        if any_traced((X, *others)) and not any_traced(self._state):
            fit = Fit(self._description, each(load("jax").put, self._state))
        solved = solved_of(fit._description, fit._state)
        with fit._backend.context_for((fit._state, X, *others), solved.targets.params):
            batch = self.shape[: len(self.shape) - len(self._description.targets)]
            yield NewRows(self._description, solved, batch, X, groups)

    def _require_errors(self) -> None:
        if self._description.penalised:
            raise ValueError(
                "A ridge fit has no standard errors, tests or intervals: they would ignore its "
                "bias and mislead. Fit with ridge=0 to get them."
            )

    def _t_tails(self, statistic: Array) -> Array:
        freedom = inference.reference_dof(self._description, self._solved)
        t_tails = self._backend.t_tails
        if self._on_cuda_kernels:
            from ..kernels.cuda.launch import CUDA_KERNELS

            t_tails = CUDA_KERNELS.t_tails
        return t_tails(statistic, None if freedom is None else freedom[..., None])
