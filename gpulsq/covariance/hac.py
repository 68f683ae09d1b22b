"""Newey and West's errors, with the Bartlett kernel. Lags count the usable rows.

That kernel is the square of a moving sum of `lags + 1` rows, so the cost does not grow with them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..libraries import Array, backend_of
from ..numerics.packed import packed
from ..numerics.trees import concat, fold
from ..sources.rows import RowSource
from .protocol import Robust, Share, along_rows, outer
from .second_pass import SecondPass, Whitened


@dataclass(frozen=True)
class NeweyWest:
    lags: int

    def share(self, second_pass: SecondPass, is_whole: bool) -> Share:
        if is_whole and (meat := second_pass.meat_by_kernels(0.0, self.lags)) is not None:
            return Robust(meat)

        def of_blocks(_: RowSource, blocks: Iterator[Whitened]) -> Any:
            share = fold(SerialShare.merged, map(self._of_block, blocks))
            return share.robust() if is_whole else share

        return second_pass.reduce(of_blocks, least_rows=max(16, 4 * self.lags))

    def _of_block(self, block: Whitened) -> "SerialShare":
        xp, scores, lags = backend_of(block.matrix).xp, block.scores(), self.lags
        designs, targets, rows, size = scores.shape
        count = xp.full((designs, targets, 1, 1), rows)
        if block.usable is not None:  # the others have scores of 0, and go to the end
            unusable = xp.astype(~block.usable[:, None, ...], count.dtype)
            scores = along_rows(scores, xp.argsort(unusable, axis=2, stable=True))
            count = count - xp.sum(unusable, axis=2, keepdims=True)
        zeros = xp.zeros((designs, targets, lags, size), dtype=scores.dtype)
        padded = xp.concat([zeros, scores, zeros], axis=2)
        running = xp.cumulative_sum(padded, axis=2, include_initial=True)
        moving = running[:, :, lags + 1 :, :] - running[:, :, : rows + lags, :]
        first = xp.arange(lags)[:, None]
        return SerialShare(
            meat=outer(moving) / (lags + 1),
            head=along_rows(padded, 0 * count + lags + first),
            tail=along_rows(padded, count + first),
            edge_rows=xp.clip(count, max=lags),
        )


class SerialShare(NamedTuple):
    """Only the first and last `lags` usable rows can pair with rows elsewhere."""

    meat: Array
    head: Array  # (designs, targets, lags, terms): their scores, with zeros after too few
    tail: Array  # the same, with zeros before too few
    edge_rows: Array  # (designs, targets, 1, 1): how many of each are not such zeros

    def merged(self, later: "SerialShare") -> "SerialShare":
        xp, lags = backend_of(self.meat).xp, self.head.shape[2]
        # Each moving sum that spans the border has the last k rows here and lags + 1 - k there.
        before = xp.cumulative_sum(xp.flip(self.tail, axis=2), axis=2)
        after = xp.flip(xp.cumulative_sum(later.head, axis=2), axis=2)
        across, at = before.mT @ after / (lags + 1), xp.arange(lags)[:, None]
        in_heads = xp.where(at < self.edge_rows, at, at - self.edge_rows + lags)
        in_tails = xp.where(at >= lags - later.edge_rows, at + lags, at + later.edge_rows)
        return SerialShare(
            meat=self.meat + later.meat + packed(across + across.mT),
            head=along_rows(concat([self.head, later.head], 2), in_heads),
            tail=along_rows(concat([self.tail, later.tail], 2), in_tails),
            edge_rows=xp.clip(self.edge_rows + later.edge_rows, max=lags),
        )

    def robust(self) -> Robust:
        return Robust(self.meat)
