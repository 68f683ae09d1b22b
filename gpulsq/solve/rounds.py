"""The rounds of a robust fit on arrays, each a weighted fit by the usual stages."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..inputs.convert import numbers_of
from ..inputs.noise_floor import PhaseNoise
from ..kernels.engine import Engine
from ..libraries import Array, to_host
from ..numerics.arithmetic import select, square_root
from ..numerics.double_double import rounded
from ..numerics.scalar import with_primitives
from ..numerics.trees import assign, copied, take, where_by_design
from ..solution import losses
from ..solution.losses import FAR, Outliers, Reweighted, Reweighting
from ..solution.records import Solution, Status
from ..solution.task import Task
from ..sources.batch import Batch
from ..sources.medians import medians
from ..sources.reweighted import as_batch, block_of, magnitudes, row_cuts, with_weights
from ..sources.rows import RowSource
from .escalate import Outcome

_weight, _curvature, _in_scales, _smallest_scale, _judge_round, _noise_of = (
    with_primitives(function, where=select, sqrt=square_root)
    for function in (
        losses.loss_weight,
        losses.loss_curvature,
        losses.in_scales,
        losses.smallest_scale,
        losses.judge_round,
        losses.noise_of,
    )
)


class Progress(NamedTuple):
    """Of each problem, from one round to the next."""

    solution: Solution
    earlier: Solution | None
    frozen: Array
    earlier_scale: Array
    is_active: Array


Solve = Callable[[Task, Engine, RowSource], Outcome]


def reweighted(
    task: Task, engine: Engine, source: RowSource, solve: Solve
) -> tuple[Reweighted, int]:
    """For a bundle of designs with one target each; also the most accurate method that it took.

    A problem that `solve` leaves without an answer keeps that status.
    """
    rules, xp, batch = task.reweighting, engine.backend.xp, as_batch(source, engine)
    assert rules is not None
    if isinstance(noise := task.noise_floor, PhaseNoise) and noise.batch > 1:
        task = task._replace(noise_floor=PhaseNoise(noise.by_set[source.sets]))
    # Only the last weights are worth the 13 digits of a small problem.
    is_owed_digits = task.method == "auto" and source.longest <= task.last_digits_rows
    final = task.with_noise_floor(batch.data)._replace(reweighting=None)
    task = final._replace(last_digits_rows=0) if is_owed_digits else final

    solution, method, _ = solve(task, engine, batch)
    zeros = xp.zeros_like(solution.targets.residual)
    places = np.arange(batch.count)
    weights = None
    progress = Progress(solution, None, zeros, zeros, zeros == 0)
    answer = None
    for iteration in range(rules.max_iter + 1):
        weights, outliers, progress = _review(
            rules, task, engine, batch, progress, iteration, weights
        )
        found = Reweighted(progress.solution, outliers)
        if answer is None:
            answer = copied(found)
        else:
            answer = assign(
                answer, places, where_by_design(progress.is_active, found, take(answer, places))
            )
        is_solved = progress.solution.status < Status.TOO_FEW_ROWS.value
        progress = progress._replace(
            is_active=progress.is_active & is_solved & (outliers.is_settled == 0)
        )
        active = np.flatnonzero(to_host(progress.is_active))
        if not len(active) or iteration == rules.max_iter:
            break
        if 2 * len(active) <= batch.count:  # a copy of these costs less than one more round of all
            batch, places = as_batch(batch.select(active), engine), places[active]
            progress, weights = take((progress, weights), active)
            task = _for_sets(task, batch, active)
        solution, own_method, _ = solve(task, engine, with_weights(batch, weights))
        progress = progress._replace(solution=solution, earlier=progress.solution)
        method = max(method, own_method)
    assert answer is not None
    if is_owed_digits and progress.solution.status[0, 0] < Status.TOO_FEW_ROWS.value:
        solution, own_method, _ = solve(final, engine, with_weights(batch, weights))
        return Reweighted(solution, answer.outliers), max(method, own_method)
    return answer, method


def _for_sets(task: Task, batch: Batch, sets: np.ndarray) -> Task:
    noise = task.noise_floor
    if isinstance(noise, PhaseNoise):
        return task._replace(noise_floor=PhaseNoise(noise.by_set[sets % noise.batch]))
    return task.with_noise_floor(batch.data._replace(drop=True))


def _review(
    rules: Reweighting,
    task: Task,
    engine: Engine,
    batch: Batch,
    progress: Progress,
    iteration: int,
    room: Array | None,
) -> tuple[Array, Outliers, Progress]:
    """The weights for the next round. They, and the residuals before them, overwrite the `room`."""
    backend, terms, (kind, c) = engine.backend, task.terms, (rules.loss.kind, rules.loss.c)
    xp, (solution, earlier, frozen, earlier_scale, _) = backend.xp, progress
    cuts, reach = row_cuts(batch, engine, terms), magnitudes(batch, engine, terms, solution)
    by_block: dict[int, tuple[Array, ...]] = {}  # what each adds up, beside what it returns

    def total(values: Array) -> Array:
        return xp.sum(values, axis=1, keepdims=True)

    def find_sizes(cut: slice) -> Array:
        residuals, y, root = block_of(batch, cut, engine, terms, solution)
        sizes, of_y = xp.abs(residuals), xp.abs(y)
        moved = xp.full_like(reach, FAR)
        if earlier is not None:
            before = block_of(batch, cut, engine, terms, earlier).residuals
            moved = xp.max(
                losses.movement(residuals, before, sizes + reach * root), axis=1, keepdims=True
            )
        count = total(backend.cast(root > 0)) * (sizes.shape[1] // root.shape[1])
        least = xp.min(xp.where(of_y > 0, of_y, FAR), axis=1, keepdims=True)
        by_block[cut.start] = (
            moved,
            least,
            count + 0 * least,
            total(xp.minimum(of_y, xp.abs(y - residuals))),
        )
        return xp.where(root > 0, xp.where(sizes < FAR / 2, sizes, FAR / 2), FAR)

    def gathered() -> list[Array]:
        return [
            xp.concat(parts, axis=1)
            for parts in zip(*(by_block[cut.start] for cut in cuts), strict=True)
        ]

    sizes = backend.join(find_sizes, cuts, 1, reuse=room)
    moved, least, rows, typical = gathered()
    rows, least = total(rows), xp.min(least, axis=1, keepdims=True)
    floor = _smallest_scale(rules.rounding, total(typical) / rows, least)
    moved = xp.max(moved, axis=1, keepdims=True)
    scale, is_settled, frozen = _judge_round(
        kind, medians(engine, sizes, rows), floor, moved, frozen, earlier_scale
    )

    def find_weights(cut: slice) -> Array:
        is_usable = sizes[:, cut] < FAR
        size = _in_scales(sizes[:, cut], 1 / scale)
        weights, curvature = (
            xp.where(is_usable, own(kind, c, size), 0.0) for own in (_weight, _curvature)
        )
        by_block[cut.start] = total((weights * size) ** 2), total(curvature), total(curvature**2)
        if batch.data.weights is None:
            return weights
        given = rounded(numbers_of(batch.data.weights[:, cut, :], backend))[..., 0]
        return xp.where(is_usable, weights * (given**-2 if batch.data.is_sigma else given), 0.0)

    weights = backend.join(find_weights, cuts, 1, reuse=sizes)
    rank = terms.size - terms.first - total(backend.cast(solution.designs.dependent))
    noise = _noise_of(kind, scale, floor, rows, rank, *map(total, gathered()))
    earlier_scale = earlier_scale if iteration & (iteration - 1) else scale
    outliers = Outliers(scale, xp.full_like(scale, iteration), noise, is_settled)
    return weights, outliers, progress._replace(frozen=frozen, earlier_scale=earlier_scale)
