"""Passes over rows with a solution in hand: fitted values, and the meat of robust errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...inputs.data import Data
from ...inputs.layout import Layout
from ...libraries import NUMPY
from ...numerics.arithmetic import pairwise_sum
from ...numerics.indexing import slices
from ...numerics.packed import row_start
from ...numerics.powers_of_two import power_of_two
from ...solution.records import Solution
from ...terms.protocol import Terms
from ..scalar import scores
from ..scalar.spec import DEPENDENT, INTERNAL, INVERSE, RAW, SQUARES
from .job import (
    BATCH,
    DESIGN,
    IS_USABLE,
    LENGTH,
    OLDEST,
    OUTPUT,
    START,
    STEP,
    TILE_ROWS,
    TILE_STRIDE,
    OutputPart,
    ScalingPart,
    SolvedPart,
)
from .kernels import sums_kernel
from .lanes import LANES, multiply_add
from .memory import advance, floats_at, integers_at
from .numba_api import compiled
from .plan import MAX_LANE_ROWS, Launch, compact
from .summing import fill_tile
from .tiles import gather

SUMS_VALUES = 1 << 22  # of one launch
MOST_LAGS = 1024


def fitted_values(terms: Terms, parts: tuple[np.ndarray, ...], solution: Solution) -> np.ndarray:
    """(batch, rows, targets), with a design for each entry of the batch and a few targets."""
    (batch, width), rows = solution.status.shape, parts[0].shape[1]
    x = tuple(np.broadcast_to(part, (batch, *part.shape[1:])) for part in parts)
    layout = Layout(Data(x, np.broadcast_to(0.0, (batch, rows, width)), None, False, False))
    launch, out = Launch(terms, layout, extended=False), np.empty((batch, rows, width))
    launch.routines["sum_rows"] = predict_rows
    launch.parts.update(
        # Targets of 0 then arrive as their shifts.
        scaling=_scaling_of(
            solution.designs.shift, solution.designs.exponent, -solution.targets.y_shift
        ),
        solved=SolvedPart(internal=compact(solution.targets.internal)),
        out=OutputPart(fitted=out),
    )
    launch.run(sums_kernel, *launch.in_pieces(layout))
    return out


def predict_rows(job: Any, lanes: Any, memory: Any, _ahead: int, rows: int) -> int:
    """Routine: store the fitted values of each lane's rows."""
    size, width, internal = job.spec.size, job.layout.width, advance(memory, job.scratch.sums)
    gather(job.solved.internal, advance(lanes, DESIGN), width * size, internal)
    for first in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - first)
        fill_tile(job, lanes, memory, first, count)
        for target in range(width):
            own, fitted = (
                advance(internal, target * size),
                advance(memory, (size + target) * TILE_STRIDE),
            )
            for row in range(count):
                total = own[0]
                for term in range(1, size):
                    total = multiply_add(memory[term * TILE_STRIDE + row], own[term], total)
                fitted[row] += total
            for lane in range(LANES):
                start = lanes[BATCH + lane] * job.data.rows + lanes[START + lane]
                step = lanes[STEP + lane] * width
                out = advance(floats_at(job.out.fitted), start * width + first * step + target)
                for row in range(min(count, lanes[LENGTH + lane] - first)):
                    out[row * step] = floats_at(fitted)[row * LANES + lane]
    return 0


