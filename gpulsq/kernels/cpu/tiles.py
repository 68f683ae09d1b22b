"""Walking the data: a tile holds up to 64 rows of each lane's problem, by column, in cache."""

from inspect import isfunction
from typing import Any

from ...numerics import scalar as primitives
from ...numerics.packed import row_start
from ...numerics.scalar import all_of, where
from ...solution import accept, losses
from ...summary import shift, weights
from ...summary.weights import weigh_row
from ..scalar import (
    active_set,
    cholesky,
    design,
    median,
    own_constant,
    rank,
    scores,
    sensitivity,
    solve,
    terms,
)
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
    AHEAD,
    BASE,
    BATCH,
    BATCH_STRIDE,
    CODE,
    COLUMN_STRIDE,
    COLUMNS,
    DESIGN,
    FEATURES,
    FIRST_LEVEL,
    FIRST_TARGET,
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
    TILE_STRIDE,
    WEIGHT,
)
from .lanes import LANES
from .memory import advance, floats_at, integers_at, prefetch
from .numba_api import compiled

_SCALAR = (
    terms,
    cholesky,
    sensitivity,
    design,
    rank,
    own_constant,
    solve,
    scores,
    median,
    active_set,
)
for _module in (primitives, shift, weights, accept, losses, *_SCALAR):
    for _function in list(vars(_module).values()):
        defined_here = isfunction(_function) and _function.__module__ == _module.__name__
        if defined_here and _function not in (where, all_of):
            compiled(_function)
compiled(row_start)


@compiled
def locate(job: Any, lanes: Any, lane: int, item: int) -> None:
    """Point a lane at one design and one tile of its targets."""
    design, tile_number = item, 0
    if job.work.target_tiles > 1:
        design, tile_number = item // job.work.target_tiles, item % job.work.target_tiles
    if job.work.schedule:
        design = integers_at(job.work.schedule)[design]
    chosen = integers_at(job.layout.chosen)[design] if job.layout.chosen else design
    target = 0
    if job.layout.per_set > 1:
        chosen, target = chosen // job.layout.per_set, chosen % job.layout.per_set
    lanes[DESIGN + lane], lanes[SET + lane], lanes[TARGET + lane] = design, chosen, target
    # The last tile overlaps the one before it, so that all have the same width.
    lanes[FIRST_TARGET + lane] = min(
        tile_number * job.work.targets_per_tile, job.layout.width - job.work.targets_per_tile
    )
    lanes[BATCH + lane], lanes[START + lane], lanes[LENGTH + lane] = chosen, 0, job.data.rows
    lanes[STEP + lane] = 1
    if job.layout.start:
        start = integers_at(job.layout.start)[chosen]
        lanes[BATCH + lane], lanes[START + lane] = 0, start
        lanes[LENGTH + lane] = integers_at(job.layout.stop)[chosen] - start


@compiled
def gather(address: int, places: Any, count: int, out: Any) -> None:
    """Row `places[lane]` of a float64 array into each lane."""
    for lane in range(LANES):
        source = advance(floats_at(address), places[lane] * count)
        for index in range(count):
            floats_at(out)[index * LANES + lane] = source[index]


@compiled
def longest(lanes: Any) -> int:
    length = 0
    for lane in range(LANES):
        length = max(length, lanes[LENGTH + lane])
    return length


def read_rows(job: Any, lanes: Any, memory: Any, first: int, count: int) -> int:
    """Routine: read rows `first` onward of each lane, shifted. Returns whether the constant column,
    which holds the root weights, may differ from 1.

    A lane has LENGTH rows, STEP apart from START. Past them it repeats its first row.
    """
    step, full = lanes[STEP], True
    indexed = job.layout.order != 0
    for lane in range(LANES):
        full &= first + count <= lanes[LENGTH + lane]
        indexed |= lanes[STEP + lane] != step
    indexed |= not full
    for row in range(count):
        memory[row] = 1.0
    if indexed:
        list_rows(job, lanes, memory, first, count)

    shift = advance(memory, job.scratch.shift)
    features = feature_columns(job, memory)
    position = 0
    extra = advance(memory, (job.spec.size + job.work.targets_per_tile) * TILE_STRIDE)
    dropped, mark = False, -1.0 if job.data.counts_rows else 0.0
    for index in range(job.data.x_parts + 1 + job.data.weighted):
        part = advance(integers_at(job.data.parts), index * PART_FIELDS)
        out, columns = advance(features, position * TILE_STRIDE), part[COLUMNS]
        if index == job.data.x_parts:
            out = advance(memory, job.spec.size * TILE_STRIDE)
            columns = job.work.targets_per_tile
            position = job.spec.features
        elif index > job.data.x_parts:
            out, columns = advance(extra, WEIGHT * TILE_STRIDE), 1
        shifts, is_coded = advance(shift, position), part[FIRST_LEVEL] >= 0
        if is_coded:  # the codes are read unshifted, by the 0 that stands after all the shifts
            shifts = advance(shift, job.spec.features + job.work.targets_per_tile)
        read_part(
            job, lanes, part, index, out, 1 if is_coded else columns, shifts, first, count, indexed
        )
        if is_coded:
            expand_codes(out, part[FIRST_LEVEL], columns, advance(shift, position), count)
        position += columns
        if job.data.drop and job.data.complete_parts <= index <= job.data.x_parts:
            for column in range(columns):
                dropped |= drop_gaps(advance(out, column * TILE_STRIDE), memory, count, mark)
    if job.data.counts_rows:
        weigh_rows(job, memory, extra, count)
    return job.data.counts_rows or dropped or not full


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
    by_target, across = index >= job.data.x_parts, part[COLUMN_STRIDE]
    picked = index == job.data.x_parts and job.layout.targets != 0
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
                    target = integers_at(job.layout.targets)[target + column] - column
                lanes[BASE + lane] = base + target * across if by_target else base
                adjacent &= lanes[BASE + lane] == lanes[BASE] + lane * item
                shared &= lanes[BASE + lane] == lanes[BASE]
            single = ADJACENT if adjacent else SHARED if shared else INDEXED if indexed else STRIDED
        paired = single <= INDEXED and across == item > 0 and column + 1 < columns and not picked
        layout = single + STRIDED_PAIR if paired else single

        # Prefetch the next rows: a share of them, or those that `sum_rows` leaves.
        ahead, step = lanes[BASE] + column * across, 0
        is_left = index != job.blocks.prefetched
        if job.blocks.columns and not by_target:
            is_left = (column if job.blocks.by_block else index) >= job.blocks.columns
        if index == job.blocks.prefetched and job.blocks.reads:
            ahead, step = lanes[AHEAD] + column // 2 * job.blocks.by_block, job.blocks.by_row
        elif is_left and job.work.pieces > 1:
            ahead, step = ahead + count * stride, stride
        elif is_left and not job.layout.order:
            ahead = ahead + LANES * (lanes[BASE + 1] - lanes[BASE])
            step = LANES * part[ROW_STRIDE]
        read_column(
            advance(out, column * TILE_STRIDE), count, advance(lanes, BASE), column * across,
            stride, advance(lanes, ROWS), FIRST_VARIANT[layout] + part[CODE], part[TICKS],
            advance(shifts, column), ahead, step,
        )  # fmt: skip
        column += 1 + paired


