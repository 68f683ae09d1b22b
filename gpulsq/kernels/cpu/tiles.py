"""Walking the data: a tile holds up to 64 rows of each lane's problem, by column, in cache."""

from inspect import isfunction
from math import log
from typing import Any

from numba.extending import register_jitable

from ...core import estimate
from .. import scalar
from ..scalar import Shape, expand_terms, root_of, where
from .job import (
    ADDRESS,
    BASE,
    BATCH,
    BATCH_STRIDE,
    BLOCK_FIELDS,
    CODE,
    COLUMN_STRIDE,
    COLUMNS,
    DESIGN,
    FEATURES,
    FIRST_TARGET,
    GIVEN,
    LENGTH,
    LOG_WEIGHT,
    PART_FIELDS,
    PRESENT,
    ROW_STRIDE,
    ROWS,
    SET,
    START,
    STEP,
    TARGET,
    TICKS,
    TILE_ROWS,
    TILE_STRIDE,
    USABLE,
)
from .lanes import LANES, any_lane, multiply_add, rounded
from .memory import advance, floats_at, integers_at, read_column

compiled = register_jitable(error_model="numpy", no_cfunc_wrapper=True)

for _module in (estimate, scalar):
    for _function in list(vars(_module).values()):
        defined_here = isfunction(_function) and _function.__module__ == _module.__name__
        if defined_here and _function is not where:
            compiled(_function)


@compiled
def shape_in(job: Any) -> Shape:
    return Shape(
        job.features, job.size, job.first, job.degree,
        job.penalised != 0, job.capped != 0, job.judged != 0, job.link_count,
        integers_at(job.parent), integers_at(job.feature),
        integers_at(job.linear), integers_at(job.links),
    )  # fmt: skip


@compiled
def locate(job: Any, lanes: Any, lane: int, item: int) -> None:
    """Point a lane at one design and one chunk of its targets."""
    design, chunk = item, 0
    if job.chunks > 1:
        design, chunk = item // job.chunks, item % job.chunks
    if job.schedule:
        design = integers_at(job.schedule)[design]
    chosen, target = integers_at(job.chosen)[design] if job.chosen else design, 0
    if job.per_set > 1:
        chosen, target = chosen // job.per_set, chosen % job.per_set
    lanes[DESIGN + lane], lanes[SET + lane], lanes[TARGET + lane] = design, chosen, target
    # The last chunk overlaps the one before it, so that all have the same width.
    lanes[FIRST_TARGET + lane] = min(chunk * job.chunk, job.width - job.chunk)
    lanes[BATCH + lane], lanes[START + lane], lanes[LENGTH + lane] = chosen, 0, job.rows
    lanes[STEP + lane] = 1
    if job.start:
        start = integers_at(job.start)[chosen]
        lanes[BATCH + lane], lanes[START + lane] = 0, start
        lanes[LENGTH + lane] = integers_at(job.stop)[chosen] - start


@compiled
def longest(lanes: Any) -> int:
    length = 0
    for lane in range(LANES):
        length = max(length, lanes[LENGTH + lane])
    return length


