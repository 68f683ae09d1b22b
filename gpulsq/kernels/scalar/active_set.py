"""Least squares within bounds, and perhaps with a fixed sum, from the normal equations.

Each variable is free, or held at a bound. A step finds the minimum over the free ones. The first
few steps then change the side of every variable that is wrong (the primal-dual active set), which
is quick but may cycle. If that has not ended, one changes at a time from a feasible point (Stark
and Parker's BVLS), which lowers the objective at every turn. solve/active_set.py is the array form.
"""

from math import sqrt
from typing import Any, NamedTuple

from ...numerics.packed import row_start
from ...numerics.scalar import accumulator, assigned, only_unless, where

# The sections of `work`, of `size` values each; the factor of the free variables follows.
POINT, SIDE, FEASIBLE, GRADIENT, FACTOR = range(5)
LOWER, FREE, UPPER = -1.0, 0.0, 1.0
NO_BOUND = 1e300  # infinity would turn into NaN in double-double
PULL_MARGIN = 1000  # times the error of the sums: a smaller pull frees no variable


class Box(NamedTuple):
    """What all the problems share. The arrays are by variable."""

    size: Any
    lower: Any
    upper: Any
    origin: Any  # the point within the bounds that is nearest to 0
    start: Any  # one that also has the right sum
    start_side: Any
    has_total: bool
    total: Any
    error: Any  # of the sums, relative
    bold_steps: Any
    most_steps: Any
    most_free: Any  # in a minimum; only speed depends on it


class Quadratic(NamedTuple):
    """`squares - 2 * cross @ x + x @ gram @ x`, with the sizes that its errors are relative to."""

    gram: Any  # square, by rows
    cross: Any
    squares: Any
    norms: Any
    y_norm: Any
    floor: Any  # a smaller pivot, relative to its squared norm, is dependent


class Findings(NamedTuple):
    """What the verdict on a minimum needs."""

    rss: Any
    scaled_squares: Any  # of the variables times their norms
    kappa: Any  # of the free variables; see solution/accept.py
    margin: Any  # the weakest push of a variable against its bound, over its norm
    dependent: Any  # the number of free variables that the others determine
    is_minimum: Any  # 1 or 0


def work_size(size: int) -> int:
    return FACTOR * size + row_start(size) + 2 * size


def minimise(box: Box, problem: Quadratic, work: Any, order: Any) -> Findings:
    """Starts from the SIDE of each variable in `work`, and leaves there the POINT and its sides.

    `order` is room for the indices of the variables. Code that CUDA traces has no `if`, so a loop
    of one turn or none stands for it.
    """
    size, zero = box.size, problem.y_norm * 0.0
    is_minimum, count = accumulator(zero), accumulator(0)
    multiplier, dependent = accumulator(zero), accumulator(zero)
    for step in range(box.most_steps):
        is_idle = (zero + step < box.bold_steps) & is_singular(dependent, size)
        for _ in only_unless((is_minimum > 0.0) | is_idle):
            for _ in range(max(1 - abs(step - box.bold_steps), 0)):  # if step == bold_steps
                for j in range(size):
                    side = where(is_minimum > 0.0, work[SIDE * size + j], box.start_side[j])
                    point = where(is_minimum > 0.0, work[POINT * size + j], box.start[j])
                    work[SIDE * size + j], work[FEASIBLE * size + j] = side, point
            free, pull, held, free_count = find_free_minimum(box, problem, work, order)
            count, multiplier = assigned(count, free), assigned(multiplier, pull)
            dependent = assigned(dependent, held)
            rss, scaled_squares = measure(box, problem, work)
            error = error_at(box.error, max(step - box.bold_steps - 2 * size, 0))
            least_pull = smallest_pull(error, problem.floor, problem.y_norm, rss, scaled_squares)
            for _ in range(min(box.bold_steps - step, 1)):  # if step < bold_steps
                changes = change_all(box, problem, multiplier, least_pull, free_count, held, work)
                is_minimum = assigned(is_minimum, where(changes > 0.0, zero, 1.0))
            for _ in range(min(step + 1 - box.bold_steps, 1)):  # else
                changes = change_one(box, problem, multiplier, least_pull, free_count, work)
                is_minimum = assigned(is_minimum, where(changes > 0.0, zero, 1.0))
    margin = accumulator(zero + NO_BOUND)
    for j in range(size):
        push = -pull_on(box, problem, multiplier, j, work)
        margin = assigned(margin, min(margin, push))
    rss, scaled_squares = measure(box, problem, work)
    kappa = find_kappa(box, problem, count, work, order)
    return Findings(rss, scaled_squares, kappa, margin, dependent, is_minimum)


