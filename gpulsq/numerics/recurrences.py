"""Loops over a table's rows in which each step needs the last. `Engine.compiled` speeds them up."""

from typing import Any


def find_window_starts(times: Any, edges: Any, length: Any, starts: Any) -> None:
    """For each position, the first of its group whose time is less than `length` before its own.

    The groups lie between the `edges`.
    """
    for group in range(len(edges) - 1):
        start = edges[group]
        for position in range(edges[group], edges[group + 1]):
            time = times[position]
            while times[start] <= time - length and times[start] < time:
                start += 1
            starts[position] = start


def cut_into_runs(starts: Any, most: int, cuts: Any) -> int:
    """Cut positions into runs whose windows all start within the `most` positions from the first
    one's start, and not after the run's own first. Returns the number of runs."""
    count, first = 0, 0
    for position in range(len(starts)):
        latest = min(first, starts[first] + most)
        if position == 0 or position - first == most or starts[position] > latest:
            cuts[count] = first = position
            count += 1
    return count


def add_up_fading(steps: Any, power: int, edges: Any, sums: Any) -> None:
    """Cumulative sums down the columns of each group, in place. Each position multiplies what came
    before by its entry of `steps`, or by the square of that if the `power` is 2."""
    for group in range(len(edges) - 1):
        for position in range(edges[group] + 1, edges[group + 1]):
            factor = steps[position] * steps[position] if power == 2 else steps[position]
            for column in range(sums.shape[1]):
                sums[position, column] += factor * sums[position - 1, column]


def fade_to_ends(steps: Any, starts: Any, stops: Any, factors: Any) -> None:
    """For each position of some segments, the product of the `steps` after it in its own."""
    for segment in range(len(starts)):
        factor = 1.0
        for position in range(stops[segment] - 1, starts[segment] - 1, -1):
            factors[position] = factor
            factor *= steps[position]
