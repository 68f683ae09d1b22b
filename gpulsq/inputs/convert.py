"""Arrays of any real or time dtype as floats, with no digit lost."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from ..libraries import NUMPY, Array, Backend, backend_of, put
from ..numerics.double_double import DoubleDouble, Number, rounded, two_sum
from ..numerics.indexing import slices
from ..numerics.trees import concat, put_all, tree_map

EXACT = 2.0**-100  # the rounding of integers and times, which are read in double-double
LAST_BITS = 2047  # without them, a 64-bit integer fits a float exactly
NOT_A_TIME = np.iinfo(np.int64).min
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "ps": 1e12, "fs": 1e15, "as": 1e18}
NATIVE_DTYPES = frozenset(
    map(np.dtype, ["f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"])
) | {np.dtype(f"{kind}8[{unit}]") for kind in "mM" for unit in TICKS_PER_SECOND}


class Deferred:
    """A column that becomes a NumPy array only when, and as far as, it is indexed."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class Derived:
    """Features that are worked out from `values` only as they are read; see derived.py."""

    values: Any
    dtype: ClassVar[np.dtype]
    is_read_in_place: ClassVar[bool]  # whether the CPU kernels can work them out

    @property
    def columns(self) -> int:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.values.shape[:2], self.columns)

    def numbers(self, backend: Backend) -> Number:
        raise NotImplementedError

    def of(self, values: Any) -> Self:
        return replace(self, values=values)

    def __getitem__(self, index: Any) -> Any:
        sets, rows, columns = index
        block = self.of(self.values[sets, rows, :])
        if columns == slice(None):
            return block
        return block.numbers(backend_of(block.values))[..., columns]


def stored(part: Any) -> Any:
    """The array that lies behind a part of the data."""
    return part.values if isinstance(part, Derived) else part


def dtype_of(part: Any) -> np.dtype:
    part = rounded(part)
    if isinstance(part.dtype, np.dtype):
        return part.dtype
    backend = backend_of(part)  # a library with dtypes of its own
    return backend.to_host(backend.xp.zeros((), dtype=part.dtype)).dtype


def rounding_of(parts: tuple[Any, ...]) -> np.ndarray:
    """The relative rounding that each column has had from its dtype."""
    levels: list[float] = []
    for part in parts:
        level = EXACT if isinstance(part, DoubleDouble) else _roundoff(dtype_of(part))
        levels += [level] * part.shape[-1]
    return np.array(levels)


@cache
def _roundoff(dtype: np.dtype) -> float:
    if dtype.kind in "biumM":
        return EXACT
    return (
        2.0**-8
        if dtype.name == "bfloat16"
        else {2: 2.0**-11, 4: 2.0**-24}.get(dtype.itemsize, 2.0**-53)
    )


def is_native(part: Any) -> bool:
    if isinstance(part, Deferred | np.ma.MaskedArray):
        return False
    if isinstance(part, Derived):
        return part.is_read_in_place and is_native(part.values)
    return not isinstance(part, np.ndarray) or (part.dtype in NATIVE_DTYPES and part.flags.aligned)


def native(part: Any) -> Array:
    """`part` as a plain array of a common dtype, with NaN or NaT where it was masked."""
    if is_native(part):
        return part
    if isinstance(part, Deferred):
        return native(part[:, :, :])
    if isinstance(part, Derived):
        part = part.of(native(part.values))
        return part if part.is_read_in_place else _worked_out(part)
    kind, values = part.dtype.kind, np.asarray(part)
    if kind in "mM":
        unit = np.datetime_data(part.dtype)[0]
        values = values.astype(f"{kind}8[{unit if unit in TICKS_PER_SECOND else 's'}]")
    elif kind in "iu" and not np.ma.is_masked(part):
        values = values.astype(part.dtype.newbyteorder("="))
    elif kind in "iu" and part.dtype.itemsize == 8 and (part.filled(0) < 2**63).all():
        values = values.astype("i8").view("m8[s]")  # integers that can be missing
    elif kind == "u" and part.dtype.itemsize == 8:
        raise ValueError("Masked or null integers must be below 2**63. Subtract an offset first.")
    else:
        values = values.astype("f4" if kind == "f" and part.dtype.itemsize <= 4 else "f8")
    if np.ma.is_masked(part):
        values[part.mask] = "NaT" if values.dtype.kind in "mM" else np.nan
    return values


def _worked_out(part: Derived) -> Array:
    backend, (batch, rows, columns) = backend_of(part.values), part.shape
    step = backend.block_values // (4 * batch * columns)
    if backend is not NUMPY or rows <= step:
        return rounded(part.numbers(backend))
    return NUMPY.join(lambda cut: rounded(part[:, cut, :].numbers(NUMPY)), slices(rows, step), 1)


def numbers_of(block: Any, backend: Backend) -> Number:
    """Floats on `backend`; in two parts where one float would round the values."""
    if isinstance(block, DoubleDouble):
        return put_all(backend, block)
    if backend is NUMPY and type(block) is np.ndarray and block.dtype == np.float64:
        return block
    if isinstance(block, Derived):
        return block.numbers(backend)
    xp = backend.xp
    if backend_of(block) is NUMPY:
        return _put_exactly(_host_numbers(block), backend)
    block = put(backend, block)
    dtype = dtype_of(block)
    if dtype.kind in "iu" and dtype.itemsize * 8 >= xp.finfo(backend.real).bits:
        return _split_integers(block, backend)
    return backend.cast(block)


def side_by_side(blocks: Iterable[Any], backend: Backend) -> Number:
    return concat([numbers_of(block, backend) for block in blocks], -1)


def _host_numbers(block: Any) -> Number:
    block = native(block)
    if block.dtype.kind in "mM":
        ticks = block.view("i8")
        seconds = _split_integers(ticks, NUMPY) / TICKS_PER_SECOND[np.datetime_data(block.dtype)[0]]
        return DoubleDouble(np.where(ticks == NOT_A_TIME, np.nan, seconds.high), seconds.low)
    if (
        block.dtype in (np.int64, np.uint64)
        and block.size
        and max(block.max(), -int(block.min())) > 2**53
    ):
        return _split_integers(block, NUMPY)
    return block


def _split_integers(block: Array, backend: Backend) -> DoubleDouble:
    low = block & LAST_BITS
    return DoubleDouble(*two_sum(backend.cast(block - low), backend.cast(low)))


def _put_exactly(values: Number, backend: Backend) -> Number:
    if backend.real == backend.xp.float32 and rounded(values).dtype != np.float32:
        high = rounded(values).astype("f4")
        values = DoubleDouble(high, rounded(values - high.astype("f8")).astype("f4"))
    return tree_map(lambda part: backend.cast(backend.from_host(part)), values)
