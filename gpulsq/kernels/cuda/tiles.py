"""Kernels for wider models, in which threads share a Gram matrix between them."""

from typing import Any

from ..scalar import Shape, row_start
from .grams import PANEL, MatrixGram, ScalarGram, triangle_position
from .kernel import Kernel
from .pieces import Piece, Pieces, Total
from .reading import Shifts, Source, parts_of
from .solve import packed_size
from .trace import WARP, Exact, Program, across_lanes, ballot, smaller, split, where

EVERY_FOURTH_LANE = 0x11111111


def panel_pairs(features: Any) -> Any:
    return row_start(split(features + (PANEL - 1), PANEL)[0])


@Kernel
def sum_by_matrix(
    program: Program, features: Any, source: Source, basis: Shifts, pieces: Pieces
) -> None:
    """A warp for each piece, at degree 1: loads feed the matrix instruction directly.

    The constant and the target stay outside the tiles, so that 32 features need only four. Unless
    `features` is fixed, there is a warp for each pair of panels too, and no warp sees a whole row.
    """
    item, panels = split(program.index, WARP)[0], None
    if not isinstance(features, int):
        assert not source.drop
        item, pair = split(item, panel_pairs(features))
        panels = triangle_position(pair)
    program.leave_if(item >= source.units * pieces.count)
    piece, gram = Piece(program, source, pieces, item), MatrixGram(program, features, panels)
    unit, tiles = piece.unit, gram.tiles
    shifts = unit.shifts(basis, gram.columns, features)
    with_constant, with_target = ([Total(program) for _ in range(tiles + 1)] for _ in range(2))
    mass, tally = Total(program), [Total(program) for _ in range(3 * source.masked)]

    def in_any_lane(gap: Any) -> Any:
        return (ballot(gap) >> gram.row) & EVERY_FOURTH_LANE != 0

    def add(row: Any, inside: Any = True) -> None:
        root, values, counts = unit.weigh(row, shifts, inside, in_any_lane)
        values = [root * value for value in values]
        gram.add(values)
        mass.add(root * root)
        del values[tiles:-1]
        for value, by_constant, by_target in zip(values, with_constant, with_target, strict=True):
            by_constant.add(root * value)
            by_target.add(values[-1] * value)
        for total, count in zip(tally, counts, strict=False):
            total.add(count)

    steps, done = min(4, max(1, 8 // len(gram.columns))), program.variable(piece.begin)
    for first in program.loop(piece.begin, piece.end - (4 * steps - 1), 4 * steps):
        for row in [unit.load(first + gram.row + 4 * s, gram.columns) for s in range(steps)]:
            add(row)
        done.set(first + 4 * steps)
    for first in program.loop(done, piece.end, 4):
        inside = first + gram.row < piece.end
        add(unit.load(where(inside, first + gram.row, first), gram.columns), inside)

    size, target = packed_size(features + 1), row_start(features + 1)
    gram.store(piece, size, 1)
    if panels is not None:
        program.leave_if(panels[0] != panels[1])
    constants, targets, (whole, *counts) = (
        [across_lanes(total.value, 4) for total in totals]
        for totals in (with_constant, with_target, [mass, *tally])
    )
    program.leave_if(gram.row != 0)
    for tile in range(tiles):
        term = gram.columns[tile] + 1
        with program.when(gram.is_real(tile)):
            piece.store(size, row_start(term), constants[tile])
            piece.store(size, target + term, targets[tile])
    with program.when(gram.columns[0] + gram.column == 0):
        piece.store(size, 0, whole)
        piece.store(size, target, constants[-1])
        for entry, value in enumerate([targets[-1], *(counts or [whole, whole, 0.0])], -4):
            piece.store(size, size + entry, value)


@Kernel
def sum_by_tile(
    program: Program, shape: Shape, by_matrix: bool, source: Source, basis: Shifts, pieces: Pieces
) -> None:
    """A block for each piece: one warp builds the terms of 32 rows in shared memory, and all
    then multiply them. For polynomials, for double-double, and for cards with slow float64."""
    piece, thread = Piece(program, source, pieces, program.block), program.thread
    unit, count, features = piece.unit, shape.size + 1, range(shape.features)
    size = packed_size(shape.size)
    stride = WARP + (4 if by_matrix else 1)  # so that the reads below meet in no bank
    tiles = [program.shared(count * stride) for _ in range(1 + pieces.extended)]
    gram = MatrixGram(program, count) if by_matrix else ScalarGram(program, count)
    builds = by_matrix or thread < WARP
    tally = [Total(program, plain=True) for _ in range(3)]
    starts = [column * stride for column in gram.columns]

    def read(at: Any) -> Any:
        return Exact(*(tile[at] for tile in tiles)) if pieces.extended else tiles[0][at]

    for first in program.loop(piece.begin, piece.end, WARP):
        with program.when(builds):
            inside = first + thread < piece.end
            row = unit.load(where(inside, first + thread, first), features)
            # The shifts are read again each time, as a wide model's do not fit the registers.
            shifts = unit.shifts(basis, features, shape.features)
            columns, counts = unit.columns(shape, row, shifts, inside)
            for column, value in enumerate(columns):
                for tile, part in zip(tiles, parts_of(value, pieces.extended), strict=True):
                    tile[thread + column * stride] = part
            for total, value in zip(tally, counts, strict=True):
                total.add(value)
        program.barrier()
        for step in program.loop(0, smaller(piece.end - first, WARP), 4 if by_matrix else 1):
            at = step + gram.row
            gram.add([read(start + at) for start in starts])
        program.barrier()

    gram.store(piece, size)
    with program.when(builds):
        counts = [across_lanes(total.value, WARP) for total in tally]
        with program.when(thread == 0):
            for entry, value in enumerate(counts, size - 3):
                piece.store(size, entry, value)
