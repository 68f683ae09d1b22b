"""A column whose squares underflow looks empty. That is ruled out afterwards, where it matters."""

from typing import Any

import numpy as np

from ..libraries import Array, backend_of, to_host
from ..numerics.double_double import rounded
from ..numerics.indexing import any_design, slices
from ..numerics.scalar import TINY
from .convert import dtype_of, numbers_of
from .data import Data

SCAN_VALUES = 1 << 16  # on a CPU, so that they stay in its cache


def may_have_underflowed(data: Data, looks_constant: Array, shift: Array) -> bool:
    """Whether a feature that `looks_constant` near 0 in any design has tiny values anywhere.

    Both arrays are (designs, features).
    """
    xp, start = backend_of(shift).xp, 0
    doubtful = any_design(to_host(looks_constant & (xp.abs(shift) < TINY)))
    for part in data.x:
        columns = np.flatnonzero(doubtful[start : (start := start + part.shape[2])])
        can_be_tiny = len(columns) and dtype_of(part).kind == "f" and dtype_of(part).itemsize >= 8
        if can_be_tiny and _has_tiny_values(part, slice(int(columns[0]), int(columns[-1]) + 1)):
            return True
    return False


def _has_tiny_values(part: Any, columns: slice) -> bool:
    backend = backend_of(rounded(part))
    xp, (batch, rows, _) = backend.xp, part.shape
    values = backend.block_values if backend.is_launch_bound else SCAN_VALUES
    step = values // (columns.stop - columns.start)

    def of_block(cuts: tuple[slice, slice]) -> bool:
        magnitudes = xp.abs(rounded(numbers_of(part[(*cuts, columns)], backend)))
        return bool(xp.any((magnitudes < TINY) & (magnitudes > 0)))

    blocks = [(sets, cut) for sets in slices(batch, step // rows) for cut in slices(rows, step)]
    return any(backend.map(of_block, blocks))
