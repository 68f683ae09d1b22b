"""Go over the rows again with a solution in hand."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from ..core import reduce, sandwich
from ..core.model import Model
from ..core.numbers import concat, slices, take
from ..core.problems import Problems
from ..core.sandwich import Whitened
from ..core.solution import Solution
from ..inputs.options import HAC
from ..kernels.protocol import Kernels
from ..libraries import Array, Backend, to_host

Tree = TypeVar("Tree")

LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}


class Robust(NamedTuple):
    """The covariance is rss * F' meat F, before any small-sample correction."""

    meat: Array  # (designs, targets, terms, terms)
    clusters: Array | None = None  # (designs, targets)


def robust(
    backend: Backend,
    model: Model,
    problems: Problems,
    solution: Solution,
    cov: str | HAC | np.ndarray,
    kernels: Kernels | None = None,
) -> Robust:
    """`cov` is the name of an estimator, a `HAC`, or an integer cluster for each row."""
    if isinstance(cov, str):
        power = LEVERAGE_POWERS[cov]
        meat = None if kernels is None else kernels.robust_meat(model, problems, solution, power)
        if meat is not None:
            return Robust(meat)
        return _reduced(
            lambda _, blocks: Robust(sandwich.independent_meat(blocks, power)),
            *(backend, model, problems, solution),
        )
    if isinstance(cov, HAC):
        lags = cov.lags
        return _reduced(
            lambda _, blocks: Robust(sandwich.serial_meat(blocks, lags)),
            *(backend, model, problems, solution, lags),
        )
    problems, ends = _sorted_by_cluster(problems, cov)

    def clustered(bundle: Problems, blocks: Iterator[Whitened]) -> Robust:
        start = np.zeros(1, int) if bundle.segments is None else bundle.segments.start[bundle.sets]
        return Robust(*sandwich.clustered_meat(sandwich.cluster_totals(blocks, start, ends)))

    return _reduced(clustered, backend, model, problems, solution)


def leave_one_out(backend: Backend, model: Model, problems: Problems, solution: Solution) -> Array:
    """The sum of squared leave-one-out errors over the rss."""
    return _reduced(
        lambda _, blocks: sandwich.leave_one_out(blocks), backend, model, problems, solution
    )


def _reduced(
    function: Callable[[Problems, Iterator[Whitened]], Tree],
    backend: Backend,
    model: Model,
    problems: Problems,
    solution: Solution,
    least_rows: int = 16,
) -> Tree:
    def of_bundle(bundle: Problems, solved: Solution) -> Tree:
        parts = []
        for cut in slices(bundle.width, backend.block_values // (256 * model.size)):
            part = bundle.select_targets(cut)
            own = Solution(solved.designs, take(solved.targets, cut, 1))
            parts.append(
                function(part, sandwich.whitened_blocks(backend, model, part, own, least_rows))
            )
        return concat(parts, 1)

    cost = model.size * problems.width
    bundles = problems.bundles(lambda rows: backend.block_values // (cost * (rows + least_rows)))
    return reduce.in_order((at, of_bundle(bundle, take(solution, at))) for at, bundle in bundles)


def _sorted_by_cluster(problems: Problems, clusters: np.ndarray) -> tuple[Problems, np.ndarray]:
    """The problems with the rows of each in cluster order, and the last row of each cluster."""
    rows = None if problems.order is None else to_host(problems.order)
    keys = clusters if rows is None else clusters[rows]
    if problems.segments is not None:
        segment = np.searchsorted(problems.segments.start, np.arange(len(keys)), "right")
        keys = segment * (int(clusters.max()) + 1) + keys
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        keys, problems = (
            keys[order],
            replace(problems, order=order if rows is None else rows[order]),
        )
    return problems, np.append(keys[1:] != keys[:-1], True)
