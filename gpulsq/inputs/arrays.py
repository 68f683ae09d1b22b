"""One argument as a real or time array of its own library, without copying where possible."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from ..libraries import NUMPY, Array, backend_of, imported, to_host
from ..libraries.origin import is_tensor, view_of_tensor
from .convert import dtype_of
from .kinds import NUMBER, Values, kind_of_dtype, unit_of
from .objects import ENCODING_HINT, from_objects


class InvalidValue(ValueError):
    """A value that no fit can take: `argument[position]`, then what is wrong with it."""

    def __init__(self, argument: str, position: tuple[int, ...], fault: str) -> None:
        super().__init__(argument, position, fault)
        self.argument, self.position, self.fault = argument, position, fault

    def __str__(self) -> str:
        index = f"[{', '.join(map(str, self.position))}]" if self.position else ""
        return f"{self.argument}{index} {self.fault}."


def values_of(value: Any, argument: str) -> Values:
    is_plain = type(value) is np.ndarray or backend_of(value).name == "cupy"
    if is_plain and value.dtype.kind == "f":
        return Values(value, NUMBER)
    if isinstance(value, Values):  # a chunk of an argument that Dask has already converted
        return value
    if isinstance(value, str):
        raise TypeError(f"{argument} takes values, not text or a name: pass frame[{value!r}].")
    if isinstance(value, dict):
        raise TypeError(f"{argument} is a dict. Make a data frame of it.")
    if str(getattr(value, "dtype", "")) == "category":  # its levels may look like numbers
        raise TypeError(f"{argument} is categorical, which only a column of a frame X can be.")
    array, unit = _without_container(value, argument)
    dtype = dtype_of(array)
    if dtype.kind == "O":
        return from_objects(array, argument)
    if dtype.kind == "c":
        raise TypeError(f"{argument} is complex. Fit the real and imaginary parts separately.")
    if dtype.kind in "UST":
        raise TypeError(f"{argument} holds text. {ENCODING_HINT}")
    if dtype.kind not in "fiubmM" and dtype.name != "bfloat16":
        raise TypeError(f"{argument} has dtype {dtype}, which is neither real numbers nor times.")
    if dtype.kind == "m" and np.datetime_data(dtype)[0] in ("Y", "M", "generic"):
        raise TypeError(f"{argument} is {dtype}, which has no length in seconds. Use days.")
    return Values(array, kind_of_dtype(dtype, unit))


def plain_array(value: Any, argument: str) -> Array:
    """`value` as an array of any dtype, masked if it has masked entries."""
    return _without_container(value, argument)[0]


def _without_container(value: Any, argument: str) -> tuple[Array, str | None]:
    """The only place where a caller's container is opened; also returns its unit."""
    value = getattr(value, "__wrapped__", value)  # a formulaic model matrix
    if is_tensor(value):
        return view_of_tensor(value, argument), None
    if (xarray := imported("xarray")) and isinstance(value, xarray.DataArray):
        value = value.data
    if unit := unit_of(value):
        value = getattr(value, "magnitude", value)  # pint wraps an array of any library
    if (dask := imported("dask")) and dask.is_dask_collection(value):
        value, unit = _without_container(value.compute(), argument)
    if "sparse" in type(value).__module__:
        raise TypeError(f"{argument} is sparse, and gpulsq is dense. Pass {argument}.toarray().")
    if backend_of(value) is not NUMPY:
        return value, unit
    if isinstance(value, list | tuple) and holds_containers(value):
        return _stacked(value, argument)
    with _rectangular(argument):
        array = np.asanyarray(value)  # unlike `asarray`, it keeps the mask of a netCDF variable
    plain = np.asarray(array)
    return np.ma.array(plain, mask=np.ma.getmask(array)) if np.ma.is_masked(array) else plain, unit


def holds_containers(items: Sequence[Any]) -> bool:
    """Whether nested lists end in things that may have a mask or a unit, which NumPy would drop."""
    types = set(map(type, items))
    if types and types <= {list, tuple}:
        return holds_containers(list(chain.from_iterable(items)))
    others = (found for found in types - {np.ndarray} if not issubclass(found, np.generic))
    return any(hasattr(found, "__array__") for found in others)


def _stacked(items: Sequence[Any], argument: str) -> tuple[Array, str | None]:
    arrays, units = zip(*(_without_container(item, argument) for item in items), strict=True)
    if len(found := set(units) - {None}) > 1:
        raise ValueError(f"{argument} mixes the units {sorted(found)}. Convert to one.")
    with _rectangular(argument):
        array = np.ma.stack(list(map(to_host, arrays)))
    return array if np.ma.is_masked(array) else array.data, next(iter(found), None)


@contextmanager
def _rectangular(argument: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f"{argument} is not a rectangular array ({error}). For problems of different "
            "lengths, use fit_groups."
        ) from error