def robust_meat(
    terms: Terms, layout: Layout, solution: Solution, leverage_power: float, lags: int
) -> np.ndarray | None:
    width, size = layout.width, terms.size
    if lags and (lags > MOST_LAGS or layout.count * width < 2 * LANES):
        return None
    if layout.longest > max(MAX_LANE_ROWS, 4 * layout.lengths.mean()):
        return None  # all would be cut into as many pieces as the longest
    units = layout
    if width > 1:  # a lane for each target
        units = replace(layout, separate=True, chosen=None).select_sets(layout.sets)

    def of_units(cut: slice) -> np.ndarray:
        some, at = units.select(cut), np.arange(cut.start, cut.stop)
        own = slice(at[0] // width, at[-1] // width + 1)
        designs, targets = (
            solution.designs,
            (part.reshape(-1, *part.shape[2:]) for part in solution.targets),
        )
        _, internal, y_shift, residual, *_ = (part[cut] for part in targets)
        launch = Launch(terms, some, extended=False, history=(lags + 1) * size)
        launch.routines["turn_into_scores"] = turn_into_scores
        items, rows = launch.in_pieces(some, may_cut=not lags)
        out = np.empty((some.count, launch.work.pieces, launch.sums_size))
        launch.parts.update(
            scaling=_scaling_of(
                designs.shift[at // width], designs.exponent[at // width], y_shift[:, None]
            ),
            solved=SolvedPart(
                internal=compact(internal),
                factor=compact(designs.factor[own]),
                dependent=designs.dependent[own].astype(float, order="C"),
                residual=compact(residual),
                factor_of=at // width - own.start,
                leverage_power=leverage_power,
                lags=lags,
            ),
            out=OutputPart(sums=out),
        )
        launch.run(sums_kernel, items, 4 * rows)
        return pairwise_sum(out, 1)[:, : row_start(size)] / (lags + 1)

    cuts = slices(units.count, SUMS_VALUES // row_start(size + 2))
    meat = NUMPY.join(of_units, cuts, 0, threaded=False)
    return meat.reshape(layout.count, width, -1)


def turn_into_scores(job: Any, lanes: Any, memory: Any, first: int, count: int) -> int:
    """Routine: for the rows of a tile; with lags, it leaves their moving sums."""
    size, solved, work = job.spec.size, job.solved, advance(memory, job.scratch.work)
    factor, dependent = advance(work, INVERSE * size), advance(work, DEPENDENT * size)
    internal, norm = advance(work, INTERNAL * size), advance(work, SQUARES * size)
    if first == 0:
        for lane in range(LANES):
            lanes[OUTPUT + lane] = integers_at(solved.factor_of)[lanes[DESIGN + lane]]
        gather(solved.factor, advance(lanes, OUTPUT), row_start(size), factor)
        gather(solved.dependent, advance(lanes, OUTPUT), size, dependent)
        gather(solved.internal, advance(lanes, DESIGN), size, internal)
        gather(solved.residual, advance(lanes, DESIGN), 1, norm)
    roots = advance(memory, (size + 1 + IS_USABLE) * TILE_STRIDE)
    for row in range(count):
        roots[row] = memory[row]
        scores.turn_into_scores(
            size, advance(memory, row), TILE_STRIDE, factor, dependent, internal, norm[0],
            solved.leverage_power,
        )  # fmt: skip
    if solved.lags:
        take_moving_sums(job, lanes, memory, roots, first, count)
    return 0


@compiled
def take_moving_sums(job: Any, lanes: Any, memory: Any, roots: Any, first: int, count: int) -> None:
    """Of each lane's last `lags + 1` usable rows, which a ring keeps. Zeros follow its last row."""
    size, span = job.spec.size, job.solved.lags + 1
    ring, moving = (
        advance(memory, job.scratch.history),
        advance(memory, job.scratch.work + RAW * size),
    )
    if first == 0:
        for index in range(span * size):
            ring[index] = moving[index % size] = 0.0
        for lane in range(LANES):
            lanes[OLDEST + lane] = 0
    for lane in range(LANES):
        oldest = lanes[OLDEST + lane]
        for row in range(count):
            if floats_at(roots)[row * LANES + lane] != 0 or first + row >= lanes[LENGTH + lane]:
                floats_at(roots)[row * LANES + lane] = 1.0
                kept = advance(floats_at(ring), oldest * size * LANES + lane)
                new = advance(floats_at(memory), row * LANES + lane)
                for term in range(size):
                    score = new[term * TILE_STRIDE * LANES]
                    new[term * TILE_STRIDE * LANES] = score - kept[term * LANES]
                    kept[term * LANES] = score
                oldest = 0 if oldest + 1 == span else oldest + 1
        lanes[OLDEST + lane] = oldest
    for term in range(size):
        column, total = advance(memory, term * TILE_STRIDE), moving[term]
        for row in range(count):
            total = total + column[row]
            column[row] = total * roots[row]
        moving[term] = total


def _scaling_of(shift: np.ndarray, exponent: np.ndarray, y_shift: np.ndarray) -> ScalingPart:
    """That of a solution, whose targets and weights are never scaled."""
    shifts = np.concatenate([shift, y_shift, np.zeros((len(shift), 1))], axis=1)
    if not exponent.any():
        return ScalingPart(shift=compact(shifts), scale=None)
    scales = np.ones(shifts.shape)
    scales[:, : shift.shape[1]] = power_of_two(-exponent)
    return ScalingPart(shift=compact(shifts), scale=scales)
