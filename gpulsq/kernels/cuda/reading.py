"""How a thread finds its rows and turns one into weighted terms.

The work is cut into units: one design with one of its targets.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ...core.doubled import Doubled
from .. import scalar
from .trace import Exact, Program, log, real, smaller, split, traced, where

expand_terms, root_of = traced(scalar.expand_terms), traced(scalar.root_of)


class Table(NamedTuple):
    """One array of the data. Strides count elements."""

    high: Any
    low: Any  # what one float cannot hold of times and 64-bit integers
    batch_stride: Any
    row_stride: Any
    column_stride: Any


class Bounds(NamedTuple):
    """`Segments`: arrays by set, or else the length of the window that ends at each row."""

    start: Any
    stop: Any
    window: Any = None


class Source(NamedTuple):
    """`Problems`, in the form that a kernel takes."""

    x: Table
    y: Table
    given: Table | None
    sigma: bool
    drop: bool
    rows: Any
    segments: Bounds | None
    order: Any
    per_set: Any
    chosen: Any  # the designs; if None, they count up from `first`
    first: Any
    targets: Any
    width: Any
    units: Any

    @property
    def masked(self) -> bool:
        """Whether rows may count for more or less than 1."""
        return self.drop or self.given is not None


class Shifts(NamedTuple):
    """A `Basis`, in the form that a kernel takes: arrays by design, or one unit's values."""

    x: Any
    y: Any
    x_scale: Any = None
    y_scale: Any = None
    root_scale: Any = None


class Row(NamedTuple):
    """What was loaded, as (high, low or None): some features and then the target."""

    values: list[tuple[Any, Any]]
    given: Any


class Weighed(NamedTuple):
    root: Any  # of the weight; 0 for a row that does not count
    values: list[Any]  # shifted and scaled, and 0 where missing
    tally: list[Any]


class Unit:
    def __init__(self, program: Program, source: Source, index: Any) -> None:
        self.program, self.source, self.index = program, source, index
        self.design, self.target = split(index, source.width)
        chosen = source.first + self.design if source.chosen is None else source.chosen[self.design]
        self.set, self.own_target = split(chosen, source.per_set)
        shared_target = self.target if source.targets is None else source.targets[self.target]
        self.column = self.own_target + shared_target
        self.batch, self.start, self.length = self.set, 0, source.rows
        if (bounds := source.segments) is not None:
            if bounds.window is None:
                self.start, stop = bounds.start[self.set], bounds.stop[self.set]
            else:
                stop = self.set + 1
                self.start = stop - smaller(stop, bounds.window)
            self.batch, self.length = 0, stop - self.start
        self._x_base = self._base(source.x, 0)
        self._y_base = self._base(source.y, self.column)
        self._given_base = source.given and self._base(source.given, self.column)

    def row_at(self, offset: Any) -> Any:
        position = self.start + offset
        return position if self.source.order is None else self.source.order[position]

    def load(self, offset: Any, features: Iterable[Any]) -> Row:
        x, y, given, row = self.source.x, self.source.y, self.source.given, self.row_at(offset)
        first = self._x_base + row * x.row_stride
        values = [_element(x, first + feature * x.column_stride) for feature in features]
        values.append(_element(y, self._y_base + row * y.row_stride))
        return Row(values, given and _element(given, self._given_base + row * given.row_stride)[0])

    def shifts(self, basis: Shifts, features: Iterable[Any], count: int) -> Shifts:
        """This unit's entries of `basis`, for some of the `count` features."""
        places = [self.design * count + feature for feature in features]
        shifts = Shifts([basis.x[at] for at in places], basis.y[self.index])
        if basis.x_scale is None:
            return shifts
        x_scale = [basis.x_scale[at] for at in places]
        return Shifts(
            *shifts[:2], x_scale, basis.y_scale[self.index], basis.root_scale[self.design]
        )

    def weigh(
        self,
        row: Row,
        shifts: Shifts,
        inside: Any = True,
        in_any_lane: Callable[[Any], Any] = lambda gap: gap,
    ) -> Weighed:
        """Invalid input stays NaN or infinite, even in a row that does not count.

        `inside` is False for padding. `in_any_lane` joins the lanes that share the row.
        """
        source, exact, given = self.source, self.program.exact, row.given
        values = [
            _shifted(*value, shift, exact)
            for value, shift in zip(row.values, [*shifts.x, shifts.y], strict=True)
        ]
        root = present = where(inside, 1.0, 0.0)
        if given is not None:
            present = where(given != 0.0, present, 0.0)
        if source.drop:
            gap: Any = False
            for index, (high, _) in enumerate(row.values):
                missing = high != high
                gap, values[index] = gap | missing, where(missing, 0.0, values[index])
            if given is not None:
                missing = given != given
                gap, given = gap | missing, where(missing, 1.0, given)
            root = where(in_any_lane(gap), 0.0, root)
        tally = [root, present, 0.0]
        if given is not None:
            kept, full = root, root_of(given, source.sigma)
            root = kept * full
            counts = root > 0.0
            logarithm = log(where(counts, given, 1.0)) * (-2.0 if source.sigma else 1.0)
            tally = [where(counts, 1.0, 0.0), present, logarithm]
            if exact:
                root = _refined(full, given, source.sigma).each(lambda part: part * kept)
        if shifts.x_scale is not None:
            if source.masked:
                # A deleted row may hold anything finite, and must not overflow once it is scaled.
                values = [_scaled(value, tally[0]) for value in values]
                root = _scaled(root, shifts.root_scale)
            values = list(map(_scaled, values, [*shifts.x_scale, shifts.y_scale]))
        return Weighed(root, values, tally)

    def columns(
        self, shape: scalar.Shape, row: Row, shifts: Shifts, inside: Any = True
    ) -> tuple[list[Any], list[Any]]:
        """The terms and then the target, times the root of the weight; and the row's tally."""
        root, values, tally = self.weigh(row, shifts, inside)
        terms, shift = [root] * shape.size, shifts.x
        if shifts.x_scale is not None and shape.first and shape.degree > 1:
            shift = list(map(_scaled, shift, shifts.x_scale))
        expand_terms(shape, terms, values, shift, 1, 1)
        return [*terms, root * values[-1]], tally

    def _base(self, table: Table, column: Any) -> Any:
        return self.batch * table.batch_stride + column * table.column_stride


def _element(table: Table, at: Any) -> tuple[Any, Any]:
    return real(table.high[at]), None if table.low is None else table.low[at]


def _shifted(high: Any, low: Any, shift: Any, exact: bool) -> Any:
    low = 0.0 if low is None else low
    return Exact(high, low) - shift if exact else (high - shift) + low


def _scaled(value: Any, factor: Any) -> Any:
    """Times zero or a power of two."""
    return value.each(lambda part: part * factor) if isinstance(value, Doubled) else value * factor


def _refined(root: Any, given: Any, sigma: bool) -> Exact:
    """`root_of(given)` to twice the digits."""
    if sigma:
        return Exact(1.0 + root * 0.0, 0.0) / Exact(given, 0.0)  # NaN if `root` is
    return Exact(given, 0.0).refine_root(root)
