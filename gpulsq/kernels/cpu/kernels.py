"""The CPU kernels that sum and fit. Each works on items `begin` to `end`, one item to a lane."""

from functools import cache
from typing import Any

import numba

from .job import (
    ADDRESS,
    BATCH,
    BATCH_STRIDE,
    COLUMN_STRIDE,
    DESIGN,
    FIRST_TARGET,
    JOB,
    LENGTH,
    OUTPUT,
    PART_FIELDS,
    ROW_STRIDE,
    START,
    STEP,
    TARGET,
    TILE_ROWS,
)
from .lanes import LANES, Lanes
from .memory import advance, call, floats_at, integers_at, lanes_in
from .numba_api import as_c_function, compiled, kernel, types
from .summing import sample_shift
from .tiles import locate, longest

_COMPILED: list[Any] = []  # an address is good only while its function lives


@cache
def address_of(routine: Any, extended: bool) -> int:
    """Of a routine that kernels reach through `call`, compiled once for each precision."""
    pointers = (types.CPointer(kind) for kind in (types.int64, Lanes(extended)))
    signature = types.int64(numba.from_dtype(JOB), *pointers, types.int64, types.int64)
    _COMPILED.append(function := as_c_function(routine, signature))
    return function.address


@kernel
def fit_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    """Shift, sum and solve whole problems."""
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    for item in range(begin, end, LANES):
        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
            lanes[OUTPUT + lane] = lanes[DESIGN + lane]
        sample_shift(job, lanes, memory)
        call(job.routines.sum_rows, job, lanes, memory, next_address(job, lanes), longest(lanes))
        call(job.routines.solve_and_store, job, lanes, memory, 0, 0)


@kernel
def sums_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    """Sum pieces of problems in a given scaling. Neighbouring pieces take alternate rows."""
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    sums = floats_at(advance(memory, job.scratch.sums))
    parts = job.scratch.floats_per_value
    for item in range(begin, end, LANES):
        for lane in range(LANES):
            at = min(item + lane, end - 1)
            locate(job, lanes, lane, at // job.work.pieces)
            if job.work.pieces > 1:
                piece = at % job.work.pieces
                first = piece // LANES * LANES * job.work.piece_rows + piece % LANES
                rows = min((lanes[LENGTH + lane] - first + LANES - 1) // LANES, job.work.piece_rows)
                lanes[START + lane] += first if rows > 0 else 0
                lanes[LENGTH + lane], lanes[STEP + lane] = max(rows, 0), LANES
        load_scaling(job, lanes, memory)
        rows = longest(lanes) + job.solved.lags
        call(job.routines.sum_rows, job, lanes, memory, next_address(job, lanes), rows)
        for lane in range(min(LANES, end - item) if job.out.sums else 0):
            out = advance(floats_at(job.out.sums), (item + lane) * job.scratch.sums_size * parts)
            for index in range(job.scratch.sums_size * parts):
                out[index] = sums[index * LANES + lane]


@compiled
def next_address(job: Any, lanes: Any) -> int:
    """What to prefetch: the start of the next targets, tile of pieces, or problem."""
    part = advance(integers_at(job.data.parts), max(job.blocks.prefetched, 0) * PART_FIELDS)
    last = LANES - 1
    address = part[ADDRESS] + lanes[BATCH + last] * part[BATCH_STRIDE]
    address += lanes[START + last] * part[ROW_STRIDE]
    if job.blocks.prefetched == job.data.x_parts:
        target = (
            lanes[TARGET + last] + lanes[FIRST_TARGET + last] + job.work.targets_per_tile + LANES
        )
        return address + target * part[COLUMN_STRIDE]
    return (
        address
        + (LANES * TILE_ROWS if job.work.pieces > 1 else lanes[LENGTH + last]) * part[ROW_STRIDE]
    )


@compiled
def load_scaling(job: Any, lanes: Any, memory: Any) -> None:
    """The shifts; and, if there are scales, those and then the scaled shifts."""
    values = job.spec.features + job.work.targets_per_tile
    spacing = LANES * job.scratch.floats_per_value
    shift, scale = advance(memory, job.scratch.shift), advance(memory, job.scratch.scale)
    for index in range(values + 1):
        shift[index] = scale[index] = 0.0
    for lane in range(LANES):
        design, first = lanes[DESIGN + lane], lanes[FIRST_TARGET + lane]
        row = design * (job.spec.features + job.layout.width + 1)
        for index in range(values + 1):
            source = index + first if index >= job.spec.features else index
            source = row + (job.spec.features + job.layout.width if index == values else source)
            floats_at(shift)[index * spacing + lane] = floats_at(job.scaling.shift)[source]
            if job.scaling.scale:
                floats_at(scale)[index * spacing + lane] = floats_at(job.scaling.scale)[source]
    for index in range(job.spec.features):
        scale[values + 1 + index] = shift[index] * scale[index]
