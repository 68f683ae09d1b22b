"""Several threads of a warp run one problem's scalar functions together, in shared memory.

All of them take the same steps on the same values, except in an `independent` loop, whose steps
they deal out. A block is one warp, and its teams have problems of one shape, so that every thread
meets every barrier.
"""

from collections.abc import Iterator
from typing import Any

from ...numerics.scalar import Function
from .trace import WARP, Exact, Program, parts_of, split, traced


class Team:
    def __init__(self, program: Program, lanes: int) -> None:
        self.program, self.lanes = program, lanes
        self.number, self.lane = split(program.thread, lanes)  # within the block
        self.is_dealing = False

    def traced(self, function: Function) -> Function:
        """A scalar function whose loops stay loops on the device."""
        return traced(
            function,
            range=self.range,
            independent=self.independent,
            accumulator=self.program.accumulator,
        )

    def range(self, start: Any, stop: Any = None, step: int = 1) -> Iterator[Any]:
        return self.program.loop(0, start) if stop is None else self.program.loop(start, stop, step)

    def independent(self, start: Any, stop: Any) -> Iterator[Any]:
        assert not self.is_dealing
        self.program.barrier()
        self.is_dealing = True
        yield from self.program.loop(self.lane + start, stop, self.lanes)
        self.is_dealing = False
        self.program.barrier()


class TeamArray:
    """A team's own numbers in shared memory, as exact as the program."""

    def __init__(self, team: Team, length: int) -> None:
        stride = length | 1  # odd, so that the teams of a warp use different banks
        self.team, self.start = team, team.number * stride
        parts = range(1 + team.program.exact)
        self.parts = [team.program.shared(stride * (WARP // team.lanes)) for _ in parts]

    def __getitem__(self, index: Any) -> Any:
        at = self.start + index
        return Exact(*(part[at] for part in self.parts)) if self.parts[1:] else self.parts[0][at]

    def __setitem__(self, index: Any, value: Any) -> None:
        program, at = self.team.program, self.start + index
        if not self.team.is_dealing:  # a slower thread may not have read the old value yet
            program.barrier()
        for part, new in zip(self.parts, parts_of(value, program.exact), strict=True):
            part[at] = new
        if not self.team.is_dealing:
            program.barrier()
