"""The sums of targets that share a design, from its products; see kernels/shared_design.py."""

from typing import Any

from numba.extending import intrinsic

from ...numerics.packed import row_start
from ..shared_design import BEGIN, BY_TARGET, END, PANEL_FIELDS, PANEL_WIDTH, PLACES
from .job import TILE_ROWS, TILE_STRIDE
from .lanes import FLOATS, LANES, Vector, fused, multiply_add, vector_of
from .memory import INT64, advance, emit_prefetch, integers_at, load
from .numba_api import cgutils, compiled, types

PARTS = PANEL_WIDTH // LANES


@compiled
def add_panels(job: Any, memory: Any, first: int, count: int, sums: Any, ahead: int) -> None:
    """For a tile that holds the root weights and the shifted targets of rows `first` onward."""
    shared, size = job.shared, job.spec.size
    targets = advance(memory, size * TILE_STRIDE)
    squares = others = sums[0] - sums[0]
    for row in range(count):
        root = memory[row]
        weighted = targets[row] * root
        squares, others = others, multiply_add(weighted, weighted, squares)  # two short chains
        memory[row], targets[row] = root * root, weighted * root
    sums[row_start(size + 1) - 1] += squares + others
    tile_start = advance(integers_at(shared.tile_start), first // TILE_ROWS)
    for panel in range(tile_start[0], tile_start[1]):
        fields = advance(integers_at(shared.fields), panel * PANEL_FIELDS)
        multipliers = targets if fields[BY_TARGET] else memory
        step = job.blocks.by_row if panel == tile_start[0] else 0
        add_panel(multipliers, fields, integers_at(shared.rows), shared.products, sums, ahead, step)


@intrinsic
def add_panel(
    context: Any,
    multipliers: Any,
    fields: Any,
    rows: Any,
    products: Any,
    sums: Any,
    ahead: Any,
    step: Any,
) -> Any:
    """Add a panel's products, times each row's multiplier, to `sums`. Row `r` prefetches
    `ahead + r * step`."""
    kind, whole = multipliers.dtype, types.int64

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        multipliers, fields, rows, products, sums, ahead, step = values
        if kind.extended:  # one rounded product would spoil it, so it never comes here
            return context.get_dummy_value()
        # The products fill the registers, and each lane's multiplier is broadcast: fewer loads.
        products = builder.inttoptr(products, FLOATS.as_pointer())
        multipliers = builder.bitcast(multipliers, FLOATS.element.as_pointer())
        totals = {
            (lane, part): cgutils.alloca_once_value(builder, FLOATS(None))
            for lane in range(LANES)
            for part in range(PARTS)
        }
        begin, end = (load(builder, fields, INT64(field)) for field in (BEGIN, END))
        with cgutils.for_range(builder, end, start=begin) as loop:
            row = load(builder, rows, loop.index)
            emit_prefetch(builder, builder.add(ahead, builder.mul(row, step)))
            by_lane = builder.gep(multipliers, [builder.mul(row, INT64(LANES))])
            parts = builder.gep(products, [builder.mul(loop.index, INT64(PARTS))])
            for (lane, part), total in totals.items():
                product = Vector(builder, builder.load(builder.gep(parts, [INT64(part)]), align=8))
                multiplier = vector_of(builder, [load(builder, by_lane, INT64(lane))] * LANES)
                old = Vector(builder, builder.load(total))
                builder.store(fused(product, Vector(builder, multiplier), old).value, total)
        for index in range(PANEL_WIDTH):
            part, entry = divmod(index, LANES)
            by_lane = (builder.load(totals[lane, part]) for lane in range(LANES))
            new = vector_of(
                builder, [builder.extract_element(own, INT64(entry)) for own in by_lane]
            )
            place = builder.gep(sums, [load(builder, fields, INT64(PLACES + index))])
            builder.store(builder.fadd(builder.load(place), new), place)
        return context.get_dummy_value()

    return types.none(multipliers, fields, rows, whole, sums, whole, whole), emit
