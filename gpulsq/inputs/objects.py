"""Arrays of Python objects as numbers or times."""

import datetime
import decimal
import numbers
from typing import Any

import numpy as np

from ..libraries import imported
from .convert import native
from .kinds import DURATION, NULL, NUMBER, TIME, Kind, Values

REAL_CALENDARS = ("standard", "proleptic_gregorian")
ENCODING_HINT = (
    'Parse numbers and dates first. For categories in X, use .astype("category") in pandas, '
    ".cast(polars.Categorical) or .dictionary_encode() in Arrow."
)


def from_objects(array: np.ndarray, argument: str) -> Values:
    """Python numbers, decimals, dates or durations, with None and its kin as missing values."""
    if np.ma.isMaskedArray(array):
        values, kind = from_objects(np.array(array.tolist(), object), argument)
        return Values(np.ma.array(values, mask=array.mask), kind)
    items = array.ravel().tolist()
    gaps = np.array([is_null(item) for item in items], dtype=bool)
    items = [item for item, gap in zip(items, gaps, strict=True) if not gap]
    values, kind = _from_items(items, argument) if items else (np.zeros(0), NULL)
    result = np.zeros(array.size, values.dtype)
    result[~gaps] = values
    return Values(with_gaps(result, gaps).reshape(array.shape), kind)


def _from_items(items: list[Any], argument: str) -> Values:
    types = set(map(type, items))

    def all_are(wanted: Any) -> bool:
        return all(issubclass(found, wanted) for found in types)

    if all_are(datetime.date | np.datetime64):
        return Values(np.array([_instant(item) for item in items]), TIME)
    if all_are(datetime.timedelta | np.timedelta64):
        return Values(np.array([np.timedelta64(_unwrapped(item)) for item in items]), DURATION)
    if all(map(is_cftime, types)):
        return _from_cftime(items, argument)
    # NumPy registers its durations as integers.
    if all_are(numbers.Real | decimal.Decimal | np.bool_) and np.timedelta64 not in types:
        exact = all_are(numbers.Integral) and all(abs(item) < 2**63 for item in items)
        return Values(np.array(items, dtype=np.int64 if exact else np.float64), NUMBER)
    if any(issubclass(found, str | bytes) for found in types):
        raise TypeError(f"{argument} holds text. {ENCODING_HINT}")
    names = ", ".join(sorted(found.__name__ for found in types))
    raise TypeError(f"{argument} must hold real numbers or one kind of time, not {names}.")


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


def _from_cftime(items: list[Any], argument: str) -> Values:
    """Counted from 1970 in their own calendar."""
    calendars = {item.calendar for item in items}
    if len(calendars) > 1:
        raise ValueError(f"{argument} mixes the calendars {sorted(calendars)}. Convert to one.")
    (calendar,) = calendars
    ticks = imported("cftime").date2num(items, "microseconds since 1970-01-01", calendar)
    kind = TIME if calendar in REAL_CALENDARS else Kind("time", calendar=calendar)
    return Values(np.asarray(ticks, np.int64).view("M8[us]"), kind)


def is_cftime(kind: type) -> bool:
    return issubclass(kind, getattr(imported("cftime"), "datetime", ()))
