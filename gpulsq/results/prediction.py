"""Fitted values and their errors at new rows, in the well-conditioned internal terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..inputs.convert import side_by_side
from ..libraries import Array, backend_of
from ..numerics.double_double import Number
from ..numerics.indexing import slices
from ..numerics.powers_of_two import power_of_two
from ..numerics.trees import concat, take, tree_map
from ..terms.columns import constant_column, term_columns
from ..terms.protocol import Terms
from ..terms.scaling import ShiftedFeatures, centred
from .state import Solved

# From features (batch or 1, 1, 1, rows, features) to values (batch, designs, targets, rows).
Evaluate = Callable[[Terms, Solved, Number], Array]


def terms_at(terms: Terms, solved: Solved, x: Number) -> Array:
    return term_columns(
        terms, ShiftedFeatures(x, solved.designs.shift, power_of_two(-solved.designs.exponent))
    )


def fitted_values(terms: Terms, solved: Solved, x: Number) -> Array:
    (designs, targets), xp = solved[:2], backend_of(solved.targets.status).xp
    constant = targets.y_shift[..., None] + targets.internal[..., :1]
    if terms.is_linear:  # the slopes are the same under every shift and scale
        columns, slopes = centred(x, designs.shift)[:, :, 0, ...], targets.params[..., 1:]
    else:
        columns, slopes = terms_at(terms, solved, x)[:, :, 0, :, 1:], targets.internal[..., 1:]
    if slopes.shape[-2] <= terms.size:
        return slopes @ columns.mT + constant
    # One product, in the order in which the caller gets it, with the large constant added last.
    columns = concat([columns, constant_column(columns, None)], -1)
    return (columns @ xp.concat([slopes, constant], axis=-1).mT).mT


def for_fitted_values(solved: Solved) -> Solved:
    """Without the arrays that they do not need, and that would be copied with each block."""
    designs = solved.designs._replace(factor=None, dependent=None, unit_error=None)
    return Solved(designs, solved.targets, None, None)


def under_one_shift(solved: Solved) -> tuple[Solved, np.ndarray] | None:
    """Targets with their own weights or gaps often still share their shift. If most do: all as
    targets of one design, and those for which that is wrong. For NumPy arrays."""
    designs, count = solved.designs, solved.targets.status.shape[1]
    if count < 8:
        return None
    usual = take(designs, slice(count // 2, count // 2 + 1), 1)
    differs = (designs.shift != usual.shift) | (designs.exponent != usual.exponent)
    others = np.unique(np.flatnonzero(differs) // max(differs.shape[3], 1) % count)
    if 2 * len(others) > count:
        return None
    targets = tree_map(lambda part: part.swapaxes(1, 2), solved.targets)
    return solved._replace(designs=usual, targets=targets), others


def at_rows(
    evaluate: Evaluate,
    terms: Terms,
    solved: Solved,
    slots: np.ndarray | None,
    parts: tuple[Any, ...],
    groups: np.ndarray | None,
    budget: int,
) -> Array:
    """`evaluate` in blocks, as (batch, rows, targets); with `groups`, each row in its own group."""
    backend = backend_of(solved.designs.nobs)
    xp, (batch, designs, width) = backend.xp, solved.targets.status.shape
    batch = batch if slots is None else len(slots)
    own_rows, rows = parts[0].shape[0] > 1, parts[0].shape[1]
    cost = terms.size + width

    def block(solved: Solved, x: Any) -> Array:
        """For x of shape (batch or 1, rows, features)."""
        x, results = x[:, None, None, ...], []
        for cut in slices(designs, budget // (cost * x.shape[-2] * solved.targets.status.shape[0])):
            values = evaluate(terms, solved.pick(cut, 1), x)
            results.append(xp.reshape(values, (values.shape[0], -1, values.shape[-1])).mT)
        return concat(results, -1)

    def read(sets: slice, cut: slice) -> Any:
        return side_by_side(
            (part[sets if own_rows else slice(None), cut, :] for part in parts), backend
        )

    if rows == 0:
        return xp.zeros((batch if groups is None else 1, 0, designs * width), dtype=backend.real)
    if groups is not None:

        def own_group(cut: slice) -> Array:
            return block(
                solved.pick(groups[cut]), tree_map(lambda x: x[0, :, None, :], read(slice(1), cut))
            )

        held = 1 if solved.designs.factor is None else terms.size
        cuts = slices(rows, budget // (cost * designs * held))
        return backend.join(own_group, cuts, 0)[None, :, 0, :]
    step = max(budget // (cost * designs), 16)
    if evaluate is fitted_values and batch * designs == 1 and rows * terms.size <= budget:
        step = rows  # the one block is the result itself

    def of_sets(sets: slice) -> Array:
        own = solved.pick(sets if slots is None else slots[sets])
        return backend.join(lambda cut: block(own, read(sets, cut)), slices(rows, step), 1)

    return backend.join(of_sets, slices(batch, step // rows), 0)
