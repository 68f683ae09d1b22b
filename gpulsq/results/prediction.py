"""Fitted values and their errors at new rows, in the well-conditioned internal terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..inputs.convert import numbers_of, side_by_side
from ..libraries import Array, backend_of
from ..numerics.double_double import DoubleDouble, Number, rounded
from ..numerics.indexing import slices
from ..numerics.powers_of_two import power_of_two
from ..numerics.trees import concat, reshape, tree_map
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


def residuals_of(terms: Terms, solved: Solved, x: Number, y: Number) -> Array:
    """For `y` with the axes of the result. Its shift goes first, so a large one costs no digit."""
    shift = solved.targets.y_shift
    targets = solved.targets._replace(y_shift=backend_of(shift).xp.zeros_like(shift))
    shifted = rounded(y) - shift[..., None]
    shifted = shifted + y.low if isinstance(y, DoubleDouble) else shifted
    return shifted - fitted_values(terms, solved._replace(targets=targets), x)


def for_fitted_values(solved: Solved) -> Solved:
    """Without the arrays that they do not need, and that would be copied with each block."""
    designs, targets = solved[:2]
    return Solved(
        type(designs)(designs.shift, designs.exponent, *[None] * 6),
        targets._replace(residual=None, total=None),
        absent=solved.absent,
    )


def at_rows(
    evaluate: Evaluate,
    terms: Terms,
    solved: Solved,
    slots: np.ndarray | None,
    parts: tuple[Any, ...],
    y: Any,
    groups: np.ndarray | None,
    budget: int,
) -> Array:
    """`evaluate` in blocks or, with a `y`, the residuals; as (batch, rows, targets).

    With `groups`, each row goes by its own group, and is NaN if that is negative.
    """
    backend = backend_of(solved.targets.status)
    xp, (batch, designs, width) = backend.xp, solved.targets.status.shape
    batch = batch if slots is None else len(slots)
    own_rows, rows = parts[0].shape[0] > 1, parts[0].shape[1]
    cost = terms.size + width

    def block(solved: Solved, x: Any, y: Any) -> Array:
        """For x of shape (batch or 1, rows, features)."""
        x, results, sets = x[:, None, None, ...], [], solved.targets.status.shape[0]
        for cut in slices(designs, budget // (cost * x.shape[-2] * sets)):
            if y is None:
                values = evaluate(terms, solved.pick(cut, 1), x)
            else:
                own = y[..., cut.start * width : cut.stop * width].mT
                own = reshape(own, (sets, cut.stop - cut.start, width, x.shape[-2]))
                values = residuals_of(terms, solved.pick(cut, 1), x, own)
            results.append(xp.reshape(values, (values.shape[0], -1, values.shape[-1])).mT)
        return concat(results, -1)

    def read(sets: slice, cut: slice) -> tuple[Any, Any]:
        x = side_by_side(
            (part[sets if own_rows else slice(None), cut, :] for part in parts), backend
        )
        return x, None if y is None else numbers_of(y[sets, cut, :], backend)

    if rows == 0:
        return xp.zeros((batch if groups is None else 1, 0, designs * width), dtype=backend.real)
    if groups is not None:

        def own_group(cut: slice) -> Array:
            one_row_each = tree_map(lambda part: part[0, :, None, :], read(slice(1), cut))
            values = block(solved.pick(groups[cut].clip(0)), *one_row_each)
            if (has_none := groups[cut] < 0).any():
                values = xp.where(backend.from_host(has_none[:, None, None]), xp.nan, values)
            return values

        held = 1 if solved.designs.factor is None else terms.size
        cuts = slices(rows, budget // (cost * designs * held))
        return backend.join(own_group, cuts, 0)[None, :, 0, :]
    step = max(budget // (cost * designs), 16)
    is_product = evaluate is fitted_values and y is None
    if is_product and batch * designs == 1 and rows * terms.size <= budget:
        step = rows  # the one block is the result itself

    def of_sets(sets: slice) -> Array:
        own = solved.pick(sets if slots is None else slots[sets])
        return backend.join(lambda cut: block(own, *read(sets, cut)), slices(rows, step), 1)

    return backend.join(of_sets, slices(batch, step // rows), 0)
