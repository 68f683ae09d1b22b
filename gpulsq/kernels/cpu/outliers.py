"""The CPU kernel that runs all the rounds of a robust fit while a problem's rows are in cache."""

from math import sqrt
from typing import Any

import numpy as np

from ...inputs.layout import Layout, length_classes
from ...numerics.scalar import all_of, where
from ...solution.losses import (
    FAR,
    SWAMPED_SHARE,
    Outliers,
    Reweighted,
    in_scales,
    is_marked,
    is_swamped,
    judge_round,
    loss_curvature,
    loss_weight,
    movement,
    noise_of,
    smallest_scale,
    typical_parts,
)
from ...solution.records import Status
from ...solution.task import Task
from ...summary.weights import PRESENT, ROW_COUNTS, USABLE
from ..protocol import sample_rows
from ..scalar.median import median_of
from ..scalar.spec import DEPENDENT, INTERNAL
from .job import DESIGN, IS_PRESENT, OUTPUT, TILE_ROWS, TILE_STRIDE, LossPart
from .lanes import LANES, multiply_add, rounded
from .memory import advance, bytes_at, call, floats_at, integers_at, lanes_in, scatter
from .numba_api import compiled, kernel
from .plan import Launch
from .summing import fill_tile, sample_shift
from .tiles import locate, longest

HELD_VALUES = 1 << 19  # of one problem, in the history
# The history has a few values, then these for each row, and then the rows' terms and targets.
COUNT, PRESENT_COUNT, FINDINGS, HEADER = 0, 1, 2, 6
RESIDUALS, SIZES, ROOTS, COLUMNS = range(4)
TOO_FEW_ROWS = Status.TOO_FEW_ROWS.value


def reweighted(task: Task, layout: Layout, sum_length: int, extended: bool) -> Reweighted:
    terms, rules, rows = task.terms, task.reweighting, layout.longest
    assert rules is not None
    history = HEADER + rows * (COLUMNS + terms.size + 1)
    launch = Launch(terms, layout, extended, counts_rows=True, history=history)
    schedule = (
        None
        if len(layout.lengths) == 1
        else np.argsort(~length_classes(layout.lengths), kind="stable")
    )
    launch.work = launch.work._replace(
        schedule=schedule, sample_rows=sample_rows(terms, layout.data)
    )
    solution = launch.solves(task, layout.count, min(rows, sum_length))
    found = np.empty((layout.count, 4))
    launch.parts["loss"] = LossPart(
        rules.loss.kind, rules.loss.c, rules.max_iter, rules.rounding, found
    )
    launch.routines["reweigh_tile"] = reweigh_tile
    launch.run(outliers_kernel, layout.count, 10 * (int(layout.lengths.mean()) + terms.size))
    return Reweighted(solution, Outliers(*np.ascontiguousarray(found.T)[..., None]))


@kernel
def outliers_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    history, loss = advance(memory, job.scratch.history), job.loss
    row_counts = advance(memory, job.scratch.sums + job.scratch.sums_size - ROW_COUNTS)
    for item in range(begin, end, LANES):
        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
            lanes[OUTPUT + lane] = lanes[DESIGN + lane]
        sample_shift(job, lanes, memory)
        rows = longest(lanes)
        least, swamped = hold_rows(job, lanes, memory, rows)
        is_sound = swamped <= history[COUNT] * SWAMPED_SHARE
        if not all_of(is_sound):
            y_shift = advance(memory, job.scratch.shift + job.spec.features)
            y_shift[0] = where(is_sound, y_shift[0], 0.0)
            least = hold_rows(job, lanes, memory, rows)[0]
        count = kept = history[COUNT]
        scale = marked = frozen = median = count * 0.0
        for iteration in range(loss.max_iter + 1):
            call(job.routines.sum_rows, job, lanes, memory, 0, rows)
            row_counts[USABLE], row_counts[PRESENT] = kept, history[PRESENT_COUNT]
            clear_dependent(job, lanes)
            call(job.routines.solve_and_store, job, lanes, memory, 0, 0)
            if not drop_unsolved(job, lanes):
                break
            moved, typical, mean = find_residuals(job, lanes, memory, rows, iteration)
            guess = where(median > 0.0, median, mean / count)
            median = median_of(advance(history, HEADER + SIZES * rows), rows, count, guess)
            floor = smallest_scale(loss.rounding, typical, least)
            scale, is_settled, frozen = judge_round(
                loss.kind, median, floor, moved, scale, marked, frozen
            )
            if is_marked(iteration):
                marked = scale
            if report(job, lanes, memory, rows, iteration, scale, floor, is_settled):
                break
            kept = find_roots(job, history, rows, scale)


