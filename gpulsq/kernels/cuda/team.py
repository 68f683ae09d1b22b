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
            range=self.program.range,
            independent=self.independent,
            accumulator=self.program.accumulator,
        )

    def independent(self, start: Any, stop: Any) -> Iterator[Any]:
        assert not self.is_dealing
        self.program.barrier()
        self.is_dealing = True
        yield from self.program.loop(self.lane + start, stop, self.lanes)
        self.is_dealing = False
        self.program.barrier()


class TeamArray:
    """A team's own numbers, from `start` on in `parts`: one array, or two for double-double."""

    def __init__(self, team: Team, parts: list[Any], start: Any) -> None:
        self.team, self.parts, self.start = team, parts, start

    @classmethod
    def shared(cls, team: Team, length: int) -> "TeamArray":
        """In shared memory, and as exact as the program."""
        program, stride = team.program, length | 1  # odd, so that teams use different banks
        parts = [program.shared(stride * (WARP // team.lanes)) for _ in range(1 + program.exact)]
        return cls(team, parts, team.number * stride)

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
