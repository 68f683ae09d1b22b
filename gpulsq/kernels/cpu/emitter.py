"""Run scalar functions on vectors that emit instructions, for straight-line code on registers.

With a handful of terms, the loops and calls of a general routine cost several times its arithmetic.
This gives the same bits without them. Each model then takes up to a second to compile, once on
each machine, so it is only for large jobs.
"""

import operator
from collections.abc import Callable, Hashable, Iterator
from functools import cache, reduce
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from ...numerics.scalar import with_primitives
from .job import JOB
from .lanes import LANES, Vector, all_lanes, constant, vector_of
from .memory import INT64, load
from .numba_api import types

MOST_TERMS = 12
DOUBLE, BYTE = ir.DoubleType(), ir.IntType(8)


@cache
def straight_routine(emit: Callable[..., None], *fixed: Hashable) -> Any:
    """The routine whose body is `emit(emitter, *fixed)`."""

    @intrinsic
    def emitted(context: Any, job: Any, lanes: Any, memory: Any, count: Any) -> Any:
        def body(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emit(Emitter(builder, *values), *fixed)
            return INT64(0)

        return types.int64(job, lanes, memory, types.int64), body

    def routine(job: Any, lanes: Any, memory: Any, _first: int, count: int) -> int:
        return emitted(job, lanes, memory, count)

    routine.made_from = emit, fixed  # type: ignore[attr-defined]
    return routine


class Emitter:
    def __init__(self, builder: Any, job: Any, lanes: Any, memory: Any, count: Any) -> None:
        self.builder = builder
        self.job = job
        self.lanes = lanes
        self.memory = memory
        self.count = count
        self.assumed: list[Vector] | None = None

    def attempts(self, work: list[Any]) -> Iterator[list[Any]]:
        """A copy of `work` for code that takes every `all_of` to hold; then, in a branch for when
        one does not, another for code that assumes nothing."""
        assumed = self.assumed = list[Vector]()
        yield list(work)
        self.assumed = None
        if assumed:
            fails = self.builder.not_(all_lanes(reduce(operator.and_, assumed)))
            with self.builder.if_then(fails, likely=False):
                yield list(work)

    def all_of(self, condition: Vector) -> bool:
        if self.assumed is not None:
            self.assumed.append(condition)
        return self.assumed is not None

    def run(self, function: Any, *arguments: Any) -> Any:
        primitives: dict[str, Any] = {"sqrt": self.sqrt, "where": self.where, "all_of": self.all_of}
        return with_primitives(function, **primitives)(*arguments)

    def vector(self, value: Any) -> Vector:
        return value if isinstance(value, Vector) else Vector(self.builder, constant(value))

    def sqrt(self, value: Any) -> Vector:
        return self.vector(value).call("sqrt")

    def where(self, condition: Any, value: Any, otherwise: Any) -> Any:
        if not isinstance(condition, Vector):
            return value if condition else otherwise
        choices = (self.vector(choice).value for choice in (value, otherwise))
        return Vector(self.builder, self.builder.select(condition.value, *choices))

    def field(self, part: str, name: str, kind: Any = INT64) -> Any:
        fields: Any = JOB.fields
        record, offset = fields[part][:2]
        bytes_ = self.builder.bitcast(self.job, BYTE.as_pointer())
        address = self.builder.gep(bytes_, [INT64(offset + record.fields[name][1])])
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()))

    def number(self, name: str) -> Vector:
        return self.broadcast(self.field("task", name, DOUBLE))

    def table(self, name: str, count: int) -> list[Vector]:
        """One of the task's arrays."""
        array = self.builder.inttoptr(self.field("task", name), DOUBLE.as_pointer())
        return [self.broadcast(load(self.builder, array, INT64(at))) for at in range(count)]

    def broadcast(self, scalar: Any) -> Vector:
        return Vector(self.builder, vector_of(self.builder, [scalar] * LANES))

    def vectors(self, start: Any, count: int) -> list[Vector]:
        first = self.builder.gep(self.memory, [start])
        return [Vector(self.builder, load(self.builder, first, INT64(at))) for at in range(count)]