@compiled
def read_rows(job: Any, lanes: Any, memory: Any, first: int, count: int) -> bool:
    """Read rows `first` onward of each lane, shifted. Returns whether any row needs weighing.

    A lane has LENGTH rows, STEP apart from START. Past them it repeats its first row.
    """
    step, full = lanes[STEP], True
    indexed = job.order != 0
    for lane in range(LANES):
        full &= first + count <= lanes[LENGTH + lane]
        indexed |= lanes[STEP + lane] != step
    indexed |= not full
    extra = advance(memory, (job.size + job.chunk) * TILE_STRIDE)
    masked = not full or job.weighted != 0 or job.drop != 0 or job.window != 0
    for row in range(count):
        memory[row] = 1.0
    if indexed:
        inside, spacing = floats_at(memory), LANES * job.parts_per_value
        for lane in range(LANES):
            start, stride = lanes[START + lane], lanes[STEP + lane]
            rows = lanes[LENGTH + lane] - first
            for row in range(count):
                at = start + (first + row) * stride if row < rows else start
                lanes[ROWS + row * LANES + lane] = integers_at(job.order)[at] if job.order else at
            for row in range(max(rows, 0), count):
                inside[row * spacing + lane] = 0.0

    shift, feature = advance(memory, job.at_shift), 0
    features = (
        advance(memory, TILE_STRIDE) if job.degree == 1 else advance(extra, FEATURES * TILE_STRIDE)
    )
    for index in range(job.x_parts + 1 + job.weighted):
        part = advance(integers_at(job.parts), index * PART_FIELDS)
        out, columns = advance(features, feature * TILE_STRIDE), part[COLUMNS]
        if index == job.x_parts:
            out, columns = advance(memory, job.size * TILE_STRIDE), job.chunk
        elif index > job.x_parts:
            out, columns = advance(extra, GIVEN * TILE_STRIDE), 1
        picked = index == job.x_parts and job.targets != 0
        stride = part[ROW_STRIDE] if indexed else part[ROW_STRIDE] * step
        for column in range(columns):
            if column == 0 or picked:
                for lane in range(LANES):
                    base = part[ADDRESS] + lanes[BATCH + lane] * part[BATCH_STRIDE]
                    if not indexed:
                        base += lanes[START + lane] * part[ROW_STRIDE] + first * stride
                    target = lanes[TARGET + lane] + lanes[FIRST_TARGET + lane]
                    if picked:
                        target = integers_at(job.targets)[target + column] - column
                    if index >= job.x_parts:
                        base += target * part[COLUMN_STRIDE]
                    lanes[BASE + lane] = base
            read_column(
                advance(out, column * TILE_STRIDE), count, advance(lanes, BASE),
                column * part[COLUMN_STRIDE], stride, advance(lanes, ROWS), indexed,
                part[CODE], part[TICKS], shift[feature + column],
            )  # fmt: skip
        feature += columns
    if masked:
        weigh_rows(job, memory, features, extra, count)
    return masked


@compiled
def weigh_rows(job: Any, memory: Any, features: Any, extra: Any, count: int) -> None:
    """Turn the constant column into root weights, 0 for a dropped row, and tally each row."""
    for row in range(count):
        present = root = memory[row]
        if job.weighted:
            given = extra[GIVEN * TILE_STRIDE + row]
            present = where(given != 0.0, present, 0.0)
            if job.drop:
                root, given = where(given == given, root, 0.0), where(given == given, given, 1.0)
            memory[row] = root * root_of(given, job.sigma != 0)
        extra[PRESENT * TILE_STRIDE + row] = present
    if job.drop:
        for index in range(job.features + job.chunk):
            column = value_column(job, memory, features, index)
            for row in range(count):
                value = column[row]
                column[row] = where(value == value, value, 0.0)
                memory[row] = where(value == value, memory[row], memory[row] * 0.0)
    for row in range(count):
        root = memory[row]
        usable = root * 0.0
        extra[USABLE * TILE_STRIDE + row] = where(root > 0.0, usable + 1.0, 0.0)
        if job.weighted:
            usable = where(root > 0.0, log(root) * 2.0, 0.0)
        extra[LOG_WEIGHT * TILE_STRIDE + row] = usable


@compiled
def value_column(job: Any, memory: Any, features: Any, index: int) -> Any:
    """The features and then the targets, in the order of their shifts."""
    if index < job.features:
        return advance(features, index * TILE_STRIDE)
    return advance(memory, (job.size + index - job.features) * TILE_STRIDE)


@compiled
def feature_columns(job: Any, memory: Any) -> Any:
    """At degree 1 the features are read straight into the columns of their terms."""
    return advance(
        memory, (1 if job.degree == 1 else job.size + job.chunk + FEATURES) * TILE_STRIDE
    )


@compiled
def fill_tile(job: Any, lanes: Any, memory: Any, first: int, count: int) -> bool:
    """Terms and targets, times the root weights. Returns whether the rows were tallied."""
    masked = read_rows(job, lanes, memory, first, count)
    features, values = feature_columns(job, memory), job.features + job.chunk
    shift, scale = advance(memory, job.at_shift), advance(memory, job.at_scale)
    if job.scale:
        for index in range(values):
            column = value_column(job, memory, features, index)
            for row in range(count):  # a deleted row may hold anything finite
                column[row] = where(
                    memory[row] == 0.0, column[row] * 0.0, column[row] * scale[index]
                )
        for row in range(count):
            memory[row] *= scale[values]
        shift = advance(scale, values + 1)
    if masked or job.degree > 1 or job.scale:
        expand_terms(shape_in(job), memory, features, shift, TILE_STRIDE, count)
    if masked or job.scale:
        for target in range(job.chunk):
            column = advance(memory, (job.size + target) * TILE_STRIDE)
            for row in range(count):
                column[row] *= memory[row]
    return masked


