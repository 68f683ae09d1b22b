"""How a thread finds its rows and turns one into weighted terms.

The work is cut into units: one design with one of its targets.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ...inputs.convert import LAST_BITS
from ...numerics.double_double import DoubleDouble, two_sum
from ...summary.weights import USABLE, refined_root, weigh_row, weight_power
from ..scalar.spec import KernelSpec
from ..scalar.terms import expand_terms
from .trace import Exact, Program, log, real, smaller, split, traced, where

_expand_terms = traced(expand_terms)
_weigh_row, _refined_root = traced(weigh_row), traced(refined_root)


class StridedArray(NamedTuple):
    """One array of the data. Strides count elements."""

    high: Any
    low: Any  # what one float cannot hold of times and of converted integers
    batch_stride: Any
    row_stride: Any
    column_stride: Any


class Bounds(NamedTuple):
    """`Segments`: arrays by set, or else the length of the window that ends at each row."""

    start: Any
    stop: Any
    window: Any = None


class DeviceLayout(NamedTuple):
    """`Layout`, in the form that a kernel takes."""

    x: StridedArray
    y: StridedArray
    weights: StridedArray | None
    is_sigma: bool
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
    def is_weighted(self) -> bool:
        """Whether rows may count for more or less than 1."""
        return self.drop or self.weights is not None


class Shifts(NamedTuple):
    """A `Scaling`, in the form that a kernel takes: arrays by design, or one unit's values."""

    x: Any
    y: Any
    x_scale: Any = None
    y_scale: Any = None
    root_scale: Any = None


class Row(NamedTuple):
    """What was loaded, as (high, low or None): some features and then the target."""

    values: list[tuple[Any, Any]]
    weights: Any


class Weighed(NamedTuple):
    root: Any  # of the weight; 0 for a row that does not count
    values: list[Any]  # shifted and scaled, and 0 where missing
    row_counts: list[Any]


class Unit:
    def __init__(self, program: Program, layout: DeviceLayout, index: Any) -> None:
        self.program, self.layout, self.index = program, layout, index
        self.design, self.target = split(index, layout.width)
        chosen = layout.first + self.design if layout.chosen is None else layout.chosen[self.design]
        self.set, self.own_target = split(chosen, layout.per_set)
        shared_target = self.target if layout.targets is None else layout.targets[self.target]
        self.column = self.own_target + shared_target
        self.batch, self.start, self.length = self.set, 0, layout.rows
        if (bounds := layout.segments) is not None:
            if bounds.window is None:
                self.start, stop = bounds.start[self.set], bounds.stop[self.set]
            else:
                stop = self.set + 1
                self.start = stop - smaller(stop, bounds.window)
            self.batch, self.length = 0, stop - self.start
        self._x_base = self._base(layout.x, 0)
        self._y_base = self._base(layout.y, self.column)
        self._weights_base = layout.weights and self._base(layout.weights, self.column)

    def row_at(self, offset: Any) -> Any:
        position = self.start + offset
        return position if self.layout.order is None else self.layout.order[position]

    def load(self, offset: Any, features: Iterable[Any]) -> Row:
        x, y, weights, row = self.layout.x, self.layout.y, self.layout.weights, self.row_at(offset)
        first = self._x_base + row * x.row_stride
        values = [_element(x, first + feature * x.column_stride) for feature in features]
        values.append(_element(y, self._y_base + row * y.row_stride))
        return Row(
            values, weights and _element(weights, self._weights_base + row * weights.row_stride)[0]
        )

    def shifts(self, scaling: Shifts, features: Iterable[Any], count: int) -> Shifts:
        """This unit's entries of `scaling`, for some of the `count` features."""
        places = [self.design * count + feature for feature in features]
        shifts = Shifts([scaling.x[at] for at in places], scaling.y[self.index])
        if scaling.x_scale is None:
            return shifts
        x_scale = [scaling.x_scale[at] for at in places]
        y_scale, root_scale = scaling.y_scale[self.index], scaling.root_scale[self.design]
        return shifts._replace(x_scale=x_scale, y_scale=y_scale, root_scale=root_scale)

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
        layout, exact, weights = self.layout, self.program.exact, row.weights
        values = [
            _shifted(*value, shift, exact)
            for value, shift in zip(row.values, [*shifts.x, shifts.y], strict=True)
        ]
        root = present = where(inside, 1.0, 0.0)
        if layout.drop:
            gap: Any = False
            for index, (high, _) in enumerate(row.values):
                missing = high != high
                gap, values[index] = gap | missing, where(missing, 0.0, values[index])
            root = where(in_any_lane(gap), 0.0, root)
        row_counts = [root, present, 0.0]
        if weights is not None:
            root, usable, present, weights = _weigh_row(
                present, root, weights, layout.is_sigma, layout.drop
            )
            logarithm = log(where(usable > 0.0, weights, 1.0)) * weight_power(layout.is_sigma)
            row_counts = [usable, present, logarithm]
            if exact:
                root = _refined_root(root, Exact(weights, 0.0), layout.is_sigma)
        if shifts.x_scale is not None:
            if layout.is_weighted:
                # A deleted row may hold anything finite, and must not overflow once it is scaled.
                values = [_scaled(value, row_counts[USABLE]) for value in values]
                root = _scaled(root, shifts.root_scale)
            values = list(map(_scaled, values, [*shifts.x_scale, shifts.y_scale]))
        return Weighed(root, values, row_counts)

    def columns(
        self, spec: KernelSpec, row: Row, shifts: Shifts, inside: Any = True
    ) -> tuple[list[Any], list[Any]]:
        """The terms and then the target, times the root of the weight; and the row's counts."""
        root, values, row_counts = self.weigh(row, shifts, inside)
        columns, shift = [root] * spec.size, shifts.x
        if shifts.x_scale is not None and spec.first and spec.degree > 1:
            shift = list(map(_scaled, shift, shifts.x_scale))
        _expand_terms(spec, columns, values, shift, 1, 1)
        return [*columns, root * values[-1]], row_counts

    def _base(self, table: StridedArray, column: Any) -> Any:
        return self.batch * table.batch_stride + column * table.column_stride


def _element(table: StridedArray, at: Any) -> tuple[Any, Any]:
    value = table.high[at]
    if table.high.dtype == "int64":
        last_bits = value & LAST_BITS
        return two_sum(real(value - last_bits), real(last_bits))
    return real(value), None if table.low is None else table.low[at]


def _shifted(high: Any, low: Any, shift: Any, exact: bool) -> Any:
    low = 0.0 if low is None else low
    return Exact(high, low) - shift if exact else (high - shift) + low


def _scaled(value: Any, factor: Any) -> Any:
    """Times zero or a power of two."""
    return (
        value.map_parts(lambda part: part * factor)
        if isinstance(value, DoubleDouble)
        else value * factor
    )