@compiled
def expand_codes(codes: Any, first_level: int, columns: int, shifts: Any, count: int) -> None:
    """Turn a column of codes into shifted indicators, in place. A null stays NaN."""
    for column in range(columns - 1, -1, -1):
        out = advance(codes, column * TILE_STRIDE)
        level = first_level + column
        shift = shifts[column]
        for row in range(count):
            code = codes[row]
            out[row] = (where(code == level, code * 0.0 + 1.0, code * 0.0)) - shift


@compiled
def drop_gaps(column: Any, constant: Any, count: int, mark: float) -> bool:
    """Zero each NaN, and turn its row's constant of 1 into `mark`. True if there was any."""
    total = column[0]
    for row in range(0, count, 4):  # stale values past the last row can only cause a second look
        total = total + ((column[row] + column[row + 1]) + (column[row + 2] + column[row + 3]))
    if all_of(total == total):
        return False
    for row in range(count):
        value = column[row]
        column[row] = where(value == value, value, 0.0)
        constant[row] = where(value == value, constant[row], abs(constant[row]) * mark)
    return True


@compiled
def list_rows(job: Any, lanes: Any, memory: Any, first: int, count: int) -> None:
    """Write down each lane's rows, and zero the constant column past its last."""
    inside, spacing = floats_at(memory), LANES * job.scratch.floats_per_value
    for lane in range(LANES):
        start, stride = lanes[START + lane], lanes[STEP + lane]
        rows = max(min(lanes[LENGTH + lane] - first, count), 0)
        listed = advance(lanes, ROWS + lane)
        for row in range(rows):
            listed[row * LANES] = start + (first + row) * stride
        for row in range(rows, count):
            listed[row * LANES], inside[row * spacing + lane] = start, 0.0
    if job.layout.order:
        for at in range(ROWS, ROWS + count * LANES):
            lanes[at] = integers_at(job.layout.order)[lanes[at]]
        for index in range(job.data.x_parts + 1):  # many more rows are then on their way at once
            part = advance(integers_at(job.data.parts), index * PART_FIELDS)
            for at in range(ROWS, ROWS + count * LANES):
                prefetch(part[ADDRESS] + lanes[at] * part[ROW_STRIDE])


@compiled
def weigh_rows(job: Any, memory: Any, extra: Any, count: int) -> None:
    """Note what each row counts for, and turn the constant column into root weights.

    It holds 1 for a complete row, -1 for one with a gap, and 0 for padding.
    """
    weighted, drop, is_sigma = job.data.weighted, job.data.drop, job.data.is_sigma
    for row in range(count):
        present = abs(memory[row])
        root = usable = where(memory[row] > 0.0, present, 0.0)
        if weighted:
            weight = extra[WEIGHT * TILE_STRIDE + row]
            root, usable, present, _ = weigh_row(present, root, weight, is_sigma, drop)
        memory[row] = root
        extra[IS_USABLE * TILE_STRIDE + row] = usable
        extra[IS_PRESENT * TILE_STRIDE + row] = present


@compiled
def value_column(job: Any, memory: Any, features: Any, index: int) -> Any:
    """The features and then the targets, in the order of their shifts."""
    if index < job.spec.features:
        return advance(features, index * TILE_STRIDE)
    return advance(memory, (job.spec.size + index - job.spec.features) * TILE_STRIDE)


@compiled
def feature_columns(job: Any, memory: Any) -> Any:
    """At degree 1 the features are read straight into the columns of their terms."""
    return advance(
        memory,
        (1 if job.spec.degree == 1 else job.spec.size + job.work.targets_per_tile + FEATURES)
        * TILE_STRIDE,
    )
