"""The array form of kernels/scalar/active_set.py, on NumPy, in plain floats or double-double."""

from typing import Any

import numpy as np

from ..kernels.scalar.active_set import (
    FREE,
    LOWER,
    NO_BOUND,
    UPPER,
    Box,
    Findings,
    Quadratic,
    error_at,
    is_singular,
    smallest_pull,
)
from ..numerics.arithmetic import pairwise_sum, select, square_root
from ..numerics.double_double import DoubleDouble, Number, as_double_double, rounded
from ..numerics.scalar import with_primitives
from ..numerics.trees import assign, concat, copied, take, tree_map

_smallest_pull = with_primitives(smallest_pull, sqrt=np.sqrt)


def minimise(
    box: Box, problems: Quadratic, sides: np.ndarray
) -> tuple[Number, np.ndarray, Findings]:
    """The points, their sides and the findings, from arrays with an entry for each problem."""
    waiting, sides, feasible = np.arange(len(sides)), sides.copy(), None
    best: Any = None
    for step in range(box.most_steps):
        if step == box.bold_steps:
            sides = np.array(np.broadcast_to(box.start_side, sides.shape))
            feasible = np.broadcast_to(box.start, sides.shape)
        points, pulls, findings = _free_minimum(box, problems, sides)
        rss, scaled_squares = findings[:2]
        error = error_at(box.error, max(step - box.bold_steps - 2 * box.size, 0))
        least = _smallest_pull(error, problems.floor, problems.y_norm, rss, scaled_squares)
        if feasible is None:
            changed = np.where(pulls > least[:, None], FREE, sides)
            changed[rounded(points) < box.lower] = LOWER
            changed[rounded(points) > box.upper] = UPPER
        else:
            changed, feasible = _change_one(
                box, rounded(points), feasible, sides, pulls - least[:, None], pulls
            )
        is_minimum = (changed == sides).all(axis=1) & (
            (sides == FREE).any(axis=1) | (not box.has_total)
        )
        if feasible is None:
            changed = np.where(is_singular(findings.dependent, box.size)[:, None], sides, changed)
        found = points, sides, findings._replace(is_minimum=is_minimum.astype(float))
        best = copied(found) if best is None else assign(best, waiting, found)
        if is_minimum.all():
            break
        waiting, sides, problems, feasible = take(
            (waiting, changed, problems, feasible), np.flatnonzero(~is_minimum)
        )
    return best


def _change_one(
    box: Box,
    points: np.ndarray,
    feasible: np.ndarray,
    sides: np.ndarray,
    excess: np.ndarray,
    pulls: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    sides, each, inside = sides.copy(), np.arange(len(sides)), points.clip(box.lower, box.upper)
    is_beyond = (inside != points) & ((sides == FREE).sum(axis=1, keepdims=True) > box.has_total)
    shares = np.where(is_beyond, (inside - feasible) / (points - feasible), NO_BOUND)
    blocker, puller, is_blocked = shares.argmin(axis=1), pulls.argmax(axis=1), is_beyond.any(axis=1)
    moved = np.where(
        is_blocked[:, None], feasible + (points - feasible) * shares[each, blocker, None], points
    )
    sides[each, puller] *= is_blocked | ~(excess[each, puller] > 0)
    bound = np.sign(points - inside)[each, blocker]
    sides[each, blocker] = np.where(is_blocked, bound, sides[each, blocker])
    return sides, moved.clip(box.lower, box.upper)


def _free_minimum(
    box: Box, problems: Quadratic, sides: np.ndarray
) -> tuple[Number, np.ndarray, Findings]:
    """The points, and the pull on each variable that could leave its bound."""
    is_extended = isinstance(problems.gram, DoubleDouble)
    each = np.arange(len(sides))[:, None]
    as_number = as_double_double if is_extended else np.asarray
    points = as_number(
        np.where(sides == FREE, box.origin, np.where(sides == LOWER, box.lower, box.upper))
    )
    count = max(int((sides == FREE).sum(axis=1).max()), 1)
    order = np.argsort(sides != FREE, axis=1, kind="stable")[:, :count]
    is_free, norms = sides[each, order] == FREE, problems.norms[each, order]

    # Elimination on the free variables, with the gradient, the ones and the identity beside them.
    beside = [
        np.ones((len(sides), count, 1)),
        np.broadcast_to(np.eye(count), (len(sides), count, count)),
    ]
    gram = problems.gram[each[..., None], order[..., None], order[:, None, :]]
    table = concat([gram, _gradient(problems, points)[each, order][..., None], *beside], 2)
    rows = []
    for at in range(count):
        pivot = table[:, :1, :1]
        is_used = is_free[:, at] & (rounded(pivot)[:, 0, 0] > problems.floor * norms[:, at] ** 2)
        row = select(is_used[:, None, None], table[:, :1, 1:] / square_root(pivot))
        table = table[:, 1:, 1:] - row[..., : count - at - 1].mT * row
        rows.append(row[..., count - at - 1 :])
    solved = concat(rows, 1)
    steps, ones, inverse = solved[..., 0], solved[..., 1], solved[..., 2:]

    multiplier = as_number(np.zeros((len(sides), 1)))
    if box.has_total:
        along = pairwise_sum(ones * steps, 1) + pairwise_sum(points, 1) - box.total
        squares = pairwise_sum(ones * ones, 1)
        multiplier = select(rounded(squares) > 0, along / squares)[:, None]
    steps = pairwise_sum(inverse * (steps - ones * multiplier)[..., None], 1)

    def placed(values: np.ndarray) -> np.ndarray:
        (spread := np.zeros(sides.shape))[each, order] = values
        return spread

    points = points + tree_map(placed, steps)
    gradient = _gradient(problems, points)
    variances = (rounded(inverse) ** 2).sum(axis=1)
    can_move = (sides != FREE) & (problems.norms > 0) & (box.lower < box.upper)
    pulls = np.where(can_move, rounded(multiplier - gradient) * sides / problems.norms, -NO_BOUND)
    findings = Findings(
        rss=rounded(problems.squares - pairwise_sum(points * (problems.cross + gradient), 1)),
        scaled_squares=((rounded(points) * problems.norms) ** 2).sum(axis=1),
        kappa=np.vecdot(variances, norms**2),
        margin=-pulls.max(axis=1),
        dependent=(is_free & (variances == 0) & (norms > 0)).sum(axis=1, dtype=float),
        is_minimum=None,
    )
    return points, pulls, findings


def _gradient(problems: Quadratic, points: Number) -> Number:
    if not isinstance(points, DoubleDouble):
        return problems.cross - (problems.gram @ points[..., None])[..., 0]
    if not (count := int(np.count_nonzero(points.high, axis=1).max())):
        return problems.cross
    each = np.arange(len(points.high))[:, None]
    order = np.argsort(points.high == 0, axis=1)[:, :count]
    return problems.cross - pairwise_sum(
        problems.gram[each, order] * points[each, order][..., None], 1
    )