def is_singular(dependent: Any, size: Any) -> Any:
    """Then bold steps, which free many variables at once, are costly and lead nowhere."""
    return dependent * 4.0 > size


def error_at(error: Any, late_steps: Any) -> Any:
    """A search that runs late is cycling on rounding, and ends once it allows for more."""
    return error + error * late_steps * late_steps * late_steps * late_steps


def smallest_pull(error: Any, floor: Any, y_norm: Any, rss: Any, scaled_squares: Any) -> Any:
    """A variable that pulls harder is surely independent of the free ones."""
    return sqrt(abs(floor * rss)) + (y_norm + sqrt(scaled_squares)) * (PULL_MARGIN * error)


def find_free_minimum(box: Box, problem: Quadratic, work: Any, order: Any) -> tuple[Any, ...]:
    """Put it in POINT, with its GRADIENT. A dependent variable stays at its origin.

    Returns how many variables `order` lists, the multiplier of the sum, and the numbers of
    dependent and of free variables.
    """
    size, zero, factor = box.size, problem.y_norm * 0.0, FACTOR * box.size
    count = accumulator(0)
    gap = accumulator(zero + box.total)
    free = accumulator(zero)
    for j in range(size):
        side = work[SIDE * size + j]
        point = where(side > FREE, zero + box.upper[j], box.origin[j])
        work[POINT * size + j] = point = where(side < FREE, zero + box.lower[j], point)
        gap -= point
        free += where(side == FREE, zero + 1.0, 0.0)
        for _ in only_unless(abs(side) > FREE):
            order[count] = j
            count += 1
    find_gradient(size, problem, work)

    # Cholesky, with the gradient and the ones of the sum as two more rows.
    steps, ones = factor + row_start(count), factor + row_start(count) + count
    dependent = accumulator(zero)
    for b in range(count):
        j, above = order[b], factor + row_start(b)
        pivot = accumulator(problem.gram[j * size + j])
        step = accumulator(work[GRADIENT * size + j])
        one = accumulator(zero + 1.0)
        for k in range(b):
            entry = work[above + k]
            pivot -= entry * entry
            step -= entry * work[steps + k]
            one -= entry * work[ones + k]
        is_free = work[SIDE * size + j] == FREE
        squared_norm = problem.norms[j] * problem.norms[j]
        is_used = is_free & (pivot > squared_norm * problem.floor)
        reciprocal = where(is_used, 1.0 / sqrt(pivot), 0.0)
        dependent += where(is_free & (reciprocal == 0.0) & (squared_norm > 0.0), zero + 1.0, 0.0)
        work[above + b], work[steps + b] = reciprocal, step * reciprocal
        work[ones + b] = one * reciprocal
        for a in range(b + 1, count):
            row = factor + row_start(a)
            value = accumulator(problem.gram[j * size + order[a]])
            for _ in only_unless(reciprocal == 0.0):
                for k in range(b):
                    value -= work[row + k] * work[above + k]
            work[row + b] = value * reciprocal

    multiplier = zero
    if box.has_total:
        along, squares = accumulator(-gap), accumulator(zero)
        for b in range(count):
            along += work[ones + b] * work[steps + b]
            squares += work[ones + b] * work[ones + b]
        multiplier = where(squares > 0.0, along / squares, 0.0)
        for b in range(count):
            work[steps + b] -= multiplier * work[ones + b]
    for b in range(count - 1, -1, -1):
        row = factor + row_start(b)
        value = work[steps + b] * work[row + b]
        work[POINT * size + order[b]] += value
        for k in range(b):
            work[steps + k] -= work[row + k] * value
    find_gradient(size, problem, work)
    return count, multiplier, dependent, free


def find_gradient(size: Any, problem: Quadratic, work: Any) -> None:
    """`cross - gram @ POINT`, which points downhill."""
    for i in range(size):
        work[GRADIENT * size + i] = problem.cross[i]
    for j in range(size):
        point = work[POINT * size + j]
        for _ in only_unless(point == 0.0):
            for i in range(size):
                work[GRADIENT * size + i] -= problem.gram[j * size + i] * point