@compiled
def sample_shift(job: Any, lanes: Any, memory: Any) -> None:
    """Shift by the weighted mean of a few spread-out rows; move on while none is usable."""
    values, shift = job.features + job.chunk, advance(memory, job.at_shift)
    sums, features = advance(memory, job.at_sums), feature_columns(job, memory)
    start, length = advance(lanes, START), advance(lanes, LENGTH)
    whole = integers_at(advance(memory, job.at_work))
    count, phases = min(job.sample_rows, longest(lanes)), 0
    for index in range(values + 1):
        shift[index] = sums[index] = 0.0
    for lane in range(LANES):
        whole[lane], whole[LANES + lane] = start[lane], length[lane]
        lanes[STEP + lane] = (length[lane] + count - 1) // count
        phases = max(phases, lanes[STEP + lane])
    mass = sums[0]
    for phase in range(phases):
        for lane in range(LANES):
            step, skipped = lanes[STEP + lane], min(phase, whole[LANES + lane] - 1)
            start[lane] = whole[lane] + skipped
            length[lane] = (whole[LANES + lane] - skipped + step - 1) // step
        read_rows(job, lanes, memory, 0, count)
        waiting = mass == 0.0
        for row in range(count):
            memory[row] = where(waiting, memory[row] * memory[row], 0.0)
            mass = mass + memory[row]
        for index in range(values):
            column, total = value_column(job, memory, features, index), sums[index]
            for row in range(count):
                total = multiply_add(column[row], memory[row], total)
            sums[index] = total
        if not any_lane(mass == 0.0):
            break
    for index in range(values):
        if job.first == 0 or (index < job.features and job.degree > 1):
            shift[index] = where(mass > 0.0, rounded(sums[index] / mass), 0.0)
    for lane in range(LANES):
        start[lane], length[lane], lanes[STEP + lane] = whole[lane], whole[LANES + lane], 1


@compiled
def sum_rows(job: Any, lanes: Any, memory: Any) -> None:
    """The packed sums of each lane's rows."""
    sums, rows = advance(memory, job.at_sums), longest(lanes)
    tally = advance(sums, job.sums_size - 3)
    extra = advance(memory, (job.size + job.chunk) * TILE_STRIDE)
    for index in range(job.sums_size):
        sums[index] = 0.0
    for first in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - first)
        if fill_tile(job, lanes, memory, first, count):
            usable, present, logs = tally[USABLE], tally[PRESENT], tally[LOG_WEIGHT]
            for row in range(count):
                usable = usable + extra[USABLE * TILE_STRIDE + row]
                present = present + extra[PRESENT * TILE_STRIDE + row]
                logs = logs + extra[LOG_WEIGHT * TILE_STRIDE + row]
            tally[USABLE], tally[PRESENT], tally[LOG_WEIGHT] = usable, present, logs
        else:
            tally[USABLE] += count
            tally[PRESENT] += count
        for block in range(job.block_count):
            add_block(memory, advance(integers_at(job.blocks), block * BLOCK_FIELDS), count, sums)


@compiled
def add_block(tile: Any, block: Any, count: int, sums: Any) -> None:
    """Nine inner products at once, which is what fits the registers."""
    left0, left1, left2 = advance(tile, block[0]), advance(tile, block[1]), advance(tile, block[2])
    right0, right1, right2 = (
        advance(tile, block[3]),
        advance(tile, block[4]),
        advance(tile, block[5]),
    )
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
    for row in range(count):
        b0, b1, b2 = right0[row], right1[row], right2[row]
        a = left0[row]
        s00, s01, s02 = multiply_add(a, b0, s00), multiply_add(a, b1, s01), multiply_add(a, b2, s02)
        a = left1[row]
        s10, s11, s12 = multiply_add(a, b0, s10), multiply_add(a, b1, s11), multiply_add(a, b2, s12)
        a = left2[row]
        s20, s21, s22 = multiply_add(a, b0, s20), multiply_add(a, b1, s21), multiply_add(a, b2, s22)
    sums[block[6]] += s00
    sums[block[7]] += s01
    sums[block[8]] += s02
    sums[block[9]] += s10
    sums[block[10]] += s11
    sums[block[11]] += s12
    sums[block[12]] += s20
    sums[block[13]] += s21
    sums[block[14]] += s22
