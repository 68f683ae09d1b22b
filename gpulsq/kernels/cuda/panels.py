"""The sums of targets that share a design, from its products; see kernels/shared_design.py."""

from typing import Any

from ...summary.weights import ROW_COUNTS
from ..shared_design import BEGIN, BY_TARGET, END, PANEL_FIELDS, PANEL_WIDTH, PLACES, Panels
from .kernel import Kernel
from .reading import DeviceLayout, Shifts, Unit
from .trace import Program, split, where


@Kernel
def sum_panels(
    program: Program,
    layout: DeviceLayout,
    y_shift: Any,
    panels: Panels,
    count: Any,
    size: Any,
    out: Any,
) -> None:
    """A thread for each of the `count` panels of each unit, and one more for its squares and row
    counts. Neighbours take neighbouring targets. `out` is (units, `size`), and starts as zeros."""
    panel, index = split(program.index, layout.units)
    program.leave_if(panel > count)
    unit = Unit(program, layout, index)
    shifts = Shifts([], y_shift[index])
    start = index * size
    with program.when(panel < count):
        fields = [panels.fields[panel * PANEL_FIELDS + field] for field in range(PANEL_FIELDS)]
        totals = [program.accumulator(0.0) for _ in range(PANEL_WIDTH)]
        for at in program.loop(fields[BEGIN], fields[END]):
            root, (target,), _ = unit.weigh(unit.load(panels.rows[at], []), shifts)
            multiplier = root * root * where(fields[BY_TARGET] != 0, target, 1.0)
            for column, total in enumerate(totals):
                total += panels.products[at * PANEL_WIDTH + column] * multiplier
        for place, total in zip(fields[PLACES:], totals, strict=True):
            with program.when(place < size):
                out[start + place] = total
    with program.when(panel == count):
        totals = [program.accumulator(0.0) for _ in range(1 + ROW_COUNTS)]
        for row in program.loop(0, unit.length):
            root, (target,), row_counts = unit.weigh(unit.load(row, []), shifts)
            weighted = root * target
            for total, value in zip(totals, [weighted * weighted, *row_counts], strict=True):
                total += value
        for entry, total in enumerate(totals, -len(totals)):
            out[start + size + entry] = total
