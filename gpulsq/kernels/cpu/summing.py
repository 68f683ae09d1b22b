"""From tiles to sums: the terms, the shift, the row counts and the Gram matrix."""

from math import log
from typing import Any

from ...numerics.scalar import all_of, is_finite, where
from ...summary.shift import snapped
from ...summary.weights import LOG_WEIGHT, PRESENT, ROW_COUNTS, USABLE
from ..scalar.spec import KernelSpec
from ..scalar.terms import expand_terms
from .blocks import BLOCK_FIELDS, add_block
from .job import (
    ADDRESS,
    AHEAD,
    IS_PRESENT,
    IS_USABLE,
    LENGTH,
    PART_FIELDS,
    START,
    STEP,
    TILE_ROWS,
    TILE_STRIDE,
    TILES_PER_SUM,
)
from .lanes import LANES, exponent, mantissa, multiply_add, rounded
from .memory import advance, call, floats_at, integers_at
from .numba_api import compiled
from .panels import add_panels
from .tiles import feature_columns, longest, value_column


@compiled
def spec_in(job: Any) -> KernelSpec:
    spec, task = job.spec, job.task
    return KernelSpec(
        features=spec.features,
        size=spec.size,
        first=spec.first,
        degree=spec.degree,
        band=spec.band,
        penalised=task.penalised,
        allow_wide=task.allow_wide,
        is_checked=task.is_checked,
        has_noise_floor=task.noise_floor != 0,
        trusts_noise_floor=task.trusts_noise_floor,
        discounts_zero_terms=task.discounts_zero_terms,
        own_constant=task.own_constant,
        finds_rank=task.finds_rank,
        parent=integers_at(spec.parent),
        feature=integers_at(spec.feature),
        linear=integers_at(spec.linear),
        links=integers_at(spec.links),
        link_start=integers_at(spec.link_start),
        extended=job.scratch.floats_per_value == 2,
    )


@compiled
def fill_tile(job: Any, lanes: Any, memory: Any, first: int, count: int) -> None:
    """Terms and targets, times the root weights; for a shared design, just roots and targets."""
    masked = call(job.routines.read_rows, job, lanes, memory, first, count) != 0
    if job.shared.fields:
        return
    features = feature_columns(job, memory)
    values = job.spec.features + job.work.targets_per_tile
    shift, scale = advance(memory, job.scratch.shift), advance(memory, job.scratch.scale)
    if job.scaling.scale:
        for index in range(values):
            column = value_column(job, memory, features, index)
            for row in range(count):  # a deleted row may hold anything finite
                column[row] = where(
                    memory[row] == 0.0, column[row] * 0.0, column[row] * scale[index]
                )
        for row in range(count):
            memory[row] *= scale[values]
        shift = advance(scale, values + 1)
    if masked or job.spec.degree > 1 or job.scaling.scale:
        expand_terms(spec_in(job), memory, features, shift, TILE_STRIDE, count)
    if masked or job.scaling.scale:
        for target in range(job.work.targets_per_tile):
            column = advance(memory, (job.spec.size + target) * TILE_STRIDE)
            for row in range(count):
                column[row] *= memory[row]


@compiled
def sample_shift(job: Any, lanes: Any, memory: Any) -> None:
    """Shift by the weighted mean of a few spread-out rows; move on while none is usable,
    or through all the rows."""
    values = job.spec.features + job.work.targets_per_tile
    shift = advance(memory, job.scratch.shift)
    sums, features = advance(memory, job.scratch.sums), feature_columns(job, memory)
    start, length = advance(lanes, START), advance(lanes, LENGTH)
    whole = integers_at(advance(memory, job.scratch.work))
    count, phases = min(job.work.sample_rows, longest(lanes)), 0
    for index in range(values + 1):
        shift[index] = sums[index] = 0.0
    given = job.spec.features if job.shared.fields else 0
    for index in range(given):
        shift[index] = floats_at(job.shared.shift)[index]
    for lane in range(LANES):
        whole[lane], whole[LANES + lane] = start[lane], length[lane]
        lanes[STEP + lane] = (length[lane] + count - 1) // count
        phases = max(phases, lanes[STEP + lane])
    weight_sum = sums[0]
    for phase in range(phases):
        for lane in range(LANES):
            step, skipped = lanes[STEP + lane], min(phase, whole[LANES + lane] - 1)
            start[lane] = whole[lane] + skipped
            length[lane] = (whole[LANES + lane] - skipped + step - 1) // step * (phase < step)
        call(job.routines.read_rows, job, lanes, memory, 0, count)
        waiting = weight_sum * (0.0 if job.work.takes_mean else 1.0) == 0.0
        for row in range(count):
            memory[row] = where(waiting, memory[row] * memory[row], 0.0)
            weight_sum = weight_sum + memory[row]
        for index in range(given, values):
            column, total = value_column(job, memory, features, index), sums[index]
            for row in range(count):
                total = multiply_add(column[row], memory[row], total)
            sums[index] = total
        if not job.work.takes_mean and all_of(weight_sum != 0.0):
            break
    share = 1.0 / weight_sum
    for index in range(given, values):
        if job.spec.first == 0 or (index < job.spec.features and job.spec.degree > 1):
            example = value_column(job, memory, features, index)[0]
            mean = rounded(snapped(sums[index] * share, example))
            # A NaN shift would make every row look missing.
            shift[index] = where(is_finite(mean), mean, 0.0)
    for lane in range(LANES):
        start[lane], length[lane], lanes[STEP + lane] = whole[lane], whole[LANES + lane], 1


