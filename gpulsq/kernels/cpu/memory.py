"""Pointers for the CPU kernels, and the loop that turns columns of any dtype into lanes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ...core.data import NOT_A_TIME
from ...core.doubled import two_sum
from .lanes import (
    FLOATS,
    INTEGERS,
    LANES,
    DoubledVector,
    Lanes,
    Vector,
    high_part,
    unwrap,
    vector_of,
    wrap,
)

DTYPES = [
    np.dtype(code) for code in ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "m8")
]
INT64 = ir.IntType(64)


def dtype_code(dtype: np.dtype) -> int:
    return DTYPES.index(np.dtype({"b": "u1", "m": "m8", "M": "m8"}.get(dtype.kind, dtype)))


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
def prefetch(context: Any, address: Any) -> Any:
    """Ask for a cache line. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(values[0], kind.args[0]), *map(word, (0, 2, 1))])
        return context.get_dummy_value()

    return types.none(types.int64), emit


@intrinsic
def read_column(
    context: Any,
    out: Any,
    count: Any,
    bases: Any,
    offset: Any,
    stride: Any,
    rows: Any,
    indexed: Any,
    code: Any,
    ticks: Any,
    shift: Any,
) -> Any:
    """`out[r] = value - shift` for `r < count`, where lane `l`'s value lies at

    `bases[l] + offset + stride * (rows[r * LANES + l] if indexed else r)`.

    Times count as seconds, with `ticks` to each.
    """
    kind, number = out.dtype, types.int64
    signature = types.none(
        out, number, bases, number, number, rows, types.boolean, number, types.float64, kind
    )

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, count, bases, offset, stride, rows, indexed, code, ticks, shift = values
        starts = [builder.add(_load(builder, bases, INT64(lane)), offset) for lane in range(LANES)]
        shift = high_part(unwrap(builder, shift))
        ticks = Vector(builder, vector_of(builder, [ticks] * LANES))

        def loop(dtype: np.dtype, by_table: bool) -> None:
            with cgutils.for_range(builder, count) as step:
                addresses = []
                for lane, start in enumerate(starts):
                    row = step.index
                    if by_table:
                        at = builder.add(builder.mul(row, INT64(LANES)), INT64(lane))
                        row = _load(builder, rows, at)
                    addresses.append(builder.add(start, builder.mul(row, stride)))
                value = _minus(_decode(builder, addresses, dtype, ticks), shift, kind.extended)
                builder.store(wrap(builder, kind, value), builder.gep(out, [step.index]))

        done = builder.append_basic_block()
        switch = builder.switch(code, done)
        for number, dtype in enumerate(DTYPES):
            case = builder.append_basic_block()
            switch.add_case(INT64(number), case)
            builder.position_at_end(case)
            with builder.if_else(indexed) as branches:
                for branch, by_table in zip(branches, (True, False), strict=True):
                    with branch:
                        loop(dtype, by_table)
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return signature, emit


def _load(builder: ir.IRBuilder, pointer: Any, index: Any) -> Any:
    return builder.load(builder.gep(pointer, [index]))


def _decode(builder: ir.IRBuilder, addresses: list[Any], dtype: np.dtype, ticks: Vector) -> Any:
    """The values at `addresses`, in two parts where one float would round them."""
    floats = {4: ir.FloatType(), 8: ir.DoubleType()}
    element = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    pointers = [builder.inttoptr(address, element.as_pointer()) for address in addresses]
    stored = vector_of(builder, [builder.load(pointer, align=1) for pointer in pointers])
    if dtype.kind == "f":
        return Vector(builder, stored if dtype.itemsize == 8 else builder.fpext(stored, FLOATS))
    if dtype.itemsize < 8:
        return Vector(
            builder, (builder.sitofp if dtype.kind == "i" else builder.uitofp)(stored, FLOATS)
        )
    words = ir.VectorType(ir.IntType(32), LANES)
    upper = builder.trunc(builder.ashr(stored, INTEGERS([32] * LANES)), words)
    to_float = builder.uitofp if dtype.kind == "u" else builder.sitofp
    high = Vector(builder, to_float(upper, FLOATS)) * 2.0**32
    low = Vector(builder, builder.uitofp(builder.trunc(stored, words), FLOATS))
    if dtype.kind != "m":
        return DoubledVector(*two_sum(high, low))
    missing = builder.icmp_signed("==", stored, INTEGERS([NOT_A_TIME] * LANES))
    low = Vector(builder, builder.select(missing, FLOATS([float("nan")] * LANES), low.value))
    return DoubledVector(*two_sum(high, low)) / ticks


def _minus(value: Any, shift: Vector, extended: bool) -> Any:
    if isinstance(value, DoubledVector):
        return value - shift if extended else (value.high - shift) + value.low
    return DoubledVector(*two_sum(value, -shift)) if extended else value - shift
