"""HC0 to HC3: White's errors, with MacKinnon and White's corrections for leverage."""

from dataclasses import dataclass

from ..numerics.trees import fold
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
            if meat is not None:
                return Robust(meat)
        return second_pass.reduce(
            lambda _, blocks: fold(Robust.merged, map(self._of_block, blocks))
        )

    def _of_block(self, block: Whitened) -> Robust:
        if self.leverage_power:
            block = block._replace(residuals=block.left_out(self.leverage_power))
        return Robust(outer(block.scores()))
