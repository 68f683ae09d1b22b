"""Put together solutions that were found separately, each in a scaling of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..libraries import backend_of
from ..numerics.powers_of_two import power_of_two, times_power_of_two
from ..numerics.trees import assign, concat, take, tree_map
from ..terms.columns import rebased_coefficients
from ..terms.protocol import Terms
from .records import Designs, Solution, Targets


def join_targets(terms: Terms, parts: Sequence[Solution]) -> Solution:
    """Solutions for different targets of the same designs."""
    designs = parts[0].designs
    targets = [parts[0].targets, *(in_scaling_of(terms, designs, part) for part in parts[1:])]
    return Solution(designs, concat(targets, 1))


def merge_solutions(
    terms: Terms, solution: Solution, designs: np.ndarray, targets: Any, newer: Solution
) -> Solution:
    """`solution` with `newer` for these targets of these designs. It may be changed in place."""
    if isinstance(solution, Solution):
        solution, newer = with_equal_factors([solution, newer])
    if len(targets) < solution.status.shape[1]:
        kept = in_scaling_of(terms, newer.designs, take(solution, designs))
        merged = assign(_swapped(kept), targets, _swapped(newer.targets))
        newer = Solution(newer.designs, _swapped(merged))
    return assign(solution, designs, newer)


def with_equal_factors(solutions: Sequence[Solution]) -> list[Solution]:
    """If only some have a factor, the others get one of zeros."""
    length = max(solution.designs.factor.shape[1] for solution in solutions)

    def filled(designs: Designs) -> Designs:
        count, own = designs.factor.shape
        zeros = backend_of(designs.factor).xp.zeros
        return (
            designs
            if own == length
            else designs._replace(factor=zeros((count, length), dtype=designs.factor.dtype))
        )

    return [Solution(filled(designs), targets) for designs, targets in solutions]


def in_scaling_of(terms: Terms, designs: Designs, solution: Solution) -> Targets:
    old = solution.designs
    if terms.is_linear:  # without a matrix, which for a wide model would be huge
        scale = power_of_two(-old.exponent)
        slopes = solution.targets.internal[..., 1:]
        offset = (designs.shift - old.shift) * scale
        constant = solution.targets.internal[..., :1] + slopes @ offset[..., None]
        slopes = times_power_of_two(slopes, (designs.exponent - old.exponent)[:, None, :])
        return solution.targets._replace(internal=concat([constant, slopes], -1))
    internal = rebased_coefficients(
        terms,
        solution.targets.internal,
        (old.shift, old.exponent),
        (designs.shift, designs.exponent),
    )
    return solution.targets._replace(internal=internal)


def _swapped(targets: Targets) -> Targets:
    return tree_map(lambda part: backend_of(part).xp.moveaxis(part, 1, 0), targets)
