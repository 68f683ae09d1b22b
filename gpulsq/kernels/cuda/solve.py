"""Solve a unit from its packed sums and store the answer: in registers, or by a team of threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...numerics.double_double import rounded
from ...numerics.packed import row_start
from ...numerics.scalar import Function
from ...solution.records import Solution
from ...summary.gram import packed_size
from ...summary.weights import ROW_COUNTS
from ..scalar.solve import Answer, solve_problem
from ..scalar.spec import (
    DEPENDENT,
    INTERNAL,
    INVERSE,
    RAW,
    UNIT_ERRORS,
    KernelSpec,
    SolveOptions,
    work_size,
)
from ..scalar.terms import find_unit_errors
from .kernel import Kernel
from .pieces import read
from .reading import Shifts
from .team import Team, TeamArray
from .trace import WARP, ArrayFrom, Program, integer, smaller, split, traced, where

# A larger problem outgrows 48 KiB of shared memory: in float64, and in double-double.
MAX_SHARED_SIZE, MAX_EXTENDED_SIZE = 65, 49


class Place(NamedTuple):
    """Where an answer goes. If several `lanes` hold it, they store neighbouring values at once."""

    unit: Any
    design: Any
    target: Any = 0
    lane: Any = 0
    lanes: int = 1


class Rules(NamedTuple):
    options: SolveOptions
    last_digits_rows: Any  # problems with up to so many rows owe 13 digits; None if none does


def room_for(size: int) -> int:
    """The size that `solve_in_teams` is compiled for, so that few sizes need their own kernel."""
    return -(-(size - 1) // 8) * 8 + 1


def lanes_for(room: int) -> int:
    """A narrow problem has too few independent steps for a whole warp."""
    return 8 if room <= 17 else WARP


def solve_in_registers(
    program: Program,
    spec: KernelSpec,
    rules: Rules,
    sums: list[Any],
    shifts: Shifts,
    out: Solution,
    place: Place,
) -> tuple[Answer, list[Any]]:
    """Returns the answer that it has stored, and the `work` array."""
    work = [0.0] * work_size(spec.size)
    answer = _solve(traced, spec, rules, sums, None, shifts, work)
    _store(program, spec, out, place, sums, work, answer)
    with program.when(place.target == 0):
        _copy(program, place, out.designs.shift, place.design, shifts.x, 0, spec.features)
    with program.when(place.lane == 0):
        out.targets.y_shift[place.unit] = shifts.y
    return answer, work


@Kernel
def solve_in_teams(
    program: Program,
    room: int,
    spec: KernelSpec,
    rules: Rules,
    packed: Any,
    units: Any,
    width: Any,
    spilled: Any,
    out: Solution,
) -> None:
    """A team for each unit, with `out`'s shifts. The size is known only at run time.

    A problem too large for shared memory is solved in `packed` itself, with its work in `spilled`.
    """
    program.exact = spec.extended
    team = Team(program, lanes_for(room))
    index = split(program.index, team.lanes)[0]
    unit = smaller(index, units - 1)  # spare teams repeat the last unit, to meet every barrier
    place, count = Place(unit, *split(unit, width), team.lane, team.lanes), packed_size(spec.size)
    untouched = _Sums(packed, unit * count, spec.extended)
    if spilled is None:
        sums, work = (TeamArray.shared(team, size(room)) for size in (packed_size, work_size))
        for entry in team.independent(0, count):
            sums[entry] = untouched[entry]
    else:
        sums = TeamArray(team, [packed], unit * count)
        work = TeamArray(team, [spilled], unit * work_size(room))
    shifts = Shifts(
        ArrayFrom(out.designs.shift, place.design * spec.features), out.targets.y_shift[unit]
    )
    answer = _solve(team.traced, spec, rules, sums, untouched, shifts, work)
    program.leave_if(index >= units)
    _store(program, spec, out, place, sums, work, answer)


class _Sums:
    """A unit's packed sums, where they lie."""

    def __init__(self, array: Any, start: Any, extended: bool) -> None:
        self.array, self.start, self.extended = array, start, extended

    def __getitem__(self, index: Any) -> Any:
        return read(self.array, self.start + index, self.extended)


def _row_counts(spec: KernelSpec, sums: Any) -> list[Any]:
    return [rounded(sums[row_start(spec.size + 1) + entry]) for entry in range(ROW_COUNTS)]


def _solve(
    on_device: Callable[[Function], Function],
    spec: KernelSpec,
    rules: Rules,
    sums: Any,
    untouched: Any,
    shifts: Shifts,
    work: Any,
) -> Answer:
    usable, present, _ = _row_counts(spec, sums)
    answer = on_device(solve_problem)(
        spec, rules.options, sums, untouched, shifts.x, shifts.y, usable, present,
        rules.last_digits_rows, work,
    )  # fmt: skip
    if not spec.penalised:  # the Cholesky factor in `sums` is no longer needed
        on_device(find_unit_errors)(spec, sums, work)
    return answer


def _store(
    program: Program,
    spec: KernelSpec,
    out: Solution,
    place: Place,
    sums: Any,
    work: Any,
    answer: Answer,
) -> None:
    (designs, targets), size, design, unit = out, spec.size, place.design, place.unit
    nobs, _, log_weight = _row_counts(spec, sums)
    with program.when(place.target == 0):
        _copy(program, place, designs.factor, design, work, INVERSE * size, row_start(size))
        _fill(program, place, designs.exponent, spec.features, 0)
        _copy(program, place, designs.dependent, design, work, DEPENDENT * size, size)
        if spec.penalised:
            _fill(program, place, designs.unit_error, size, 0.0)
        else:
            _copy(program, place, designs.unit_error, design, work, UNIT_ERRORS * size, size)
        with program.when(place.lane == 0):
            designs.nobs[design], designs.log_weight[design] = nobs, log_weight
            designs.has_constant[design] = answer.has_constant
    _copy(program, place, targets.params, unit, work, RAW * size, size)
    _copy(program, place, targets.internal, unit, work, INTERNAL * size, size)
    with program.when(place.lane == 0):
        targets.residual[unit], targets.total[unit] = answer.residual, answer.total
        targets.status[unit] = integer(rounded(answer.status))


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
