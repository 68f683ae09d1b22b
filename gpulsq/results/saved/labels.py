"""Group labels in a file: an array for each key, or JSON if it holds Python objects."""

import datetime as dt
import decimal
import fractions
import math
import uuid
from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ...inputs.labels import Key, Labels
from ...inputs.objects import is_cftime
from .arrays import Arrays
from .header import Header

CLOCK = ("year", "month", "day", "hour", "minute", "second", "microsecond")


class Codec(NamedTuple):
    parts: Callable[[Any], Any]  # simpler values, from which `build` makes the label again
    build: Callable[..., Any]


def _as_text(build: Callable[[str], Any]) -> Codec:
    return Codec(lambda label: [str(label)], build)


def _timestamp_parts(stamp: Any) -> list[str | None]:
    """A zone that has no name in the IANA database becomes UTC."""
    return [str(stamp), stamp.tz and getattr(stamp.tz, "key", "UTC")]


def _timestamp(text: str, zone: str | None) -> Any:
    stamp = import_module("pandas").Timestamp(text)
    return stamp if zone is None else stamp.tz_convert(zone)


# By the name of the type. Nothing else is ever built from a file.
CODECS = {
    "tuple": Codec(list, lambda *items: items),
    "float": _as_text(float),  # only an infinite one, which JSON lacks
    "bytes": Codec(lambda label: [label.hex()], bytes.fromhex),
    "Decimal": _as_text(decimal.Decimal),
    "Fraction": Codec(attrgetter("numerator", "denominator"), fractions.Fraction),
    "UUID": _as_text(uuid.UUID),
    "date": _as_text(dt.date.fromisoformat),
    "time": _as_text(dt.time.fromisoformat),
    "datetime": _as_text(dt.datetime.fromisoformat),
    "timedelta": Codec(attrgetter("days", "seconds", "microseconds"), dt.timedelta),
    "datetime64": _as_text(np.datetime64),
    "timedelta64": Codec(
        lambda span: [span.astype(int), np.datetime_data(span.dtype)[0]], np.timedelta64
    ),
    "Timestamp": Codec(_timestamp_parts, _timestamp),
    "Timedelta": _as_text(lambda text: import_module("pandas").Timedelta(text)),
    "Period": Codec(
        attrgetter("ordinal", "freqstr"),
        lambda ordinal, freq: import_module("pandas").Period(ordinal=ordinal, freq=freq),
    ),
    "Interval": Codec(
        attrgetter("left", "right", "closed"),
        lambda *parts: import_module("pandas").Interval(*parts),
    ),
    "cftime": Codec(
        attrgetter("calendar", "has_year_zero", *CLOCK),
        lambda calendar, has_year_zero, *clock: import_module("cftime").datetime(
            *clock, calendar=calendar, has_year_zero=has_year_zero
        ),
    ),
}


def stored_labels(labels: Labels) -> tuple[list[Header], Arrays]:
    entries, arrays, values = [], {}, labels.values
    for position, name in enumerate(labels.names):
        column = values[name] if values.dtype.names else values
        entries.append({"name": _encoded(name)})
        if column.dtype == object:
            entries[-1]["labels"] = list(map(_encoded, column))
        else:
            arrays[f"key{position}"] = column
    return entries, arrays


def labels_of(entries: list[Header], arrays: Arrays) -> Labels:
    columns = [
        np.fromiter(map(_decoded, entry["labels"]), object)
        if "labels" in entry
        else arrays[f"key{position}"]
        for position, entry in enumerate(entries)
    ]
    if len({column.shape for column in columns}) != 1 or columns[0].ndim != 1:
        raise ValueError("its keys differ in length")
    keys = [Key(np.arange(len(column)), None, column) for column in columns]
    return Labels(keys, tuple(_decoded(entry["name"]) for entry in entries))


def _encoded(label: Any) -> Any:
    if isinstance(label, np.generic) and label.dtype.kind in "biufSU":
        label = label.item()
    if (
        label is None
        or isinstance(label, str | int)
        or (isinstance(label, float) and math.isfinite(label))
    ):
        return label
    kind = "cftime" if is_cftime(type(label)) else type(label).__name__
    kind = "tuple" if isinstance(label, tuple) else kind
    if kind not in CODECS:
        raise TypeError(
            f"Group labels of the type {kind} cannot be saved. Convert them to text or numbers."
        )
    return [kind, *map(_encoded, CODECS[kind].parts(label))]


def _decoded(entry: Any) -> Any:
    return CODECS[entry[0]].build(*map(_decoded, entry[1:])) if isinstance(entry, list) else entry