@compiled
def hold_rows(job: Any, lanes: Any, memory: Any, rows: int) -> Any:
    """Copy them to the history. Returns the least weighted target that is not 0, and the number
    that their shift swamps."""
    history, size = advance(memory, job.scratch.history), job.spec.size
    y_shift = memory[job.scratch.shift + job.spec.features]
    extra = (size + 1) * TILE_STRIDE
    count = present = swamped = rounded(y_shift * 0.0)
    least = count + FAR
    for first in range(0, rows, TILE_ROWS):
        fill_tile(job, lanes, memory, first, min(TILE_ROWS, rows - first))
        for row in range(min(TILE_ROWS, rows - first)):
            for column in range(size + 1):
                at = HEADER + (COLUMNS + column) * rows + first + row
                history[at] = memory[column * TILE_STRIDE + row]
            history[HEADER + ROOTS * rows + first + row] = 1.0
            count += where(memory[row] > 0.0, count * 0.0 + 1.0, 0.0)
            present += memory[extra + IS_PRESENT * TILE_STRIDE + row]
            level = y_shift * memory[row]
            y = abs(memory[size * TILE_STRIDE + row] + level)
            least = min(least, where(y > 0.0, y, FAR))
            swamped += where(is_swamped(y, level), count * 0.0 + 1.0, 0.0)
    history[COUNT], history[PRESENT_COUNT] = count, present
    return least, swamped


def reweigh_tile(job: Any, lanes: Any, memory: Any, first: int, count: int) -> int:
    """Routine: a tile of the rows that are held, times the roots of their loss weights."""
    rows = longest(lanes)
    held = advance(memory, job.scratch.history + HEADER + first)
    for column in range(job.spec.size + 1):
        own = advance(held, (COLUMNS + column) * rows)
        tile = advance(memory, column * TILE_STRIDE)
        for row in range(count):
            tile[row] = own[row] * held[ROOTS * rows + row]
    return 0


@compiled
def clear_dependent(job: Any, lanes: Any) -> None:
    """A solve stores these only if there are any, and an earlier round may have had some."""
    for lane in range(LANES):
        for term in range(job.spec.size if lanes[OUTPUT + lane] >= 0 else 0):
            bytes_at(job.out.dependent)[lanes[OUTPUT + lane] * job.spec.size + term] = 0


@compiled
def drop_unsolved(job: Any, lanes: Any) -> bool:
    """A problem whose last solve gave no answer keeps that status. Returns whether any is left."""
    is_left = False
    for lane in range(LANES):
        output = lanes[OUTPUT + lane]
        if output >= 0 and bytes_at(job.out.status)[output] >= TOO_FEW_ROWS:
            lanes[OUTPUT + lane] = -1
        is_left |= lanes[OUTPUT + lane] >= 0
    return is_left


