"""Values for each row of a Dask `y`, as lazy collections of its kind."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da

from ..inputs.axes import axes_of, require_same_axes, row_axis_of
from ..inputs.dask_chunks import PROBLEMS, Grid, grid_of
from ..inputs.kinds import Values
from ..inputs.options import LABELS
from ..libraries import imported
from .new_rows import OwnProblems, own_problems
from .state import Description

OfChunk = Callable[..., tuple[Any, ...]]  # of a fit and the arguments, as for `by_row`


def lazily(fit: Any, function: OfChunk, outputs: int, given: dict[str, Any]) -> tuple[Any, ...]:
    """`function` of each chunk of the `given` arguments, with the problems that it holds."""
    description, y, lag = fit.description, given["y"], given.pop("lag", 0)
    given = {name: value for name, value in given.items() if value is not None}
    groups = given.pop("groups", None)
    has_own_problems = groups is not None or description.timeline is not None
    if dask.is_dask_collection(groups) and description.timeline is None and not lag:
        given[LABELS] = groups
    else:
        rows = len(y) if has_own_problems else 0
        if (found := own_problems(description, groups, lag, rows, {})) is not None:
            given[PROBLEMS] = _with_index(found, description, groups)
    grid = grid_of(given, measure=False, joins=False)
    batch = () if has_own_problems else fit.shape[: len(fit.shape) - len(description.targets)]
    if (grid.batch, grid.targets) != (batch, description.targets):
        wanted = ", ".join(map(str, (*batch, "n", *description.targets)))
        fix = " Pass each row's label as groups=." * bool(
            description.groups and not has_own_problems
        )
        raise ValueError(f"For this fit y needs shape ({wanted}), but it has shape {y.shape}.{fix}")
    require_same_axes({"the fit": dict(description.axes), "y": dict(enumerate(axes_of(y)))})

    blocks = []
    for cell in grid.cells:
        index = [slice(None)] * has_own_problems + [
            slice(*span) for span in (*cell.batch, *cell.targets)
        ]
        own = dask.delayed(fit[tuple(index)] if len(grid.cells) > 1 else fit, traverse=False)
        for chunk in cell.row_chunks:
            task = dask.delayed(partial(_of_chunk, function, tuple(chunk.corners)), nout=outputs)
            blocks.append(tuple(task(own, *chunk.values)))
    dtype = "f4" if description.single_precision else "f8"
    return tuple(_assembled(y, grid, own, dtype) for own in zip(*blocks, strict=True))


def _with_index(positions: Any, description: Description, groups: Any) -> Any:
    """That of the groups or of a rolling fit, so that each chunk can be checked against it."""
    rows = dict(description.axes) if description.timeline else row_axis_of(groups)
    if 0 not in rows or rows[0].index is None:
        return positions
    return imported("pandas").Series(positions, rows[0].index)


def _of_chunk(function: OfChunk, names: tuple[str, ...], fit: Any, *values: Any) -> Any:
    given = dict(zip(names, values, strict=True))
    if (groups := given.pop(LABELS, None)) is not None:
        given["groups"] = groups
    if (found := given.pop(PROBLEMS, None)) is not None:
        require_same_axes({"y": row_axis_of(given["y"]), "groups or the fit": row_axis_of(found)})
        given["groups"] = OwnProblems(
            found.array if isinstance(found, Values) else found.to_numpy()
        )
    return function(fit, **given)


def _assembled(y: Any, grid: Grid, blocks: tuple[Any, ...], dtype: str) -> Any:
    if (xarray := imported("xarray")) and isinstance(y, xarray.DataArray):
        return xarray.DataArray(
            _assembled(y.data, grid, blocks, dtype), y.coords, y.dims, y.name, {}
        )
    if not isinstance(y, da.Array):
        import dask.dataframe as dd

        divisions = y.divisions if len(blocks) == y.npartitions else None
        return dd.from_delayed(list(blocks), y._meta.astype(dtype), divisions, verify_meta=False)
    places = [
        (*cell.batch, chunk.rows, *cell.targets) for cell in grid.cells for chunk in cell.row_chunks
    ]
    spans = [sorted(set(along)) for along in zip(*places, strict=True)]
    chunks = [[stop - start for start, stop in own] for own in spans]
    if not grid.is_measured:
        chunks[len(grid.batch)] = [math.nan] * len(spans[len(grid.batch)])
    numbers = [{span: number for number, span in enumerate(own)} for own in spans]
    name = f"gpulsq-rows-{blocks[0].key}"
    layer: Any = {
        (name, *(own[span] for own, span in zip(numbers, place, strict=True))): block.key
        for place, block in zip(places, blocks, strict=True)
    }
    graph = dask.highlevelgraph.HighLevelGraph.from_collections(name, layer, blocks)
    return da.Array(graph, name, tuple(map(tuple, chunks)), meta=y._meta.astype(dtype))
