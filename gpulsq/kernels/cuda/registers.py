"""Kernels for narrow models, in which each thread keeps a whole Gram matrix in its registers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.solution import Solution
from ..scalar import Shape
from .kernel import Kernel
from .pieces import Piece, Pieces
from .reading import Shifts, Source, Unit
from .shift import sample_rows, sampled_shifts
from .solve import Place, Terms, packed_size, solve_in_registers
from .trace import Program, across_lanes, smaller, split, where

LOADS_IN_FLIGHT = 16  # of one thread, to hide the latency of memory


class Runs(NamedTuple):
    """What `Windows` adds to its runs."""

    window: Any
    longest: Any
    head: Any
    carry: Any


@Kernel
def fit_in_registers(
    program: Program, shape: Shape, lanes: int, source: Source, terms: Terms, out: Solution
) -> None:
    """Shift, sum and solve, with `lanes` threads for each unit."""
    index, lane = split(program.index, lanes)
    if lanes == 1:
        program.leave_if(index >= source.units)
    # Spare threads repeat the last unit, because the whole warp must take part in a shuffle.
    unit = Unit(program, source, smaller(index, source.units - 1))
    sample = max(sample_rows(shape.degree, source.masked), lanes)
    shifts = sampled_shifts(unit, shape, sample, list(range(shape.features)), lane, lanes)
    sums = _sum_rows(unit, shape, shifts, lane, unit.length, lanes)
    place = Place(index, unit.design, unit.target, lane, min(lanes, 4))  # 4 values fill a sector
    if lanes > 1:
        program.leave_if((index >= source.units) | (lane >= place.lanes))
    solve_in_registers(program, shape, terms, sums, shifts, out, place)


@Kernel
def sum_in_registers(
    program: Program, shape: Shape, lanes: int, source: Source, basis: Shifts, pieces: Pieces
) -> None:
    """`lanes` threads for each piece."""
    (item, lane), items = split(program.index, lanes), source.units * pieces.count
    piece = Piece(program, source, pieces, smaller(item, items - 1))
    shifts = piece.unit.shifts(basis, range(shape.features), shape.features)
    for begin, end in piece.runs():
        sums = _sum_rows(piece.unit, shape, shifts, begin + lane, end, lanes)
        with program.when((item < items) & (lane == 0)):
            for entry, value in enumerate(sums):
                piece.store(len(sums), entry, value)


@Kernel
def fit_windows(
    program: Program,
    shape: Shape,
    source: Source,
    basis: Shifts,
    runs: Runs,
    terms: Terms,
    out: Solution,
) -> None:
    """A thread for each window adds its head and its prefix, one run in all, to the carry."""
    index, offset = split(program.index, runs.longest)
    program.leave_if(index >= source.units)
    unit = Unit(program, source, index)
    program.leave_if(offset >= unit.length)
    shifts = unit.shifts(basis, range(shape.features), shape.features)
    behind = runs.head[unit.set] - (offset + 1)
    behind = where(behind > 0, behind, 0)
    first = offset + 1 - runs.window

    def position(count: Any) -> Any:
        return where(count < behind, first + count, count - behind)

    sums = _sum_rows(unit, shape, shifts, 0, behind + offset + 1, 1, position)
    if runs.carry is not None:
        base = index * packed_size(shape.size)
        sums = [value + runs.carry[base + entry] for entry, value in enumerate(sums)]
    output = unit.row_at(offset) * source.per_set + unit.own_target
    solve_in_registers(program, shape, terms, sums, shifts, out, Place(output, output))


def _sum_rows(
    unit: Unit,
    shape: Shape,
    shifts: Shifts,
    begin: Any,
    end: Any,
    lanes: int,
    position: Callable[[Any], Any] = lambda offset: offset,
) -> list[Any]:
    """The packed sums of a group of lanes, each of which takes every `lanes`-th row."""
    program, masked = unit.program, unit.source.masked
    pairs = [(i, j) for i in range(shape.size + 1) for j in range(i + 1)]
    products = [program.accumulator(0.0) for _ in pairs]
    tally = [program.variable(0.0) for _ in range(3 * masked)]
    offset = program.variable(begin)

    def add_rows(count: int) -> None:
        for first in program.loop(offset, end - (count - 1) * lanes, count * lanes):
            offsets = [position(first + ahead * lanes) for ahead in range(count)]
            for row in [unit.load(at, range(shape.features)) for at in offsets]:
                columns, counts = unit.columns(shape, row, shifts)
                for total, (i, j) in zip(products, pairs, strict=True):
                    total += columns[j] * columns[i]
                for total, value in zip(tally, counts, strict=False):
                    total.set(total + value)
            offset.set(first + count * lanes)

    at_once = min(4, LOADS_IN_FLIGHT // (shape.size + 1))
    if at_once > 1 and not program.exact:
        add_rows(at_once)
    add_rows(1)
    for total in products:
        total.accumulates = False  # or the solve would change them where they are aliased
    sums = [across_lanes(total, lanes) for total in products + tally]
    return sums if masked else [*sums, sums[0], sums[0], 0.0]
