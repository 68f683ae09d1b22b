"""`fit`: one problem, many targets, or a batch."""

import sys
from typing import Any

from ..core.problems import Problems
from ..inputs.options import HAC, Cluster, Options
from ..inputs.regular import inputs_of
from ..libraries import any_traced
from ..results.fit import Fit
from .call import (
    description_of,
    estimator_of,
    finish,
    solve_with_errors,
    solver_for,
    targets_differ,
    task_of,
)


def fit(
    X: Any,
    y: Any,
    *,
    degree: int = 1,
    interactions: bool = False,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    ridge: Any = 0.0,
    missing: str = "raise",
    min_rows: int | None = None,
    cov: str | HAC | Cluster = "classical",
    method: str = "auto",
    backend: str | None = None,
    engine: str = "auto",
    progress: bool = False,
) -> Fit:
    """Minimise `sum(weights * (y - f(X))**2) + ridge * |coef|**2` for a polynomial `f`.

    Args:
        X: `(n,)`, `(n, M)` or `(*batch, n, M)`; an array, a frame, or a Dask collection.
        y: `(*batch, n, *targets)`. All the targets share one design, which is factored once.
        degree: Each feature enters with its powers up to this one.
        interactions: Also the cross terms up to `degree`.
        intercept: Whether to fit a constant.
        weights: Relative weights of the squared residuals. A row of weight 0 is deleted.
        sigma: Known standard deviations of `y`, in place of `weights`.
        ridge: A penalty on `coef`, never on the intercept.
        missing: `"raise"`, or `"drop"` to let each problem and target drop its own NaN rows.
        min_rows: A problem with fewer usable rows gives NaN and `Status.TOO_FEW_ROWS`.
        cov: `"classical"`, `"HC0"` to `"HC3"`, `HAC(lags)` or `Cluster(labels)`.
        method: `"auto"`, or force `"cholesky"`, `"lu"`, `"qr"` or `"extended"`.
        backend: `"numpy"`, `"cupy"` or `"jax"`; None follows the input.
        engine: `"auto"`, or force `"kernel"` or `"array"`.
        progress: Show a progress bar.

    Returns:
        A `Fit` whose arrays are of the input's kind and on its device.
    """
    options = Options(
        degree,
        interactions,
        intercept,
        ridge,
        missing,
        min_rows,
        cov,
        method,
        backend,
        engine,
        progress,
    )
    if "dask" in sys.modules and any(
        map(sys.modules["dask"].is_dask_collection, (X, y, weights, sigma))
    ):
        from .dask import fit_dask

        return fit_dask(X, y, weights, sigma, options)
    inputs = inputs_of(X, y, weights, sigma, missing)
    task, estimator = task_of(options, inputs), estimator_of(options, inputs)
    if any_traced((inputs.data.parts, options.ridge)) or inputs.origin.is_sharded:
        from .traced import fit_traced

        return fit_traced(options, inputs, task, estimator)
    batch, _, targets = inputs.data.y.shape
    with solver_for(options, inputs, task, batch * targets) as solver:
        state = solve_with_errors(solver, Problems(inputs.data, targets_differ(inputs)), estimator)
        return finish(
            description_of(options, inputs, task, solver.choice.name, solver.choice.engine), state
        )
