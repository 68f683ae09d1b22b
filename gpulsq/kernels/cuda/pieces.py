"""Long problems are summed in pieces, which a tree adds: no atomics, so always the same bits."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .kernel import Kernel
from .reading import Source, Unit
from .trace import Exact, Program, parts_of, smaller, split


class Pieces(NamedTuple):
    """Each unit has `count` pieces. A piece is some `runs` of `rows` rows, summed run by run."""

    count: Any
    runs: Any
    rows: Any
    out: Any  # (units, count, packed sums), with a last axis for (high, low) if `extended`
    extended: bool


class Piece:
    def __init__(self, program: Program, source: Source, pieces: Pieces, item: Any) -> None:
        program.exact, self.program, self.pieces = pieces.extended, program, pieces
        # Neighbours take the same rows of neighbouring targets, which lie together in memory.
        self._number, index = split(item, source.units)
        self.unit = Unit(program, source, index)
        self._run: Any = 0

    def runs(self) -> Iterator[tuple[Any, Any]]:
        """Where each run begins and ends among the unit's rows; it is empty past the last."""
        runs, rows = self.pieces.runs, self.pieces.rows
        for run in [0] if isinstance(runs, int) else self.program.loop(0, runs):
            self._run, begin = run, (self._number * runs + run) * rows
            yield begin, smaller(begin + rows, self.unit.length)

    def store(self, size: int, entry: Any, value: Any) -> None:
        """Add this run's share to one of the piece's `size` packed sums."""
        out, extended = self.pieces.out, self.pieces.extended
        at = (self.unit.index * self.pieces.count + self._number) * size + entry
        if not isinstance(self._run, int):
            value = self.program.accumulator(value)
            with self.program.when(self._run > 0):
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
