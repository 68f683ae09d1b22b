"""Labels of groups and clusters: any mix of key columns, as segments of sorted rows."""

import datetime
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..libraries import NUMPY, Array, backend_of, put, to_host, viewed
from ..libraries.lazy import cached_property
from ..libraries.origin import common_card
from .arrays import InvalidValue, plain_array
from .axes import Placed, require_same_axes, row_axis_of
from .frames import frame_of, series_values
from .objects import from_objects, is_null
from .segments import Segments
from .shapes import RowMismatch
from .sorting import Sort, sort_on_device, sort_on_host


class OnlyNullLabels(ValueError):
    """No row has a label."""


class Key(NamedTuple):
    """One key column as numbers that sort like its labels."""

    codes: Array
    null: np.ndarray | None
    labels: Any  # the label of each code, or the dtype to view the codes as


class Labels:
    """The sorted distinct labels of some groups. Compared by identity, as JAX needs of static data.

    Labels that were found on a GPU come to the host only when they are asked for.
    """

    def __init__(self, keys: list[Key], names: tuple[str | None, ...]) -> None:
        self._keys = keys
        self.names = names
        if len(keys) > 1:  # they name the fields of a record, so they must differ
            self.names = tuple(
                name if name and names.count(name) == 1 else f"{name or 'key'}{position}"
                for position, name in enumerate(names)
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, ([key._replace(codes=to_host(key.codes)) for key in self._keys], self.names)

    def take(self, positions: np.ndarray) -> "Labels":
        keys = [key._replace(codes=to_host(key.codes)[positions]) for key in self._keys]
        return Labels(keys, self.names)

    @cached_property
    def places(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(_hashable(self.values))}

    @cached_property
    def values(self) -> np.ndarray:
        """Records, for several keys."""
        columns = [_decoded(to_host(key.codes), key.labels) for key in self._keys]
        if len(columns) == 1:
            return columns[0]
        fields = dict(zip(map(str, self.names), columns, strict=True))
        records = np.empty(
            len(columns[0]), [(name, fields[name].dtype) for name in map(str, self.names)]
        )
        for name, column in fields.items():
            records[name] = column
        return records


class Grouping(NamedTuple):
    labels: Labels
    segments: Segments
    order: Array | None  # None if the rows are already in order
    null: np.ndarray | None  # the rows that are in no group

    def codes(self, rows: int) -> np.ndarray:
        """The group of each row, or -1."""
        codes = np.full(rows, -1)
        members = slice(None) if self.order is None else to_host(self.order)
        codes[members] = np.repeat(np.arange(self.segments.count), self.segments.lengths)
        return codes


def grouping_of(
    labels: Any,
    argument: str,
    rows: int,
    row_labels: dict[str, Placed],
    on_null: Callable[[np.ndarray], None],
    card: int | None = None,
    sort: Sort | None = None,
) -> Grouping:
    """`on_null` gets the mask of the rows whose label is null, if there are any, and may raise.

    `card` is the GPU that holds the data. `sort` is a quicker sort for host codes that are not far
    apart.
    """
    columns, names = _key_columns(labels, argument, rows, row_labels)
    keys = [_key_of(column, argument) for column in columns]
    on_device = [key.codes for key in keys if backend_of(key.codes) is not NUMPY]
    for column in on_device:
        card = common_card({argument: column}, card, "the data")
    nulls = [key.null for key in keys if key.null is not None and key.null.any()]
    null = np.logical_or.reduce(nulls) if nulls else None
    backend = backend_of(on_device[0]) if on_device else NUMPY

    def check(found: np.ndarray | None) -> None:
        if found is not None:
            on_null(found)
            if found.all():
                raise OnlyNullLabels(f"Every label in {argument} is null.")

    with backend.context(card):
        codes = [put(backend, key.codes) for key in keys]
        if backend is NUMPY:
            check(null)
            order, segments = sort_on_host(codes, null, sort)
        else:
            order, segments, null = sort_on_device(backend, codes, null, check)
        start = segments.on(backend)[0]
        leaders = start if order is None else order[start]
        distinct = [
            Key(own[leaders], None, key.labels) for own, key in zip(codes, keys, strict=True)
        ]
    return Grouping(Labels(distinct, names), segments, order, null)


def null_rule(argument: str, missing: str | None) -> Callable[[np.ndarray], None]:
    """The usual `on_null`. With `missing` None, the error suggests no option."""

    def on_null(null: np.ndarray) -> None:
        if missing != "drop":
            fix = "Give every row a label"
            fix = 'Pass missing="drop" to leave such rows out' if missing else fix
            raise InvalidValue(argument, (int(null.argmax()),), f"is NaN or null. {fix}")

    return on_null


def positions_of(wanted: Labels, known: Labels, allows_unseen: bool = False) -> np.ndarray:
    """Where each of the `wanted` labels stands among the `known`, or else -1."""
    names = known.names
    if len(wanted.names) != len(names):
        raise ValueError(
            f"groups has {len(wanted.names)} key columns, but the fit has {len(names)}."
        )
    labels = wanted.values
    if len(names) > 1 and set(wanted.names) == set(names):
        labels = labels[list(names)]  # type: ignore[index]
    found = np.array([known.places.get(label, -1) for label in _hashable(labels)])
    if not allows_unseen and (absent := np.flatnonzero(found < 0)).size:
        raise ValueError(
            f"groups has {absent.size} label(s) the fit has not seen, such as {labels[absent[0]]}."
        )
    return found


def _hashable(labels: np.ndarray) -> Any:
    if labels.dtype.names:
        return zip(*(_hashable(labels[name]) for name in labels.dtype.names), strict=True)
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def _key_columns(
    labels: Any, argument: str, rows: int, row_labels: dict[str, Placed]
) -> tuple[list[Any], tuple[str | None, ...]]:
    if isinstance(labels, str):
        raise ValueError(f"{argument} takes the labels themselves, such as frame[{labels!r}].")
    if isinstance(labels, list) and len(labels) == rows > 0 and isinstance(labels[0], tuple):
        labels = tuple(map(list, zip(*labels, strict=True)))
    several = isinstance(labels, list | tuple) and len(labels) and _is_column(labels[0])
    columns: list[Any] = []
    names: list[str | None] = []
    for item in labels if several else [labels]:
        label = f"{argument}[{len(columns)}]" if several else argument
        row_labels = row_labels | {label: row_axis_of(item)}
        require_same_axes(row_labels)
        if (frame := frame_of(item, argument)) is not None:
            columns, names = columns + frame.columns, names + frame.names
            continue
        # NumPy would turn the NaN or the number among a list's strings into a string.
        mixed = isinstance(item, list | tuple) and len(set(map(type, item))) > 1
        array = np.array(item, dtype=object) if mixed else viewed(plain_array(item, argument))
        if fields := getattr(array.dtype, "names", None):
            columns = columns + [array[field] for field in fields]
            names = names + list(fields)
        else:
            found = [array[:, j] for j in range(array.shape[1])] if array.ndim == 2 else [array]
            columns, names = columns + found, names + [None] * len(found)
    if not columns or any(column.shape != (rows,) for column in columns):
        shapes = ", ".join(str(column.shape) for column in columns)
        raise RowMismatch(
            f"{argument} needs one label for each of {rows} rows, but has shape {shapes}."
        )
    return columns, tuple(names)


def _is_column(item: Any) -> bool:
    return not isinstance(item, str | bytes) and hasattr(item, "__len__")


def _key_of(column: Any, argument: str) -> Key:
    if hasattr(column, "to_native"):
        return _series_key(column, argument)
    if backend_of(column).name == "cupy" and column.shape[0] > 1:
        return Key(column, None, column.dtype)
    values = np.asarray(to_host(column))
    null = np.ma.getmaskarray(column) if np.ma.is_masked(column) else None
    if values.dtype.kind in "OT":
        return _object_key(column.tolist(), argument)
    if values.dtype.kind in "fmM":
        null = np.isnan(values) if null is None else null | np.isnan(values)
    if values.dtype.kind in "imM":
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        return Key(values.view(f"i{values.itemsize}"), null, values.dtype)
    labels, codes = np.unique(values, return_inverse=True)
    return Key(codes, null, labels)


def _series_key(series: Any, argument: str) -> Key:
    import narwhals as nw

    if series.dtype in (nw.Decimal, nw.Int128, nw.UInt128):  # floats would merge long ones
        return _object_key(series.to_list(), argument)
    if series.dtype.is_integer() and series.null_count():
        key = _key_of(series.fill_null(0).to_numpy(), argument)
        return key._replace(null=series.is_null().to_numpy())
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        typed = series.dtype.is_numeric() or series.dtype in (nw.Date, nw.Datetime, nw.Duration)
        return _key_of(
            series_values(series, argument).array if typed else series.to_numpy(), argument
        )
    distinct = series.drop_nulls().unique().to_list()
    key = _object_key(distinct, argument)
    codes = series.replace_strict(distinct, key.codes.tolist(), default=-1, return_dtype=nw.Int64)
    codes = codes.fill_null(-1).to_numpy()
    return Key(codes, codes < 0, key.labels)


def _object_key(items: list[Any], argument: str) -> Key:
    try:
        distinct = sorted(item for item in set(items) if not is_null(item))
    except TypeError as error:
        raise TypeError(f"The labels in {argument} cannot be sorted ({error}).") from error
    index = {label: code for code, label in enumerate(distinct)}
    codes = np.fromiter((index.get(item, -1) for item in items), np.int64, len(items))
    labels = np.fromiter(distinct, object, len(distinct))
    if distinct and (isinstance(distinct[0], datetime.date) or _are_small_integers(distinct)):
        labels = from_objects(labels, argument).array
    return Key(codes, codes < 0, labels)


def _are_small_integers(items: list[Any]) -> bool:
    return all(type(item) is int and abs(item) < 2**63 for item in items)


def _decoded(codes: np.ndarray, labels: Any) -> np.ndarray:
    return codes.view(labels) if isinstance(labels, np.dtype) else labels[codes]
