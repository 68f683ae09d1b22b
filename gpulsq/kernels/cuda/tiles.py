"""Kernels for wider models, in which threads share a Gram matrix between them."""

from typing import Any

from ..scalar import Shape, row_start
from .kernel import Kernel
from .pieces import Piece, Pieces, Total
from .reading import Shifts, Source, parts_of
from .solve import packed_size
from .trace import WARP, Exact, Program, across_lanes, ballot, integer, smaller, split, sqrt, where

SUMS_PER_THREAD = 10  # without the matrix instruction
EVERY_FOURTH_LANE = 0x11111111


class _MatrixGram:
    """The products of `count` columns, in 8 x 8 tiles that the matrix instruction adds to.

    In each step, a lane holds one value of row `row` from each of its `columns`.
    """

    def __init__(self, program: Program, count: int) -> None:
        self.program, self.count = program, count
        self.column, self.row = split(program.thread & WARP - 1, 4)
        tiles = -(-count // 8)
        # Columns past the end repeat the last one, and are never stored.
        self.columns = [smaller(8 * tile + self.column, count - 1) for tile in range(tiles)]
        self.sums = {
            (down, across): (program.variable(0.0), program.variable(0.0))
            for down in range(tiles)
            for across in range(down + 1)
        }

    def add(self, values: list[Any]) -> None:
        for (down, across), sums in self.sums.items():
            products = self.program.multiply_tiles(values[down], values[across], sums)
            for total, new in zip(sums, products, strict=True):
                total.set(new)

    def store(self, piece: Piece, size: int, first: int) -> None:
        """As the rows and columns of the packed triangle from `first` on."""
        for down in range(len(self.columns)):
            i = 8 * down + self.column
            start = row_start(i + first) + first + 2 * self.row
            with self.program.when(8 * down + 8 <= self.count or i < self.count):
                for across in range(down + 1):
                    for half, total in enumerate(self.sums[down, across]):
                        with self.program.when(across < down or 2 * self.row + half <= self.column):
                            piece.store(size, start + (8 * across + half), total)


@Kernel
def sum_by_matrix(
    program: Program, shape: Shape, source: Source, basis: Shifts, pieces: Pieces
) -> None:
    """A warp for each piece, at degree 1: loads feed the matrix instruction directly.

    The constant and the target stay outside the tiles, so that 32 features need only four.
    """
    item = split(program.index, WARP)[0]
    program.leave_if(item >= source.units * pieces.count)
    piece, gram = Piece(program, source, pieces, item), _MatrixGram(program, shape.features)
    unit, tiles = piece.unit, len(gram.columns)
    shifts = unit.shifts(basis, gram.columns, shape.features)
    with_constant, with_target = ([Total(program) for _ in range(tiles + 1)] for _ in range(2))
    mass, tally = Total(program), [Total(program) for _ in range(3 * source.masked)]

    def in_any_lane(gap: Any) -> Any:
        return (ballot(gap) >> gram.row) & EVERY_FOURTH_LANE != 0

    def add(row: Any, inside: Any = True) -> None:
        root, values, counts = unit.weigh(row, shifts, inside, in_any_lane)
        values = [root * value for value in values]
        gram.add(values)
        mass.add(root * root)
        for value, by_constant, by_target in zip(values, with_constant, with_target, strict=True):
            by_constant.add(root * value)
            by_target.add(values[-1] * value)
        for total, count in zip(tally, counts, strict=False):
            total.add(count)

    steps, done = (4 if tiles == 1 else 2 if tiles <= 4 else 1), program.variable(piece.begin)
    for first in program.loop(piece.begin, piece.end - (4 * steps - 1), 4 * steps):
        for row in [unit.load(first + gram.row + 4 * s, gram.columns) for s in range(steps)]:
            add(row)
        done.set(first + 4 * steps)
    for first in program.loop(done, piece.end, 4):
        inside = first + gram.row < piece.end
        add(unit.load(where(inside, first + gram.row, first), gram.columns), inside)

    size, target = packed_size(shape.size), row_start(shape.size)
    gram.store(piece, size, 1)
    constants, targets, (whole, *counts) = (
        [across_lanes(total.value, 4) for total in totals]
        for totals in (with_constant, with_target, [mass, *tally])
    )
    program.leave_if(gram.row != 0)
    for tile in range(tiles):
        term = 8 * tile + gram.column + 1
        with program.when(8 * tile + 8 <= shape.features or term < shape.size):
            piece.store(size, row_start(term), constants[tile])
            piece.store(size, target + term, targets[tile])
    with program.when(gram.column == 0):
        piece.store(size, 0, whole)
        piece.store(size, target, constants[-1])
        for entry, value in enumerate([targets[-1], *(counts or [whole, whole, 0.0])], size - 4):
            piece.store(size, entry, value)


def tile_threads(size: int) -> int:
    """The block of `sum_by_tile` without the matrix instruction."""
    return WARP * -(-row_start(size + 1) // (WARP * SUMS_PER_THREAD))


@Kernel
def sum_by_tile(
    program: Program, shape: Shape, by_matrix: bool, source: Source, basis: Shifts, pieces: Pieces
) -> None:
    """A block for each piece: one warp builds the terms of 32 rows in shared memory, and all
    then multiply them. For polynomials, for double-double, and for cards with slow float64."""
    piece, count, thread = (
        Piece(program, source, pieces, program.block),
        shape.size + 1,
        program.thread,
    )
    unit, size, features = piece.unit, packed_size(shape.size), range(shape.features)
    stride = WARP + (4 if by_matrix else 1)  # so that the reads below meet in no bank
    tiles = [program.shared(count * stride) for _ in range(1 + pieces.extended)]
    gram = _MatrixGram(program, count) if by_matrix else _ScalarGram(program, count)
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

    gram.store(piece, size, 0)
    with program.when(builds):
        counts = [across_lanes(total.value, WARP) for total in tally]
        with program.when(thread == 0):
            for entry, value in enumerate(counts, size - 3):
                piece.store(size, entry, value)


class _ScalarGram:
    """Like `_MatrixGram`, but each thread owns a few entries, and `columns` are their pairs."""

    row = 0

    def __init__(self, program: Program, count: int) -> None:
        self.program, self.count = program, row_start(count)
        firsts = range(0, self.count, tile_threads(count - 1))
        self.entries = [program.thread + first for first in firsts]
        self.sums = [Total(program) for _ in firsts]
        self.columns = []
        for entry in self.entries:
            entry = smaller(entry, self.count - 1)
            i = integer(sqrt(entry * 2.0 + 0.5) - 0.5)
            self.columns += [i, entry - row_start(i)]

    def add(self, values: list[Any]) -> None:
        for total, left, right in zip(self.sums, values[::2], values[1::2], strict=True):
            total.add(left * right)

    def store(self, piece: Piece, size: int, first: int) -> None:
        for entry, total in zip(self.entries, self.sums, strict=True):
            with self.program.when(entry is not self.entries[-1] or entry < self.count):
                piece.store(size, entry, total.value)
