"""Ways for threads to share the sums of one Gram matrix.

Each names the `columns` that a thread needs, takes their values in its `row` of each step, and
stores its part of the packed triangle.
"""

from typing import Any

from ...numerics.packed import row_start
from .pieces import Piece
from .trace import WARP, Program, integer, smaller, split, sqrt

SUMS_PER_THREAD = 10


def triangle_position(entry: Any) -> tuple[Any, Any]:
    """The row and the column of an entry of a packed triangle."""
    row: Any = integer(sqrt(entry * 2.0 + 0.5) - 0.5)
    return row, entry - row_start(row)


class MatrixGram:
    """The triangle of `count` columns as a warp's 8 x 8 tiles, which the matrix instruction adds
    four rows to at a time."""

    def __init__(self, program: Program, count: int) -> None:
        self.program, self.count = program, count
        self.column, self.row = split(program.thread & WARP - 1, 4)
        self.firsts = list(range(0, count, 8))
        self.tiles = len(self.firsts)
        pairs = [(down, across) for down in range(self.tiles) for across in range(down + 1)]
        # Columns past the end repeat the last one, and are never stored.
        self.columns = [smaller(first + self.column, count - 1) for first in self.firsts]
        self.sums = {pair: (program.variable(0.0), program.variable(0.0)) for pair in pairs}

    def add(self, values: list[Any]) -> None:
        for (down, across), sums in self.sums.items():
            products = self.program.multiply_tiles(values[down], values[across], sums)
            for total, new in zip(sums, products, strict=True):
                total.set(new)

    def is_real(self, tile: int) -> Any:
        """Whether this lane's column of a tile exists."""
        first = self.firsts[tile]
        return first + 8 <= self.count or first + self.column < self.count

    def store(self, piece: Piece, size: Any, offset: int = 0) -> None:
        """As the rows and columns of the packed triangle from `offset` on."""
        for tile in range(self.tiles):
            i = self.firsts[tile] + self.column
            start = row_start(i + offset) + offset
            with self.program.when(self.is_real(tile)):
                for across in (across for down, across in self.sums if down == tile):
                    for half, total in enumerate(self.sums[tile, across]):
                        j = 2 * self.row + (self.firsts[across] + half)
                        with self.program.when(across < tile or j <= i):
                            piece.store(size, start + j, total)


class ScalarGram:
    """Each thread of a block sums a few entries, a row at a time. `columns` are their pairs."""

    row = 0

    def __init__(self, program: Program, count: int) -> None:
        self.program, self.count = program, row_start(count)
        firsts = range(0, self.count, self.threads(count))
        self.entries = [program.thread + first for first in firsts]
        self.sums = [program.accumulator(0.0) for _ in firsts]
        positions = (triangle_position(smaller(at, self.count - 1)) for at in self.entries)
        self.columns = [column for position in positions for column in position]

    @staticmethod
    def threads(count: int) -> int:
        return WARP * -(-row_start(count) // (WARP * SUMS_PER_THREAD))

    def add(self, values: list[Any]) -> None:
        for total, left, right in zip(self.sums, values[::2], values[1::2], strict=True):
            total += left * right

    def store(self, piece: Piece, size: int) -> None:
        for entry, total in zip(self.entries, self.sums, strict=True):
            with self.program.when(entry is not self.entries[-1] or entry < self.count):
                piece.store(size, entry, total)
