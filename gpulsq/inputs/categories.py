"""Categorical columns as codes, which number their levels. A level is known by its text."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from ..libraries.lazy import cached_property
from ..numerics.indexing import slices
from .convert import Deferred
from .kinds import Kind

SCAN_ROWS = 1 << 18


class CategoryColumn(Deferred):
    """A narwhals series as (1, rows, 1) codes, with NaN for a null.

    The codes are those of its own levels or, if given, of the `levels` that `holder` has.
    """

    def __init__(
        self, series: Any, label: str, levels: tuple[str, ...] | None = None, holder: str = ""
    ) -> None:
        self.series, self.label, self._levels, self._holder = series, label, levels, holder
        self.shape = (1, len(series), 1)

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return self._coded[0].dtype

    @property
    def kind(self) -> Kind:
        return Kind("category", levels=self._coded[1])

    @property
    def is_declared(self) -> bool:
        """Whether other rows of the same table have the same levels."""
        is_polars = type(self.series.to_native()).__module__.startswith("polars")
        return self._levels is not None or not is_polars or "Enum" in str(self.series.dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        sets, rows = index[:2]
        values = self._coded[0][rows]
        if isinstance(rows, slice):
            return values[None, :, None]
        copies = 1 if isinstance(sets, slice) else len(sets)
        return np.broadcast_to(values[..., None], (max(copies, len(rows)), *rows.shape[1:], 1))

    @cached_property
    def _coded(self) -> tuple[np.ndarray, tuple[str, ...]]:
        codes, found = _codes_and_levels(self.series)
        levels = tuple(map(str, found))
        if len(set(levels)) < len(levels):
            raise ValueError(f"{self.label} has levels that differ only in their type. Convert it.")
        if self._levels not in (None, levels):
            used = compress(levels, occurring(codes[None, :, None], len(levels)))
            _refuse_unseen(used, self._levels, self.label, self._holder)
            return recoded(codes, levels, self._levels), self._levels
        return recoded(codes, levels, levels) if codes.min(initial=0) < 0 else codes, levels


def _refuse_unseen(found: Iterable[str], levels: Sequence[str], label: str, holder: str) -> None:
    if unseen := sorted(set(found) - set(levels)):
        raise ValueError(
            f"{label} has {len(unseen)} level(s) that {holder} has not seen, such as {unseen[0]!r}."
        )


def codes_of_text(values: Any, levels: Sequence[str]) -> np.ndarray:
    """For a list or an array of the levels themselves."""
    found, codes = np.unique(np.asarray(values, object).astype(str), return_inverse=True)
    _refuse_unseen(found.tolist(), levels, "X", "the fit")
    return recoded(codes, found.tolist(), levels)


def occurring(codes: Any, levels: int) -> np.ndarray:
    """Whether any row of (1, rows, 1) codes has each level."""
    found = np.zeros(levels + 1, bool)
    for cut in slices(codes.shape[1], SCAN_ROWS):
        found[_positions(codes[:, cut, :])] = True
        if found[:levels].all():
            break
    return found[:levels]


def recoded(codes: np.ndarray, levels: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """The codes of the `wanted` levels; NaN for a null, or a level that is not among them."""
    place = {level: code for code, level in enumerate(wanted)}
    table = np.array([*(place.get(level, np.nan) for level in levels), np.nan], np.float32)
    return table[_positions(codes)]


def _positions(codes: np.ndarray) -> np.ndarray:
    """With -1 for a null."""
    return np.nan_to_num(codes, nan=-1).astype(np.int32) if codes.dtype.kind == "f" else codes


def is_categorical(series: Any) -> bool:
    import narwhals as nw

    return series.dtype in (nw.Categorical, nw.Enum)


def _codes_and_levels(series: Any) -> tuple[np.ndarray, list[Any]]:
    """With -1 for a null. The levels are in their declared order, or else sorted."""
    import narwhals as nw

    series = series if is_categorical(series) else series.cast(nw.Categorical)
    native = series.to_native()
    if series.implementation.is_polars():
        if series.dtype != nw.Enum:
            series = series.cast(nw.Enum(sorted(series.drop_nulls().unique().to_list())))
        codes = series.to_native().to_physical().cast(nw.get_native_namespace(series).Int32)
        return codes.fill_null(-1).to_numpy(), list(series.dtype.categories)
    if hasattr(native, "cat"):
        return native.cat.codes.to_numpy(), native.cat.categories.to_list()
    column = series.to_arrow()
    values = column.dictionary.to_pylist()
    levels = [level for level in dict.fromkeys(values) if level is not None]
    levels = levels if column.type.ordered else sorted(levels)
    place = {level: code for code, level in enumerate(levels)}
    table = np.array([*(place.get(value, -1) for value in values), -1], np.int32)
    return table[column.indices.cast("int32").fill_null(-1).to_numpy()], levels
