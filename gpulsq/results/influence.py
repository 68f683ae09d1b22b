"""How much each row sways a fit: its influence (Belsley, Kuh and Welsch), or its loss weight."""

from collections.abc import Callable
from typing import Any

from ..libraries import Array, backend_of
from ..numerics.arithmetic import maximum, select
from ..numerics.double_double import Number
from ..numerics.scalar import with_primitives
from ..solution.accept import LEVERAGE_MARGIN
from ..solution.losses import MOST_SCALES, loss_weight
from ..terms.protocol import Terms
from . import inference
from .prediction import terms_at
from .state import Solved

_loss_weight = with_primitives(loss_weight, where=select, max=maximum)
Statistic = Callable[[Terms, Solved], Array]
STATISTICS = inference.sigma, inference.dof, inference.rank  # the last arguments of `measures`


def unit_leverage(terms: Terms, solved: Solved, x: Number) -> Array:
    """Of a row of weight 1."""
    whitened, _ = inference.whiten(terms, solved, terms_at(terms, solved, x))
    xp = backend_of(whitened).xp
    return xp.vecdot(whitened, whitened) + 0.0 * solved.targets.residual[..., None]


def each_row(statistic: Statistic, terms: Terms, solved: Solved, x: Number) -> Array:
    values = statistic(terms, solved)[..., None]
    return backend_of(values).xp.broadcast_to(values, (*values.shape[:3], x.shape[-2]))


def measures(
    residuals: Array, leverage: Array, sigma: Array, dof: Array, rank: Array
) -> tuple[Array, Array]:
    """The externally studentized residuals and Cook's distances, from weighted `residuals`."""
    xp = backend_of(residuals).xp
    rest = xp.where(1 - leverage > LEVERAGE_MARGIN, 1 - leverage, xp.nan)
    internal = residuals / sigma / xp.sqrt(rest)
    left_out = xp.clip(dof - internal**2, min=0.0) / inference.positive(dof - 1)
    return internal / xp.sqrt(left_out), internal**2 * leverage / (rank * rest)


def newest_root(terms: Terms, solved: Solved) -> Array:
    assert solved.newest_weight is not None
    return solved.newest_weight**0.5


def scale(terms: Terms, solved: Solved) -> Array:
    assert solved.outliers is not None
    return solved.outliers.scale


def loss_factors(loss: Any, sizes: Array) -> Array:
    """For absolute residuals in scales, which may be NaN."""
    xp = backend_of(sizes).xp
    return xp.where(
        xp.isnan(sizes), xp.nan, _loss_weight(loss.kind, loss.c, xp.clip(sizes, max=MOST_SCALES))
    )
