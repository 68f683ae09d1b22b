"""One thread solves one unit from its packed sums, and stores the answer."""

from typing import Any, NamedTuple

from ...core.solution import Solution
from .. import scalar
from ..scalar import INTERNAL, INVERSE, RAW, Shape, row_start, work_size
from .kernel import Kernel
from .reading import Shifts
from .trace import BOOLEAN, REAL, WARP, Program, integer, split, traced, where

SHARED_VALUES = 48 * 1024 // 8

_solve_design, _solve_target = traced(scalar.solve_design), traced(scalar.solve_target)


class Terms(NamedTuple):
    """The rest of a `Task`."""

    rounding: Any
    ridge: Any
    min_rows: Any
    error: Any


def packed_size(size: Any) -> Any:
    """The sums of one unit: the triangle of its terms and target, and the tally."""
    return row_start(size + 1) + 3


class Place(NamedTuple):
    """Where an answer goes. If several `lanes` hold it, they store neighbouring values at once."""

    unit: Any
    design: Any
    target: Any = 0
    lane: Any = 0
    lanes: int = 1


def solve_in_registers(
    program: Program,
    shape: Shape,
    terms: Terms,
    sums: list[Any],
    shifts: Shifts,
    out: Solution,
    place: Place,
) -> None:
    work = [0.0] * work_size(shape.size)
    design = _solve_design(shape, sums, shifts.x, terms.rounding, terms.ridge, terms.error, work)
    with program.when(place.target == 0):
        _copy(program, place, out.designs.shift, place.design, shifts.x, 0, shape.features)
        _store_design(program, shape, out, place, work, sums[-3:], design[2])
    outcome = _solve_target(*_target_arguments(shape, terms, sums, design, shifts.y, work))
    _store_target(program, shape, out, place, work, outcome)
    with program.when(place.lane == 0):
        out.targets.level[place.unit] = shifts.y


def room_for(size: int) -> int:
    """The size that `solve_sums` is compiled for, so that few sizes need a kernel of their own."""
    return -(-(size - 1) // 8) * 8 + 1


def _shared_lengths(size: int) -> tuple[int, int, int]:
    """A unit's room for its sums, work and shifts; odd, so that threads use different banks."""
    return packed_size(size) | 1, work_size(size) | 1, size | 1


def units_per_block(size: int) -> int:
    return min(WARP, SHARED_VALUES // sum(_shared_lengths(size)))


@Kernel
def solve_sums(
    program: Program,
    room: int,
    shape: Shape,
    terms: Terms,
    packed: Any,
    units: Any,
    width: Any,
    out: Solution,
) -> None:
    """For any size, with `out`'s shifts. Local arrays this large would reserve gigabytes."""
    threads, lengths = units_per_block(room), _shared_lengths(room)
    sums, work, shift = (program.shared(threads, n).row(program.thread) for n in lengths)
    unit = program.index
    program.leave_if(unit >= units)
    place, count = Place(unit, *split(unit, width)), packed_size(shape.size)
    for index in program.loop(0, count):
        sums[index] = packed[unit * count + index]
    for feature in program.loop(0, shape.features):
        shift[feature] = out.designs.shift[place.design * shape.features + feature]

    arguments = (shape, sums, shift, terms.rounding, terms.ridge, terms.error, work)
    design = program.call(scalar.solve_design, [BOOLEAN, REAL, BOOLEAN, REAL], *arguments)
    tally = [sums[count - back] for back in (3, 2, 1)]
    with program.when(place.target == 0):
        _store_design(program, shape, out, place, work, tally, design[2])
    level = out.targets.level[unit]
    outcome = program.call(
        scalar.solve_target, [REAL] * 3, *_target_arguments(shape, terms, sums, design, level, work)
    )
    _store_target(program, shape, out, place, work, outcome)


def _target_arguments(
    shape: Shape, terms: Terms, sums: Any, design: Any, level: Any, work: Any
) -> tuple[Any, ...]:
    tally = row_start(shape.size + 1)
    return (
        *(shape, sums, row_start(shape.size), design, level, sums[tally], sums[tally + 1]),
        *(terms.min_rows, terms.ridge, terms.error, work),
    )


def _store_design(
    program: Program,
    shape: Shape,
    out: Solution,
    place: Place,
    work: Any,
    tally: list[Any],
    has_constant: Any,
) -> None:
    designs, at, size = out.designs, place.design, shape.size
    _copy(program, place, designs.factor, at, work, INVERSE * size, row_start(size))
    with program.when(place.lane == 0):
        designs.nobs[at], designs.log_weight[at] = tally[0], tally[2]
        designs.has_constant[at] = has_constant


def _store_target(
    program: Program, shape: Shape, out: Solution, place: Place, work: Any, outcome: Any
) -> None:
    targets, at, size = out.targets, place.unit, shape.size
    _copy(program, place, targets.params, at, work, RAW * size, size)
    _copy(program, place, targets.internal, at, work, INTERNAL * size, size)
    with program.when(place.lane == 0):
        status, targets.residual[at], targets.total[at] = outcome
        targets.status[at] = integer(status)


def _copy(
    program: Program, place: Place, out: Any, row: Any, values: Any, first: Any, count: Any
) -> None:
    """Fill a row of `out` from `values`, which are a list of registers or a shared array."""
    base = row * count + place.lane
    if not isinstance(values, list):
        for at in program.loop(0, count):
            out[base + at] = values[first + at]
        return
    for index in range(0, count, place.lanes):
        value, *others = values[first + index : first + min(index + place.lanes, count)]
        for lane, other in enumerate(others, 1):
            value = where(place.lane == lane, other, value)
        with program.when(index + place.lanes <= count or place.lane < count - index):
            out[base + index] = value
