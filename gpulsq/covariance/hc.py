"""HC0 to HC3: White's errors, with MacKinnon and White's corrections for leverage."""

from dataclasses import dataclass

from ..libraries import backend_of
from ..numerics.trees import fold
from ..solution.records import Status
from .protocol import Robust, outer
from .second_pass import SecondPass, Whitened

LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}


@dataclass(frozen=True)
class White:
    leverage_power: float

    def share(self, second_pass: SecondPass, is_whole: bool) -> Robust:
        engine, terms, source, solution = second_pass
        if engine.kernels and not source.is_streamed(engine):
            meat = engine.kernels.robust_meat(
                terms, source.placed(engine), solution, self.leverage_power
            )
            if meat is not None and not self.leverage_power:
                return Robust(meat)
            # The kernels give NaN where they meet a row of leverage 1.
            xp, is_answered = engine.backend.xp, solution.status < Status.TOO_FEW_ROWS.value
            if meat is not None and not xp.any(xp.isnan(meat[..., -1, -1]) & is_answered):
                return Robust(meat, unit_leverage=None if is_whole else xp.zeros_like(meat))
        return second_pass.reduce(
            lambda _, blocks: fold(Robust.merged, map(self._of_block, blocks))
        )

    def _of_block(self, block: Whitened) -> Robust:
        if not self.leverage_power:
            return Robust(outer(block.scores()))
        residuals, has_unit_leverage = block.left_out(self.leverage_power)
        backend, meat = backend_of(residuals), outer(block._replace(residuals=residuals).scores())
        zeros = backend.xp.zeros_like(meat)
        unit_leverage = backend.choose(
            backend.xp.any(has_unit_leverage > 0),
            lambda: zeros + outer(block.matrix * has_unit_leverage)[:, None, ...],
            lambda: zeros,
        )
        return Robust(meat, unit_leverage=unit_leverage)
