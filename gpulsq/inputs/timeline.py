"""The order in which the windows of a rolling fit meet the rows: by group, and then by time."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..libraries import Array, to_host
from ..libraries.lazy import cached_property
from .arrays import InvalidValue
from .axes import Placed, require_same_axes, row_axis_of
from .convert import TICKS_PER_SECOND, native
from .kinds import Kind
from .labels import Grouping, Labels, null_rule
from .lengths import Length
from .prepare import argument_of
from .segments import Segments
from .shapes import RowMismatch
from .sorting import sort_on_host


class Times(NamedTuple):
    """The `on` of a rolling fit."""

    values: np.ndarray  # by row
    kind: Kind
    name: str | None

    @property
    def numbers(self) -> np.ndarray:
        """Whole ticks or floats."""
        return self.values.view("i8") if self.values.dtype.kind in "mM" else self.values

    def ticks_in(self, length: Length, name: str) -> Fraction:
        is_time = self.values.dtype.kind in "mM"
        ticks = TICKS_PER_SECOND[np.datetime_data(self.values.dtype)[0]] if is_time else 1
        return length.along(self.kind, name, "on") * int(ticks)


def times_of(on: Any, rows: int, row_labels: dict[str, Placed]) -> Times:
    values, names, kinds = argument_of(on, "on")
    if values.shape != (rows,):
        raise RowMismatch(f"on needs one time for each of {rows} rows, not shape {values.shape}.")
    require_same_axes(row_labels | {"on": row_axis_of(on)})
    values = native(np.ma.array(values) if np.ma.is_masked(values) else np.asarray(to_host(values)))
    if values.dtype.kind == "u" and values.max() >> 63:
        raise ValueError("The integers in on must be below 2**63. Subtract an offset first.")
    dtype = {"f": "f8", "m": values.dtype, "M": values.dtype}.get(values.dtype.kind, "i8")
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise InvalidValue("on", (int(np.isinf(values).argmax()),), "is infinite")
    return Times(values.astype(dtype), kinds[0], names[0] if names else None)


class Timeline:
    """Compared by identity, as JAX needs of static data. A step is a distinct time in a group or,
    without `times`, a row. The rows that are `null` come last, as a group of their own."""

    def __init__(
        self,
        groups: Segments,
        order: Array | None = None,
        labels: Labels | None = None,
        times: Times | None = None,
        null: np.ndarray | None = None,
    ) -> None:
        self.groups, self.order, self.null = groups, order, null
        self.labels, self.times = labels, times

    @classmethod
    def of_rows(
        cls, codes: np.ndarray, steps: np.ndarray, labels: Labels | None, times: Times | None
    ) -> "Timeline":
        """One that can only be asked about its rows."""
        timeline = cls.__new__(cls)
        timeline.__dict__.update(codes=codes, steps=steps, labels=labels, times=times)
        return timeline

    def __reduce__(self) -> tuple[Any, ...]:
        return Timeline.of_rows, (self.codes, self.steps, self.labels, self.times)

    def take(self, rows: np.ndarray) -> "Timeline":
        times = self.times and self.times._replace(values=self.times.values[rows])
        return Timeline.of_rows(self.codes[rows], self.steps[rows], self.labels, times)

    @cached_property
    def codes(self) -> np.ndarray:
        """The position among the `labels` of each row's group, or -1."""
        codes = self.by_row(np.repeat(np.arange(self.groups.count), self.groups.lengths))
        return codes if self.null is None else np.where(self.null, -1, codes)

    @cached_property
    def steps(self) -> np.ndarray:
        """The number of each row's step, which counts on from group to group."""
        if self.times is None:
            return self.by_row(np.arange(self.groups.stop[-1]))
        return self.by_row(np.cumsum(self.ends_a_step) - self.ends_a_step)

    @cached_property
    def sorted_times(self) -> np.ndarray:
        """By position; integers count from the earliest, so that no difference overflows."""
        assert self.times is not None
        times = self.times.numbers if self.order is None else self.times.numbers[self.order]
        if self.null is not None:
            times[-np.count_nonzero(self.null) :] = times[0]
        if times.dtype.kind == "f":
            return times
        earliest = times.min()
        if int(times.max()) - int(earliest) >> 63:
            raise ValueError("on spans more than 2**63 ticks. Convert it to a coarser unit.")
        return times - earliest

    @cached_property
    def ends_a_step(self) -> np.ndarray:
        """By position."""
        is_last = np.append(self.sorted_times[1:] != self.sorted_times[:-1], True)
        is_last[self.groups.stop - 1] = True
        return is_last

    def by_row(self, by_position: np.ndarray) -> np.ndarray:
        if self.order is None:
            return by_position
        values = np.empty_like(by_position)
        values[to_host(self.order)] = by_position
        return values

    def earlier_rows(self, lag: int) -> np.ndarray:
        """For each row, one of its group that is `lag` steps earlier, or -1."""
        steps, codes = self.steps, self.codes
        row_of = np.full(int(steps.max()) + 2, -1)
        row_of[steps] = np.arange(len(steps))
        rows = row_of[np.maximum(steps - min(lag, len(row_of)), -1)]
        return np.where(codes[rows] == codes, rows, -1)

    def forget_positions(self) -> None:
        """Let go of what only the fit itself needed."""
        self.__dict__.pop("sorted_times", None)


def timeline_of(
    rows: int, grouping: Grouping | None, times: Times | None, missing: str
) -> Timeline:
    labels, groups, order, null = grouping or (
        None,
        Segments(np.array([0]), np.array([rows])),
        None,
        None,
    )
    if times is not None:
        order = None if order is None else to_host(order)
        if (has_no_time := np.isnan(times.values)).any():
            null_rule("on", missing)(has_no_time)
            null = has_no_time if null is None else null | has_no_time
            if null.all():
                raise ValueError("No row has both a time in on and a group.")
        if has_no_time.any() or not _rises(times.numbers, order, groups):
            codes = np.zeros(rows, int) if grouping is None else grouping.codes(rows)
            order, _ = sort_on_host(
                [codes, np.unique(times.numbers, return_inverse=True)[1]], null, None
            )
            counts = np.bincount(codes if null is None else codes[~null], minlength=groups.count)
            groups = Segments(np.cumsum(counts) - counts, np.cumsum(counts))
    if null is not None:
        assert order is not None
        groups = Segments(np.append(groups.start, groups.stop[-1]), np.append(groups.stop, rows))
        order = np.append(to_host(order), np.flatnonzero(null))
    return Timeline(groups, order, labels, times, null)


def _rises(times: np.ndarray, order: np.ndarray | None, groups: Segments) -> bool:
    times = times if order is None else times[order]
    falls = times[1:] < times[:-1]
    falls[groups.start[1:] - 1] = False
    return not falls.any()


def whole_ticks(length: Fraction, times: np.ndarray) -> Any:
    """A length that holds the same rows, in the dtype of the `sorted_times`."""
    return float(length) if times.dtype.kind == "f" else min(math.ceil(length), 2**63 - 1)