def measure(box: Box, problem: Quadratic, work: Any) -> tuple[Any, Any]:
    """The `rss` and the `scaled_squares` at POINT."""
    rss, scaled_squares = accumulator(problem.squares), accumulator(problem.y_norm * 0.0)
    for j in range(box.size):
        point = work[POINT * box.size + j]
        rss -= point * (problem.cross[j] + work[GRADIENT * box.size + j])
        scaled = point * problem.norms[j]
        scaled_squares += scaled * scaled
    return rss, scaled_squares


def pull_on(box: Box, problem: Quadratic, multiplier: Any, j: Any, work: Any) -> Any:
    """How hard a variable pulls away from its bound, over its norm; -NO_BOUND if it cannot."""
    side, norm = work[SIDE * box.size + j], problem.norms[j]
    can_move = (abs(side) > FREE) & (norm > 0.0) & (norm * 0.0 + box.lower[j] < box.upper[j])
    return where(can_move, (multiplier - work[GRADIENT * box.size + j]) * side / norm, -NO_BOUND)


def change_all(
    box: Box,
    problem: Quadratic,
    multiplier: Any,
    least_pull: Any,
    free: Any,
    dependent: Any,
    work: Any,
) -> Any:
    """Bind every variable beyond a bound, and free every one that pulls. Returns their number.

    A singular problem only counts them, and waits for the bold steps to end.
    """
    size, zero = box.size, free * 0.0
    changes = accumulator(where(free > 0.0, zero, 1.0) if box.has_total else zero)
    for j in range(size):
        old, point = work[SIDE * size + j], work[POINT * size + j]
        side = where(pull_on(box, problem, multiplier, j, work) > least_pull, FREE, old)
        side = where(point < box.lower[j], LOWER, where(point > box.upper[j], UPPER, side))
        work[SIDE * size + j] = where(is_singular(dependent, size), old, side)
        changes += abs(side - old)
    return changes


def change_one(
    box: Box, problem: Quadratic, multiplier: Any, least_pull: Any, free: Any, work: Any
) -> Any:
    """Go from the FEASIBLE point towards POINT, and bind the first variable that meets a bound. If
    none does, free the one that pulls hardest. Returns 1 for a change, or 0."""
    size, zero = box.size, free * 0.0
    share, blocker = accumulator(zero + NO_BOUND), accumulator(zero - 1.0)
    strongest, puller = accumulator(least_pull), accumulator(zero - 1.0)
    for j in range(size):
        point, feasible = work[POINT * size + j], work[FEASIBLE * size + j]
        bound = where(point < box.lower[j], zero + box.lower[j], box.upper[j])
        own = (bound - feasible) / (point - feasible)
        is_first = ((point < box.lower[j]) | (point > box.upper[j])) & (own < share)
        if box.has_total:  # the sum alone sets the last free variable, so it is only rounding
            is_first = is_first & (free > 1.0)
        share = assigned(share, where(is_first, own, share))
        blocker = assigned(blocker, where(is_first, zero + j, blocker))
        pull = pull_on(box, problem, multiplier, j, work)
        puller = assigned(puller, where(pull > strongest, zero + j, puller))
        strongest = assigned(strongest, where(pull > strongest, pull, strongest))
    for j in range(size):
        point, feasible = work[POINT * size + j], work[FEASIBLE * size + j]
        moved = where(blocker < 0.0, point, feasible + (point - feasible) * share)
        moved = where(moved > box.upper[j], box.upper[j], moved)
        work[FEASIBLE * size + j] = where(moved < box.lower[j], box.lower[j], moved)
        side = where((blocker < 0.0) & (puller == zero + j), FREE, work[SIDE * size + j])
        bound = where(point < box.lower[j], zero + LOWER, UPPER)
        work[SIDE * size + j] = where(blocker == zero + j, bound, side)
    return where((blocker < 0.0) & (puller < 0.0), zero, 1.0)


def find_kappa(box: Box, problem: Quadratic, count: Any, work: Any, order: Any) -> Any:
    """From the inverse of the factor, a column at a time."""
    factor, kappa = FACTOR * box.size, accumulator(problem.y_norm * 0.0)
    column = factor + row_start(count)
    for b in range(count):
        work[column + b] = first = work[factor + row_start(b) + b] * problem.norms[order[b]]
        kappa += first * first
        for a in range(b + 1, count):
            row, value = factor + row_start(a), accumulator(problem.y_norm * 0.0)
            for k in range(b, a):
                value -= work[row + k] * work[column + k]
            work[column + a] = entry = value * work[row + a]
            kappa += entry * entry
    return kappa
