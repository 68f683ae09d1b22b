"""The inner products of a tile's columns, in blocks that fill the vector registers."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba.extending import intrinsic

from ...numerics.packed import row_start
from ...summary.gram import packed_size
from .job import TILE_STRIDE
from .lanes import fused, unwrap, wrap
from .memory import INT64, cases, emit_prefetch, load
from .numba_api import cgutils, types


def _pairs(left: range, right: range) -> list[tuple[int, int]]:
    return [(i, j) for i in left for j in right if left != right or j <= i]


# Which products of its up to seven columns a block sums. Columns 0 to 3 are the left ones.
FOUR = range(4)
TRIANGLE, BY_THREE, BY_TWO, BY_TWO_AND_CORNER = range(4)
SHAPES = (
    _pairs(FOUR, FOUR),
    _pairs(FOUR, range(4, 7)),
    _pairs(FOUR, range(4, 6)),
    _pairs(FOUR, range(4, 6)) + _pairs(range(4, 6), range(4, 6)),
)

# A block is its shape, the offsets of its columns in the tile, and its places in the sums.
COLUMNS, PLACES, BLOCK_FIELDS = 1, 8, 20


@lru_cache(maxsize=64)
def blocks_of(size: int, targets: int) -> np.ndarray:
    """Blocks that cover the packed sums once. What nobody needs goes to a spare place."""
    columns, gram = size + targets, row_start(size)
    spare = packed_size(size, targets)
    blocks, covered = [], set()

    def place(i: int, j: int) -> int:
        if not 0 <= j <= i or size <= j < i or (i, j) in covered:
            return spare
        covered.add((i, j))
        return row_start(i) + j if i < size else gram + (i - size) * (size + 1) + min(j, size)

    def add(shape: int, chosen: list[int]) -> None:
        places = [place(chosen[i], chosen[j]) for i, j in SHAPES[shape]]
        offsets = [max(column, 0) * TILE_STRIDE for column in chosen]
        blocks.append([shape, *(offsets + [0] * 7)[:7], *(places + [0] * 12)[:12]])

    # Groups of four columns, from the last. One or two left over are a corner of the next group.
    corner = columns % 4 if columns > 4 and columns % 4 < 3 else 0
    for top in range(columns - 4, corner - 4, -4):
        left, done = list(range(top, top + 4)), 0
        add(TRIANGLE, left)
        if corner and top == corner:
            add(BY_TWO_AND_CORNER, [*left, corner - 2, corner - 1])
            continue
        while (rest := min(top, size) - done) > 0:
            width = 2 if rest in (1, 2, 4) else 3
            add(BY_TWO if width == 2 else BY_THREE, left + list(range(done, done + width)))
            done += width
    return np.array(blocks)


@intrinsic
def add_block(
    context: Any, tile: Any, block: Any, count: Any, sums: Any, ahead: Any, step: Any
) -> Any:
    """Add a block's products over `count` rows to `sums`.

    Meanwhile memory is idle, so each row prefetches `step` bytes further on from `ahead`.
    """
    kind = tile.dtype

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile, block, count, sums, ahead, step = values
        zero = context.get_value_type(kind)(None)

        def pointer(base: Any, field: int) -> Any:
            return builder.gep(base, [load(builder, block, INT64(field))])

        def sum_pairs(pairs: list[tuple[int, int]]) -> None:
            columns = [
                pointer(tile, COLUMNS + column) for column in range(max(map(max, pairs)) + 1)
            ]
            totals = [cgutils.alloca_once_value(builder, zero) for _ in pairs]
            with cgutils.for_range(builder, count) as loop:
                emit_prefetch(builder, builder.add(ahead, builder.mul(loop.index, step)))
                row: dict[int, Any] = {}
                for (i, j), total in zip(pairs, totals, strict=True):
                    for column in {i, j} - row.keys():  # as late as possible, to spare registers
                        row[column] = unwrap(builder, load(builder, columns[column], loop.index))
                    value = fused(row[i], row[j], unwrap(builder, builder.load(total)))
                    builder.store(wrap(builder, kind, value), total)
            for index, total in enumerate(totals):
                place = pointer(sums, PLACES + index)
                old, new = (unwrap(builder, builder.load(at)) for at in (place, total))
                builder.store(wrap(builder, kind, old + new), place)

        for shape in cases(builder, load(builder, block, INT64(0)), len(SHAPES)):
            sum_pairs(SHAPES[shape])
        return context.get_dummy_value()

    return types.none(tile, block, types.int64, sums, types.int64, types.int64), emit
