"""Solve a unit from its packed sums and store the answer: in registers, or by a team of threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.numbers import rounded
from ...core.solution import REDO, Solution
from .. import scalar
from ..scalar import INTERNAL, INVERSE, RAW, UNIT_ERRORS, Shape, row_start, work_size
from .kernel import Kernel
from .pieces import read
from .reading import Shifts
from .team import Team, TeamArray
from .trace import WARP, Function, Program, integer, smaller, split, traced, where

MAX_EXTENDED_SIZE = 49  # a larger problem in double-double outgrows 48 KiB of shared memory


class Terms(NamedTuple):
    """The rest of a `Task`."""

    rounding: Any
    noise: Any
    ridge: Any
    min_rows: Any
    error: Any
    last_digits_rows: Any  # problems with up to so many rows owe 13 digits; None if none does


class Place(NamedTuple):
    """Where an answer goes. If several `lanes` hold it, they store neighbouring values at once."""

    unit: Any
    design: Any
    target: Any = 0
    lane: Any = 0
    lanes: int = 1


class Answer(NamedTuple):
    """What a solve finds beside the contents of its `work`."""

    status: Any
    residual: Any
    total: Any
    has_constant: Any
    nobs: Any
    log_weight: Any


def packed_size(size: Any) -> Any:
    """The sums of one unit: the triangle of its terms and target, and the tally."""
    return row_start(size + 1) + 3


def room_for(size: int) -> int:
    """The size that `solve_sums` is compiled for, so that few sizes need a kernel of their own."""
    return -(-(size - 1) // 8) * 8 + 1


def lanes_for(room: int) -> int:
    """A narrow problem has too few independent steps for a whole warp."""
    return 8 if room <= 17 else WARP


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
    answer = _solve(traced, shape, terms, sums, shifts, work)
    _store(program, shape, out, place, work, answer)
    with program.when(place.target == 0):
        _copy(program, place, out.designs.shift, place.design, shifts.x, 0, shape.features)
    with program.when(place.lane == 0):
        out.targets.level[place.unit] = shifts.y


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
    """A team for each unit, with `out`'s shifts. The size is known only at run time."""
    program.exact = shape.extended
    team = Team(program, lanes_for(room))
    sums, work = TeamArray(team, packed_size(room)), TeamArray(team, work_size(room))
    index = split(program.index, team.lanes)[0]
    unit = smaller(index, units - 1)  # spare teams repeat the last unit, to meet every barrier
    place, count = Place(unit, *split(unit, width), team.lane, team.lanes), packed_size(shape.size)
    for entry in team.independent(0, count):
        sums[entry] = read(packed, unit * count + entry, shape.extended)
    shift = _Row(out.designs.shift, place.design * shape.features)
    answer = _solve(team.traced, shape, terms, sums, Shifts(shift, out.targets.level[unit]), work)
    program.leave_if(index >= units)
    _store(program, shape, out, place, work, answer)


class _Row:
    def __init__(self, array: Any, start: Any) -> None:
        self.array, self.start = array, start

    def __getitem__(self, index: Any) -> Any:
        return self.array[self.start + index]


def _solve(
    on_device: Callable[[Function], Function],
    shape: Shape,
    terms: Terms,
    sums: Any,
    shifts: Shifts,
    work: Any,
) -> Answer:
    target, tally = row_start(shape.size), row_start(shape.size + 1)
    usable, present, log_weight = (rounded(sums[tally + entry]) for entry in range(3))
    design = on_device(scalar.solve_design)(
        shape, sums, shifts.x, terms.rounding, terms.noise, usable < present,
        terms.ridge, terms.error, work,
    )  # fmt: skip
    _, _, has_constant, _, kappa = design
    status, residual, total = on_device(scalar.solve_target)(
        shape, sums, target, design, shifts.y, usable, present,
        terms.min_rows, terms.ridge, terms.error, work,
    )  # fmt: skip
    if terms.last_digits_rows is not None:
        squares = sums[target + shape.size]
        keeps = on_device(scalar.keeps_last_digits)(
            shape, kappa, squares, residual, terms.error, work
        )
        status = where(keeps | (status != 0.0) | (usable > terms.last_digits_rows), status, REDO)
    if not shape.penalised:  # the Cholesky factor in `sums` is no longer needed
        on_device(scalar.find_unit_errors)(shape, sums, work)
    return Answer(integer(status), residual, total, has_constant, usable, log_weight)


def _store(
    program: Program, shape: Shape, out: Solution, place: Place, work: Any, answer: Answer
) -> None:
    (designs, targets), size, design, unit = out, shape.size, place.design, place.unit
    with program.when(place.target == 0):
        _copy(program, place, designs.factor, design, work, INVERSE * size, row_start(size))
        _fill(program, place, designs.exponent, shape.features, 0)
        _fill(program, place, designs.dependent, size, False)
        if shape.penalised:
            _fill(program, place, designs.unit_error, size, 0.0)
        else:
            _copy(program, place, designs.unit_error, design, work, UNIT_ERRORS * size, size)
        with program.when(place.lane == 0):
            designs.nobs[design], designs.log_weight[design] = answer.nobs, answer.log_weight
            designs.has_constant[design] = answer.has_constant
    _copy(program, place, targets.params, unit, work, RAW * size, size)
    _copy(program, place, targets.internal, unit, work, INTERNAL * size, size)
    with program.when(place.lane == 0):
        targets.residual[unit], targets.total[unit] = answer.residual, answer.total
        targets.status[unit] = answer.status


def _fill(program: Program, place: Place, out: Any, count: Any, value: Any) -> None:
    for at in program.loop(place.lane, count, place.lanes):
        out[place.design * count + at] = value


def _copy(
    program: Program, place: Place, out: Any, row: Any, values: Any, first: Any, count: Any
) -> None:
    """Fill a row of `out` from `values`, which are a list of registers or a team's array."""
    if not isinstance(values, list):
        for at in program.loop(place.lane, count, place.lanes):
            out[row * count + at] = values[first + at]
        return
    base = row * count + place.lane
    for index in range(0, count, place.lanes):
        value, *others = values[first + index : first + min(index + place.lanes, count)]
        for lane, other in enumerate(others, 1):
            value = where(place.lane == lane, other, value)
        with program.when(index + place.lanes <= count or place.lane < count - index):
            out[base + index] = value
