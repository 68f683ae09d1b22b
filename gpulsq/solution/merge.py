"""Put together solutions that were found separately, each in a scaling of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..libraries import backend_of
from ..numerics.trees import assign, concat, take, tree_map
from ..terms.columns import rebased_coefficients
from ..terms.protocol import Terms
from .records import Designs, Solution, Targets


def join_targets(terms: Terms, parts: Sequence[Solution]) -> Solution:
    """Solutions for different targets of the same designs."""
    designs = parts[0].designs
    targets = [parts[0].targets, *(_in_scaling_of(terms, designs, part) for part in parts[1:])]
    return Solution(designs, concat(targets, 1))


def merge_solutions(
    terms: Terms, solution: Solution, designs: np.ndarray, targets: Any, newer: Solution
) -> Solution:
    """`solution` with `newer` for these targets of these designs. It may be changed in place."""
    if len(targets) < solution.status.shape[1]:
        kept = _in_scaling_of(terms, newer.designs, take(solution, designs))
        merged = assign(_swapped(kept), targets, _swapped(newer.targets))
        newer = Solution(newer.designs, _swapped(merged))
    return assign(solution, designs, newer)


def _in_scaling_of(terms: Terms, designs: Designs, solution: Solution) -> Targets:
    old = solution.designs
    internal = rebased_coefficients(
        terms,
        solution.targets.internal,
        (old.shift, old.exponent),
        (designs.shift, designs.exponent),
    )
    return solution.targets._replace(internal=internal)


def _swapped(targets: Targets) -> Targets:
    return tree_map(lambda part: backend_of(part).xp.moveaxis(part, 1, 0), targets)
