"""`fit`: one problem, many targets, or a batch."""

from typing import Any

from ..inputs.losses import Loss
from ..inputs.options import HAC, Cluster, Options
from ..inputs.prepare import Inputs, inputs_of
from ..libraries import any_traced, imported
from ..results.fit import Fit
from ..solution.accept import LAST_DIGITS_ROWS
from .batch import solve_batch
from .finish import finish


def fit(
    X: Any,
    y: Any,
    *,
    degree: int = 1,
    interactions: bool = False,
    intercept: bool = True,
    harmonics: int = 0,
    period: Any = None,
    time_unit: str = "s",
    weights: Any = None,
    sigma: Any = None,
    ridge: Any = 0.0,
    loss: str | Loss = "squared",
    max_iter: int = 100,
    bounds: Any = None,
    sum_to: float | None = None,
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
            A categorical column gives an indicator for each of its levels but the first.
        y: `(*batch, n, *targets)`. All the targets share one design, which is factored once.
        degree: Each feature enters with its powers up to this one.
        interactions: Also the cross terms up to `degree`.
        intercept: Whether to fit a constant.
        harmonics: For a single feature, so many pairs of a sine and a cosine after its powers.
        period: That of the first pair: a number or, for times, a duration; by default a year.
        time_unit: What times and durations count in: `"s"`, `"min"`, `"h"`, `"D"` or `"year"`.
        weights: Relative weights of the squared residuals. A row of weight 0 is deleted.
        sigma: Known standard deviations of `y`, in place of `weights`.
        ridge: A penalty on `coef`, never on the intercept.
        loss: `"squared"` or, against outliers, `"huber"`, `"bisquare"`, `"clip"` or a `Loss`.
        max_iter: The most rounds of reweighting under such a loss.
        bounds: `(lower, upper)` on `coef`; each a number, or one for each term.
        sum_to: What `coef` must add up to.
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
        degree=degree,
        interactions=interactions,
        intercept=intercept,
        harmonics=harmonics,
        period=period,
        time_unit=time_unit,
        ridge=ridge,
        loss=loss,
        max_iter=max_iter,
        bounds=bounds,
        sum_to=sum_to,
        missing=missing,
        min_rows=min_rows,
        cov=cov,
        method=method,
        backend=backend,
        engine=engine,
        progress=progress,
    )
    dask = imported("dask")
    if dask and any(map(dask.is_dask_collection, (X, y, weights, sigma))):
        from .dask.fit import fit_dask

        return fit_dask(X, y, weights, sigma, options)
    inputs = inputs_of(X, y, weights, sigma, missing)
    if any_traced((inputs.data.parts, options.ridge)) or _stays_sharded(options, inputs):
        from .traced import fit_traced

        return fit_traced(options, inputs)
    return finish(*solve_batch(options, inputs))


def _stays_sharded(options: Options, inputs: Inputs) -> bool:
    """Double-double and the kernels run on one device, so calls that need them gather."""
    batch, rows, _ = inputs.data.y.shape
    gathers = options.method == "extended" or options.engine == "kernel"
    gathers = gathers or options.loss is not None or options.is_constrained
    gathers = gathers or options.backend not in (None, "jax") or batch * rows <= LAST_DIGITS_ROWS
    return inputs.origin.is_sharded and not gathers
