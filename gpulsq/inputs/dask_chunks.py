"""Cut Dask collections, and in-memory arguments beside them, into chunks that belong together.

Each argument is cut wherever any of them is, so a chunk is a slice of one chunk of each.
"""

import itertools
import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from ..libraries.lazy import cached_property
from .arrays import values_of
from .axes import KeptAxes, agreed_axes, axes_of, problem_axes
from .dask_joining import MOST_VALUES, joined_chunks
from .data import EVERYTHING
from .features import column_names
from .frames import frame_of
from .kinds import Values
from .labels import grouping_of, null_rule
from .options import LABELS
from .shapes import Shape, split_x, targets_of, weight_layout

UNKNOWN: Any = math.nan  # one object, so that shapes which hold it compare equal
# Dask's only optimisation of these graphs takes time that grows with the square of the chunks.
AS_BUILT: dict[str, Any] = {"optimize_graph": False}

PROBLEMS = "problems"  # an argument like `LABELS`, whose values are kept as they are

Span = tuple[int, int]


class Chunk(NamedTuple):
    """The same rows of the same problems in every argument."""

    values: tuple[Delayed, ...]
    corners: dict[str, Shape]  # the argument of each value, and where in it the value starts
    start: Shape  # the same along the batch axes and the rows
    rows: Span


class Cell(NamedTuple):
    """Some problems, with all their rows."""

    batch: tuple[Span, ...]
    targets: tuple[Span, ...]
    row_chunks: list[Chunk]


class Grid(NamedTuple):
    batch: Shape
    targets: Shape
    cells: list[Cell]  # the targets vary fastest
    is_measured: bool  # if not, chunks of unknown length were paired in order
    axes: KeptAxes
    feature_names: tuple[str, ...] | None  # where the chunks of X do not have them


class Argument:
    """An array or a frame as a grid of blocks. In-memory data is a single block."""

    def __init__(self, name: str, value: Any) -> None:
        self.axes = axes_of(value)
        if (xarray := sys.modules.get("xarray")) and isinstance(value, xarray.DataArray):
            value = value.data
        self.is_lazy = dask.is_dask_collection(value)
        self.chunks: list[Sequence[Any]]
        self.is_frame = not isinstance(value, da.Array)
        if isinstance(value, da.Array):
            if any(map(math.isnan, value.shape[value.ndim <= 2 :])):
                value = value.copy().compute_chunk_sizes()
            if name in ("X", LABELS) and value.ndim > 1:
                value = value.rechunk({value.ndim - 1: -1})
            self.array, self.chunks = value, list(value.chunks)
        elif self.is_lazy:
            if not (hasattr(type(value), "divisions") and value.ndim):
                raise TypeError(
                    f"{name} is a Dask {type(value).__name__}; fit takes Dask arrays, frames and "
                    "series. Compute it, or convert it with dask.array.from_delayed."
                )
            # Tuning joins partitions by how many columns are read, so differently in X and y.
            with dask.config.set({"optimization.tune.active": False}):
                partitions = value.to_delayed()
            self.blocks = np.fromiter(partitions, object).reshape(-1, *[1] * (value.ndim - 1))
            self.chunks = [[UNKNOWN] * len(partitions)]
            self.chunks += [[len(value.columns)]] if value.ndim == 2 else []
        else:
            frame = frame_of(value, name)
            self.is_frame = frame is not None
            self.value = value if frame else values_of(value, name)
            if frame is None:
                shape = self.value.array.shape
            else:
                shape = (len(value),) if frame.is_series else value.shape
            self.chunks = [[length] for length in shape]
        self._cuts: dict[tuple[Span, ...], Delayed] = {}

    @cached_property
    def blocks(self) -> np.ndarray:
        # Optimised one by one, X and y would each recompute the chunks that they share.
        return self.array.to_delayed(optimize_graph=False)

    @property
    def is_measured(self) -> bool:
        return not (self.chunks and math.isnan(sum(self.chunks[0])))

    @property
    def shape(self) -> Shape:
        return tuple(map(sum, self.chunks))

    @cached_property
    def edges(self) -> list[np.ndarray]:
        """Where the blocks meet along each axis; to be read only once `chunks` is final."""
        return [np.cumsum([0, *chunks]) for chunks in self.chunks]

    def cut(self, spans: tuple[Span, ...]) -> Delayed:
        """The values within `spans`, which must lie in one block."""
        if spans not in self._cuts:
            self._cuts[spans] = self._cut(spans)
        return self._cuts[spans]

    def _cut(self, spans: tuple[Span, ...]) -> Delayed:
        if not self.is_lazy:
            lengths = zip(spans, self.shape, strict=True)
            cuts = tuple(EVERYTHING if span == (0, n) else slice(*span) for span, n in lengths)
            return dask.delayed(_sliced(cuts, self.is_frame, self.value), traverse=False)
        index, within = [], []
        for (start, stop), edges in zip(spans, self.edges, strict=True):
            at = int(np.searchsorted(edges, start, "right")) - 1
            index.append(at := min(at, len(edges) - 2))  # an axis may be empty
            first, last = edges[at : at + 2].tolist()
            is_whole = (start, stop) == (first, last)
            within.append(EVERYTHING if is_whole else slice(start - first, stop - first))
        sliced = partial(_sliced, tuple(within), self.is_frame)
        block = self.blocks[tuple(index)]
        return block if all(cut is EVERYTHING for cut in within) else dask.delayed(sliced)(block)


