"""One argument as a real or time array of its own library, without copying where possible."""

import datetime
import decimal
import numbers
from typing import Any

import numpy as np

from ..libraries import NUMPY, Array, backend_of, imported
from ..libraries.origin import is_tensor, view_of_tensor
from .convert import native

ENCODING_HINT = (
    "Parse numbers and dates first. Encode categories, for example with pandas.get_dummies(..., "
    "drop_first=True) or a formulaic model matrix, or pass them as the labels of fit_groups."
)


class InvalidValue(ValueError):
    """A value that no fit can take: `argument[position]`, then what is wrong with it."""

    def __init__(self, argument: str, position: tuple[int, ...], fault: str) -> None:
        super().__init__(argument, position, fault)
        self.argument, self.position, self.fault = argument, position, fault

    def __str__(self) -> str:
        index = f"[{', '.join(map(str, self.position))}]" if self.position else ""
        return f"{self.argument}{index} {self.fault}."


def array_of(value: Any, argument: str) -> Array:
    is_plain = type(value) is np.ndarray or backend_of(value).name == "cupy"
    if is_plain and value.dtype.kind == "f":
        return value
    if isinstance(value, str):
        raise TypeError(f"{argument} takes values, not text or a name: pass frame[{value!r}].")
    if isinstance(value, dict):
        raise TypeError(f"{argument} is a dict. Make a data frame of it.")
    array = plain_array(value, argument)
    dtype = backend_of(array).numpy_dtype(array)
    if dtype.kind == "O":
        return from_objects(array, argument)
    if dtype.kind == "c":
        raise TypeError(f"{argument} is complex. Fit the real and imaginary parts separately.")
    if dtype.kind in "UST":
        raise TypeError(f"{argument} holds text. {ENCODING_HINT}")
    if dtype.kind not in "fiubmM" and dtype.name != "bfloat16":
        raise TypeError(f"{argument} has dtype {dtype}, which is neither real numbers nor times.")
    if dtype.kind == "m" and np.datetime_data(dtype)[0] in ("Y", "M", "generic"):
        raise TypeError(f"{argument} is {dtype}, which has no length in seconds. Use days.")
    return array


def plain_array(value: Any, argument: str) -> Array:
    """`value` as an array of any dtype."""
    value = getattr(value, "__wrapped__", value)  # a formulaic model matrix
    if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value[:1])):
        value = np.ma.stack(value)
    if is_tensor(value):
        return view_of_tensor(value, argument)
    if (xarray := imported("xarray")) and isinstance(value, xarray.DataArray):
        value = value.data
    if "sparse" in type(value).__module__:
        raise TypeError(f"{argument} is sparse, and gpulsq is dense. Pass {argument}.toarray().")
    if backend_of(value) is not NUMPY or np.ma.is_masked(value):
        return value
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{argument} is not a rectangular array ({error}). For problems of different "
            "lengths, use fit_groups."
        ) from error


def from_objects(array: np.ndarray, argument: str) -> np.ndarray:
    """Python numbers, decimals, dates or durations, with None and its kin as missing values."""
    if np.ma.isMaskedArray(array):
        return np.ma.array(
            from_objects(np.array(array.tolist(), object), argument), mask=array.mask
        )
    items = array.ravel().tolist()
    gaps = np.array([is_null(item) for item in items], dtype=bool)
    items = [item for item, gap in zip(items, gaps, strict=True) if not gap]
    kinds = set(map(type, items))

    def all_are(kind: Any) -> bool:
        return all(issubclass(found, kind) for found in kinds)

    if kinds and all_are(datetime.date | np.datetime64):
        values = np.array([_instant(item) for item in items])
    elif kinds and all_are(datetime.timedelta | np.timedelta64):
        values = np.array([np.timedelta64(_unwrapped(item)) for item in items])
    elif all_are(numbers.Real | decimal.Decimal | np.bool_):
        exact = all_are(numbers.Integral) and all(abs(item) < 2**63 for item in items)
        values = np.array(items, dtype=np.int64 if exact else np.float64)
    elif any(issubclass(kind, str | bytes) for kind in kinds):
        raise TypeError(f"{argument} holds text. {ENCODING_HINT}")
    else:
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"{argument} must hold real numbers or one kind of time, not {found}.")
    result = np.zeros(array.size, values.dtype)
    result[~gaps] = values
    return with_gaps(result, gaps).reshape(array.shape)


def with_gaps(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """`values` with NaN or NaT at `gaps`."""
    return native(np.ma.array(values, mask=gaps)) if gaps.any() else values


def is_null(item: Any) -> bool:
    """None, NaN, NaT or pandas.NA."""
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def _unwrapped(item: Any) -> Any:
    """A pandas time as NumPy's, which keeps its nanoseconds."""
    return item.to_numpy() if hasattr(item, "to_numpy") else item


def _instant(item: Any) -> np.datetime64:
    item = _unwrapped(item)
    if getattr(item, "tzinfo", None) is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(item)
