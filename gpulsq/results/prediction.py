"""Fitted values and their errors at new rows, in the well-conditioned internal basis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.data import side_by_side
from ..core.design import terms_of
from ..core.model import Model
from ..core.numbers import concat, each, power_of_two, slices
from ..libraries import Array, backend_of
from .state import Solved

# From terms (batch, designs, 1, rows, terms) to values (batch, designs, targets, rows).
Evaluate = Callable[[Solved, Array], Array]


def fitted_values(solved: Solved, terms: Array) -> Array:
    targets = solved.targets
    return targets.internal @ terms[:, :, 0, ...].mT + targets.level[..., None]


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
            part = solved.pick(cut, 1)
            scale = power_of_two(-part.designs.exponent)
            values = evaluate(part, terms_of(model, x, part.designs.shift, scale))
            results.append(xp.reshape(values, (values.shape[0], -1, values.shape[-1])).mT)
        return concat(results, -1)

    def read(sets: slice, cut: slice) -> Any:
        return side_by_side(
            (part[sets if own_rows else slice(None), cut, :] for part in parts), backend
        )

    if rows == 0:
        return xp.zeros((batch if groups is None else 1, 0, designs * width), dtype=backend.real)
    if groups is not None:
        by_row = (
            block(solved.pick(groups[cut]), each(lambda x: x[0, :, None, :], read(slice(1), cut)))
            for cut in slices(rows, budget // (cost * designs * model.size))
        )
        return backend.join(by_row, rows, 0)[None, :, 0, :]
    step = max(budget // (cost * designs), 16)

    def sets_of(sets: slice) -> Array:
        blocks = (block(solved.pick(sets), read(sets, cut)) for cut in slices(rows, step))
        return backend.join(blocks, rows, 1)

    return backend.join(map(sets_of, slices(batch, step // rows)), batch, 0)
