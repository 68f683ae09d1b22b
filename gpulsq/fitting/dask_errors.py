"""Robust covariances as a reduction: a share for each piece of rows, merged in order."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core import sandwich
from ..core.numbers import concat, each, fold, take
from ..core.problems import Problems
from ..core.sandwich import Whitened
from ..core.solution import Solution
from ..engine import second_pass
from ..engine.choice import choose
from ..engine.second_pass import Robust
from ..inputs.labels import Grouping, grouping_of
from ..inputs.options import HAC, Options
from ..inputs.regular import Inputs
from ..libraries import NUMPY, backend_of
from .dask_pieces import LABELS


class Independent(NamedTuple):
    meat: np.ndarray

    def merged(self, later: "Independent") -> "Independent":
        return Independent(self.meat + later.meat)

    def robust(self) -> Robust:
        return Robust(self.meat)


class Serial(NamedTuple):
    """Newey-West. Only the first and last `lags` usable rows can pair with rows elsewhere, so
    those `edges` are kept, and `inner` is what the meat has beyond that of the edges alone."""

    inner: Any
    edges: Whitened
    lags: int

    @classmethod
    def of(cls, block: Whitened, lags: int, inner: Any = 0.0) -> "Serial":
        edges = _edges(block, max(lags, 1))
        meat = sandwich.serial_meat([block], lags) - sandwich.serial_meat([edges], lags)
        return cls(inner + meat, edges, lags)

    def merged(self, later: "Serial") -> "Serial":
        return Serial.of(concat([self.edges, later.edges], 1), self.lags, self.inner + later.inner)

    def robust(self) -> Robust:
        return Robust(self.inner + sandwich.serial_meat([self.edges], self.lags))


class Clustered(NamedTuple):
    labels: np.ndarray
    totals: np.ndarray  # (designs, targets, labels, terms + 1), see `sandwich.cluster_totals`

    def merged(self, later: "Clustered") -> "Clustered":
        labels = np.concatenate([self.labels, later.labels])
        grouping = grouping_of(labels, LABELS, len(labels), {}, None)
        totals = concat([self.totals, later.totals], 2)
        if grouping.order is not None:
            totals = take(totals, grouping.order, 2)
        totals = np.add.reduceat(totals, grouping.segments.start, axis=2)
        return Clustered(grouping.labels.values, totals)

    def robust(self) -> Robust:
        return Robust(*sandwich.clustered_meat([self.totals]))


Share = Independent | Serial | Clustered


def share_of(options: Options, inputs: Inputs, labels: Any, solution: Solution) -> Share | None:
    """What these rows add to the covariance of `solution`, on the host; None for no rows."""
    _, rows, targets = inputs.data.y.shape
    if not rows:
        return None
    cov, model = options.cov, options.model(inputs.data.features)
    choice = choose(options.backend, "array", options.method, inputs.origin, inputs.card, model, 0)
    backend, separate = choice.backend, solution.targets.status.shape[1] < targets
    with choice.context():
        solution = each(backend.put, solution)
        if isinstance(cov, str):
            problems = Problems(inputs.data, separate)
            meat = second_pass.robust(backend, model, problems, solution, cov).meat
            return Independent(NUMPY.put(meat))
        if isinstance(cov, HAC):
            problems, least = Problems(inputs.data, separate), 16 + 8 * cov.lags
            blocks = sandwich.whitened_blocks(backend, model, problems, solution, least)
            inner, edges, _ = fold(Serial.merged, (Serial.of(block, cov.lags) for block in blocks))
            return Serial(NUMPY.put(inner), each(NUMPY.put, edges), cov.lags)
        grouping = grouping_of(labels, LABELS, rows, inputs.row_labels, None, inputs.card)
        problems = Problems(inputs.data, separate, order=each(NUMPY.put, grouping.order))
        blocks = sandwich.whitened_blocks(backend, model, problems, solution)
        return Clustered(grouping.labels.values, concat(list(_totals(blocks, grouping)), 2))


def merged_shares(earlier: Any, later: Any) -> Share | None:
    if earlier is None or later is None:
        return earlier or later
    with NUMPY.context():
        return earlier.merged(later)


def _edges(block: Whitened, lags: int) -> Whitened:
    xp, usable = backend_of(block.terms).xp, block.usable
    if usable is None:
        usable = xp.ones_like(block.terms[..., :1], dtype=xp.bool)
    rank = xp.cumulative_sum(xp.astype(usable, xp.int64), axis=1)
    kept = usable & ((rank <= lags) | (rank > rank[:, -1:, :] - lags))
    index = xp.argsort(xp.astype(~kept, xp.int8), axis=1, stable=True)[:, : 2 * lags, :]

    def pick(part: Any) -> Any:
        shape = (part.shape[0], index.shape[1], part.shape[2])
        return xp.take_along_axis(part, xp.broadcast_to(index, shape), axis=1)

    terms, residuals, kept = each(pick, block._replace(usable=kept))
    return Whitened(xp.where(kept, terms, 0.0), residuals, kept)


def _totals(blocks: Iterator[Whitened], grouping: Grouping) -> Iterator[np.ndarray]:
    ends = np.zeros(grouping.segments.stop[-1], bool)
    ends[grouping.segments.stop - 1] = True
    for totals in sandwich.cluster_totals(blocks, np.zeros(1, int), ends):
        yield NUMPY.put(totals)[:, :, :-1, :]
