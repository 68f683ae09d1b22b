"""The CPU kernel for rolling windows, a run to a lane; see sources/window_bounds.py."""

from math import sqrt
from typing import Any

from ...summary.weights import ROW_COUNTS
from .job import DESIGN, LENGTH, OUTPUT, SET, SKIPPED, START, TARGET, TILE_ROWS, TILE_STRIDE
from .kernels import load_scaling
from .lanes import LANES, multiply_add
from .memory import advance, call, floats_at, integers_at, lanes_in
from .numba_api import compiled, kernel
from .summing import count_rows, fill_tile
from .tiles import gather, locate, longest

# The history starts with what a row and a head have faded to; the suffixes of the head follow.
ROW_FADE, HEAD_FADE, SUFFIXES = range(3)


@kernel
def windows_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    """Solve every window that ends in runs `begin` to `end`."""
    job, memory, lanes = jobs[0], lanes_in(scratch), integers_at(integers)
    running, history = advance(memory, job.scratch.running), advance(memory, job.scratch.history)
    for item in range(begin, end, LANES):
        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
            start = integers_at(job.windows.head_start)[lanes[SET + lane]]
            lanes[START + lane] = start
            lanes[LENGTH + lane] = integers_at(job.windows.head_stop)[lanes[SET + lane]] - start
        load_scaling(job, lanes, memory)
        sum_heads(job, lanes, memory, history)

        for lane in range(LANES):
            locate(job, lanes, lane, min(item + lane, end - 1))
        for index in range(job.scratch.sums_size):
            running[index] = 0.0
        if job.windows.carry:
            count = job.scratch.sums_size * job.scratch.floats_per_value
            gather(job.windows.carry, advance(lanes, DESIGN), count, running)
        rows, history[HEAD_FADE] = longest(lanes), 1.0
        for first in range(0, rows, TILE_ROWS):
            count = min(TILE_ROWS, rows - first)
            fill_tile(job, lanes, memory, first, count)
            for row in range(count):
                if job.windows.fade:
                    load_fade(job, lanes, first + row, history)
                    history[HEAD_FADE] *= history[ROW_FADE]
                    for index in range(job.scratch.sums_size - ROW_COUNTS):
                        running[index] *= history[ROW_FADE]
                add_row(job, advance(memory, row), running, running)
                if choose_outputs(job, lanes, first + row):
                    add_heads(job, lanes, memory, first + row, history)
                    call(job.routines.solve_and_store, job, lanes, memory, 0, 0)


@compiled
def sum_heads(job: Any, lanes: Any, memory: Any, history: Any) -> None:
    """For each row of the heads, the sums from there on, faded to the row before the run."""
    size = job.scratch.sums_size
    rows = longest(lanes)
    suffixes = advance(history, SUFFIXES)
    for index in range(size):
        suffixes[rows * size + index] = 0.0
    history[HEAD_FADE] = 0.0
    for lane in range(LANES if job.windows.fade else 0):
        fade = floats_at(job.windows.head_fade)[lanes[SET + lane]]
        floats_at(advance(history, HEAD_FADE))[lane] = fade
    for first in range((rows - 1) // TILE_ROWS * TILE_ROWS, -1, -TILE_ROWS):
        count = min(TILE_ROWS, rows - first)
        fill_tile(job, lanes, memory, first, count)
        for row in range(count - 1, -1, -1):
            own = advance(suffixes, (first + row) * size)
            if job.windows.fade:
                root = sqrt(history[HEAD_FADE])
                for column in range(job.spec.size + 1):
                    memory[column * TILE_STRIDE + row] *= root
                load_fade(job, lanes, first + row, history)
                history[HEAD_FADE] *= history[ROW_FADE]
            add_row(job, advance(memory, row), advance(own, size), own)


@compiled
def load_fade(job: Any, lanes: Any, offset: int, history: Any) -> None:
    """The step to each lane's row at `offset`, or 1 past its last."""
    history[ROW_FADE] = 1.0
    for lane in range(LANES):
        if offset < lanes[LENGTH + lane]:
            at = (lanes[START + lane] + offset) * job.windows.fade_stride
            floats_at(advance(history, ROW_FADE))[lane] = floats_at(job.windows.fade)[at]


@compiled
def add_heads(job: Any, lanes: Any, memory: Any, offset: int, history: Any) -> None:
    """The sums of the windows that end at `offset`: the running ones and a suffix of the head."""
    sums, running = advance(memory, job.scratch.sums), advance(memory, job.scratch.running)
    size, windows, suffixes = job.scratch.sums_size, job.windows, advance(history, SUFFIXES)
    common, differs = -1, False
    for lane in range(LANES):
        head_start = integers_at(windows.head_start)[lanes[SET + lane]]
        is_empty = integers_at(windows.head_stop)[lanes[SET + lane]] == head_start
        lanes[SKIPPED + lane] = 0
        if lanes[OUTPUT + lane] >= 0 and not is_empty:
            end = lanes[START + lane] + offset
            start = (
                integers_at(windows.starts)[end] if windows.starts else end + 1 - windows.longest
            )
            lanes[SKIPPED + lane] = skipped = max(start - head_start, 0)
            common, differs = skipped, differs or (common >= 0 and common != skipped)
    suffix = advance(suffixes, max(common, 0) * size)
    if differs:
        for lane in range(LANES):
            own = floats_at(advance(suffixes, lanes[SKIPPED + lane] * size))
            for index in range(size * job.scratch.floats_per_value):
                floats_at(sums)[index * LANES + lane] = own[index * LANES + lane]
        suffix = sums
    faded = size - ROW_COUNTS if windows.fade else 0
    for index in range(faded):
        sums[index] = multiply_add(suffix[index], history[HEAD_FADE], running[index])
    for index in range(faded, size):
        sums[index] = running[index] + suffix[index]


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
