"""Bring data into the form that the kernels read, and describe it to them."""

from typing import Any

import cupy
import numpy as np

from ...inputs.convert import Derived, dtype_of, native, numbers_of
from ...inputs.data import Data
from ...inputs.layout import Layout
from ...inputs.segments import Segments, TrailingWindows
from ...libraries import put
from ...libraries.cupy import CUPY
from ...numerics.double_double import DoubleDouble, Number, rounded
from ...numerics.powers_of_two import power_of_two
from ...numerics.trees import tree_map
from ...terms.scaling import Scaling
from .kernel import fixed_if_one
from .reading import Bounds, DeviceLayout, Shifts, StridedArray

READABLE = frozenset(map(np.dtype, ["f8", "f4", "i8", "i4", "i2", "i1", "u4", "u2", "u1"]))


def holds(data: Data) -> bool:
    return len(data.x) == 1 and all(map(_is_readable, data.parts))


def load(data: Data) -> Data:
    x = _readable(data.x[0]) if len(data.x) == 1 else _joined(data)
    weights = None if data.weights is None else rounded(_readable(data.weights))
    return data._replace(x=(x,), y=_readable(data.y), weights=weights)


def device_layout(layout: Layout) -> DeviceLayout:
    data, chosen = layout.data, layout.chosen
    counts_up = chosen is None or (isinstance(chosen, range) and chosen.step == 1)
    x = _strided(data.x[0])
    return DeviceLayout(
        x=x._replace(column_stride=fixed_if_one(x.column_stride)),
        y=_strided(data.y),
        weights=None if data.weights is None else _strided(data.weights),
        is_sigma=bool(data.is_sigma),
        drop=bool(data.drop),
        rows=data.y.shape[1],
        segments=None if layout.segments is None else _bounds(layout.segments),
        order=None if layout.order is None else cupy.ascontiguousarray(layout.order),
        per_set=fixed_if_one(layout.designs_per_set),
        chosen=None if counts_up else CUPY.from_host(layout.ids),
        first=0 if chosen is None else int(chosen[0]),
        targets=None if layout.targets is None else CUPY.from_host(np.asarray(layout.targets)),
        width=fixed_if_one(layout.width),
        units=layout.count * layout.width,
    )


def _bounds(segments: Segments) -> Bounds:
    if isinstance(segments, TrailingWindows):
        return Bounds(None, None, window=segments.longest)
    return Bounds(*map(cupy.ascontiguousarray, segments.on(CUPY)))


def shifts_of(scaling: Scaling) -> Shifts:
    exponents = () if scaling.spread is None else scaling.exponents()
    scales = [power_of_two(-exponent) for exponent in exponents]
    return Shifts(*map(cupy.ascontiguousarray, (scaling.shift, scaling.y_shift, *scales)))


def _strided(part: Number) -> StridedArray:
    high = rounded(part)
    sizes = zip(high.strides, high.shape, strict=True)
    strides = [stride // high.itemsize if size > 1 else 0 for stride, size in sizes]
    return StridedArray(high, part.low if isinstance(part, DoubleDouble) else None, *strides)


def _is_readable(part: Any) -> bool:
    if isinstance(part, DoubleDouble):
        return _is_readable(part.high) and part.high.strides == part.low.strides
    return isinstance(part, cupy.ndarray) and part.dtype in READABLE


def _readable(part: Any) -> Number:
    if _is_readable(part):
        return part
    if isinstance(part, Derived):
        return tree_map(cupy.ascontiguousarray, part.numbers(CUPY))
    part = native(part)
    dtype = dtype_of(part)
    if dtype in READABLE and not isinstance(part, DoubleDouble):
        return put(CUPY, part)
    if dtype.itemsize < 4:  # booleans and half precision
        return put(CUPY, part).astype(np.float32)
    return tree_map(cupy.ascontiguousarray, numbers_of(part, CUPY))


def _joined(data: Data) -> Number:
    """The columns of a frame as one array, stored by column."""
    parts = [
        numbers_of(part, CUPY) if dtype_of(part) == np.int64 else _readable(part) for part in data.x
    ]
    dtype = np.result_type(np.float32, *map(dtype_of, parts))

    def join(*blocks: Any) -> Any:
        by_column = [cupy.moveaxis(block, 2, 0).astype(dtype, copy=False) for block in blocks]
        return cupy.moveaxis(cupy.concatenate(by_column), 0, 2)

    joined = tree_map(join, *parts)
    return joined if _is_readable(joined) else tree_map(cupy.ascontiguousarray, joined)