@compiled
def count_rows(job: Any, tile: Any, count: int, before: Any, after: Any) -> None:
    """Add some weighed rows to the row counts."""
    extra = advance(tile, (job.spec.size + job.work.targets_per_tile) * TILE_STRIDE)
    usable = present = twos = rounded(before[USABLE] * 0.0)
    for row in range(count):
        usable = usable + extra[IS_USABLE * TILE_STRIDE + row]
        present = present + extra[IS_PRESENT * TILE_STRIDE + row]
    after[USABLE], after[PRESENT] = before[USABLE] + usable, before[PRESENT] + present
    after[LOG_WEIGHT] = before[LOG_WEIGHT]
    if job.data.weighted:
        product = twos + 1.0  # of mantissas, so that one logarithm serves all the rows
        for row in range(count):
            root = where(tile[row] > 0.0, tile[row], 1.0)
            product, twos = product * mantissa(root), twos + exponent(root)
        if job.scaling.scale:
            twos = twos - usable * exponent(
                advance(tile, job.scratch.scale)[job.spec.features + job.work.targets_per_tile]
            )
        after[LOG_WEIGHT] += (log(product) + twos * log(2.0)) * 2.0


def sum_rows(job: Any, lanes: Any, memory: Any, ahead: int, rows: int) -> int:
    """Routine: the packed sums of up to `rows` rows of each lane.

    `ahead` is the address of the data that will be read next, which is prefetched meanwhile.
    """
    sums = advance(memory, job.scratch.sums)
    row_counts = advance(sums, job.scratch.sums_size - ROW_COUNTS)
    for index in range(job.scratch.sums_size):
        sums[index] = 0.0
    for first in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - first)
        if job.routines.reweigh_tile:
            call(job.routines.reweigh_tile, job, lanes, memory, first, count)
        else:
            lanes[AHEAD] = ahead
            fill_tile(job, lanes, memory, first, count)
            if job.data.counts_rows:
                count_rows(job, memory, count, row_counts, row_counts)
        if job.routines.turn_into_scores:
            call(job.routines.turn_into_scores, job, lanes, memory, first, count)
        if job.shared.fields:
            add_panels(job, memory, first, count, sums, ahead)
        for block in range(job.blocks.number):
            fields = advance(integers_at(job.blocks.table), block * BLOCK_FIELDS)
            own = ahead + (job.blocks.reads + block) * job.blocks.by_block
            if (
                block < job.blocks.columns and not job.blocks.by_block
            ):  # each is an array of its own
                parts = integers_at(job.data.parts)
                own += parts[block * PART_FIELDS + ADDRESS] - parts[ADDRESS]
            add_block(memory, fields, count, sums, own, job.blocks.by_row)
        ahead += job.blocks.by_tile
        if (
            first // TILE_ROWS + 1
        ) % TILES_PER_SUM == 0 or TILES_PER_SUM * TILE_ROWS < rows <= first + count:
            # A second level keeps every sequential sum short.
            earlier = advance(memory, job.scratch.running)
            last = first + count == rows
            for index in range(job.scratch.sums_size):
                total = (
                    sums[index] + earlier[index]
                    if first >= TILES_PER_SUM * TILE_ROWS
                    else sums[index]
                )
                earlier[index] = total
                sums[index] = total if last else total * 0.0
    if not job.data.counts_rows:  # every root weight is 0 or 1, so the first sum counts the rows
        row_counts[USABLE] = sums[0]
        for lane in range(LANES):
            floats_at(advance(row_counts, PRESENT))[lane] = lanes[LENGTH + lane]
    return 0
