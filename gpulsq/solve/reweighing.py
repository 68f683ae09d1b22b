"""One round of a robust fit on arrays: from its residuals to its scale and its next weights."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..inputs.convert import numbers_of
from ..inputs.losses import Loss
from ..kernels.engine import Engine
from ..libraries import NUMPY, Array, backend_of
from ..numerics.arithmetic import maximum, minimum, select, square_root
from ..numerics.double_double import rounded
from ..numerics.scalar import with_primitives
from ..numerics.trees import concat
from ..solution import losses
from ..solution.losses import FAR, Outliers, Reweighting
from ..solution.records import Solution
from ..sources.batch import Batch
from ..sources.medians import medians
from ..sources.reweighted import block_of, magnitudes, row_cuts
from ..terms.protocol import Terms

SAMPLE = slice(0, 256)
HUGE_NORM, HUGE_UNIT = 1e250, 2.0**-40

_weight, _curvature, _in_scales, _typical_parts, _smallest_scale, _judge_round, _noise_of = (
    with_primitives(function, where=select, sqrt=square_root, min=minimum, max=maximum)
    for function in (
        losses.loss_weight,
        losses.loss_curvature,
        losses.in_scales,
        losses.typical_parts,
        losses.smallest_scale,
        losses.judge_round,
        losses.noise_of,
    )
)


class Progress(NamedTuple):
    """Of each problem, from one round to the next. The arrays are (designs, 1)."""

    solution: Solution
    earlier: Solution | None
    is_active: Array
    unit: Array  # multiplies residuals and scales, so that even the largest float is below FAR
    last_scale: Array  # these three as in `losses.judge_round`
    marked_scale: Array
    frozen_scale: Array


class Survey(NamedTuple):
    """What blocks of rows say of their problems, each (designs, blocks)."""

    moved: Array
    least: Array
    rows: Array
    typical: Array
    lightness: Array


def progress_from(plain: Solution) -> Progress:
    xp, norm = backend_of(plain.status).xp, plain.targets.residual
    zeros = xp.zeros_like(norm)
    unit = xp.where(norm > HUGE_NORM, HUGE_UNIT, zeros + 1.0)
    return Progress(plain, None, zeros == 0, unit, zeros, zeros, zeros)


def reweigh(
    rules: Reweighting,
    terms: Terms,
    engine: Engine,
    batch: Batch,
    progress: Progress,
    iteration: int,
    room: Array | None,
) -> tuple[Array, Outliers, Progress]:
    """The weights for the next round. They, and the residuals before them, overwrite the `room`."""
    xp, kind, cuts = engine.backend.xp, rules.loss.kind, row_cuts(batch, engine, terms)
    reach = magnitudes(batch, engine, terms, progress.solution)
    of_rows = partial(_absolute_residuals, terms, engine, batch, reach)
    is_long = len(cuts) > 1 and engine.backend is NUMPY
    if is_long and _is_moving(rules, of_rows(progress, SAMPLE)[1], progress):
        progress = progress._replace(earlier=None)
    sizes, survey = _by_blocks(engine, partial(of_rows, progress), cuts, room)

    rows, typical = _total(survey.rows), _total(survey.typical) / _total(survey.lightness)
    floor = _smallest_scale(rules.rounding, typical, xp.min(survey.least, axis=1, keepdims=True))
    moved = xp.max(survey.moved, axis=1, keepdims=True)
    earlier_scales = progress.last_scale, progress.marked_scale, progress.frozen_scale
    median = medians(engine, sizes, rows)
    scale, is_settled, frozen = _judge_round(kind, median, floor, moved, *earlier_scales)

    weights, sums = _by_blocks(
        engine, partial(_weights, rules.loss, batch, sizes, scale), cuts, sizes
    )
    dependent = _total(engine.backend.cast(progress.solution.designs.dependent))
    rank = terms.size - terms.first - dependent
    noise = _noise_of(kind, scale, floor, rows, rank, *map(_total, sums))
    noise = noise if kind == losses.CLIP else noise / progress.unit
    outliers = Outliers(scale / progress.unit, xp.full_like(scale, iteration), noise, is_settled)
    marked = scale if losses.is_marked(iteration) else progress.marked_scale
    progress = progress._replace(last_scale=scale, marked_scale=marked, frozen_scale=frozen)
    return weights, outliers, progress


def _is_moving(rules: Reweighting, sample: Survey, progress: Progress) -> bool:
    """Whether a few rows show that no problem has settled, which spares all the rows a look at the
    earlier fit. An answer of yes that is wrong costs only one more round."""
    floor = _smallest_scale(rules.rounding, sample.typical / sample.lightness, sample.least)
    return bool((sample.moved > 2 * (progress.last_scale * losses.SETTLED + floor)).all())


def _by_blocks(
    engine: Engine, function: Callable[[slice], tuple[Array, Any]], cuts: list[slice], room: Any
) -> tuple[Array, Any]:
    """`function` gives a value for each row of a block, and some columns that sum the block up.
    Each kind is joined side by side."""
    summaries = {}

    def values_of(cut: slice) -> Array:
        values, summaries[cut.start] = function(cut)
        return values

    values = engine.backend.join(values_of, cuts, 1, reuse=room)
    return values, concat([summaries[cut.start] for cut in cuts], 1)


def _absolute_residuals(
    terms: Terms, engine: Engine, batch: Batch, reach: Array, progress: Progress, cut: slice
) -> tuple[Array, Survey]:
    """With FAR for a row that does not count."""
    xp, of_solution = engine.backend.xp, partial(block_of, batch, cut, engine, terms, progress.unit)
    residuals, y, root = of_solution(progress.solution)
    sizes, moved = xp.abs(residuals), xp.full_like(reach, FAR)
    if progress.earlier is not None:
        before = of_solution(progress.earlier).residuals
        moved = losses.movement(residuals, before, sizes + reach * root)
    typical, lightness = _typical_parts(y, y - residuals, root / progress.unit)
    copies = sizes.shape[1] // root.shape[1]  # without weights, one root stands for all the rows
    survey = Survey(
        moved=xp.max(moved, axis=1, keepdims=True),
        least=xp.min(xp.where(y != 0, xp.abs(y), FAR), axis=1, keepdims=True),
        rows=_total(engine.backend.cast(root > 0)) * copies,
        typical=_total(typical),
        lightness=_total(lightness) * copies,
    )
    return xp.where(root > 0, xp.where(sizes < FAR / 2, sizes, FAR / 2), FAR), survey


def _weights(
    loss: Loss, batch: Batch, sizes: Array, scale: Array, cut: slice
) -> tuple[Array, tuple[Array, ...]]:
    """Times the rows' own; and the sums that `losses.noise_of` takes."""
    backend, is_usable = backend_of(sizes), sizes[:, cut] < FAR
    xp, size = backend.xp, _in_scales(sizes[:, cut], 1 / scale)
    weights = xp.where(is_usable, _weight(loss.kind, loss.c, size), 0.0)
    curvature = xp.where(is_usable, _curvature(loss.kind, loss.c, size), 0.0)
    sums = _total((weights * size) ** 2), _total(curvature), _total(curvature**2)
    if batch.data.weights is not None:
        given = rounded(numbers_of(batch.data.weights[:, cut, :], backend))[..., 0]
        weights = xp.where(is_usable, weights * (given**-2 if batch.data.is_sigma else given), 0.0)
    return weights, sums


def _total(values: Array) -> Array:
    return backend_of(values).xp.sum(values, axis=1, keepdims=True)
