"""Problems whose weights come from their own residuals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..inputs.convert import numbers_of, side_by_side
from ..inputs.data import Data
from ..inputs.derived import Indicators
from ..kernels.engine import Engine
from ..libraries import NUMPY, Array
from ..numerics.double_double import rounded
from ..numerics.indexing import slices
from ..numerics.powers_of_two import power_of_two
from ..solution.level_effects import effect_tables, own_effects, without_indicators
from ..solution.losses import FAR
from ..solution.records import Solution
from ..summary.rows import rows_of
from ..terms.columns import term_columns
from ..terms.levels import coded_model
from ..terms.protocol import Terms
from ..terms.scaling import ShiftedFeatures, centred
from .batch import Batch
from .medians import medians
from .rows import RowSource

SAMPLE_ROWS = 64


class Block(NamedTuple):
    """Some rows, each (designs, rows) and times the root of the row's own weight and a `unit`."""

    residuals: Array
    y: Array
    root: Array  # 0 for a row that does not count


def as_batch(source: RowSource, engine: Engine) -> Batch:
    """Its designs as a batch of their own with one target, padded by rows of weight 0."""
    data = source.data
    start = 0 if source.segments is None else source.segments.start[source.sets]
    if source.count == 1 and source.order is None:
        at = int(source.sets[0])
        target = int(source.ids[0]) % source.designs_per_set
        first = int(np.max(start))
        batch = slice(at, at + 1) if source.segments is None else slice(1)
        return Batch(
            data.cut(batch, slice(first, first + source.longest), slice(target, target + 1))
        ).placed(engine)
    offsets = np.arange(source.longest)[None, :]
    if source.segments is None:
        return Batch(source.gathered(source.sets[:, None], offsets)).placed(engine)
    backend, is_inside = engine.backend, offsets < source.lengths[:, None]
    data = source.gathered(np.zeros((1, 1), int), np.reshape(start, (-1, 1)) + offsets * is_inside)
    weights = backend.cast(backend.from_host(is_inside[..., None]))
    if data.weights is not None:
        given = rounded(numbers_of(data.weights, backend))
        weights = weights * (1 / (given * given) if data.is_sigma else given)
    return Batch(data._replace(weights=weights, is_sigma=False)).placed(engine)


def with_weights(batch: Batch, weights: Array) -> Batch:
    """In place of its own; of shape (designs, rows)."""
    return replace(batch, data=batch.data._replace(weights=weights[..., None], is_sigma=False))


def row_cuts(batch: Batch, engine: Engine, terms: Terms) -> list[slice]:
    is_by_kernels = (engine.kernels or engine.for_codes) and engine.backend is NUMPY
    per_row = batch.count * (4 if is_by_kernels else terms.size)
    return list(slices(batch.longest, max(engine.backend.block_values // per_row, 1024)))


def block_of(
    batch: Batch, cut: slice, engine: Engine, terms: Terms, unit: Array, solution: Solution
) -> Block:
    backend, data = engine.backend, engine.load(batch.data.cut(rows=cut))
    xp, residuals = backend.xp, residuals_of(data, engine, terms, solution)
    y = rounded(numbers_of(data.y, backend))[..., 0]
    if not data.is_weighted:
        return Block(residuals * unit, y * unit, unit)
    # A gap in X has made the residual NaN, so X need not be read again.
    root = rows_of(data._replace(x=(residuals[..., None],), y=y[..., None]), backend).root()[..., 0]  # type: ignore[index]
    root = root * unit
    residuals, y = (xp.where(root > 0, values * root, 0.0) for values in (residuals, y))
    return Block(residuals, y, root)


def residuals_of(data: Data, engine: Engine, terms: Terms, solution: Solution) -> Array:
    """(designs, rows), without the weights."""
    indicators = [part for part in data.x if isinstance(part, Indicators)]
    if engine.for_codes and engine.backend is NUMPY and len(indicators) == len(terms.categories):
        return _by_level(data, indicators, engine.for_codes, terms, solution)
    if (
        engine.kernels
        and terms.tables
        and (found := engine.kernels.residuals(terms, data, solution)) is not None
    ):
        return found[..., 0]
    y = centred(numbers_of(data.y, engine.backend), solution.targets.y_shift)
    return (y - _columns(data, engine, terms, solution) @ solution.targets.internal.mT)[..., 0]


def _by_level(
    data: Data, indicators: list[Indicators], engine: Engine, terms: Terms, solution: Solution
) -> np.ndarray:
    numbers = tuple(part for part in data.x if not isinstance(part, Indicators))
    data = data._replace(x=numbers or (np.empty((*data.y.shape[:2], 0)),))
    numeric = without_indicators(terms, solution)
    residuals = residuals_of(data, engine, coded_model(terms).numeric, numeric)
    designs = solution.designs._replace(shift=solution.designs.shift[:, None, :])
    tables = effect_tables(terms, solution._replace(designs=designs))
    for table, part in zip(tables, indicators, strict=True):
        residuals -= own_effects(table, part.values)
    return residuals


def magnitudes(batch: Batch, engine: Engine, terms: Terms, solution: Solution) -> Array:
    """(designs, 1): how large the terms of a fitted value typically are before they cancel."""
    xp = engine.backend.xp
    sample = batch.data.cut(rows=slice(None, None, -(-batch.longest // SAMPLE_ROWS)))
    sums = (
        xp.abs(_columns(sample, engine, terms, solution)) @ xp.abs(solution.targets.internal.mT)
    )[..., 0]
    is_known = sums < FAR
    counts = xp.sum(engine.backend.cast(is_known), axis=1, keepdims=True)
    return xp.where(counts > 0, medians(engine, xp.where(is_known, sums, FAR), counts), 0.0)


def _columns(data: Data, engine: Engine, terms: Terms, solution: Solution) -> Array:
    x, designs = side_by_side(data.x, engine.backend), solution.designs
    return term_columns(terms, ShiftedFeatures(x, designs.shift, power_of_two(-designs.exponent)))
