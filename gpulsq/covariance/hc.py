"""HC0 to HC3: White's errors, with MacKinnon and White's corrections for leverage."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..libraries import Array, any_traced, backend_of
from ..numerics.trees import fold, take
from ..solution.records import Status
from ..sources.rows import RowSource
from .protocol import Robust, outer
from .second_pass import SecondPass, Whitened, scores_of

MANY_TARGETS = 32
LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}


@dataclass(frozen=True)
class White:
    leverage_power: float

    def share(self, second_pass: SecondPass, is_whole: bool) -> Robust:
        engine, _, source, solution = second_pass
        xp, meat = engine.backend.xp, None
        if source.width < MANY_TARGETS or engine.backend.is_launch_bound:
            meat = second_pass.meat_by_kernels(self.leverage_power, lags=0)
        if meat is not None and not self.leverage_power:
            return Robust(meat)
        is_answered = solution.status < Status.TOO_FEW_ROWS.value
        if meat is not None and not xp.any(xp.isnan(meat[..., -1]) & is_answered):
            return Robust(meat, unit_leverage=None if is_whole else xp.zeros_like(meat))

        def of_blocks(bundle: RowSource, blocks: Iterator[Whitened]) -> Robust:
            return fold(Robust.merged, map(self._of_block, blocks))

        found = second_pass.reduce(of_blocks, holds_scores=source.width < MANY_TARGETS)
        if not is_whole or found.unit_leverage is None or any_traced(found):
            return found
        return found if xp.any(found.unit_leverage[:, 0, :] != 0) else Robust(found.meat)

    def _of_block(self, block: Whitened) -> Robust:
        if not self.leverage_power:
            return Robust(_meat(block.matrix, block.residuals))
        scales, has_unit_leverage = block.left_out_scales(self.leverage_power)
        backend, meat = backend_of(scales), _meat(block.matrix * scales, block.residuals)
        zeros = backend.xp.zeros_like(meat[:, :1, :])
        unit_leverage = backend.choose(
            backend.xp.any(has_unit_leverage > 0),
            lambda: outer(block.matrix * has_unit_leverage)[:, None, :],
            lambda: zeros,
        )
        return Robust(meat, unit_leverage=backend.xp.broadcast_to(unit_leverage, meat.shape))


def _meat(matrix: Array, residuals: Array) -> Array:
    """Many targets share the products of the terms, which leaves one matrix product."""
    if residuals.shape[2] < MANY_TARGETS:
        return outer(scores_of(matrix, residuals))
    left, right = np.tril_indices(matrix.shape[2])
    return (residuals * residuals).mT @ (take(matrix, left, -1) * take(matrix, right, -1))
