"""The active set on CUDA, a problem to a thread."""

from typing import Any, NamedTuple

from ..scalar.active_set import Box, Quadratic, minimise
from .kernel import Kernel
from .trace import Exact, Program, parts_of, split


class Parts(NamedTuple):
    high: Any
    low: Any = None


class OwnArray:
    """One thread's values, `stride` apart from `start`, in an array or in two for double-double."""

    def __init__(self, parts: Any, start: Any, stride: Any = 1) -> None:
        self.parts = [part for part in parts if part is not None]
        self.start, self.stride = start, stride

    def __getitem__(self, index: Any) -> Any:
        values = [part[self.start + index * self.stride] for part in self.parts]
        return Exact(*values) if len(values) == 2 else values[0]

    def __setitem__(self, index: Any, value: Any) -> None:
        for part, own in zip(self.parts, parts_of(value, len(self.parts) == 2), strict=False):
            part[self.start + index * self.stride] = own


@Kernel
def find_minima(
    program: Program,
    box: Box,
    problems: Quadratic,
    units: Any,
    width: Any,
    work: Any,
    order: Any,
    findings: Any,
) -> None:
    """The first three fields of `problems`, and `work`, are `Parts`.

    The scratch arrays have a column for each thread, so that neighbours read neighbouring values.
    """
    unit, size, program.exact = program.index, box.size, work.low is not None
    program.leave_if(unit >= units)
    design, y_norm = split(unit, width)[0], problems.y_norm[unit]
    problem = Quadratic(
        gram=OwnArray(problems.gram, design * size * size),
        cross=OwnArray(problems.cross, unit * size),
        squares=OwnArray(problems.squares, unit)[0],
        norms=OwnArray([problems.norms], design * size),
        y_norm=Exact(y_norm, 0.0) if program.exact else y_norm,
        floor=problems.floor[design],
    )
    found = program.in_loops(minimise)(
        box, problem, OwnArray(work, unit, units), OwnArray([order], unit, units)
    )
    for at, value in enumerate(found):
        findings[at * units + unit] = value
