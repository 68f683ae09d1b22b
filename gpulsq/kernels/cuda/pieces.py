"""Long problems are summed in pieces, which a tree adds: no atomics, so always the same bits."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .kernel import Kernel
from .reading import DeviceLayout, Unit
from .trace import Exact, Program, parts_of, smaller, split


class Pieces(NamedTuple):
    """Each unit has `count` pieces. A piece is summed in some `passes` of `rows` rows each."""

    count: Any
    passes: Any
    rows: Any
    out: Any  # (units, count, packed sums), with a last axis for (high, low) if `extended`
    extended: bool


class Piece:
    def __init__(self, program: Program, layout: DeviceLayout, pieces: Pieces, item: Any) -> None:
        program.exact, self.program, self.pieces = pieces.extended, program, pieces
        # Neighbours take the same rows of neighbouring targets, which lie together in memory.
        self._number, index = split(item, layout.units)
        self.unit = Unit(program, layout, index)
        self._pass: Any = 0

    def passes(self) -> Iterator[tuple[Any, Any]]:
        """Where each pass begins and ends among the unit's rows; it is empty past the last."""
        passes, rows = self.pieces.passes, self.pieces.rows
        for number in [0] if isinstance(passes, int) else self.program.loop(0, passes):
            self._pass, begin = number, (self._number * passes + number) * rows
            yield begin, smaller(begin + rows, self.unit.length)

    def store(self, size: int, entry: Any, value: Any) -> None:
        """Add this pass's share to one of the piece's `size` packed sums."""
        out, extended = self.pieces.out, self.pieces.extended
        at = (self.unit.index * self.pieces.count + self._number) * size + entry
        if not isinstance(self._pass, int):
            value = self.program.accumulator(value)
            with self.program.when(self._pass > 0):
                value += read(out, at, extended)
        write(out, at, value, extended)


def read(array: Any, index: Any, extended: bool) -> Any:
    return Exact(array[2 * index], array[2 * index + 1]) if extended else array[index]


def write(array: Any, index: Any, value: Any, extended: bool) -> None:
    if extended:
        array[2 * index], array[2 * index + 1] = parts_of(value, exact=True)
    else:
        array[index] = value


@Kernel
def add_pieces(
    program: Program,
    extended: bool,
    sums: Any,
    count: Any,
    fan_in: Any,
    size: Any,
    out: Any,
    values: Any,
) -> None:
    """Add each `fan_in` of the `count` pieces of a unit; a thread for each of the `values`.

    The running sum is in double-double, so that its length adds no error.
    """
    program.exact = True
    program.leave_if(program.index >= values)
    row, entry = split(program.index, size)
    unit, group = split(row, split(count + fan_in - 1, fan_in)[0])
    total = program.accumulator(0.0)
    for piece in program.loop(group * fan_in, smaller(group * fan_in + fan_in, count)):
        total += read(sums, (unit * count + piece) * size + entry, extended)
    write(out, program.index, total, extended)
