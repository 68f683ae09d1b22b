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


def add_up_fading(fade: Any, sums: Any, squares: Any) -> None:
    """Cumulative sums down the columns, in place. Each step multiplies what came before by its
    `fade` in `sums`, and by the square of that in `squares`."""
    for position in range(1, len(sums)):
        factor = fade[position]
        for column in range(sums.shape[1]):
            sums[position, column] += factor * sums[position - 1, column]
        for column in range(squares.shape[1]):
            squares[position, column] += factor * factor * squares[position - 1, column]
