"""The rounds of a robust fit on arrays, each a weighted fit by the usual stages."""

from collections.abc import Callable

import numpy as np

from ..inputs.noise_floor import PhaseNoise
from ..kernels.engine import Engine
from ..libraries import to_host
from ..numerics.trees import assign, copied, take, where_by_design
from ..solution.losses import Reweighted
from ..solution.records import Status
from ..solution.task import Task
from ..sources.batch import Batch
from ..sources.reweighted import as_batch, with_weights
from ..sources.rows import RowSource
from .escalate import Outcome
from .reweighing import progress_from, reweigh

Solve = Callable[[Task, Engine, RowSource], Outcome]


def reweighted(
    task: Task, engine: Engine, source: RowSource, solve: Solve
) -> tuple[Reweighted, int]:
    """For a bundle of designs with one target each; also the most accurate method that it took.

    A problem that `solve` leaves without an answer keeps that status.
    """
    rules, batch = task.reweighting, as_batch(source, engine)
    assert rules is not None
    if isinstance(noise := task.noise_floor, PhaseNoise) and noise.batch > 1:
        task = task._replace(noise_floor=PhaseNoise(noise.by_set[source.sets]))
    # Only the last weights are worth the 13 digits of a small problem.
    is_owed_digits = task.method == "auto" and source.longest <= task.last_digits_rows
    final = task.with_noise_floor(batch.data)._replace(reweighting=None)
    task = final._replace(last_digits_rows=0) if is_owed_digits else final

    solution, method, _ = solve(task, engine, batch)
    progress, places = progress_from(solution), np.arange(batch.count)
    active, weights, answer = places, None, None
    for iteration in range(rules.max_iter + 1):
        weights, outliers, progress = reweigh(
            rules, task.terms, engine, batch, progress, iteration, room=weights
        )
        found = Reweighted(progress.solution, outliers)
        if answer is None or len(active) == source.count:
            answer = found
        else:
            newest = where_by_design(progress.is_active, found, take(answer, places))
            answer = assign(answer, places, newest)
        is_solved = progress.solution.status < Status.TOO_FEW_ROWS.value
        progress = progress._replace(
            is_active=progress.is_active & is_solved & (outliers.is_settled == 0)
        )
        active = np.flatnonzero(to_host(progress.is_active))
        if not len(active) or iteration == rules.max_iter:
            break
        if answer is found and len(active) < source.count:
            answer = copied(answer)  # later rounds write into it, and the next still reads `found`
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
