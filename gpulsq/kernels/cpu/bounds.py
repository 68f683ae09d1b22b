"""The active set on the CPU, a problem to a lane."""

from typing import Any

import numpy as np

from ...libraries.threads import in_parallel
from ...numerics.double_double import DoubleDouble, Number
from ...numerics.trees import reshape
from ..scalar import active_set
from ..scalar.active_set import POINT, SIDE, Box, Findings, Quadratic, work_size
from .lanes import LANES
from .memory import advance, floats_at, integers_at, lanes_in
from .numba_api import kernel
from .plan import TURN_PRODUCTS, scratch_for
from .tiles import gather

FINDINGS = len(Findings._fields)
MANY_FREE = 12


def minimise(
    box: Box, problems: Quadratic, sides: np.ndarray
) -> tuple[Number, np.ndarray, Findings]:
    designs, width, size = sides.shape
    parts = 1 + isinstance(problems.gram, DoubleDouble)

    def joined(*values: Number) -> np.ndarray:
        """Side by side, as the kernel has them in its scratch."""
        out = np.zeros((*values[0].shape[:-1], sum(own.shape[-1] for own in values), parts))
        start = 0
        for own in values:
            place = out[..., start : start + own.shape[-1], :]
            start = start + own.shape[-1]
            for at, part in enumerate(
                (own.high, own.low) if isinstance(own, DoubleDouble) else [own]
            ):
                place[..., at] = part
        return out

    by_design = joined(
        reshape(problems.gram, (designs, -1)), problems.norms, problems.floor[:, None]
    )
    by_target = joined(
        problems.cross, problems.squares[..., None], problems.y_norm[..., None], sides
    )
    # By variable, since NumPy is slow along a short last axis.
    out = np.empty((2 * size + FINDINGS, parts, designs, width))
    # Lanes factor every variable that is free in any of them. In a wide problem few coincide.
    together = 1 if MANY_FREE < box.most_free < size // 2 else LANES
    values = by_design.shape[1] + size + 2 + work_size(size) + FINDINGS
    shape = (values, 2, LANES) if parts == 2 else (values, LANES)

    def work(begin: int, end: int) -> None:
        room = scratch_for(values * parts * LANES)[0]
        order = np.empty(size, np.int64)
        addresses = by_design.ctypes.data, by_target.ctypes.data, out.ctypes.data
        places = np.empty(2 * LANES, np.int64)
        counts = designs * width, width, together
        bounds_kernel(
            box, *addresses, *counts, room.reshape(shape), order, places.ctypes.data, begin, end
        )

    turn = max(1, TURN_PRODUCTS // (parts**3 * (size + 8) ** 3))
    in_parallel(work, designs * width, turn * together)
    high, *low = np.moveaxis(out, 0, -1)
    points = DoubleDouble(high[..., :size], low[0][..., :size]) if low else high[..., :size]
    return points, high[..., size : 2 * size], Findings(*out[2 * size :, 0])


@kernel
def bounds_kernel(
    box: Box,
    by_design: int,
    by_target: int,
    out: int,
    count: int,
    width: int,
    together: int,
    scratch: Any,
    order: Any,
    integers: int,
    begin: int,
    end: int,
) -> None:
    size, parts, places = box.size, scratch.ndim - 1, integers_at(integers)
    gram = lanes_in(scratch)
    norms = advance(gram, size * size)
    cross = advance(norms, size + 1)
    work, held = advance(cross, size + 2), -1
    for item in range(begin, end, together):
        for lane in range(LANES):
            places[lane] = min(item + lane % together, end - 1)
            places[LANES + lane] = places[lane] // width
        if not held == places[LANES] == places[2 * LANES - 1]:
            gather(by_design, advance(places, LANES), (size * size + size + 1) * parts, gram)
            held = places[LANES] if places[LANES] == places[2 * LANES - 1] else -1
        gather(by_target, places, (2 * size + 2) * parts, cross)
        for j in range(size):
            work[SIDE * size + j] = work[POINT * size + j]
        problem = Quadratic(gram, cross, cross[size], norms, cross[size + 1], norms[size])
        found = active_set.minimise(box, problem, work, order)
        for at in range(FINDINGS):
            work[2 * size + at] = found[at]
        for at in range((2 * size + FINDINGS) * parts):
            for lane in range(min(together, end - item)):
                floats_at(out)[at * count + item + lane] = floats_at(work)[at * LANES + lane]
