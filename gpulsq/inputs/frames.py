"""pandas, Polars and Arrow frames and series, column by column through narwhals."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..libraries import backend_of, imported
from .arrays import ENCODING_HINT, array_of, with_gaps
from .convert import Deferred
from .shapes import RowMismatch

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
    index: Any  # pandas' row labels, or None


class Column(Deferred):
    """A series as a (1, rows, 1) array, so that a large frame is converted a chunk at a time."""

    def __init__(self, series: Any, label: str) -> None:
        self.series, self.label = series, label
        self.shape = (1, len(series), 1)

    @cached_property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        """Raises for a column that cannot be fitted."""
        return values_of(
            self.series if _is_object(self.series) else self.series[:1], self.label
        ).dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = index[1]
        if isinstance(rows, slice) and rows.step in (None, 1):
            return values_of(self.series[rows], self.label)[None, :, None]
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.shape[1]))[None, :]
        values = values_of(self.series[rows.ravel()], self.label).reshape(*rows.shape, 1)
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
    return np.asarray(native)[None, :, None] if plain else Column(series, label)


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

    index = value.index if is_pandas else None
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
        return Frame([frame], [None if frame.name in (None, "") else str(frame.name)], True, index)
    if isinstance(frame, nw.DataFrame):
        return Frame(list(frame.iter_columns()), list(map(str, frame.columns)), False, index)
    return None


def label_of(argument: str, name: str | None) -> str:
    return argument if name is None else f"Column {name!r} of {argument}"


def values_of(series: Any, label: str) -> np.ndarray:
    """Numbers or times, with NaN or NaT for nulls."""
    import narwhals as nw

    if _is_object(series):
        return array_of(series.to_native().to_numpy(), label)
    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(f"{label} holds several values in each row. Give each its own column.")
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        raise TypeError(f"{label} is text or categorical. {ENCODING_HINT}")
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    elif dtype == nw.Date:
        series = series.cast(nw.Datetime("ms"))
    elif (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return with_gaps(array_of(filled.to_numpy(), label), series.is_null().to_numpy())
    return array_of(series.to_numpy(), label)


def _is_object(series: Any) -> bool:
    """Whether it is a pandas column of Python objects, whose kind only all of them can tell."""
    dtype = getattr(series.to_native(), "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind == "O"


def require_same_index(indexes: dict[str, Any]) -> None:
    """Rows are matched by position, so pandas objects must agree on what each position is."""
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in labelled[1:]:
        first, expected = labelled[0]
        if len(index) == len(expected) and not index.equals(expected):
            raise RowMismatch(
                f"The index of {name} differs from the index of {first}. Align them, as in "
                f"{name}.loc[{first}.index], or pass {name}.to_numpy() to match rows by position."
            )