def grid_of(
    given: dict[str, Any], measure: bool, joins: bool = True, whole_rows: bool = False
) -> Grid:
    """`given` has "X", "y" and perhaps "weights", "sigma" and `LABELS`.

    Unless `measure`, chunks of unknown length are paired in order wherever their numbers agree,
    which spares a pass over the data. If it `joins`, small chunks become larger ones.
    With `whole_rows`, each problem's rows are brought into one chunk.
    """
    labels = given.get(LABELS)
    encode = not (labels is None or dask.is_dask_collection(labels) or frame_of(labels, LABELS))
    arguments = {
        name: Argument(name, value)
        for name, value in given.items()
        if not (encode and name == LABELS)
    }
    with_rows = [argument for argument in arguments.values() if argument.chunks]
    is_paired = (
        not (measure or encode)
        and len(arguments["X"].chunks) <= 2
        and not all(argument.is_measured for argument in with_rows)
        and all(argument.is_lazy for argument in with_rows)
        and len({len(argument.chunks[0]) for argument in with_rows}) == 1
    )
    if not is_paired:
        _measure([argument for argument in with_rows if not argument.is_measured])
    shapes = {
        name: (UNKNOWN, *argument.shape[1:]) if is_paired and argument.chunks else argument.shape
        for name, argument in arguments.items()
    }
    batch, rows, _ = split_x(shapes["X"])
    targets = targets_of(shapes["X"], shapes["y"])
    if 0 in (*batch, rows, *targets):
        raise ValueError(f"The input is empty: X has shape {shapes['X']} and y {shapes['y']}.")
    labelled = {name: (arguments[name].axes, shape) for name, shape in shapes.items()}
    if labels is not None:
        labelled[LABELS] = axes_of(labels)[:1], (rows,)
    kept_axes = problem_axes(agreed_axes(labelled, len(batch)), len(batch))
    if encode:
        codes = grouping_of(labels, LABELS, rows, {}, null_rule(LABELS, "drop")).codes(rows)
        codes = np.ma.masked_less(codes, 0)  # each chunk knows whether it uses those rows
        arguments[LABELS], shapes[LABELS] = Argument(LABELS, codes), (rows,)
    for argument in arguments.values():
        if is_paired and argument.chunks:
            argument.chunks[0] = [1] * len(argument.chunks[0])  # a chunk counts as one row
    axes = {name: _axes(name, shape, batch, rows, targets) for name, shape in shapes.items()}
    if whole_rows:
        _join_rows(arguments, axes, len(batch), math.prod(batch + targets))
    elif joins and not is_paired:
        _join_small_chunks(arguments, axes, len(batch))
    return Grid(
        batch=batch,
        targets=targets,
        cells=_cells(arguments, axes, len(batch)),
        is_measured=not is_paired,
        axes=kept_axes,
        feature_names=column_names(given["X"], arguments["X"].axes),
    )