@compiled
def find_residuals(job: Any, lanes: Any, memory: Any, rows: int, iteration: int) -> Any:
    """Returns how far the fit has moved, the typical size of y, and the sum of the residuals."""
    history = advance(memory, job.scratch.history + HEADER)
    size = job.spec.size
    internal = advance(memory, job.scratch.work + INTERNAL * size)
    y_shift = memory[job.scratch.shift + job.spec.features]
    columns = advance(history, COLUMNS * rows)
    moved = typical = lightness = total = rounded(y_shift * 0.0)
    for row in range(rows):
        root, y = columns[row], columns[size * rows + row]
        fitted = internal[0] * root
        magnitude = abs(y) + abs(fitted)
        for term in range(1, size):
            part = internal[term] * columns[term * rows + row]
            fitted, magnitude = fitted + part, magnitude + abs(part)
        residual, level = rounded(y - fitted), y_shift * root
        moved = max(moved, movement(residual, history[RESIDUALS * rows + row], magnitude))
        history[RESIDUALS * rows + row] = residual
        # A lane that has failed has NaN, and must not hold up the search for the median.
        history[SIZES * rows + row] = where(
            root > 0.0, min(abs(residual), FAR * 0.5 + root * 0.0), FAR
        )
        own_size, own_lightness = typical_parts(y + level, fitted + level, root)
        typical, lightness = typical + own_size, lightness + own_lightness
        total += abs(residual)
    if iteration == 0:  # there were no residuals to compare with
        moved = rounded(y_shift * 0.0) + FAR
    return moved, typical / lightness, total


@compiled
def find_roots(job: Any, history: Any, rows: int, scale: Any) -> Any:
    """Of the loss weights. Returns the number of rows that keep any."""
    reciprocal, kept = 1.0 / scale, rounded(scale * 0.0)
    for row in range(rows):
        residual = history[HEADER + SIZES * rows + row]
        weight = loss_weight(job.loss.kind, job.loss.c, in_scales(residual, reciprocal))
        root = rounded(sqrt(where(residual < FAR, weight, 0.0)))
        history[HEADER + ROOTS * rows + row] = root
        kept += where(root > 0.0, kept * 0.0 + 1.0, 0.0)
    return kept


@compiled
def report(
    job: Any,
    lanes: Any,
    memory: Any,
    rows: int,
    iteration: int,
    scale: Any,
    floor: Any,
    is_settled: Any,
) -> bool:
    """Store the `Outliers` of the problems that end in this round. Returns whether all have."""
    history, loss, size = advance(memory, job.scratch.history), job.loss, job.spec.size
    findings = advance(history, FINDINGS)
    findings[3], is_last, ends, goes_on = is_settled, iteration == loss.max_iter, False, False
    for lane in range(LANES):
        is_done = is_last or floats_at(advance(findings, 3))[lane] > 0
        ends |= is_done and lanes[OUTPUT + lane] >= 0
        goes_on |= not is_done and lanes[OUTPUT + lane] >= 0
    if ends:
        pulls = curvatures = squares = rounded(scale * 0.0)
        rank, reciprocal = pulls + (size - job.spec.first), 1.0 / scale
        for term in range(1, size):
            rank -= memory[job.scratch.work + DEPENDENT * size + term]
        for row in range(rows):
            residual = history[HEADER + SIZES * rows + row]
            own = in_scales(residual, reciprocal)
            pull = where(residual < FAR, own * loss_weight(loss.kind, loss.c, own), 0.0)
            curvature = where(residual < FAR, loss_curvature(loss.kind, loss.c, own), 0.0)
            pulls = multiply_add(pull, pull, pulls)
            squares = multiply_add(curvature, curvature, squares)
            curvatures += curvature
        findings[0], findings[1] = scale, float(iteration)
        findings[2] = noise_of(
            loss.kind, scale, floor, history[COUNT], rank, pulls, curvatures, squares
        )
        scatter(loss.outliers, advance(lanes, OUTPUT), findings, 4)
    for lane in range(LANES):
        if is_last or floats_at(advance(findings, 3))[lane] > 0:
            lanes[OUTPUT + lane] = -1
    return not goes_on
