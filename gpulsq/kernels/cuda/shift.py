"""The shift: the weighted mean of a few spread-out rows. The error estimate checks the choice."""

from typing import Any, NamedTuple

from ...summary.shift import snapped
from .kernel import Kernel
from .reading import DeviceLayout, Shifts, Unit
from .trace import Program, across_lanes, ballot, smaller, split, traced, where

MAX_PHASES = 256  # a design whose usable rows are rarer than this stays unshifted

_snapped = traced(snapped)


class Sampling(NamedTuple):
    rows: Any
    shifts_x: bool
    shifts_y: bool


def sampled_shifts(
    unit: Unit, sampling: Sampling, features: list[Any], lane: Any = 0, lanes: int = 1
) -> Shifts:
    """The shifts of `features` and of the target, from rows that `lanes` threads share."""
    program, is_weighted = unit.program, unit.layout.is_weighted
    zeros = Shifts([0.0] * len(features), 0.0)
    if not sampling.shifts_x:
        return zeros
    step = split(unit.length + (sampling.rows - 1), sampling.rows)[0]
    weight_sum = program.variable(0.0)
    totals = [program.variable(0.0) for _ in range(len(features) + 1)]

    def add_sample(phase: Any, stop: Any) -> Any:
        for offset in program.loop(lane * step + phase, stop, lanes * step):
            root, values, _ = unit.weigh(unit.load(offset, features), zeros)
            weight = root * root
            weight_sum.set(weight_sum + weight)
            for total, value in zip(totals, values, strict=True):
                total.set(total + weight * value)
        return across_lanes(weight_sum, lanes)

    if is_weighted:  # move on by one row while no sampled row is usable
        phase, stop = program.variable(0), program.variable(unit.length)
        whole, searching = program.variable(0.0), program.variable(True)
        with program.repeat_while(searching):
            whole.set(add_sample(phase, stop))
            phase.set(phase + 1)
            waiting = (whole == 0.0) & (phase < smaller(step, MAX_PHASES))
            stop.set(where(waiting, stop, 0))
            searching.set(waiting if lanes == 1 else ballot(waiting) != 0)
    else:
        whole = add_sample(0, unit.length)
    found, share = whole > 0.0, 1.0 / whole
    means = [across_lanes(total, lanes) * share for total in totals]
    examples = [high for high, _ in unit.load(0, features).values]
    *x, y = (where(found, _snapped(*pair), 0.0) for pair in zip(means, examples, strict=True))
    return Shifts(x, y if sampling.shifts_y else 0.0)


@Kernel
def find_shifts(
    program: Program, sampling: Sampling, layout: DeviceLayout, features: Any, out: Shifts
) -> None:
    """A thread for each feature of each unit, which overlooks gaps in the other features."""
    index, feature = split(program.index, features)
    program.leave_if(index >= layout.units)
    unit = Unit(program, layout, index)
    shifts = sampled_shifts(unit, sampling, [feature])
    with program.when(unit.target == 0):
        out.x[unit.design * features + feature] = shifts.x[0]
    with program.when(feature == 0):
        out.y[index] = shifts.y


@Kernel
def find_target_shifts(
    program: Program, sampling: Sampling, layout: DeviceLayout, out: Any
) -> None:
    """A thread for each unit, where the features already have their shifts."""
    program.leave_if(program.index >= layout.units)
    out[program.index] = sampled_shifts(Unit(program, layout, program.index), sampling, []).y
