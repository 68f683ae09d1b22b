"""pandas, Polars and Arrow frames and series, column by column through narwhals."""

from typing import Any, NamedTuple

import numpy as np

from ..libraries import backend_of, imported
from ..libraries.lazy import cached_property
from .arrays import values_of
from .categories import CategoryColumn, is_categorical
from .convert import Deferred
from .kinds import NUMBER, Kind, Values, kind_of_dtype
from .objects import ENCODING_HINT, with_gaps

LIBRARIES = ("pandas", "polars", "pyarrow", "cudf", "modin", "formulaic")
BUFFER_DTYPES = (
    "Float64",
    "Float32",
    "Int64",
    "Int32",
    "Int16",
    "Int8",
    "UInt32",
    "UInt16",
    "UInt8",
)


class Frame(NamedTuple):
    columns: list[Any]  # narwhals series
    names: list[str | None]
    is_series: bool


class Column(Deferred):
    """A series as a (1, rows, 1) array, so that a large frame is converted a chunk at a time."""

    def __init__(self, series: Any, label: str) -> None:
        self.series, self.label = series, label
        self.shape = (1, len(series), 1)

    @cached_property
    def _dtype_and_kind(self) -> tuple[np.dtype, Kind]:
        """Raises for a column that cannot be fitted, so it waits until the column is wanted."""
        example = self.series if _is_object(self.series) else self.series[:1]
        values, kind = series_values(example, self.label)
        return values.dtype, kind

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return self._dtype_and_kind[0]

    @property
    def kind(self) -> Kind:
        return self._dtype_and_kind[1]

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = index[1]
        if isinstance(rows, slice) and rows.step in (None, 1):
            return series_values(self.series[rows], self.label).array[None, :, None]
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.shape[1]))[None, :]
        values = series_values(self.series[rows.ravel()], self.label).array
        values = values.reshape(*rows.shape, 1)
        copies = 1 if isinstance(index[0], slice) else len(index[0])
        return np.broadcast_to(values, (max(copies, len(rows)), *values.shape[1:]))


def part_of(series: Any, label: str) -> Any:
    """A view of a series that is one plain buffer; any other is left to be converted in chunks."""
    native = series.to_native()
    if isinstance(getattr(native, "dtype", None), np.dtype):  # pandas, on NumPy
        plain = native.dtype.kind in "fiubmM"
    else:
        chunks = (
            native.n_chunks() if hasattr(native, "n_chunks") else getattr(native, "num_chunks", 0)
        )
        plain = chunks == 1 and not series.null_count() and str(series.dtype) in BUFFER_DTYPES
    if plain:
        return np.asarray(native)[None, :, None]
    return CategoryColumn(series, label) if is_categorical(series) else Column(series, label)


def with_levels(part: Any, levels: tuple[str, ...], holder: str) -> Any:
    """What `part_of` returned as codes of these levels, if it holds categories or text."""
    if isinstance(part, Column):
        is_text = str(part.series.dtype) == "String"
        is_text = is_text or (_is_object(part.series) and not part.series.is_null().all())
        if not is_text:
            return part
    elif not isinstance(part, CategoryColumn):
        return part
    return CategoryColumn(part.series, part.label, levels, holder)


def kind_of_part(part: Any) -> Kind:
    """Of what `part_of` returned."""
    return part.kind if isinstance(part, Column | CategoryColumn) else kind_of_dtype(part.dtype)


def frame_of(value: Any, argument: str) -> Frame | None:
    """`value` as columns, or None if it is not a frame or a series."""
    if type(value) is np.ndarray or backend_of(value).name == "cupy":
        return None
    if type(value).__module__.startswith("dask.dataframe"):
        value = value.compute()  # only `fit` reads these a partition at a time
    library = type(value).__module__.partition(".")[0]
    value = getattr(value, "__wrapped__", value)  # a formulaic model matrix
    pandas, arrow = imported("pandas"), imported("pyarrow")
    is_pandas = pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)
    if isinstance(value, np.ndarray) or not (is_pandas or library in LIBRARIES):
        return None
    import narwhals as nw

    if pandas and isinstance(value, pandas.MultiIndex):
        value = value.to_frame()
    elif pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = pandas.Series(value)
    elif arrow and isinstance(value, arrow.Array):
        value = arrow.chunked_array([value])
    elif arrow and isinstance(value, arrow.RecordBatch):
        value = arrow.Table.from_batches([value])
    frame = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame. Collect it, or feed batches to Accumulator.")
    if isinstance(frame, nw.Series):
        return Frame([frame], [None if frame.name in (None, "") else str(frame.name)], True)
    if isinstance(frame, nw.DataFrame):
        return Frame(list(frame.iter_columns()), list(map(str, frame.columns)), False)
    return None


def series_values(series: Any, label: str) -> Values:
    """Numbers or times, with NaN or NaT for nulls."""
    import narwhals as nw

    native, dtype = series.to_native(), series.dtype
    if _is_object(series):
        return values_of(native.to_numpy(), label)
    if type(getattr(native, "dtype", None)).__module__.startswith("pint"):
        return values_of(native.array.quantity, label)
    if dtype.is_nested():
        raise TypeError(f"{label} holds several values in each row. Give each its own column.")
    if is_categorical(series):
        raise TypeError(f"{label} is categorical, which only a column of X can be.")
    if dtype == nw.String:
        raise TypeError(f"{label} holds text. {ENCODING_HINT}")
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    elif dtype == nw.Date:
        series = series.cast(nw.Datetime("ms"))
    elif (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        filled = series.fill_null(False if dtype == nw.Boolean else 0).to_numpy()
        gaps = series.is_null().to_numpy()
        return Values(with_gaps(values_of(filled, label).array, gaps), NUMBER)
    return values_of(series.to_numpy(), label)


def _is_object(series: Any) -> bool:
    """Whether it is a pandas column of Python objects, whose kind only all of them can tell."""
    dtype = getattr(series.to_native(), "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind == "O"
