"""Fitted values and residuals at many rows."""

from typing import Any

import numpy as np

from ...inputs.data import Data
from ...inputs.layout import Layout
from ...libraries.threads import in_parallel, thread_count
from ...numerics.indexing import slices
from ...solution.records import Solution, Targets
from ...terms.protocol import Terms
from .job import (
    BATCH,
    DESIGN,
    LENGTH,
    START,
    STEP,
    TILE_ROWS,
    TILE_STRIDE,
    OutputPart,
    SolvedPart,
)
from .kernels import sums_kernel
from .lanes import LANES, multiply_add
from .memory import CACHE_LINE, advance, floats_at, prefetch
from .numba_api import kernel
from .plan import Launch, compact, solution_scaling
from .summing import fill_tile
from .tiles import gather

TARGETS_AT_ONCE = 1024  # their coefficients stay in the nearest cache while all the rows go by


def fitted_values(
    terms: Terms, parts: tuple[Any, ...], y: np.ndarray | None, solution: Solution
) -> np.ndarray:
    """(batch, rows, targets), with a design for each entry of the batch and a few targets. With a
    `y`, it is the residuals."""
    (designs, targets), (batch, width), rows = solution, solution.status.shape, parts[0].shape[1]
    # Without a y, targets of 0 arrive as their shifts.
    sign, y = (1.0, np.broadcast_to(0.0, (batch, rows, width))) if y is None else (-1.0, y)
    layout = Layout(Data(parts, y, None, False, False))
    launch, out = Launch(terms, layout, extended=False), np.empty((batch, rows, width))
    launch.routines["sum_rows"] = predict_rows
    launch.parts.update(
        scaling=solution_scaling(designs.shift, designs.exponent, -sign * targets.y_shift),
        solved=SolvedPart(internal=compact(sign * targets.internal)),
        out=OutputPart(fitted=out),
    )
    launch.run(sums_kernel, *launch.in_pieces(layout))
    return out


def residuals_of_targets(columns: np.ndarray, y: np.ndarray, targets: Targets) -> np.ndarray:
    """(rows, targets) of one design, from its terms by row. A row of `y` must be contiguous."""
    out, columns = np.empty(y.shape), np.ascontiguousarray(columns)

    def of_targets(begin: int, end: int) -> None:
        for cut in slices(end - begin, TARGETS_AT_ONCE):
            own = slice(begin + cut.start, begin + cut.stop)
            coefficients = np.concatenate([targets.internal[0, own].T, targets.y_shift[:, own]])
            _subtract_fitted(columns, np.ascontiguousarray(coefficients), y, out, own.start)

    in_parallel(of_targets, y.shape[1], max(TARGETS_AT_ONCE, -(-y.shape[1] // thread_count())))
    return out


@kernel
def _subtract_fitted(columns: Any, coefficients: Any, y: Any, out: Any, first: int) -> None:
    """The last row of the `coefficients` has the shifts of the targets from `first` on."""
    size, count = columns.shape[1], coefficients.shape[1]
    for row in range(columns.shape[0]):
        given, left = y[row, first : first + count], out[row, first : first + count]
        for target in range(count):
            left[target] = given[target] - coefficients[size, target] - coefficients[0, target]
        for term in range(1, size):
            value = columns[row, term]
            for target in range(count):
                left[target] -= value * coefficients[term, target]


def predict_rows(job: Any, lanes: Any, memory: Any, ahead: int, rows: int) -> int:
    """Routine: store the fitted values of each lane's rows."""
    size, width, internal = job.spec.size, job.layout.width, advance(memory, job.scratch.sums)
    gather(job.solved.internal, advance(lanes, DESIGN), width * size, internal)
    lines = min(-(-job.blocks.by_tile // (TILE_ROWS * CACHE_LINE)), size)
    for first in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - first)
        fill_tile(job, lanes, memory, first, count)
        for target in range(width):
            own = advance(internal, target * size)
            fitted = advance(memory, (size + target) * TILE_STRIDE)
            for row in range(count):
                for line in range(lines if target == 0 else 0):
                    prefetch(ahead + (row * lines + line) * CACHE_LINE)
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
        ahead += job.blocks.by_tile
    return 0
