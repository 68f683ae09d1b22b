"""The meat of HC and HAC errors: the Gram matrix of the rows' scores, or of their moving sums."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...inputs.layout import Layout
from ...libraries import NUMPY
from ...numerics.arithmetic import pairwise_sum
from ...numerics.indexing import slices
from ...numerics.packed import row_start
from ...solution.records import Solution
from ...terms.protocol import Terms
from ..scalar import scores
from ..scalar.spec import DEPENDENT, INTERNAL, INVERSE, RAW, SQUARES
from . import straight
from .emitter import MOST_TERMS, straight_routine
from .job import (
    DESIGN,
    IS_USABLE,
    LENGTH,
    OLDEST,
    OUTPUT,
    TILE_STRIDE,
    OutputPart,
    SolvedPart,
)
from .kernels import sums_kernel
from .lanes import LANES
from .memory import advance, call, floats_at, integers_at
from .numba_api import compiled
from .plan import MAX_LANE_ROWS, Launch, compact, solution_scaling
from .tiles import gather

SUMS_VALUES = 1 << 22  # of one launch
MOST_LAGS = 1024
FEWEST_ROWS = 1 << 20  # that repay straight-line code


def robust_meat(
    terms: Terms, layout: Layout, solution: Solution, leverage_power: float, lags: int
) -> np.ndarray | None:
    width, size = layout.width, terms.size
    if lags and (lags > MOST_LAGS or layout.count * width < 2 * LANES):
        return None
    if layout.longest > max(MAX_LANE_ROWS, 4 * layout.lengths.mean()):
        return None  # all would be cut into as many pieces as the longest
    units = layout
    scoring: Any = score_rows
    if size <= MOST_TERMS + 1 and layout.count * width * layout.lengths.mean() >= FEWEST_ROWS:
        scoring = straight_routine(straight.score_rows, size, leverage_power)
    if width > 1:  # a lane for each target
        units = replace(layout, separate=True, chosen=None).select_sets(layout.sets)

    def of_units(cut: slice) -> np.ndarray:
        some, at = units.select(cut), np.arange(cut.start, cut.stop)
        own = slice(at[0] // width, at[-1] // width + 1)
        designs = solution.designs
        targets = (part.reshape(-1, *part.shape[2:]) for part in solution.targets)
        _, internal, y_shift, residual, *_ = (part[cut] for part in targets)
        launch = Launch(terms, some, extended=False, history=(lags + 1) * size)
        launch.routines.update(turn_into_scores=turn_into_scores, score_rows=scoring)
        items, rows = launch.in_pieces(some, may_cut=not lags)
        out = np.empty((some.count, launch.work.pieces, launch.sums_size))
        launch.parts.update(
            scaling=solution_scaling(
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
    factor = advance(work, INVERSE * size)
    dependent = advance(work, DEPENDENT * size)
    internal = advance(work, INTERNAL * size)
    norm = advance(work, SQUARES * size)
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
    call(job.routines.score_rows, job, lanes, memory, first, count)
    if solved.lags:
        take_moving_sums(job, lanes, memory, roots, first, count)
    return 0


def score_rows(job: Any, _lanes: Any, memory: Any, _first: int, count: int) -> int:
    """Routine: `turn_into_scores` once the solution is in `work`."""
    size, work = job.spec.size, advance(memory, job.scratch.work)
    for row in range(count):
        scores.turn_into_scores(
            size, advance(memory, row), TILE_STRIDE, advance(work, INVERSE * size),
            advance(work, DEPENDENT * size), advance(work, INTERNAL * size), work[SQUARES * size],
            job.solved.leverage_power,
        )  # fmt: skip
    return 0


@compiled
def take_moving_sums(job: Any, lanes: Any, memory: Any, roots: Any, first: int, count: int) -> None:
    """Of each lane's last `lags + 1` usable rows, which a ring keeps. Zeros follow its last row."""
    size, span = job.spec.size, job.solved.lags + 1
    ring = advance(memory, job.scratch.history)
    moving = advance(memory, job.scratch.work + RAW * size)
    if first == 0:
        for index in range(span * size):
            ring[index] = moving[index % size] = 0.0
        for lane in range(LANES):
            lanes[OLDEST + lane] = 0
    if job.data.weighted or job.data.drop:
        for lane in range(LANES):
            exchange_with_ring(job, lanes, lane, memory, roots, first, count)
    else:  # the lanes keep in step
        for row in range(count):
            kept, roots[row] = advance(ring, (first + row) % span * size), 1.0
            for term in range(size):
                score = memory[term * TILE_STRIDE + row]
                memory[term * TILE_STRIDE + row], kept[term] = score - kept[term], score
    for term in range(size):
        column, total = advance(memory, term * TILE_STRIDE), moving[term]
        for row in range(count):
            total = total + column[row]
            column[row] = total * roots[row]
        moving[term] = total


@compiled
def exchange_with_ring(
    job: Any, lanes: Any, lane: int, memory: Any, roots: Any, first: int, count: int
) -> None:
    """Each usable row of one lane takes the place of the oldest, and keeps the difference."""
    size = job.spec.size
    ring = advance(memory, job.scratch.history)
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
            oldest = 0 if oldest == job.solved.lags else oldest + 1
    lanes[OLDEST + lane] = oldest
