"""Chunks that are too small, or too short, to be worth a summary of their own are joined first."""

import math
from collections.abc import Sequence

from dask.array.core import normalize_chunks

FEWEST_VALUES, MOST_VALUES = 1 << 21, 1 << 23  # of a joined chunk
# With many problems in a chunk, their summaries are as large as some 30 rows, and slow to merge.
MANY_PROBLEMS, FEWEST_ROWS, AMPLE_ROWS = 64, 32, 1024

Chunks = dict[int, Sequence[int]]  # by the axis of y


def joined_chunks(chunks: Chunks, row: int, features: tuple[int, ...]) -> Chunks | None:
    """None if they can stay as they are."""
    others = [axis for axis in chunks if axis != row]
    problems = math.prod(max(chunks[axis]) for axis in others)
    designs = math.prod(max(chunks[axis]) for axis in others if axis < row)
    row_values = problems + designs * math.prod(features)
    wanted = FEWEST_VALUES // row_values
    if problems >= MANY_PROBLEMS:
        wanted = max(wanted, FEWEST_ROWS, min(AMPLE_ROWS, 2 * MOST_VALUES // row_values))
    if len(chunks[row]) == 1 or 2 * max(chunks[row]) > wanted:
        return None

    lengths = [0]
    for length in chunks[row]:
        if lengths[-1] >= wanted:
            lengths.append(0)
        lengths[-1] += length
    joined: Chunks = {row: tuple(lengths)}
    if (excess := max(lengths) * row_values / MOST_VALUES) > 1 and others:
        longest = max(others, key=lambda axis: max(chunks[axis]))
        most = math.ceil(max(chunks[longest]) / excess)
        joined[longest] = sum((normalize_chunks(most, (n,))[0] for n in chunks[longest]), ())
    return joined
