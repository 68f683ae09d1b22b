"""The three CPU kernels. Each works on items `begin` to `end`, one item to a lane."""

from functools import cache
from typing import Any

import numba

from ...core.solution import REDO
from ..scalar import INTERNAL, INVERSE, RAW, row_start, solve_design, solve_target, where
from ..sources import digest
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
from .memory import advance, bytes_at, call, floats_at, integers_at, lanes_in, scatter
from .tiles import OPTIONS, compiled, fill_tile, locate, longest, sample_shift, shape_in, tally_rows


def _fingerprinted(function: Any) -> Any:
    """Numba's cache watches only a function's own file, so its name carries the others."""
    function.__qualname__ = f"{function.__name__}_{digest('kernels/cpu/*.py')}"
    return function


def kernel(function: Any) -> Any:
    return numba.njit(
        _fingerprinted(function), nogil=True, no_cfunc_wrapper=True, cache=True, **OPTIONS
    )


@cache
def stage(function: Any, extended: bool) -> Any:
    """A function that kernels reach through `call`, by the address in their job."""
    pointers = (numba.types.CPointer(kind) for kind in (numba.int64, Lanes(extended)))
    signature = numba.int64(numba.from_dtype(JOB), *pointers, numba.int64, numba.int64)
    return numba.cfunc(signature, cache=True, **OPTIONS)(_fingerprinted(function))


@kernel
def fit_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    """Shift, sum and solve whole problems."""
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    for item in range(begin, end, LANES):
        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
            lanes[OUTPUT + lane] = lanes[DESIGN + lane]
        sample_shift(job, lanes, memory)
        call(job.sum_rows, job, lanes, memory, upcoming(job, lanes), longest(lanes))
        call(job.solve_and_store, job, lanes, memory, 0, 0)


