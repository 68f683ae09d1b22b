"""The three CPU kernels. Each works on items `begin` to `end`, one item to a lane."""

from typing import Any

import numba

from ...core.solution import REDO
from ..scalar import INTERNAL, INVERSE, RAW, row_start, solve_design, solve_target, where
from ..sources import digest
from .job import (
    DESIGN,
    FIRST_TARGET,
    LENGTH,
    OUTPUT,
    SET,
    START,
    STEP,
    TARGET,
    TILE_ROWS,
    TILE_STRIDE,
)
from .lanes import LANES, multiply_add
from .memory import advance, bytes_at, floats_at, integers_at, lanes_in
from .tiles import compiled, fill_tile, locate, longest, sample_shift, shape_in, sum_rows


def kernel(function: Any) -> Any:
    # Numba's cache watches only this file, so the name carries the rest of what is compiled in.
    function.__qualname__ += "_" + digest("kernels/cpu/*.py")
    return numba.njit(function, nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)


@kernel
def fit_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    """Shift, sum and solve whole problems."""
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    for item in range(begin, end, LANES):
        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
            lanes[OUTPUT + lane] = lanes[DESIGN + lane]
        sample_shift(job, lanes, memory)
        sum_rows(job, lanes, memory)
        solve_and_store(job, lanes, memory)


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
        sum_rows(job, lanes, memory)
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
                    solve_and_store(job, lanes, memory)


@compiled
def add_row(job: Any, row: Any, before: Any, after: Any) -> None:
    index, columns = 0, job.size + 1
    for i in range(columns):
        left = row[i * TILE_STRIDE]
        for j in range(i + 1):
            after[index] = multiply_add(left, row[j * TILE_STRIDE], before[index])
            index += 1
    for tally in range(3):
        after[index + tally] = before[index + tally] + row[(columns + tally) * TILE_STRIDE]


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


@compiled
def scatter(job: Any, address: int, places: Any, values: Any, count: int) -> None:
    """Store `count` values of each lane in the row `places[lane]` of an output."""
    source, spacing = floats_at(values), LANES * job.parts_per_value
    for lane in range(LANES):
        if places[lane] >= 0:
            out = advance(floats_at(address), places[lane] * count)
            for index in range(count):
                out[index] = source[index * spacing + lane]


@compiled
def solve_and_store(job: Any, lanes: Any, memory: Any) -> None:
    shape, size, places = shape_in(job), job.size, advance(lanes, OUTPUT)
    sums, shift = advance(memory, job.at_sums), advance(memory, job.at_shift)
    work, tally = advance(memory, job.at_work), advance(sums, job.sums_size - 3)
    spare = advance(tally, 3)
    design = solve_design(shape, sums, shift, floats_at(job.rounding), job.ridge, job.error, work)
    spare[0] = where(design[2], tally[0] * 0.0 + 1.0, 0.0)
    for lane in range(LANES):
        if places[lane] >= 0:
            bytes_at(job.has_constant)[places[lane]] = floats_at(spare)[lane] != 0.0
    scatter(job, job.out_shift, places, shift, job.features)
    scatter(job, job.factor, places, advance(work, INVERSE * size), row_start(size))
    scatter(job, job.nobs, places, tally, 1)
    if job.weighted:
        scatter(job, job.log_weight, places, advance(tally, 2), 1)

    for lane in range(LANES):
        places[lane] = places[lane] * job.width + lanes[FIRST_TARGET + lane]
    for target in range(job.chunk):
        level = advance(shift, job.features + target)
        spare[0], spare[1], spare[2] = solve_target(
            shape, sums, row_start(size) + target * (size + 1), design, level[0],
            tally[0], tally[1], job.min_rows, job.ridge, job.error, work,
        )  # fmt: skip
        scatter(job, job.params, places, advance(work, RAW * size), size)
        scatter(job, job.internal, places, advance(work, INTERNAL * size), size)
        for lane in range(LANES):
            at = places[lane]
            if at >= 0:
                floats_at(job.out_level)[at] = floats_at(level)[lane]
                floats_at(job.residual)[at] = floats_at(advance(spare, 1))[lane]
                floats_at(job.total)[at] = floats_at(advance(spare, 2))[lane]
                bytes_at(job.status)[at] = int(floats_at(spare)[lane])
                places[lane] = at + 1
