"""Long problems are summed in pieces, which a tree adds: no atomics, so always the same bits."""

from typing import Any, NamedTuple

from .kernel import Kernel
from .reading import Source, Unit, parts_of
from .trace import Exact, Program, smaller, split

FAN_IN = 32


class Pieces(NamedTuple):
    """`count` pieces of `rows` rows of each unit, from piece `first` on."""

    first: Any
    count: Any
    rows: Any
    out: Any  # (units, count, packed sums), with a last axis for (high, low) if `extended`
    extended: bool


class Piece:
    """Rows `begin` to `end` of a unit; none if the unit is shorter."""

    def __init__(self, program: Program, source: Source, pieces: Pieces, item: Any) -> None:
        program.exact, self.pieces = pieces.extended, pieces
        # Neighbours take the same rows of neighbouring targets, which lie together in memory.
        piece, index = split(item, source.units)
        self.unit = Unit(program, source, index)
        self.begin = (pieces.first + piece) * pieces.rows
        self.end = smaller(self.begin + pieces.rows, self.unit.length)
        self._row = self.unit.index * pieces.count + piece

    def store(self, size: int, entry: Any, value: Any) -> None:
        """Set one of the piece's `size` packed sums."""
        write(self.pieces.out, self._row * size + entry, value, self.pieces.extended)


def write(array: Any, index: Any, value: Any, extended: bool) -> None:
    at = index * (1 + extended)
    for offset, part in enumerate(parts_of(value, extended)):
        array[at + offset] = part


class Total:
    """A running sum, in double-double if the program is exact."""

    def __init__(self, program: Program, plain: bool = False) -> None:
        exact = program.exact and not plain
        self.parts = [program.variable(0.0) for _ in range(1 + exact)]
        self.value: Any = Exact(*self.parts) if exact else self.parts[0]

    def add(self, value: Any) -> None:
        for part, new in zip(self.parts, parts_of(self.value + value, False), strict=True):
            part.set(new)


@Kernel
def add_pieces(
    program: Program, extended: bool, sums: Any, count: Any, size: Any, out: Any, values: Any
) -> None:
    """Add each `FAN_IN` of the `count` pieces of a unit; a thread for each of the `values`."""
    program.exact = extended
    program.leave_if(program.index >= values)
    row, entry = split(program.index, size)
    unit, group = split(row, split(count + (FAN_IN - 1), FAN_IN)[0])
    total = Total(program)
    for piece in program.loop(group * FAN_IN, smaller(group * FAN_IN + FAN_IN, count)):
        at = (unit * count + piece) * size + entry
        total.add(Exact(sums[2 * at], sums[2 * at + 1]) if extended else sums[at])
    write(out, program.index, total.value, extended)