@kernel
def sums_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    """Sum pieces of problems in a given basis. Neighbouring pieces take alternate rows."""
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    sums, parts = floats_at(advance(memory, job.at_sums)), job.parts_per_value
    for item in range(begin, end, LANES):
        for lane in range(LANES):
            at = min(item + lane, end - 1)
            locate(job, lanes, lane, at // job.pieces)
            if job.pieces > 1:
                piece = at % job.pieces
                first = piece // LANES * LANES * job.piece_rows + piece % LANES
                rows = min((lanes[LENGTH + lane] - first + LANES - 1) // LANES, job.piece_rows)
                lanes[START + lane] += first if rows > 0 else 0
                lanes[LENGTH + lane], lanes[STEP + lane] = max(rows, 0), LANES
        load_basis(job, lanes, memory)
        call(job.sum_rows, job, lanes, memory, upcoming(job, lanes), longest(lanes))
        for lane in range(min(LANES, end - item)):
            out = advance(floats_at(job.sums), (item + lane) * job.sums_size * parts)
            for index in range(job.sums_size * parts):
                out[index] = sums[index * LANES + lane]


@kernel
def windows_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    """Solve every window that ends in a run; see core/windows.py."""
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    sums, running = advance(memory, job.at_sums), advance(memory, job.at_running)
    suffixes, size = advance(memory, job.at_suffix), job.sums_size
    for item in range(begin, end, LANES):
        # Heads are read backward, from as far on as the longest run or head reaches.
        reach = 0
        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
            head = integers_at(job.head)[lanes[SET + lane]]
            reach = max(reach, head)
            lanes[START + lane] -= job.window if head else 0
            lanes[LENGTH + lane] = head
        load_basis(job, lanes, memory)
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
        if job.carry:
            gather(job.carry, lanes, size * job.parts_per_value, floats_at(running))
        rows = longest(lanes)
        for first in range(0, rows, TILE_ROWS):
            count = min(TILE_ROWS, rows - first)
            fill_tile(job, lanes, memory, first, count)
            for row in range(count):
                add_row(job, advance(memory, row), running, running)
                if aim_at_window(job, lanes, first + row):
                    suffix = advance(suffixes, min(first + row, max(reach - 1, 0)) * size)
                    for index in range(size):
                        sums[index] = running[index] + suffix[index]
                    call(job.solve_and_store, job, lanes, memory, 0, 0)


@compiled
def upcoming(job: Any, lanes: Any) -> int:
    """Where the foreseen array goes on: at the next targets, tile of pieces, or problem."""
    part, last = advance(integers_at(job.parts), max(job.foreseen, 0) * PART_FIELDS), LANES - 1
    address = part[ADDRESS] + lanes[BATCH + last] * part[BATCH_STRIDE]
    address += lanes[START + last] * part[ROW_STRIDE]
    if job.foreseen == job.x_parts:
        target = lanes[TARGET + last] + lanes[FIRST_TARGET + last] + job.chunk + LANES
        return address + target * part[COLUMN_STRIDE]
    return (
        address + (LANES * TILE_ROWS if job.pieces > 1 else lanes[LENGTH + last]) * part[ROW_STRIDE]
    )


@compiled
def add_row(job: Any, row: Any, before: Any, after: Any) -> None:
    index, columns = 0, job.size + 1
    for i in range(columns):
        left = row[i * TILE_STRIDE]
        for j in range(i + 1):
            after[index] = multiply_add(left, row[j * TILE_STRIDE], before[index])
            index += 1
    tally_rows(job, row, 1, advance(before, index), advance(after, index))


@compiled
def aim_at_window(job: Any, lanes: Any, offset: int) -> bool:
    """Set where each lane's window is stored, or -1. Returns whether any is wanted."""
    wanted = False
    for lane in range(LANES):
        output = -1
        if offset < lanes[LENGTH + lane]:
            row = lanes[START + lane] + offset
            output = (integers_at(job.order)[row] if job.order else row) * job.per_set
            output += lanes[TARGET + lane]
            if job.only_failed and bytes_at(job.status)[output] != REDO:
                output = -1
        lanes[OUTPUT + lane] = output
        wanted |= output >= 0
    return wanted


@compiled
def gather(address: int, lanes: Any, count: int, out: Any) -> None:
    for lane in range(LANES):
        source = advance(floats_at(address), lanes[DESIGN + lane] * count)
        for index in range(count):
            out[index * LANES + lane] = source[index]


@compiled
def load_basis(job: Any, lanes: Any, memory: Any) -> None:
    """The shifts; and, if there are scales, those and then the scaled shifts."""
    values, spacing = job.features + job.chunk, LANES * job.parts_per_value
    shift, scale = advance(memory, job.at_shift), advance(memory, job.at_scale)
    for index in range(values + 1):
        shift[index] = scale[index] = 0.0
    for lane in range(LANES):
        design, first = lanes[DESIGN + lane], lanes[FIRST_TARGET + lane]
        row = design * (job.features + job.width + 1)
        for index in range(values + 1):
            source = index + first if index >= job.features else index
            source = row + (job.features + job.width if index == values else source)
            floats_at(shift)[index * spacing + lane] = floats_at(job.shift)[source]
            if job.scale:
                floats_at(scale)[index * spacing + lane] = floats_at(job.scale)[source]
    for index in range(job.features):
        scale[values + 1 + index] = shift[index] * scale[index]


def solve_and_store(job: Any, lanes: Any, memory: Any, _first: int, _count: int) -> int:
    """Stage: solve from the packed sums, and store each lane's answer at its OUTPUT."""
    shape, size, places = shape_in(job), job.size, advance(lanes, OUTPUT)
    sums, shift = advance(memory, job.at_sums), advance(memory, job.at_shift)
    work, tally = advance(memory, job.at_work), advance(sums, job.sums_size - 3)
    spare = advance(tally, 3)
    design = solve_design(
        shape, sums, shift, floats_at(job.rounding), floats_at(job.noise), tally[0] < tally[1],
        job.ridge, job.error, work,
    )  # fmt: skip
    spare[0] = where(design[2], tally[0] * 0.0 + 1.0, 0.0)
    for lane in range(LANES):
        if places[lane] >= 0:
            bytes_at(job.has_constant)[places[lane]] = floats_at(spare)[lane] != 0.0
    scatter(job.out_shift, places, shift, job.features)
    scatter(job.factor, places, advance(work, INVERSE * size), row_start(size))
    scatter(job.nobs, places, tally, 1)
    if job.weighted:
        scatter(job.log_weight, places, advance(tally, 2), 1)

    for lane in range(LANES):
        places[lane] = places[lane] * job.width + lanes[FIRST_TARGET + lane]
    for target in range(job.chunk):
        level = advance(shift, job.features + target)
        spare[0], spare[1], spare[2] = solve_target(
            shape, sums, row_start(size) + target * (size + 1), design, level[0],
            tally[0], tally[1], job.min_rows, job.ridge, job.error, work,
        )  # fmt: skip
        scatter(job.params, places, advance(work, RAW * size), size)
        scatter(job.internal, places, advance(work, INTERNAL * size), size)
        scatter(job.out_level, places, level, 1)
        scatter(job.residual, places, advance(spare, 1), 1)
        scatter(job.total, places, advance(spare, 2), 1)
        for lane in range(LANES):
            if places[lane] >= 0:
                bytes_at(job.status)[places[lane]] = int(floats_at(spare)[lane])
                places[lane] += 1
    return 0
