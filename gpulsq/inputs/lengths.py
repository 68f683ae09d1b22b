"""Lengths along a column, such as a period or a window: numbers, or durations for times."""

import datetime
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..libraries import to_host
from .arrays import values_of
from .convert import TICKS_PER_SECOND, native
from .kinds import DURATION, Kind, joined_kinds

DAY = 86_400
TIME_UNITS = ("s", "min", "h", "D", "year")
SECONDS = {
    "ns|nanoseconds?": Fraction(1, 10**9),
    "us|microseconds?": Fraction(1, 10**6),
    "ms|milliseconds?": Fraction(1, 10**3),
    "s|sec|seconds?": Fraction(1),
    "min|minutes?": Fraction(60),
    "h|H|hours?": Fraction(3600),
    "D|d|days?": Fraction(DAY),
    "W|w|weeks?": Fraction(7 * DAY),
}
YEARS = "years?"
DAYS_IN_A_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366}  # otherwise 365.25


class Length(NamedTuple):
    value: Fraction  # in seconds, for a duration
    kind: Kind
    years: Fraction = Fraction(0)  # more, of a length that the column's calendar sets

    def __repr__(self) -> str:
        steps = [f"{float(self.years):g} years"] * bool(self.years)
        unit = " s" * (self.kind == DURATION)
        return " ".join(steps + [f"{float(self.value):g}{unit}"] * bool(self.value))

    def along(self, column: Kind, name: str, holder: str) -> Fraction:
        """In the units of a column of that kind, which for times are seconds."""
        steps = column.of_differences
        if steps == DURATION != self.kind:
            raise ValueError(
                f"{name} is a number, but {holder} holds {column}. Pass a duration, such as '30D'."
            )
        if self.kind == DURATION != steps:
            raise ValueError(f"{name} is a duration, but {holder} holds {column}. Pass a number.")
        joined_kinds([steps], [self.kind], name, holder)
        days = DAYS_IN_A_YEAR.get(column.calendar or "", Fraction("365.25"))
        return self.value + self.years * days * DAY


def length_of(value: Any, name: str) -> Length:
    if isinstance(value, Length):
        return value
    length = _parsed(value, name) if isinstance(value, str) else _of_scalar(value, name)
    if length is None or not length.value + length.years > 0:
        raise ValueError(f"{name} must be one positive, finite number or duration, not {value!r}.")
    return length


def seconds_in(time_unit: str, column: Kind) -> int:
    """What the values of a column are divided by: 1 unless they are times or durations."""
    if column.of_differences != DURATION:
        return 1
    return int(length_of(time_unit, "time_unit").along(column, "time_unit", "X"))


def _of_scalar(value: Any, name: str) -> Length | None:
    if isinstance(value, datetime.timedelta) and not hasattr(value, "to_numpy"):
        return Length(Fraction(value // datetime.timedelta.resolution, 10**6), DURATION)
    array, kind = values_of(value, name)
    array = np.asarray(to_host(native(array)))
    if array.ndim or array.dtype.kind in "bM" or not np.isfinite(array):
        return None
    if array.dtype.kind == "m":
        ticks = int(TICKS_PER_SECOND[np.datetime_data(array.dtype)[0]])
        return Length(Fraction(int(array.view("i8")), ticks), kind)
    return Length(Fraction(array.item()), kind)


def _parsed(text: str, name: str) -> Length:
    """Such as "30D", "1h 30min" or "2 years"."""
    step = r"\s*(\d+\.?\d*|\.\d+)?\s*([A-Za-z]+)\s*"
    seconds = years = Fraction(0)
    steps = re.findall(step, text) if not re.sub(step, "", text) else []
    for count, unit in steps or [("", "")]:
        known = [size for names, size in SECONDS.items() if re.fullmatch(names, unit)]
        if re.fullmatch(YEARS, unit):
            years += Fraction(count or 1)
        elif known:
            seconds += Fraction(count or 1) * known[0]
        else:
            raise ValueError(
                f"{name}={text!r} is no duration of fixed length. Use numbers with the units ns, "
                "us, ms, s, min, h, D, W or year, such as '30D'."
            )
    return Length(seconds, DURATION, years)
