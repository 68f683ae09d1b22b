"""Fitted values and their errors at new rows, in the well-conditioned internal terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..inputs.convert import side_by_side
from ..libraries import Array, backend_of
from ..numerics.double_double import Number
from ..numerics.indexing import slices
from ..numerics.powers_of_two import power_of_two
from ..numerics.trees import concat, tree_map
from ..terms.columns import term_columns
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
    targets = solved.targets
    if not terms.is_linear:
        matrix, coefficients = terms_at(terms, solved, x), targets.internal
        return coefficients @ matrix[:, :, 0, ...].mT + targets.y_shift[..., None]
    # The slopes are the same under every shift, so the features need only be shifted.
    shifted = centred(x, solved.designs.shift)[:, :, 0, ...]
    return targets.params[..., 1:] @ shifted.mT + (
        targets.y_shift[..., None] + targets.internal[..., :1]
    )


def at_rows(
    evaluate: Evaluate,
    terms: Terms,
    solved: Solved,
    parts: tuple[Any, ...],
    groups: np.ndarray | None,
    budget: int,
) -> Array:
    """`evaluate` in blocks, as (batch, rows, targets); with `groups`, each row in its own group."""
    backend = backend_of(solved.designs.nobs)
    xp, (batch, designs, width) = backend.xp, solved.targets.status.shape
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

        cuts = slices(rows, budget // (cost * designs * terms.size))
        return backend.join(own_group, cuts, 0)[None, :, 0, :]
    step = max(budget // (cost * designs), 16)

    def of_sets(sets: slice) -> Array:
        own = solved.pick(sets)
        return backend.join(lambda cut: block(own, read(sets, cut)), slices(rows, step), 1)

    return backend.join(of_sets, slices(batch, step // rows), 0)
