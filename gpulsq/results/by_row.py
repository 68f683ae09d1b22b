"""What a fit says of each row: predictions, intervals, residuals and influence."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from ..inputs.options import require_choice
from ..libraries import Array, any_traced, imported, load
from ..numerics.trees import put_all
from . import influence
from .new_rows import NewRows
from .state import solved_of
from .statistics import Statistics


class Influence(NamedTuple):
    leverage: Any
    studentized: Any
    cooks_distance: Any


class ByRow(Statistics):
    """With `groups`, each row goes by its own group; for a rolling fit, by its own window or, with
    a `lag`, the one that ends so many rows (or distinct times) earlier."""

    def predict(self, X: Any, *, groups: Any = None, lag: int = 0) -> Array:
        """Fitted values, `(*batch, m, *targets)`, for `X` of shape `(m, M)` or `(*batch, m, M)`.

        Frames are matched by column name. With `groups` or a rolling fit, `(m, *targets)`.
        """
        with self._new_rows(X, groups, lag, has_errors=False) as rows:
            return rows.export(rows.fitted())

    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "mean",
        *,
        weights: Any = None,
        sigma: Any = None,
        groups: Any = None,
        lag: int = 0,
    ) -> tuple[Array, Array]:
        """`(lower, upper)` for the mean response at `X`, or for a new `"observation"` there."""
        self.description.require_errors()
        require_choice("kind", kind, ("mean", "observation"))
        with self._new_rows(X, groups, lag, weights, sigma) as rows:
            centre, reach = rows.fitted(), rows.reach(level, kind, weights, sigma)
            lower = centre - reach
            centre += reach
            return rows.export(lower), rows.export(centre)

    def residuals(self, X: Any, y: Any, *, groups: Any = None, lag: int = 0) -> Any:
        """`y - predict(X)`, with the shape, the container and the labels of `y`; lazy if it is."""
        return self._like_y(_residuals, 1, X=X, y=y, groups=groups, lag=lag)[0]

    def influence(
        self, X: Any, y: Any, *, weights: Any = None, sigma: Any = None, groups: Any = None
    ) -> Influence:
        """The leverage, externally studentized residual and Cook's distance of the fitted rows."""
        self.description.require_errors()
        self._refuse_loss("influence")
        given = {"X": X, "y": y, "weights": weights, "sigma": sigma, "groups": groups}
        return Influence(*self._like_y(_influence, 3, **given))

    def loss_weights(
        self, X: Any, y: Any, *, weights: Any = None, sigma: Any = None, groups: Any = None
    ) -> Any:
        """Each row's final factor under the loss: 0 if it is rejected, and NaN if it is missing."""
        self._require_loss("loss_weights")
        return self._like_y(
            _loss_weights, 1, X=X, y=y, weights=weights, sigma=sigma, groups=groups
        )[0]

    def _like_y(self, function: Callable[..., Any], outputs: int, **given: Any) -> tuple[Any, ...]:
        if (dask := imported("dask")) and dask.is_dask_collection(given["y"]):
            from .lazy_rows import lazily

            return lazily(self, function, outputs, given)
        return function(self, **given)

    @contextmanager
    def _new_rows(
        self, X: Any, groups: Any, lag: int, *others: Any, has_errors: bool = True
    ) -> Iterator[NewRows]:
        fit: Statistics = self
        if any_traced((X, *others)) and not any_traced(self._state):
            fit = Statistics(self.description, put_all(load("jax"), self._state))
        with fit._backend.context_for((fit._state, X, *others), fit._state.solution.targets.params):
            solved = solved_of(
                fit.description, fit._state if has_errors else fit._state._replace(faded=None)
            )
            batch = self.shape[: len(self.shape) - len(self.description.targets)]
            yield NewRows(self.description, solved, self._slots, batch, X, groups, lag)


def _residuals(fit: ByRow, X: Any, y: Any, groups: Any = None, lag: int = 0) -> tuple[Any, ...]:
    with fit._new_rows(X, groups, lag, y, has_errors=False) as rows:
        return (rows.like(y, rows.residuals(rows.observed(y)), has_unit=True),)


def _influence(
    fit: ByRow, X: Any, y: Any, weights: Any = None, sigma: Any = None, groups: Any = None
) -> tuple[Any, ...]:
    with fit._new_rows(X, groups, 0, y, weights, sigma) as rows:
        root = 1 / rows.relative_noise(weights, sigma, "influence takes the rows'")
        if rows.solved.newest_weight is not None:
            if fit.description.timeline is None:
                raise ValueError("Under a half-life, influence needs the whole rolling fit.")
            root = root * rows.evaluate(partial(influence.each_row, influence.newest_root))
        residuals = rows.residuals(rows.observed(y)) * root
        leverage = rows.evaluate(influence.unit_leverage) * root**2 + 0.0 * residuals
        of_problem = (
            rows.evaluate(partial(influence.each_row, statistic))
            for statistic in influence.STATISTICS
        )
        measures = influence.measures(residuals, leverage, *of_problem)
        return tuple(rows.like(y, values, has_unit=False) for values in (leverage, *measures))


def _loss_weights(
    fit: ByRow, X: Any, y: Any, weights: Any = None, sigma: Any = None, groups: Any = None
) -> tuple[Any, ...]:
    with fit._new_rows(X, groups, 0, y, weights, sigma) as rows:
        noise = rows.relative_noise(weights, sigma, "loss_weights takes the rows'")
        scale = rows.evaluate(partial(influence.each_row, influence.scale))
        sizes = abs(rows.residuals(rows.observed(y))) / noise / scale + 0.0 * noise
        return (rows.like(y, influence.loss_factors(fit.description.loss, sizes), has_unit=False),)
