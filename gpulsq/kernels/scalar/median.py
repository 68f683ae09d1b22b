"""The exact median, by counting. It needs no branch, and few passes from a good guess."""

from math import sqrt
from typing import Any

from ...numerics.scalar import accumulator, assigned, only_unless, where
from ...solution.losses import FAR

MOST_PASSES = 300  # every second one halves the exponents or the digits that are left


def median_of(values: Any, rows: Any, count: Any, guess: Any) -> Any:
    """Of the `count` values below FAR among the first `rows`; none is negative.

    Each pass counts the values up to a trial, and finds its two neighbours. Those bound the median
    from one side, until the count is half or the bounds meet.
    """
    zero = count * 0.0
    middle = count * 0.5
    low = accumulator(zero)
    high = accumulator(zero + FAR)
    trial = accumulator(guess)
    below_low, up_to_high, median = accumulator(zero), accumulator(count), accumulator(zero)
    is_found = accumulator(where(count > 0.0, zero, 1.0))
    for attempt in range(MOST_PASSES):
        for _ in only_unless(is_found > 0.0):
            found = accumulator(zero)
            before = accumulator(zero)
            after = accumulator(zero + FAR)
            for row in range(rows):
                value = values[row]
                found += where(value <= trial, zero + 1.0, 0.0)
                before = assigned(before, max(before, where(value <= trial, value, 0.0)))
                after = assigned(after, min(after, where(value <= trial, zero + FAR, value)))
            is_low = found < middle
            low = assigned(low, where(is_low, after, low))
            below_low = assigned(below_low, where(is_low, found, below_low))
            high = assigned(high, where(is_low, high, before))
            up_to_high = assigned(up_to_high, where(is_low, up_to_high, found))
            # With an odd count, the middle value is next to a trial that has about half below it.
            answer = where(found == middle, before * 0.5 + after * 0.5, where(is_low, low, high))
            is_done = (abs(found - middle) < 0.75) | (low >= high)
            median = assigned(median, where(is_found > 0.0, median, answer))
            is_found = assigned(is_found, where(is_done, zero + 1.0, is_found))

            share = (middle - below_low) / (up_to_high - below_low)
            step = where(high < FAR, low + (high - low) * share, low * (middle / (below_low + 0.5)))
            is_halving = (zero + attempt > 7.0) & (zero + (attempt & 1) > 0.0)
            step = where(is_halving, sqrt(low + 1e-308) * sqrt(high), step)
            trial = assigned(trial, where((step > low) & (step < high), step, low))
    return median
