"""The numbers of a fit: its parameters and their uncertainty."""

import math
from functools import partial
from typing import Any, Self

import numpy as np

from ..inputs.convert import dtype_of
from ..inputs.options import METHODS
from ..kernels.engine import kernels_of
from ..kernels.protocol import Kernels
from ..libraries import NUMPY, Array, any_traced, backend_of, to_host
from ..libraries.lazy import cached_property
from ..libraries.origin import Origin
from ..numerics.trees import tree_map
from ..solution.records import Status
from . import inference
from .contrasts import FTest, TTest, echelon, hypothesis_of
from .distributions import chi2_tail, f_tail, t_tails
from .selection import index_of_group, selected
from .state import Solved, in_float64, solved_of
from .stored import Stored, read_only

KERNEL_STATISTICS = 1 << 14  # fewer parameters than this are not worth compiling for


class Statistics(Stored):
    """What a `Fit` says of each problem. Arrays start with the axes `shape`."""

    # What was fitted, and what ran.

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each entry of `params`."""
        return self.description.parameter_names

    @property
    def groups(self) -> np.ndarray | None:
        """The sorted distinct labels of a grouped fit."""
        labels = self.description.groups
        return None if labels is None else read_only(labels.values)

    @property
    def degree(self) -> Any:
        """The degree; after `select_degree`, that of each problem."""
        if self._state.degree is None:
            return (self.description.encoding or self.description.terms).degree
        return self._compute(lambda solved: solved.degree, "int64")

    @property
    def method(self) -> str:
        """The most accurate method that any problem needed."""
        code = self._state.method
        return "qr" if any_traced(code) else METHODS[int(np.max(to_host(code)))]

    @property
    def backend(self) -> str:
        return self.description.backend

    @property
    def engine(self) -> str:
        return self.description.engine

    # Parameters.

    @cached_property
    def params(self) -> Array:
        """`[intercept, *coef]`, or just `coef` without an intercept."""
        return self._parameters(slice(self.description.terms.first, None))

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

        def of_problems(solved: Solved) -> Array:
            status, xp = solved.targets.status, self._backend.xp
            if solved.outliers is None:
                return status
            is_moving = (solved.outliers.is_settled == 0) & (status == Status.OK.value)
            return xp.where(is_moving, Status.NOT_CONVERGED.value, status)

        return self._compute(of_problems)

    @cached_property
    def nobs(self) -> Array:
        """The rows used: neither dropped nor of weight 0."""
        counted = solved_of(self.description, self._state._replace(faded=None))
        return self._export(counted.designs.nobs, "int64")

    @cached_property
    def rank(self) -> Array:
        """The number of independent terms, the intercept included."""
        return self._of_model(inference.rank, "int64")

    @cached_property
    def dof(self) -> Array:
        """`nobs - rank`; under a half-life, from the effective number of rows."""
        return self._of_model(inference.dof, "int64" if self._state.faded is None else None)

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
        self._refuse_loss("aic")
        return self._compute(lambda solved: inference.information(self.description, solved, "aic"))

    @cached_property
    def bic(self) -> Array:
        self._refuse_loss("bic")
        return self._compute(lambda solved: inference.information(self.description, solved, "bic"))

    @cached_property
    def chi2_pvalue(self) -> Array:
        """The chance of a larger `rss`, if the model and the given `sigma` are right."""
        self.description.require_errors()
        self._refuse_loss("chi2_pvalue")
        if self.description.weighting != "sigma":
            raise ValueError("chi2_pvalue needs known errors: fit with sigma=.")

        def tail(solved: Solved) -> Array:
            freedom = inference.positive(inference.dof(self.description.terms, solved))
            return chi2_tail(solved.targets.residual**2, freedom)

        return self._compute(tail, self._error_dtype)

    @cached_property
    def scale(self) -> Array:
        """Under a loss: the median absolute weighted residual, as a standard deviation."""
        self._require_loss("scale")
        return self._compute(lambda solved: solved.outliers.scale)  # type: ignore[union-attr]

    @cached_property
    def iterations(self) -> Array:
        """Under a loss: the weighted fits that followed the plain one."""
        self._require_loss("iterations")
        return self._compute(lambda solved: solved.outliers.iterations, "int64")  # type: ignore[union-attr]

    @cached_property
    def cond(self) -> Array:
        """The condition number of the shifted, scaled design; infinite if it is singular."""
        terms = self.description.terms
        if self.description.constraints is not None:
            raise ValueError("A fit with bounds or sum_to keeps no factor, and so has no cond.")
        return self._compute(lambda _: self._in_blocks(partial(inference.condition, terms)))

    # Uncertainty. NaN wherever the data does not determine the quantity.

    @cached_property
    def stderr(self) -> Array:
        return self._export(self._errors, self._error_dtype)

    @cached_property
    def cov(self) -> Array:
        self.description.require_errors()
        covariance = partial(inference.covariance, self.description)
        return self._compute(lambda _: self._in_blocks(covariance), self._error_dtype)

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
            reach = self._errors * inference.critical_value(self.description, self._solved, level)
            limits = [self._estimates - reach, self._estimates + reach]
            return self._export(backend.xp.stack(limits, axis=-1), self._error_dtype)

    def t_test(self, c: Any, value: Any = 0.0) -> TTest:
        """Test `c @ params == value`; each row of a two-dimensional `c` by itself."""
        self.description.require_errors()
        description, (matrix, values) = self.description, hypothesis_of(c, value, self.names)

        def statistic(solved: Solved) -> Array:
            rows, goal = (
                backend.cast(backend.from_host(a)) for a in (np.atleast_2d(matrix), values)
            )
            vectors = inference.contrast_vectors(description.terms, solved, rows)
            whitened = inference.whiten(description.terms, solved, vectors)
            effect = solved.targets.params[..., description.terms.first :] @ rows.mT - goal
            return effect / inference.errors(description, solved, *whitened)

        backend = self._backend
        with self._computing():
            t = self._in_blocks(statistic)
            results = (t, self._t_tails(t))
            return TTest(*(self._export(a if matrix.ndim == 2 else a[..., 0]) for a in results))

    def f_test(self, C: Any, value: Any = 0.0) -> FTest:
        """Test all the rows of `C @ params == value` together."""
        self.description.require_errors()
        description, solved = self.description, self._solved
        matrix, values = echelon(*hypothesis_of(C, value, self.names))
        with self._computing():
            f = self._in_blocks(
                lambda part: inference.f_statistic(description, part, matrix, values)
            )
            tail = f_tail(f, len(matrix), inference.reference_dof(description, solved))
            return FTest(self._export(f), self._export(tail))

    # Some of the problems.

    def __getitem__(self, index: Any) -> Self:
        """The fit of the problems that NumPy's indexing picks from `shape`, with no refit."""
        with self._computing():
            return type(self)(*selected(self.description, self._state, self.shape, index))

    def get_group(self, label: Any) -> Self:
        """The fit of one group; for several keys, pass a tuple. Of a rolling fit, its windows."""
        return self[index_of_group(self.description, label)]

    # For display, export and plots.

    @property
    def has_values(self) -> bool:
        """False under tracing, and after a tree map has put other things in place of the arrays."""
        status, description = self._state.solution.status, self.description
        is_array = isinstance(status, np.ndarray) or backend_of(status) is not NUMPY
        return (
            is_array
            and not any_traced(self._state)
            and dtype_of(status) == np.int8
            and status.ndim >= 2
            and (
                self._state.slots is not None
                or math.prod(status.shape[-2:])
                == math.prod(description.batch + description.targets)
            )
        )

    def problem_at(self, position: int) -> Self:
        """The problem at a flat `position`, as a NumPy fit of its own in float64."""
        one = self[np.unravel_index(position, self.shape)] if self.shape else self
        description = one.description._replace(origin=Origin(), single_precision=False)
        return type(self)(description, tree_map(in_float64, one._state))

    # Shared by the statistics above.

    @cached_property
    def _errors(self) -> Array:
        self.description.require_errors()
        description, solved = self.description, self._solved
        with self._computing():
            terms, kernels = description.terms, self._kernels_for_many
            if not solved.designs.factor.shape[-1]:
                return self._estimates * np.nan
            if kernels is not None and solved.robust is None:
                unit_errors = kernels.unit_errors(terms, self._state.solution)
                if unit_errors is not None and (faded := self._state.faded) is not None:
                    unit_errors = unit_errors * faded.scale[:, None] ** -0.5
                if unit_errors is not None:
                    return inference.classical_errors(description, solved, unit_errors)
            return self._in_blocks(lambda part: inference.standard_errors(description, part))

    @property
    def _kernels(self) -> Kernels | None:
        """Those that made the fit, if they can reach its arrays."""
        is_reachable = self.engine == "kernel" and self._state.solution.status.ndim == 2
        return kernels_of(self._backend) if is_reachable else None

    @property
    def _kernels_for_many(self) -> Kernels | None:
        is_few = self._backend is NUMPY and math.prod(self._estimates.shape) < KERNEL_STATISTICS
        return None if is_few else self._kernels

    @property
    def _estimates(self) -> Array:
        return self._solved.targets.params[..., self.description.terms.first :]

    def _require_loss(self, name: str) -> None:
        if self.description.loss is None:
            raise ValueError(f"{name} is only for a fit with a robust loss=, such as 'huber'.")

    def _refuse_loss(self, name: str) -> None:
        if self.description.loss is not None:
            raise ValueError(f"{name} rests on least squares, so a fit with loss= has none.")

    def _t_tails(self, statistic: Array) -> Array:
        freedom = inference.reference_dof(self.description, self._solved)
        tails = t_tails if self._kernels_for_many is None else self._kernels_for_many.t_tails
        return tails(statistic, None if freedom is None else freedom[..., None])
