"""The shift: the weighted mean of a few spread-out rows. The error estimate checks the choice."""

from typing import Any

from ..scalar import Shape
from .kernel import Kernel
from .reading import Shifts, Source, Unit
from .trace import Program, across_lanes, ballot, smaller, split, where

MAX_SAMPLE = 32
MAX_PHASES = 256  # a design whose usable rows are rarer than this stays unshifted


def sample_rows(degree: int, masked: bool) -> int:
    return 4 if degree == 1 and not masked else min(8 * degree, MAX_SAMPLE)


def sampled_shifts(
    unit: Unit, shape: Shape, count: Any, features: list[Any], lane: Any = 0, lanes: int = 1
) -> Shifts:
    """The shifts of `features` and of the target, from `count` rows that `lanes` threads share."""
    program, masked = unit.program, unit.source.masked
    zeros = Shifts([0.0] * len(features), 0.0)
    if shape.first and shape.degree == 1:
        return zeros
    step = split(unit.length + (count - 1), count)[0]
    mass, totals = program.variable(0.0), [program.variable(0.0) for _ in range(len(features) + 1)]

    def add_sample(phase: Any, stop: Any) -> Any:
        for offset in program.loop(lane * step + phase, stop, lanes * step):
            root, values, _ = unit.weigh(unit.load(offset, features), zeros)
            weight = root * root
            mass.set(mass + weight)
            for total, value in zip(totals, values, strict=True):
                total.set(total + weight * value)
        return across_lanes(mass, lanes)

    if masked:  # move on by one row while no sampled row is usable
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
    *x, y = (where(found, across_lanes(total, lanes) * share, 0.0) for total in totals)
    return Shifts(x, 0.0 if shape.first else y)


@Kernel
def find_shifts(
    program: Program, shape: Shape, source: Source, features: Any, sample: Any, out: Shifts
) -> None:
    """A thread for each feature of each unit, which overlooks gaps in the other features."""
    index, feature = split(program.index, features)
    program.leave_if(index >= source.units)
    unit = Unit(program, source, index)
    shifts = sampled_shifts(unit, shape, sample, [feature])
    with program.when(unit.target == 0):
        out.x[unit.design * features + feature] = shifts.x[0]
    with program.when(feature == 0):
        out.y[index] = shifts.y
