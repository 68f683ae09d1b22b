"""Some of the problems of a fit, by NumPy indexing over its shape."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ..inputs.arrays import plain_array
from ..inputs.axes import Axis
from ..inputs.labels import grouping_of, null_rule, positions_of
from ..libraries import to_host
from ..numerics.trees import reshape, take, tree_map
from ..solution.records import Solution
from .state import Description, State


def selected(
    description: Description, state: State, shape: tuple[int, ...], index: Any
) -> tuple[Description, State]:
    """Batch axes stay batch axes, and targets stay targets, unless the index mixes them."""
    split = len(shape) - len(description.targets)
    items = tuple(map(_as_index, index if isinstance(index, tuple) else (index,)))
    along = [np.broadcast_to(_count_along(shape, axis), shape)[items] for axis in range(len(shape))]
    result = np.broadcast_to(0, shape)[items].shape
    if not math.prod(result):
        raise IndexError("The index selects no problem, and a Fit cannot be empty.")
    batch_axes = _batch_axes(items, along, result, split)
    if batch_axes is None:
        sets = _flat(along[:split], shape[:split], result)
        targets = _flat(along[split:], shape[split:], result)
        relabelled = description._replace(
            batch=result, targets=(), target_names=None, axes=(), groups=None, timeline=None
        )
        kinds = description.kinds.of_targets(targets[:1])
        return relabelled._replace(kinds=kinds), _taken(
            description, state, sets, targets, are_pairs=True
        )

    of_sets = [at[(..., *[0] * (len(result) - batch_axes))] for at in along[:split]]
    of_targets = [at[(0,) * batch_axes] for at in along[split:]]
    batch, target_shape = result[:batch_axes], result[batch_axes:]
    sets = _flat(of_sets, shape[:split], batch)
    targets = _flat(of_targets, shape[split:], target_shape)
    is_list, names = len(batch) == split == 1, description.target_names
    relabelled = description._replace(
        batch=batch,
        targets=target_shape,
        target_names=(names and len(target_shape) < 2 and tuple(names[at] for at in targets))
        or None,
        kinds=description.kinds.of_targets(targets),
        axes=_kept_axes(description, along, split, batch_axes),
        groups=description.groups.take(sets) if description.groups and is_list else None,
        timeline=description.timeline.take(sets) if description.timeline and is_list else None,
    )
    return relabelled, _taken(description, state, sets, targets, are_pairs=False)


def index_of_group(description: Description, label: Any) -> Any:
    """The position of a group or, for a rolling fit, those of its rows."""
    timeline = description.timeline
    known = description.groups if timeline is None else timeline.labels
    if known is None:
        raise ValueError("get_group is only for a fit that was made with groups.")
    label = label.tolist() if isinstance(label, np.void) else label
    wanted = grouping_of([label], "label", 1, {}, null_rule("label", None)).labels
    (position,) = positions_of(wanted, known, allows_unseen=True)
    index = position if timeline is None else np.flatnonzero(timeline.codes == position)
    if position < 0 or not np.size(index):
        raise KeyError(f"The fit has no group {label!r}.")
    return index


def _as_index(item: Any) -> Any:
    if isinstance(item, str):
        raise TypeError(f"A Fit is indexed by position. For a label, use get_group({item!r}).")
    if not hasattr(item, "shape") and not isinstance(item, list):
        return item
    return np.asarray(to_host(plain_array(item, "The index")))


def _count_along(shape: tuple[int, ...], axis: int) -> np.ndarray:
    return _counted(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))


@lru_cache(maxsize=4)
def _counted(length: int) -> np.ndarray:
    """Kept, so that a loop over the problems does not take the square of their number."""
    return np.arange(length)


def _flat(along: list[np.ndarray], shape: tuple[int, ...], result: tuple[int, ...]) -> np.ndarray:
    return np.ravel_multi_index(along, shape).ravel() if shape else np.zeros(math.prod(result), int)


def _batch_axes(
    items: tuple[Any, ...], along: list[np.ndarray], result: tuple[int, ...], split: int
) -> int | None:
    """How many leading axes of the result come from the batch; None if no number does."""
    if split in (0, len(along)):
        return len(result) * bool(split or not along)
    used = [
        item.ndim if getattr(item, "dtype", 0) == np.bool else item is not None for item in items
    ]
    # Go through the items that index the batch, and count the axes that they leave in the result.
    made, consumed, has_array = 0, 0, False
    for item, count in zip(items, used, strict=True):
        if consumed >= split:
            break
        if item is ...:
            count = min(len(along) - sum(used) + 1, split - consumed)
            made += count
        elif np.ndim(item) and not has_array:
            made, has_array = made + (1 if item.dtype == np.bool else item.ndim), True
        else:
            made += item is None or isinstance(item, slice)
        consumed += count
    # NumPy moves the axis of index arrays to the front if they stand apart, so check the count.
    first_target: Any = (..., *[slice(1)] * (len(result) - made))
    first_set = (slice(1),) * made
    is_apart = all((at == at[first_target]).all() for at in along[:split])
    return made if is_apart and all((at == at[first_set]).all() for at in along[split:]) else None


def _kept_axes(
    description: Description, along: list[np.ndarray], split: int, batch_axes: int
) -> Any:
    """The labels of those axes that each run along one axis of the result."""
    kept = []
    for place, axis in description.axes:
        # A place counts the axes of y, whose rows stand between its batch and its targets.
        is_of_targets = place >= split and place > 0
        has_batch_and_rows = description.timeline is None and description.groups is None
        at = np.asarray(along[place - 1 if is_of_targets and has_batch_and_rows else place])
        varying = [k for k in range(at.ndim) if (at != at.take([0], k)).any()]
        if len(varying) == 1 or at.ndim == len(along) == 1:
            new = varying[0] if varying else 0
            index = axis.index.take(np.moveaxis(at, new, 0).reshape(at.shape[new], -1)[:, 0])
            skips_rows = is_of_targets and (has_batch_and_rows or batch_axes != 1)
            kept.append((new + skips_rows, Axis(axis.dim, index, axis.is_columns)))
    return tuple(kept)


def _taken(
    description: Description, state: State, sets: np.ndarray, targets: np.ndarray, are_pairs: bool
) -> State:
    """Each of the `sets` with all the `targets` or, if they `are_pairs`, with its own."""
    *mapped, count, width = state.solution.status.shape
    by_design = state.solution.designs, state.faded, state.absent
    by_target = state.solution.targets, state.robust, state.degree, state.outliers
    if mapped:
        by_design, by_target = tree_map(
            lambda part: reshape(part, (math.prod(mapped) * count, *part.shape[len(mapped) + 1 :])),
            (by_design, by_target),
        )
    sets = sets if state.slots is None else to_host(state.slots)[sets]
    if width == 1:
        designs = (sets if are_pairs else sets[:, None]) * math.prod(description.targets) + targets
        by_design, by_target = _picked((by_design, by_target), designs.ravel())
    elif are_pairs:
        flat = tree_map(lambda part: reshape(part, (-1, 1, *part.shape[2:])), by_target)
        by_design = _picked(by_design, sets)
        by_target = _picked(flat, sets * width + targets)
    else:
        by_design = _picked(by_design, sets)
        by_target = _picked(_picked(by_target, sets), targets, 1)
    (designs, faded, absent), (found, robust, degree, outliers) = by_design, by_target
    method = np.int8(np.max(to_host(state.method))) if mapped else state.method
    return State(
        Solution(designs, found),
        method,
        robust,
        degree,
        faded=faded,
        absent=absent,
        outliers=outliers,
    )


def _picked(tree: Any, positions: np.ndarray, axis: int = 0) -> Any:
    """A view, if they are consecutive."""
    first = int(positions[0])
    is_range = (positions == np.arange(first, first + len(positions))).all()
    return take(tree, slice(first, first + len(positions)) if is_range else positions, axis)
