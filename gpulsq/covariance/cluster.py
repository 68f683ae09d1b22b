"""Liang and Zeger's errors, which allow any correlation within a cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..inputs.labels import Labels, grouping_of, null_rule
from ..inputs.options import LABELS
from ..libraries import Array, backend_of, to_host
from ..numerics.trees import concat, fold, take
from ..sources.rows import RowSource
from .protocol import Robust, Share, along_rows, outer
from .second_pass import SecondPass, Whitened


@dataclass(frozen=True)
class Clustered:
    codes: bytes  # of int64: the cluster of each row, in a form that can be hashed
    labels: Labels = field(compare=False)

    def share(self, second_pass: SecondPass, is_whole: bool) -> Share:
        source, ends = _sorted_by_cluster(second_pass.source, np.frombuffer(self.codes, np.int64))

        def of_blocks(bundle: RowSource, blocks: Iterator[Whitened]) -> Any:
            segments = bundle.segments
            start = np.zeros(1, int) if segments is None else segments.start[bundle.sets]
            totals = _cluster_totals(blocks, start, ends)
            if is_whole:
                return fold(Robust.merged, map(_of_totals, totals))
            return concat([each[:, :, :-1, :] for each in totals], 2)

        found = second_pass._replace(source=source).reduce(of_blocks)
        return found if is_whole else OpenClusters(self.labels.values, to_host(found))


class OpenClusters(NamedTuple):
    """Clusters that may go on in other rows, on the host."""

    labels: np.ndarray
    totals: np.ndarray  # (designs, targets, labels, terms + 1), see `_cluster_totals`

    def merged(self, later: "OpenClusters") -> "OpenClusters":
        labels = np.concatenate([self.labels, later.labels])
        grouping = grouping_of(labels, LABELS, len(labels), {}, null_rule(LABELS, None))
        totals = concat([self.totals, later.totals], 2)
        if grouping.order is not None:
            totals = take(totals, grouping.order, 2)
        totals = np.add.reduceat(totals, grouping.segments.start, axis=2)
        return OpenClusters(grouping.labels.values, totals)

    def robust(self) -> Robust:
        return _of_totals(self.totals)


def _of_totals(totals: Array) -> Robust:
    backend = backend_of(totals)
    has_rows = backend.cast(totals[..., -1] > 0.5)
    return Robust(meat=outer(totals[..., :-1]), clusters=backend.xp.sum(has_rows, axis=-1))


def _sorted_by_cluster(source: RowSource, clusters: np.ndarray) -> tuple[RowSource, np.ndarray]:
    """The problems with the rows of each in cluster order, and the last row of each cluster."""
    rows = None if source.order is None else to_host(source.order)
    keys = clusters if rows is None else clusters[rows]
    if source.segments is not None:
        segment = np.searchsorted(source.segments.start, np.arange(len(keys)), "right")
        keys = segment * (int(clusters.max()) + 1) + keys
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        keys = keys[order]
        source = replace(source, order=order if rows is None else rows[order])
    return source, np.append(keys[1:] != keys[:-1], True)


def _cluster_totals(
    blocks: Iterable[Whitened], start: np.ndarray, ends: np.ndarray
) -> Iterator[Array]:
    """For rows sorted by cluster: the summed scores of each cluster that ends in a block and, as
    one more column, its usable rows. Then come zeros: one row, or as many as even out the designs.

    `ends` marks the last rows of clusters by position, and each design's rows begin at its `start`.
    """
    first, carried = 0, 0.0
    for block in blocks:
        backend, scores = backend_of(block.matrix), block.scores()
        xp, rows = backend.xp, scores.shape[2]
        usable = xp.ones_like(scores[..., :1])
        if block.usable is not None:
            usable = usable * backend.cast(block.usable[:, None, ...])
        running = xp.cumulative_sum(concat([scores, usable], -1), axis=2) + carried
        running = xp.concat([xp.zeros_like(running[:, :, :1, :]), running], axis=2)
        closes = ends.take(start[:, None] + np.arange(first, first + rows), mode="clip")
        # The rows that close a cluster, in order; a design with fewer repeats its last.
        design, row = np.nonzero(closes)
        closed = np.zeros((len(start), closes.sum(axis=1).max() + 2), int)
        closed[design, closes.cumsum(axis=1)[design, row]] = row + 1
        closed = np.maximum.accumulate(closed, axis=1)[:, None, :, None]
        at_close = along_rows(running, backend.from_host(closed))
        yield at_close[:, :, 1:, :] - at_close[:, :, :-1, :]
        first, carried = first + rows, running[:, :, -1:, :] - at_close[:, :, -1:, :]
