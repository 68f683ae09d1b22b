"""Bring data into the form that the kernels read, and describe it to them."""

from typing import Any

import cupy
import numpy as np

from ...core.data import Data, dtype_of, native, numbers_of
from ...core.design import Basis
from ...core.doubled import Doubled
from ...core.numbers import Number, each, power_of_two, rounded
from ...core.problems import Problems
from ...core.segments import Segments, TrailingWindows
from ...libraries.cupy import CUPY
from .kernel import fixed_if_one
from .reading import Bounds, Shifts, Source, Table

READABLE = frozenset(map(np.dtype, ["f8", "f4", "i4", "i2", "i1", "u4", "u2", "u1"]))


def is_loaded(data: Data) -> bool:
    return len(data.x) == 1 and all(map(_is_readable, data.parts))


def load(data: Data) -> Data:
    x = _readable(data.x[0]) if len(data.x) == 1 else _joined(data)
    given = None if data.given is None else rounded(_readable(data.given))
    return data._replace(x=(x,), y=_readable(data.y), given=given)


def source_of(problems: Problems) -> Source:
    data, chosen = problems.data, problems.chosen
    counts_up = chosen is None or (isinstance(chosen, range) and chosen.step == 1)
    x = _table(data.x[0])
    return Source(
        x=x._replace(column_stride=fixed_if_one(x.column_stride)),
        y=_table(data.y),
        given=None if data.given is None else _table(data.given),
        sigma=bool(data.sigma),
        drop=bool(data.drop),
        rows=data.y.shape[1],
        segments=None if problems.segments is None else _bounds(problems.segments),
        order=None if problems.order is None else cupy.ascontiguousarray(problems.order),
        per_set=fixed_if_one(problems.designs_per_set),
        chosen=None if counts_up else CUPY.from_host(problems.ids),
        first=0 if chosen is None else int(chosen[0]),
        targets=None if problems.targets is None else CUPY.from_host(np.asarray(problems.targets)),
        width=fixed_if_one(problems.width),
        units=problems.count * problems.width,
    )


def _bounds(segments: Segments) -> Bounds:
    if isinstance(segments, TrailingWindows):
        return Bounds(None, None, window=segments.longest)
    return Bounds(*map(cupy.ascontiguousarray, segments.on(CUPY)))


def shifts_of(basis: Basis) -> Shifts:
    scales = [power_of_two(-exponent) for exponent in basis.exponents() or ()]
    return Shifts(*map(cupy.ascontiguousarray, (basis.shift, basis.level, *scales)))


def _table(part: Number) -> Table:
    high = rounded(part)
    sizes = zip(high.strides, high.shape, strict=True)
    strides = [stride // high.itemsize if size > 1 else 0 for stride, size in sizes]
    return Table(high, part.low if isinstance(part, Doubled) else None, *strides)


def _is_readable(part: Any) -> bool:
    if isinstance(part, Doubled):
        return _is_readable(part.high) and part.high.strides == part.low.strides
    return isinstance(part, cupy.ndarray) and part.dtype in READABLE


def _readable(part: Any) -> Number:
    if _is_readable(part):
        return part
    part = native(part)
    dtype = dtype_of(part)
    if dtype in READABLE and not isinstance(part, Doubled):
        return CUPY.put(part)
    if dtype.itemsize < 4:  # booleans and half precision
        return CUPY.put(part).astype(np.float32)
    return each(cupy.ascontiguousarray, numbers_of(part, CUPY))


def _joined(data: Data) -> Number:
    """The columns of a frame as one array, stored by column."""
    parts = [_readable(part) for part in data.x]
    dtype = np.result_type(np.float32, *map(dtype_of, parts))

    def join(*blocks: Any) -> Any:
        by_column = [cupy.moveaxis(block, 2, 0).astype(dtype, copy=False) for block in blocks]
        return cupy.moveaxis(cupy.concatenate(by_column), 0, 2)

    joined = each(join, *parts)
    return joined if _is_readable(joined) else each(cupy.ascontiguousarray, joined)
