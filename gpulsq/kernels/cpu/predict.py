"""Fitted values at many rows."""

from typing import Any

import numpy as np

from ...inputs.data import Data
from ...inputs.layout import Layout
from ...solution.records import Solution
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
from .plan import Launch, compact, solution_scaling
from .summing import fill_tile
from .tiles import gather


def fitted_values(terms: Terms, parts: tuple[np.ndarray, ...], solution: Solution) -> np.ndarray:
    """(batch, rows, targets), with a design for each entry of the batch and a few targets."""
    (batch, width), rows = solution.status.shape, parts[0].shape[1]
    x = tuple(np.broadcast_to(part, (batch, *part.shape[1:])) for part in parts)
    layout = Layout(Data(x, np.broadcast_to(0.0, (batch, rows, width)), None, False, False))
    launch, out = Launch(terms, layout, extended=False), np.empty((batch, rows, width))
    launch.routines["sum_rows"] = predict_rows
    launch.parts.update(
        # Targets of 0 then arrive as their shifts.
        scaling=solution_scaling(
            solution.designs.shift, solution.designs.exponent, -solution.targets.y_shift
        ),
        solved=SolvedPart(internal=compact(solution.targets.internal)),
        out=OutputPart(fitted=out),
    )
    launch.run(sums_kernel, *launch.in_pieces(layout))
    return out


def predict_rows(job: Any, lanes: Any, memory: Any, ahead: int, rows: int) -> int:
    """Routine: store the fitted values of each lane's rows."""
    size, width, internal = job.spec.size, job.layout.width, advance(memory, job.scratch.sums)
    gather(job.solved.internal, advance(lanes, DESIGN), width * size, internal)
    lines = min(-(-job.blocks.by_tile // (TILE_ROWS * CACHE_LINE)), size)
    for first in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - first)
        fill_tile(job, lanes, memory, first, count)
        for target in range(width):
            own, fitted = (
                advance(internal, target * size),
                advance(memory, (size + target) * TILE_STRIDE),
            )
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
