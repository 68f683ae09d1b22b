"""The three CPU kernels. Each works on items `begin` to `end`, one item to a lane."""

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
    SET,
    START,
    STEP,
    TARGET,
    TILE_ROWS,
    TILE_STRIDE,
)
from .lanes import LANES, Lanes, multiply_add
from .memory import advance, call, floats_at, integers_at, lanes_in
from .numba_api import as_c_function, compiled, kernel, types
from .summing import count_rows, fill_tile, sample_shift
from .tiles import gather, locate, longest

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
    sums, parts = floats_at(advance(memory, job.scratch.sums)), job.scratch.floats_per_value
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


@kernel
def windows_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    """Solve every window that ends in a run; see sources/window_sums.py."""
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    sums, running = advance(memory, job.scratch.sums), advance(memory, job.scratch.running)
    suffixes, size = advance(memory, job.scratch.history), job.scratch.sums_size
    for item in range(begin, end, LANES):
        # Heads are read backward, from as far on as the longest run or head reaches.
        reach = 0
        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
            head = integers_at(job.windows.head)[lanes[SET + lane]]
            reach = max(reach, head)
            lanes[START + lane] -= job.windows.length if head else 0
            lanes[LENGTH + lane] = head
        load_scaling(job, lanes, memory)
        for index in range(size):
            running[index] = suffixes[max(reach - 1, 0) * size + index] = 0.0
        for first in range((reach - 1) // TILE_ROWS * TILE_ROWS, -1, -TILE_ROWS):
            count = min(TILE_ROWS, reach - first)
            fill_tile(job, lanes, memory, first, count)
            for row in range(count - 1, -1 if first else 0, -1):
                later = advance(suffixes, (first + row) * size)
                add_row(job, advance(memory, row), later, advance(later, -size))

        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
        if job.windows.carry:
            count = size * job.scratch.floats_per_value
            gather(job.windows.carry, advance(lanes, DESIGN), count, running)
        rows = longest(lanes)
        for first in range(0, rows, TILE_ROWS):
            count = min(TILE_ROWS, rows - first)
            fill_tile(job, lanes, memory, first, count)
            for row in range(count):
                add_row(job, advance(memory, row), running, running)
                if choose_outputs(job, lanes, first + row):
                    suffix = advance(suffixes, min(first + row, max(reach - 1, 0)) * size)
                    for index in range(size):
                        sums[index] = running[index] + suffix[index]
                    call(job.routines.solve_and_store, job, lanes, memory, 0, 0)


@compiled
def next_address(job: Any, lanes: Any) -> int:
    """What to prefetch: the start of the next targets, tile of pieces, or problem."""
    part, last = (
        advance(integers_at(job.data.parts), max(job.blocks.prefetched, 0) * PART_FIELDS),
        LANES - 1,
    )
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
def add_row(job: Any, row: Any, before: Any, after: Any) -> None:
    index, columns = 0, job.spec.size + 1
    for i in range(columns):
        left = row[i * TILE_STRIDE]
        for j in range(i + 1):
            after[index] = multiply_add(left, row[j * TILE_STRIDE], before[index])
            index += 1
    count_rows(job, row, 1, advance(before, index), advance(after, index))


@compiled
def choose_outputs(job: Any, lanes: Any, offset: int) -> bool:
    """Set where each lane's window is stored, or -1. Returns whether any is wanted."""
    wanted = False
    for lane in range(LANES):
        output = -1
        if offset < lanes[LENGTH + lane]:
            row = lanes[START + lane] + offset
            output = (
                integers_at(job.layout.order)[row] if job.layout.order else row
            ) * job.layout.per_set
            output += lanes[TARGET + lane]
            if job.windows.outputs:
                output = integers_at(job.windows.outputs)[output]
        lanes[OUTPUT + lane] = output
        wanted |= output >= 0
    return wanted


@compiled
def load_scaling(job: Any, lanes: Any, memory: Any) -> None:
    """The shifts; and, if there are scales, those and then the scaled shifts."""
    values, spacing = (
        job.spec.features + job.work.targets_per_tile,
        LANES * job.scratch.floats_per_value,
    )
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