def _measure(arguments: list[Argument]) -> None:
    first_columns = [a.blocks.reshape(len(a.blocks), -1)[:, 0] for a in arguments]
    tasks = map(dask.delayed(len), itertools.chain(*first_columns))
    lengths = iter(dask.compute(*tasks, **AS_BUILT))
    for argument in arguments:
        argument.chunks[0] = list(itertools.islice(lengths, len(argument.blocks)))


def _axes(name: str, shape: Shape, batch: Shape, rows: int, targets: Shape) -> list[int | None]:
    """For each axis of an argument, the axis of `y` that it runs along."""
    row = len(batch)
    if name == "X":
        return [*range(row + 1), None][: len(shape)]
    if name in (LABELS, PROBLEMS):
        if shape[:1] != (rows,) or len(shape) > 2:
            raise ValueError(
                f"{LABELS} needs one entry for each of {rows} rows, not shape {shape}."
            )
        return [row, None][: len(shape)]
    if name != "y":
        weight_layout(name, shape, batch, rows, targets)
    return [row] if len(shape) == 1 else list(range(len(shape)))


def _join_small_chunks(arguments: dict[str, Argument], axes: dict[str, Any], row: int) -> None:
    lazy = {name: own for name, own in arguments.items() if own.is_lazy and own.chunks}
    if not lazy or any(own.is_frame or math.isnan(own.array.size) for own in lazy.values()):
        return
    leader = "y" if "y" in lazy else next(iter(lazy))
    along = dict(zip(axes[leader], lazy[leader].chunks, strict=True))
    along.pop(None, None)
    if joined := joined_chunks(along, row, arguments["X"].shape[row + 1 :]):
        for name, own in lazy.items():
            wanted = {at: joined[axis] for at, axis in enumerate(axes[name]) if axis in joined}
            own.array = own.array.rechunk(wanted)
            own.chunks = list(own.array.chunks)


def _join_rows(
    arguments: dict[str, Argument], axes: dict[str, Any], row: int, problems: int
) -> None:
    for name, own in arguments.items():
        at = axes[name].index(row) if row in axes[name] else None
        if not own.is_lazy or at is None or len(own.chunks[at]) == 1:
            continue
        if own.is_frame or problems == 1 or math.isnan(own.array.size):
            raise ValueError(
                f"A loss needs all the rows of a problem in one Dask chunk, but {name} has "
                f"{len(own.chunks[at])}. Compute it, or rechunk it."
            )
        others = {other: "auto" for other, axis in enumerate(axes[name]) if axis not in (row, None)}
        own.array = own.array.rechunk(others | {at: -1}, block_size_limit=8 * MOST_VALUES)
        own.chunks = list(own.array.chunks)


def _cells(arguments: dict[str, Argument], axes: dict[str, Any], row: int) -> list[Cell]:
    edges: list[set[int]] = [set() for _ in axes["y"]]
    for name, argument in arguments.items():
        for axis, own in zip(axes[name], argument.edges, strict=True):
            if axis is not None:
                edges[axis].update(own.tolist())
    spans = [list(itertools.pairwise(sorted(found))) for found in edges]

    def chunk(place: tuple[Span, ...]) -> Chunk:
        values, corners = {}, {}
        for name, argument in arguments.items():
            own = tuple(
                (0, int(edges[-1])) if axis is None else place[axis]
                for axis, edges in zip(axes[name], argument.edges, strict=True)
            )
            values[name], corners[name] = argument.cut(own), tuple(start for start, _ in own)
        return Chunk(tuple(values.values()), corners, corners["y"][: row + 1], place[row])

    return [
        Cell(batch, targets, [chunk((*batch, rows, *targets)) for rows in spans[row]])
        for batch in itertools.product(*spans[:row])
        for targets in itertools.product(*spans[row + 1 :])
    ]


def _sliced(index: tuple[slice, ...], is_frame: bool, value: Any) -> Any:
    if isinstance(value, Values):
        return Values(value.array[index], value.kind)
    if not is_frame:
        return value[index]
    import narwhals as nw

    wrapped = getattr(value, "__wrapped__", value)  # a formulaic model matrix
    frame = nw.from_native(wrapped, allow_series=True, pass_through=True)
    only_rows = all(cut == EVERYTHING for cut in index[1:])
    return nw.to_native(frame[index[0] if only_rows else index], pass_through=True)
