"""Fitted values and their errors at new rows, in the well-conditioned internal basis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.data import side_by_side
from ..core.design import centred, terms_of
from ..core.model import Model
from ..core.numbers import Number, concat, each, power_of_two, slices
from ..libraries import Array, backend_of
from .state import Solved

# From features (batch or 1, 1, 1, rows, features) to values (batch, designs, targets, rows).
Evaluate = Callable[[Model, Solved, Number], Array]


def terms_at(model: Model, solved: Solved, x: Number) -> Array:
    return terms_of(model, x, solved.designs.shift, power_of_two(-solved.designs.exponent))


def fitted_values(model: Model, solved: Solved, x: Number) -> Array:
    targets = solved.targets
    if model.degree > 1:
        terms, coefficients = terms_at(model, solved, x), targets.internal
        return coefficients @ terms[:, :, 0, ...].mT + targets.level[..., None]
    # The slopes are the same in every basis, so the features need only be shifted.
    shifted = centred(x, solved.designs.shift, None, None, extended=False)[:, :, 0, ...]
    return targets.params[..., 1:] @ shifted.mT + (
        targets.level[..., None] + targets.internal[..., :1]
    )


def at_rows(
    evaluate: Evaluate,
    model: Model,
    solved: Solved,
    parts: tuple[Any, ...],
    groups: np.ndarray | None,
    budget: int,
) -> Array:
    """`evaluate` in blocks, as (batch, rows, targets); with `groups`, each row in its own group."""
    backend = backend_of(solved.designs.nobs)
    xp, (batch, designs, width) = backend.xp, solved.targets.status.shape
    own_rows, rows = parts[0].shape[0] > 1, parts[0].shape[1]
    cost = model.size + width

    def block(solved: Solved, x: Any) -> Array:
        """For x of shape (batch or 1, rows, features)."""
        x, results = x[:, None, None, ...], []
        for cut in slices(designs, budget // (cost * x.shape[-2] * solved.targets.status.shape[0])):
            values = evaluate(model, solved.pick(cut, 1), x)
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
                solved.pick(groups[cut]), each(lambda x: x[0, :, None, :], read(slice(1), cut))
            )

        cuts = slices(rows, budget // (cost * designs * model.size))
        return backend.join(own_group, cuts, 0)[None, :, 0, :]
    step = max(budget // (cost * designs), 16)

    def of_sets(sets: slice) -> Array:
        own = solved.pick(sets)
        return backend.join(lambda cut: block(own, read(sets, cut)), slices(rows, step), 1)

    return backend.join(of_sets, slices(batch, step // rows), 0)
