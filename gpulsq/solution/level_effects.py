"""A fit with categories predicts by its other terms, plus an effect that is looked up by level."""

from typing import Any

import numpy as np

from ..inputs.convert import native
from ..libraries import Array, backend_of
from ..numerics.trees import concat, reshape, take
from ..terms.levels import coded_model
from ..terms.protocol import Terms
from .records import Solution


def without_indicators(terms: Terms, solution: Solution) -> Solution:
    """For the `numeric` terms of the coded model."""
    coded, (designs, targets) = coded_model(terms), solution
    shift, exponent = take((designs.shift, designs.exponent), coded.features, -1)
    params, internal = take((targets.params, targets.internal), coded.places, -1)
    return Solution(
        designs._replace(shift=shift, exponent=exponent),
        targets._replace(params=params, internal=internal),
    )


def effect_tables(terms: Terms, solution: Solution, absent: Array | None = None) -> list[Array]:
    """For each category, (batch, levels + 1, targets). Absent levels are NaN, as the last is.

    The arrays of the designs must broadcast against those of the targets.
    """
    (designs, targets), xp = solution, backend_of(solution.status).xp
    tables, start = [], 0
    for category in terms.categories:
        effects = take(targets.params, terms.linear[category.features], -1)
        offset = xp.vecdot(effects, take(designs.shift, np.array(category.features), -1))
        zeros = xp.zeros_like(effects[..., :1])
        effects = concat([*[zeros] * category.first, effects], -1)
        effects = effects - offset[..., None] if terms.intercept else effects
        if absent is not None:
            effects = xp.where(absent[..., start : start + category.levels], xp.nan, effects)
        effects = concat([effects, zeros + xp.nan], -1)
        start = start + category.levels
        by_level = reshape(effects, (effects.shape[0], -1, category.levels + 1)).mT
        tables.append(reshape(reshape(by_level, (-1,)), by_level.shape))  # contiguous, for lookups
    return tables


def effects_at(table: Array, codes: Any, groups: np.ndarray | None) -> Array:
    """(batch, rows, targets) or, with each row's entry of the batch, (1, rows, targets)."""
    _, count, width = table.shape
    index = _places(native(codes)[0, :, 0], count)
    if groups is None:
        return take(table, index, 1)
    return take(reshape(table, (-1, width)), groups.clip(0) * count + index)[None, ...]


def own_effects(table: np.ndarray, codes: Any) -> np.ndarray:
    """(batch, rows), for one target, where each entry of the batch may have its own codes."""
    return np.take_along_axis(table[..., 0], _places(native(codes)[..., 0], table.shape[1]), axis=1)


def _places(codes: np.ndarray, count: int) -> np.ndarray:
    """A null has the last."""
    return (np.nan_to_num(codes, nan=count - 1) if codes.dtype.kind == "f" else codes).astype(int)
