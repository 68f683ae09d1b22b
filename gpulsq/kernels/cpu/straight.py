"""The routine of solving.py for one narrow model, as straight-line code on registers.

With a handful of terms, the loops and calls of the general routine cost several times its
arithmetic. So the scalar functions run here on vectors that emit instructions, and give the same
bits. Each model then takes a fraction of a second to compile, once on each machine.
"""

import operator
from collections.abc import Iterator
from functools import cache, reduce
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from ...numerics.packed import row_start
from ...numerics.scalar import with_primitives
from ...summary.weights import ROW_COUNTS
from ..scalar.design import solve_design
from ..scalar.own_constant import move_intercept
from ..scalar.solve import finish_factor, solve_target
from ..scalar.spec import DEPENDENT, INTERNAL, INVERSE, RAW, KernelSpec, SolveOptions, work_size
from .job import FIRST_TARGET, JOB, OUTPUT
from .lanes import LANES, WORDS, Vector, all_lanes, constant, vector_of
from .memory import INT64, load
from .numba_api import cgutils, types

MOST_TERMS = 12
FEWEST_PROBLEMS = 1 << 14  # that repay loading it
DOUBLE, BYTE = ir.DoubleType(), ir.IntType(8)


@cache
def straight_routine(spec: KernelSpec) -> Any:
    @intrinsic
    def emitted(context: Any, job: Any, lanes: Any, memory: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            _Emitter(builder, spec, *values).solve_and_store()
            return INT64(0)

        return types.int64(job, lanes, memory), emit

    def solve_and_store(job: Any, lanes: Any, memory: Any, _first: int, _count: int) -> int:
        return emitted(job, lanes, memory)

    solve_and_store.specialisation = spec  # type: ignore[attr-defined]
    return solve_and_store


class _Emitter:
    def __init__(self, builder: Any, spec: KernelSpec, job: Any, lanes: Any, memory: Any) -> None:
        self.builder, self.spec, self.job, self.lanes, self.memory = (
            builder,
            spec,
            job,
            lanes,
            memory,
        )
        self.unwanted = cgutils.alloca_once(builder, DOUBLE, row_start(spec.size))
        self.assumed: list[Vector] | None = None

    def solve_and_store(self) -> None:
        builder, spec, size = self.builder, self.spec, self.spec.size
        work: list[Any] = [0.0] * work_size(size)
        start, shifts = self.field("scratch", "sums"), self.field("scratch", "shift")
        sums, shift = self.vectors(start, row_start(size)), self.vectors(shifts, spec.features)
        end = builder.add(start, self.field("scratch", "sums_size"))
        usable, present, log_weight = self.vectors(builder.sub(end, INT64(ROW_COUNTS)), ROW_COUNTS)
        options = SolveOptions(
            self.table("rounding"),
            self.table("noise_floor") if spec.has_noise_floor else None,
            *(self.number(name) for name in SolveOptions._fields[2:]),
        )
        design = self.run(solve_design, spec, options, sums, shift, usable, present, work)

        designs = [load(builder, self.lanes, INT64(OUTPUT + lane)) for lane in range(LANES)]
        width = self.field("layout", "width")
        firsts = [
            builder.add(
                builder.mul(own, width), load(builder, self.lanes, INT64(FIRST_TARGET + lane))
            )
            for lane, own in enumerate(designs)
        ]
        with cgutils.for_range(builder, self.field("work", "targets_per_tile")) as loop:
            at = builder.add(builder.mul(loop.index, INT64(size + 1)), INT64(row_start(size)))
            own_sums = sums + self.vectors(builder.add(start, at), size + 1)
            at = builder.add(builder.add(shifts, loop.index), INT64(spec.features))
            (y_shift,) = self.vectors(at, 1)
            for own in self.attempts(work):
                status, residual, total = self.run(
                    solve_target, spec, options, own_sums, len(sums), design, y_shift, usable, own
                )
                if spec.own_constant:
                    status = self.run(move_intercept, spec, shift, status, own)
                self.store(
                    [builder.add(first, loop.index) for first in firsts],
                    params=own[RAW * size :][:size],
                    internal=own[INTERNAL * size :][:size],
                    y_shift=[y_shift],
                    residual=[residual],
                    total=[total],
                    status=[status],
                )

        for own in self.attempts(work):
            self.run(finish_factor, spec, options, shift, usable, design, own)
            self.store(designs, factor=own[INVERSE * size :])
            if self.assumed is None:
                self.store(designs, dependent=own[DEPENDENT * size :][:size])
        has_constant = self.where(design.has_constant, 1.0, 0.0)
        self.store(designs, shift=shift, nobs=[usable], has_constant=[has_constant])
        with builder.if_then(builder.trunc(self.field("data", "weighted", BYTE), ir.IntType(1))):
            self.store(designs, log_weight=[log_weight])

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
        primitives = {"sqrt": self.sqrt, "where": self.where, "all_of": self.all_of}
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
        record, offset = JOB.fields[part][:2]  # type: ignore[index]
        bytes_ = self.builder.bitcast(self.job, BYTE.as_pointer())
        address = self.builder.gep(bytes_, [INT64(offset + record.fields[name][1])])
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()))

    def number(self, name: str) -> Vector:
        return self.broadcast(self.field("task", name, DOUBLE))

    def table(self, name: str) -> list[Vector]:
        """One of the task's arrays by feature."""
        array = self.builder.inttoptr(self.field("task", name), DOUBLE.as_pointer())
        features = range(self.spec.features)
        return [self.broadcast(load(self.builder, array, INT64(at))) for at in features]

    def broadcast(self, scalar: Any) -> Vector:
        return Vector(self.builder, vector_of(self.builder, [scalar] * LANES))

    def vectors(self, start: Any, count: int) -> list[Vector]:
        first = self.builder.gep(self.memory, [start])
        return [Vector(self.builder, load(self.builder, first, INT64(at))) for at in range(count)]

    def store(self, places: list[Any], **arrays: list[Any]) -> None:
        """Row `places[lane]` of each of the named outputs, unless that is negative."""
        builder = self.builder
        for name, values in arrays.items():
            element = BYTE if name in ("status", "has_constant", "dependent") else DOUBLE
            vectors = [self.vector(value).value for value in values]
            if element is BYTE:
                bytes_ = ir.VectorType(BYTE, LANES)
                vectors = [builder.trunc(builder.fptosi(each, WORDS), bytes_) for each in vectors]
            out = builder.inttoptr(self.field("out", name), element.as_pointer())
            for lane, place in enumerate(places):
                row = builder.select(
                    builder.icmp_signed(">=", place, INT64(0)),
                    builder.gep(out, [builder.mul(place, INT64(len(vectors)))]),
                    builder.bitcast(self.unwanted, element.as_pointer()),
                )
                for at, vector in enumerate(vectors):
                    value = builder.extract_element(vector, INT64(lane))
                    builder.store(value, builder.gep(row, [INT64(at)]))
