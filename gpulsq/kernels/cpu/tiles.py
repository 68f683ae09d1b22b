"""Walking the data: a tile holds up to 64 rows of each lane's problem, by column, in cache."""

from inspect import isfunction
from math import log
from typing import Any

from numba.extending import register_jitable

from ...core import estimate
from ...core.estimate import is_finite
from ...core.rows import LOG_WEIGHT, PRESENT, USABLE
from .. import scalar
from ..scalar import Shape, expand_terms, root_of, where
from .blocks import BLOCK_FIELDS, add_block
from .columns import (
    ADJACENT,
    FIRST_VARIANT,
    FLOAT_CODES,
    INDEXED,
    SHARED,
    STRIDED,
    STRIDED_PAIR,
    read_column,
)
from .job import (
    ADDRESS,
    BASE,
    BATCH,
    BATCH_STRIDE,
    CODE,
    COLUMN_STRIDE,
    COLUMNS,
    DESIGN,
    FEATURES,
    FIRST_TARGET,
    GIVEN,
    IS_PRESENT,
    IS_USABLE,
    LENGTH,
    PART_FIELDS,
    ROW_STRIDE,
    ROWS,
    SET,
    START,
    STEP,
    TARGET,
    TICKS,
    TILE_ROWS,
    TILE_STRIDE,
    TILES_PER_SUM,
)
from .lanes import LANES, any_lane, exponent, mantissa, multiply_add, rounded
from .memory import advance, call, floats_at, integers_at

OPTIONS = {"error_model": "numpy", "no_rewrites": True, "_nrt": False}
compiled = register_jitable(no_cfunc_wrapper=True, **OPTIONS)

for _module in (estimate, scalar):
    for _function in list(vars(_module).values()):
        defined_here = isfunction(_function) and _function.__module__ == _module.__name__
        if defined_here and _function is not where:
            compiled(_function)


