"""Put together solutions that were found separately, each in a basis of its own."""

from collections.abc import Sequence

import numpy as np

from ..libraries import backend_of
from .design import rebased_coefficients
from .model import Model
from .numbers import assign, concat, each, take
from .solution import Designs, Solution, Targets


def join_targets(model: Model, parts: Sequence[Solution]) -> Solution:
    """Solutions for different targets of the same designs."""
    designs = parts[0].designs
    targets = [parts[0].targets, *(_in_basis_of(model, designs, part) for part in parts[1:])]
    return Solution(designs, concat(targets, 1))


def patched(
    model: Model, solution: Solution, designs: np.ndarray, targets: np.ndarray, patch: Solution
) -> Solution:
    """`solution` with `patch` for these targets of these designs. It may be changed in place."""
    if len(targets) < solution.targets.status.shape[1]:
        kept = _in_basis_of(model, patch.designs, take(solution, designs))
        merged = assign(_swapped(kept), targets, _swapped(patch.targets))
        patch = Solution(patch.designs, _swapped(merged))
    return assign(solution, designs, patch)


def _in_basis_of(model: Model, designs: Designs, solution: Solution) -> Targets:
    old = solution.designs
    internal = rebased_coefficients(
        model,
        solution.targets.internal,
        (old.shift, old.exponent),
        (designs.shift, designs.exponent),
    )
    return solution.targets._replace(internal=internal)


def _swapped(targets: Targets) -> Targets:
    return each(lambda part: backend_of(part).xp.moveaxis(part, 1, 0), targets)
