"""The loop that turns a column of any dtype and stride into lanes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ...inputs.convert import NOT_A_TIME
from ...numerics.double_double import two_sum
from .job import TILE_STRIDE
from .lanes import (
    FLOATS,
    INTEGERS,
    LANES,
    WORDS,
    DoubleDoubleVector,
    Vector,
    high_part,
    unwrap,
    vector_of,
    wrap,
)
from .memory import INT64, cases, emit_prefetch, load
from .numba_api import cgutils, types

DTYPES = list(map(np.dtype, ["f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "m8"]))
FLOAT_CODES = 2

# Where the lanes' values lie. All but the first two are shortcuts for floats.
STRIDED, INDEXED, STRIDED_PAIR, INDEXED_PAIR, ADJACENT, SHARED = range(6)
VARIANTS = [
    (dtype, layout)
    for layout in range(6)
    for dtype in (DTYPES if layout <= INDEXED else DTYPES[:FLOAT_CODES])
]
FIRST_VARIANT = tuple(VARIANTS.index((DTYPES[0], layout)) for layout in range(6))


def dtype_code(dtype: np.dtype) -> int:
    return DTYPES.index(np.dtype({"b": "u1", "m": "m8", "M": "m8"}.get(dtype.kind, dtype)))


@intrinsic
def read_column(
    context: Any,
    out: Any,
    count: Any,
    bases: Any,
    offset: Any,
    stride: Any,
    rows: Any,
    variant: Any,
    ticks: Any,
    shifts: Any,
    ahead: Any,
    step: Any,
) -> Any:
    """`out[r] = value - shifts[0]` for `r < count`, where lane `l`'s value lies at

    `bases[l] + offset + stride * r`, or with `rows[r * LANES + l]` for `r` in an indexed layout.

    A pair reads the next column too. Times count as seconds, with `ticks` to each. Row `r`
    prefetches `ahead + r * step`.
    """
    kind, whole = out.dtype, types.int64
    signature = types.none(
        out, whole, bases, whole, whole, rows, whole, types.float64, shifts, whole, whole
    )

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, count, bases, offset, stride, rows, variant, ticks, shifts, ahead, step = values
        starts = [builder.add(load(builder, bases, INT64(lane)), offset) for lane in range(LANES)]
        shifts = [high_part(unwrap(builder, load(builder, shifts, INT64(at)))) for at in (0, 1)]
        ticks = Vector(builder, vector_of(builder, [ticks] * LANES))

        def address(lane: int, row: Any, layout: int) -> Any:
            if layout in (INDEXED, INDEXED_PAIR):
                row = load(builder, rows, builder.add(builder.mul(row, INT64(LANES)), INT64(lane)))
            return builder.add(starts[lane], builder.mul(row, stride))

        for case in cases(builder, variant, len(VARIANTS)):
            dtype, layout = VARIANTS[case]
            with cgutils.for_range(builder, count) as loop:
                if layout != SHARED:
                    emit_prefetch(builder, builder.add(ahead, builder.mul(loop.index, step)))
                addresses = [address(lane, loop.index, layout) for lane in range(LANES)]
                for column, stored in enumerate(_vectors(builder, addresses, dtype, layout)):
                    value = _minus(
                        _decode(builder, stored, dtype, ticks), shifts[column], kind.extended
                    )
                    place = builder.add(loop.index, INT64(column * TILE_STRIDE))
                    builder.store(wrap(builder, kind, value), builder.gep(out, [place]))
        return context.get_dummy_value()

    return signature, emit


def _vectors(
    builder: ir.IRBuilder, addresses: list[Any], dtype: np.dtype, layout: int
) -> list[Any]:
    """One vector of stored values for each column read."""
    floats = {4: ir.FloatType(), 8: ir.DoubleType()}
    element = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)

    def read(address: Any, kind: Any) -> Any:
        return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)

    def shuffle(first: Any, second: Any, order: list[int]) -> Any:
        return builder.shuffle_vector(
            first, second, ir.VectorType(WORDS.element, len(order))(order)
        )

    def joined(vectors: list[Any]) -> Any:
        if len(vectors) == 1:
            return vectors[0]
        first = joined(vectors[: len(vectors) // 2])
        second = joined(vectors[len(vectors) // 2 :])
        return shuffle(first, second, list(range(2 * first.type.count)))

    if layout == ADJACENT:
        return [read(addresses[0], ir.VectorType(element, LANES))]
    if layout == SHARED:
        return [vector_of(builder, [read(addresses[0], element)] * LANES)]
    if layout in (STRIDED, INDEXED):
        return [vector_of(builder, [read(address, element) for address in addresses])]
    pairs = [read(address, ir.VectorType(element, 2)) for address in addresses]
    even, odd = joined(pairs[::2]), joined(pairs[1::2])
    firsts = [lane // 2 * 2 + lane % 2 * LANES for lane in range(LANES)]
    return [shuffle(even, odd, [at + column for at in firsts]) for column in (0, 1)]


def _decode(builder: ir.IRBuilder, stored: Any, dtype: np.dtype, ticks: Vector) -> Any:
    """As float64, in two parts where one would round the values."""
    if dtype.kind == "f":
        return Vector(builder, stored if dtype.itemsize == 8 else builder.fpext(stored, FLOATS))
    if dtype.itemsize < 8:
        return Vector(
            builder, (builder.sitofp if dtype.kind == "i" else builder.uitofp)(stored, FLOATS)
        )
    upper = builder.trunc(builder.ashr(stored, INTEGERS([32] * LANES)), WORDS)
    to_float = builder.uitofp if dtype.kind == "u" else builder.sitofp
    high = Vector(builder, to_float(upper, FLOATS)) * 2.0**32
    low = Vector(builder, builder.uitofp(builder.trunc(stored, WORDS), FLOATS))
    if dtype.kind != "m":
        return DoubleDoubleVector(*two_sum(high, low))
    missing = builder.icmp_signed("==", stored, INTEGERS([NOT_A_TIME] * LANES))
    low = Vector(builder, builder.select(missing, FLOATS([float("nan")] * LANES), low.value))
    return DoubleDoubleVector(*two_sum(high, low)) / ticks


def _minus(value: Any, shift: Vector, extended: bool) -> Any:
    if isinstance(value, DoubleDoubleVector):
        return value - shift if extended else (value.high - shift) + value.low
    return DoubleDoubleVector(*two_sum(value, -shift)) if extended else value - shift