@compiled
def shape_in(job: Any) -> Shape:
    return Shape(
        job.features, job.size, job.first, job.degree,
        job.penalised != 0, job.capped != 0, job.judged != 0, job.noise != 0,
        integers_at(job.parent), integers_at(job.feature), integers_at(job.linear),
        integers_at(job.links), integers_at(job.link_start), job.parts_per_value == 2,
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


def read_rows(job: Any, lanes: Any, memory: Any, first: int, count: int) -> int:
    """Stage: read rows `first` onward of each lane, shifted. Returns whether the constant column,
    which holds the root weights, may differ from 1.

    A lane has LENGTH rows, STEP apart from START. Past them it repeats its first row.
    """
    step, full = lanes[STEP], True
    indexed = job.order != 0
    for lane in range(LANES):
        full &= first + count <= lanes[LENGTH + lane]
        indexed |= lanes[STEP + lane] != step
    indexed |= not full
    for row in range(count):
        memory[row] = 1.0
    if indexed:
        list_rows(job, lanes, memory, first, count)

    shift, features, position = advance(memory, job.at_shift), feature_columns(job, memory), 0
    extra = advance(memory, (job.size + job.chunk) * TILE_STRIDE)
    dropped, mark = False, -1.0 if job.tallied else 0.0
    for index in range(job.x_parts + 1 + job.weighted):
        part = advance(integers_at(job.parts), index * PART_FIELDS)
        out, columns = advance(features, position * TILE_STRIDE), part[COLUMNS]
        if index == job.x_parts:
            out, columns = advance(memory, job.size * TILE_STRIDE), job.chunk
        elif index > job.x_parts:
            out, columns = advance(extra, GIVEN * TILE_STRIDE), 1
        read_part(
            job, lanes, part, index, out, columns, advance(shift, position), first, count, indexed
        )
        position += columns
        if job.drop and job.complete_parts <= index <= job.x_parts:
            for column in range(columns):
                dropped |= drop_gaps(advance(out, column * TILE_STRIDE), memory, count, mark)
    if job.tallied:
        weigh_rows(job, memory, extra, count)
    return job.tallied or dropped or not full


@compiled
def read_part(
    job: Any,
    lanes: Any,
    part: Any,
    index: int,
    out: Any,
    columns: int,
    shifts: Any,
    first: int,
    count: int,
    indexed: bool,
) -> None:
    """Read the columns of one array of the data, by the quickest loop that its layout allows."""
    by_target, across = index >= job.x_parts, part[COLUMN_STRIDE]
    picked = index == job.x_parts and job.targets != 0
    stride = part[ROW_STRIDE] if indexed else part[ROW_STRIDE] * lanes[STEP]
    item = 8 >> part[CODE] if part[CODE] < FLOAT_CODES else -1
    column, single = 0, STRIDED
    while column < columns:
        if column == 0 or picked:
            adjacent = shared = item > 0 and not indexed
            for lane in range(LANES):
                base = part[ADDRESS] + lanes[BATCH + lane] * part[BATCH_STRIDE]
                if not indexed:
                    base += lanes[START + lane] * part[ROW_STRIDE] + first * stride
                target = lanes[TARGET + lane] + lanes[FIRST_TARGET + lane]
                if picked:
                    target = integers_at(job.targets)[target + column] - column
                lanes[BASE + lane] = base + target * across if by_target else base
                adjacent &= lanes[BASE + lane] == lanes[BASE] + lane * item
                shared &= lanes[BASE + lane] == lanes[BASE]
            single = ADJACENT if adjacent else SHARED if shared else INDEXED if indexed else STRIDED
        paired = single <= INDEXED and across == item > 0 and column + 1 < columns and not picked
        layout = single + STRIDED_PAIR if paired else single

        # The next rows, for the arrays that `sum_rows` does not prefetch.
        ahead, step = lanes[BASE] + column * across, 0
        if index != job.foreseen and job.pieces > 1:
            ahead, step = ahead + count * stride, stride
        elif index != job.foreseen and not job.order:
            ahead, step = ahead + LANES * (lanes[BASE + 1] - lanes[BASE]), LANES * part[ROW_STRIDE]
        read_column(
            advance(out, column * TILE_STRIDE), count, advance(lanes, BASE), column * across,
            stride, advance(lanes, ROWS), FIRST_VARIANT[layout] + part[CODE], part[TICKS],
            advance(shifts, column), ahead, step,
        )  # fmt: skip
        column += 1 + paired


@compiled
def drop_gaps(column: Any, constant: Any, count: int, mark: float) -> bool:
    """Zero each NaN, and turn its row's constant of 1 into `mark`. True if there was any."""
    total = column[0]
    for row in range(0, count, 4):  # stale values past the last row can only cause a second look
        total = total + ((column[row] + column[row + 1]) + (column[row + 2] + column[row + 3]))
    if not any_lane(total != total):
        return False
    for row in range(count):
        value = column[row]
        column[row] = where(value == value, value, 0.0)
        constant[row] = where(value == value, constant[row], abs(constant[row]) * mark)
    return True


@compiled
def list_rows(job: Any, lanes: Any, memory: Any, first: int, count: int) -> None:
    """Write down each lane's rows, and zero the constant column past its last."""
    inside, spacing = floats_at(memory), LANES * job.parts_per_value
    for lane in range(LANES):
        start, stride = lanes[START + lane], lanes[STEP + lane]
        rows, listed = max(min(lanes[LENGTH + lane] - first, count), 0), advance(lanes, ROWS + lane)
        for row in range(rows):
            listed[row * LANES] = start + (first + row) * stride
        for row in range(rows, count):
            listed[row * LANES], inside[row * spacing + lane] = start, 0.0
    if job.order:
        for at in range(ROWS, ROWS + count * LANES):
            lanes[at] = integers_at(job.order)[lanes[at]]


@compiled
def weigh_rows(job: Any, memory: Any, extra: Any, count: int) -> None:
    """Tally each row, and turn the constant column into root weights.

    It holds 1 for a complete row, -1 for one with a gap, and 0 for padding.
    """
    weighted, drop, sigma = job.weighted != 0, job.drop != 0, job.sigma != 0
    for row in range(count):
        present = abs(memory[row])
        root = usable = where(memory[row] > 0.0, present, 0.0)
        if weighted:
            given = extra[GIVEN * TILE_STRIDE + row]
            present = where(given != 0.0, present, 0.0)
            if drop:
                root, given = where(given == given, root, 0.0), where(given == given, given, 1.0)
            root = root * root_of(given, sigma)
            usable = where(root > 0.0, usable, 0.0)
        memory[row] = root
        extra[IS_USABLE * TILE_STRIDE + row] = usable
        extra[IS_PRESENT * TILE_STRIDE + row] = present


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
def fill_tile(job: Any, lanes: Any, memory: Any, first: int, count: int) -> None:
    """Terms and targets, times the root weights."""
    masked = call(job.read_rows, job, lanes, memory, first, count) != 0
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
        call(job.read_rows, job, lanes, memory, 0, count)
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
            mean = rounded(sums[index] / mass)  # a NaN shift would make every row look missing
            shift[index] = where(is_finite(mean), mean, 0.0)
    for lane in range(LANES):
        start[lane], length[lane], lanes[STEP + lane] = whole[lane], whole[LANES + lane], 1


@compiled
def tally_rows(job: Any, tile: Any, count: int, before: Any, after: Any) -> None:
    """Add some weighed rows to a tally."""
    extra = advance(tile, (job.size + job.chunk) * TILE_STRIDE)
    usable = present = twos = rounded(before[USABLE] * 0.0)
    for row in range(count):
        usable = usable + extra[IS_USABLE * TILE_STRIDE + row]
        present = present + extra[IS_PRESENT * TILE_STRIDE + row]
    after[USABLE], after[PRESENT] = before[USABLE] + usable, before[PRESENT] + present
    after[LOG_WEIGHT] = before[LOG_WEIGHT]
    if job.weighted:
        product = twos + 1.0  # of mantissas, so that one logarithm serves all the rows
        for row in range(count):
            root = where(tile[row] > 0.0, tile[row], 1.0)
            product, twos = product * mantissa(root), twos + exponent(root)
        if job.scale:
            twos = twos - usable * exponent(advance(tile, job.at_scale)[job.features + job.chunk])
        after[LOG_WEIGHT] += (log(product) + twos * log(2.0)) * 2.0


def sum_rows(job: Any, lanes: Any, memory: Any, ahead: int, rows: int) -> int:
    """Stage: the packed sums of up to `rows` rows of each lane.

    `ahead` is the address of the data that will be read next, which is prefetched meanwhile.
    """
    sums = advance(memory, job.at_sums)
    tally = advance(sums, job.sums_size - 3)
    for index in range(job.sums_size):
        sums[index] = 0.0
    for first in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - first)
        fill_tile(job, lanes, memory, first, count)
        if job.tallied:
            tally_rows(job, memory, count, tally, tally)
        for block in range(job.block_count):
            fields = advance(integers_at(job.blocks), block * BLOCK_FIELDS)
            add_block(memory, fields, count, sums, ahead + block * job.by_block, job.by_row)
        ahead += job.by_tile
        if (
            first // TILE_ROWS + 1
        ) % TILES_PER_SUM == 0 or TILES_PER_SUM * TILE_ROWS < rows <= first + count:
            # A second level keeps every sequential sum short.
            earlier, last = advance(memory, job.at_running), first + count == rows
            for index in range(job.sums_size):
                total = (
                    sums[index] + earlier[index]
                    if first >= TILES_PER_SUM * TILE_ROWS
                    else sums[index]
                )
                earlier[index] = total
                sums[index] = total if last else total * 0.0
    if not job.tallied:  # every root weight is 0 or 1, so the first sum counts the rows
        tally[USABLE] = sums[0]
        for lane in range(LANES):
            floats_at(advance(tally, PRESENT))[lane] = lanes[LENGTH + lane]
    return 0
