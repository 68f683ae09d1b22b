"""Solve a unit from its packed sums and store the answer: in registers, or by a team of threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...numerics.double_double import rounded
from ...numerics.packed import row_start
from ...numerics.scalar import Function
from ...solution.records import REDO, Solution
from ...summary.gram import packed_size
from ...summary.weights import ROW_COUNTS
from ..scalar.sensitivity import keeps_last_digits
from ..scalar.solve import solve_design, solve_target
from ..scalar.spec import INTERNAL, INVERSE, RAW, UNIT_ERRORS, KernelSpec, work_size
from ..scalar.terms import find_unit_errors
from .kernel import Kernel
from .pieces import read
from .reading import Shifts
from .team import Team, TeamArray
from .trace import WARP, Program, integer, smaller, split, traced, where

MAX_EXTENDED_SIZE = 49  # a larger problem in double-double outgrows 48 KiB of shared memory


class SolveOptions(NamedTuple):
    """The rest of a `Task`."""

    rounding: Any
    noise: Any
    whole_rows: Any  # the noise floor applies to a design with fewer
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


def room_for(size: int) -> int:
    """The size that `solve_in_teams` is compiled for, so that few sizes need their own kernel."""
    return -(-(size - 1) // 8) * 8 + 1


def lanes_for(room: int) -> int:
    """A narrow problem has too few independent steps for a whole warp."""
    return 8 if room <= 17 else WARP


def solve_in_registers(
    program: Program,
    spec: KernelSpec,
    options: SolveOptions,
    sums: list[Any],
    shifts: Shifts,
    out: Solution,
    place: Place,
) -> None:
    work = [0.0] * work_size(spec.size)
    answer = _solve(traced, spec, options, sums, shifts, work)
    _store(program, spec, out, place, work, answer)
    with program.when(place.target == 0):
        _copy(program, place, out.designs.shift, place.design, shifts.x, 0, spec.features)
    with program.when(place.lane == 0):
        out.targets.y_shift[place.unit] = shifts.y


@Kernel
def solve_in_teams(
    program: Program,
    room: int,
    spec: KernelSpec,
    options: SolveOptions,
    packed: Any,
    units: Any,
    width: Any,
    out: Solution,
) -> None:
    """A team for each unit, with `out`'s shifts. The size is known only at run time."""
    program.exact = spec.extended
    team = Team(program, lanes_for(room))
    sums, work = TeamArray(team, packed_size(room)), TeamArray(team, work_size(room))
    index = split(program.index, team.lanes)[0]
    unit = smaller(index, units - 1)  # spare teams repeat the last unit, to meet every barrier
    place, count = Place(unit, *split(unit, width), team.lane, team.lanes), packed_size(spec.size)
    for entry in team.independent(0, count):
        sums[entry] = read(packed, unit * count + entry, spec.extended)
    shift = _Row(out.designs.shift, place.design * spec.features)
    answer = _solve(
        team.traced, spec, options, sums, Shifts(shift, out.targets.y_shift[unit]), work
    )
    program.leave_if(index >= units)
    _store(program, spec, out, place, work, answer)


class _Row:
    def __init__(self, array: Any, start: Any) -> None:
        self.array, self.start = array, start

    def __getitem__(self, index: Any) -> Any:
        return self.array[self.start + index]


def _solve(
    on_device: Callable[[Function], Function],
    spec: KernelSpec,
    options: SolveOptions,
    sums: Any,
    shifts: Shifts,
    work: Any,
) -> Answer:
    target, row_counts = row_start(spec.size), row_start(spec.size + 1)
    usable, present, log_weight = (rounded(sums[row_counts + entry]) for entry in range(ROW_COUNTS))
    design = on_device(solve_design)(
        spec, sums, shifts.x, options.rounding, options.noise, usable < options.whole_rows,
        options.ridge, options.error, work,
    )  # fmt: skip
    status, residual, total = on_device(solve_target)(
        spec, sums, target, design, shifts.y, usable, present,
        options.min_rows, options.ridge, options.error, work,
    )  # fmt: skip
    if options.last_digits_rows is not None:
        squares = sums[target + spec.size]
        keeps = on_device(keeps_last_digits)(
            spec, design.kappa, squares, residual, options.error, work
        )
        status = where(keeps | (status != 0.0) | (usable > options.last_digits_rows), status, REDO)
    if not spec.penalised:  # the Cholesky factor in `sums` is no longer needed
        on_device(find_unit_errors)(spec, sums, work)
    return Answer(integer(status), residual, total, design.has_constant, usable, log_weight)


def _store(
    program: Program, spec: KernelSpec, out: Solution, place: Place, work: Any, answer: Answer
) -> None:
    (designs, targets), size, design, unit = out, spec.size, place.design, place.unit
    with program.when(place.target == 0):
        _copy(program, place, designs.factor, design, work, INVERSE * size, row_start(size))
        _fill(program, place, designs.exponent, spec.features, 0)
        _fill(program, place, designs.dependent, size, False)
        if spec.penalised:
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
