"""Pointers, calls and prefetches for the CPU kernels."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from .lanes import LANES, WORDS, Lanes, high_part, unwrap
from .numba_api import cgutils, types

INT64 = ir.IntType(64)
CACHE_LINE = 64  # bytes


def _pointer_to(element: Any) -> Any:
    @intrinsic
    def pointer(context: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            target = context.get_value_type(signature.return_type)
            cast = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
            return cast(values[0], target)

        return types.CPointer(element)(address), emit

    return pointer


integers_at, floats_at, bytes_at = map(_pointer_to, (types.int64, types.float64, types.int8))


@intrinsic
def lanes_in(context: Any, scratch: Any) -> Any:
    """An array of shape (n, LANES) as plain lanes, or one of (n, 2, LANES) as double-double."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(scratch)(context, builder, values[0]).data
        return builder.bitcast(data, context.get_value_type(signature.return_type))

    return types.CPointer(Lanes(scratch.ndim == 3))(scratch), emit


@intrinsic
def advance(context: Any, pointer: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.int64), emit


@intrinsic
def call(
    context: Any, address: Any, job: Any, lanes: Any, memory: Any, first: Any, count: Any
) -> Any:
    """Call a routine by its address. Each is compiled once, and not again into every caller."""
    signature = types.int64(types.int64, job, lanes, memory, types.int64, types.int64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(INT64, [value.type for value in values[1:]])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return signature, emit


def _scatter_as(element: Any) -> Any:
    @intrinsic
    def scatter(context: Any, address: Any, places: Any, values: Any, count: Any) -> Any:
        """Store `count` values of each lane in row `places[lane]` of an array, unless that is
        negative."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address, places, values, count = arguments
            out = builder.inttoptr(address, element.as_pointer())
            unwanted = cgutils.alloca_once(builder, element)
            starts, steps = [], []
            for lane in range(LANES):
                row = load(builder, places, INT64(lane))
                is_wanted = builder.icmp_signed(">=", row, INT64(0))
                own = builder.gep(out, [builder.mul(row, count)])
                starts.append(builder.select(is_wanted, own, unwanted))
                steps.append(builder.sext(is_wanted, INT64))
            with cgutils.for_range(builder, count) as loop:
                vector = high_part(unwrap(builder, load(builder, values, loop.index))).value
                if isinstance(element, ir.IntType):
                    vector = builder.trunc(
                        builder.fptosi(vector, WORDS), ir.VectorType(element, LANES)
                    )
                for lane, (start, step) in enumerate(zip(starts, steps, strict=True)):
                    place = builder.gep(start, [builder.and_(loop.index, step)])
                    builder.store(builder.extract_element(vector, INT64(lane)), place)
            return context.get_dummy_value()

        return types.none(types.int64, places, values, types.int64), emit

    return scatter


scatter, scatter_bytes = map(_scatter_as, (ir.DoubleType(), ir.IntType(8)))


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_prefetch(builder, values[0])
        return context.get_dummy_value()

    return types.none(types.int64), emit


def emit_prefetch(builder: ir.IRBuilder, address: Any) -> None:
    """Ask for a cache line. Any address is harmless."""
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, kind.args[0]), *map(word, (0, 2, 1))])


def cases(builder: ir.IRBuilder, value: Any, count: int) -> Iterator[int]:
    """Emit a switch: what is emitted while this yields `case` runs if `value` equals it."""
    done = builder.append_basic_block()
    switch = builder.switch(value, done)
    for case in range(count):
        builder.position_at_end(block := builder.append_basic_block())
        switch.add_case(value.type(case), block)
        yield case
        builder.branch(done)
    builder.position_at_end(done)


def load(builder: ir.IRBuilder, pointer: Any, index: Any) -> Any:
    return builder.load(builder.gep(pointer, [index]))
