"""Which kernel suits some problems on this card, and how their rows are shared among threads."""

from functools import cache
from typing import NamedTuple

import cupy

from ...inputs.layout import Layout
from ...numerics.double_double import rounded
from ...numerics.packed import row_start
from ...terms.protocol import Terms
from .trace import WARP

MAX_SUMMED_TERMS = 64  # beyond this, cuBLAS on shifted blocks is faster, unless they are shared
# Counting the constant: the widest models whose sums, plain and double-double, fit in registers.
REGISTER_TERMS, EXTENDED_REGISTER_TERMS = 10, 6
MATRIX_FEATURES = 7  # from here on, a warp reads tall rows better in the matrix layout
# These bound the length of a sequential sum, and so its error.
LANE_ROWS, TILE_ROWS = 256, 1024
THREADS_PER_PROCESSOR = 2048  # as many as can be resident


class Card(NamedTuple):
    capability: int  # 90 for 9.0
    processors: int
    double_cost: int  # of a float64 operation, in float32 operations

    @property
    def threads(self) -> int:
        return self.processors * THREADS_PER_PROCESSOR

    @property
    def busy_threads(self) -> int:
        """Enough to keep it busy."""
        return self.threads // 16

    @property
    def is_fast(self) -> bool:
        """Whether memory, rather than float64 arithmetic, limits a narrow model."""
        return self.double_cost <= 4

    @property
    def has_matrix(self) -> bool:
        """Consumer cards have the instruction too, but no faster than their few float64 units."""
        return self.capability >= 80 and self.is_fast


class Plan(NamedTuple):
    arrangement: str  # "registers", "matrix", "matrix tile" or "tile"
    lanes: int  # the threads of a piece, for "registers"
    pieces: int
    piece_rows: int


def card_at(device: int | None = None) -> Card:
    return _card(cupy.cuda.runtime.getDevice() if device is None else device)


@cache
def _card(index: int) -> Card:
    device = cupy.cuda.Device(index)
    processors = device.attributes["MultiProcessorCount"]
    cost = device.attributes["SingleToDoublePrecisionPerfRatio"]
    return Card(int(device.compute_capability), processors, cost)


def is_too_wide(terms: Terms) -> bool:
    return terms.size > MAX_SUMMED_TERMS + 1


def suits_kernels(card: Card, terms: Terms, layout: Layout) -> bool:
    if is_too_wide(terms):
        return False
    # The kernels sum the Gram matrix again for each target. The array engine does not, but it
    # passes over the data several times, in which a fast card does some 128 products a value.
    spare, width = 256 // max(card.double_cost, 2), layout.width
    return (width - 1) * row_start(terms.size) <= spare * (terms.size + width)


def evenly_long(terms: Terms, layout: Layout) -> int:
    """The most rows of a design that may share a launch with these, as all get as many pieces."""
    piece = WARP * LANE_ROWS if terms.size <= REGISTER_TERMS else TILE_ROWS
    rows, segments = layout.data.y.shape[1], layout.segments
    if segments is None or segments.overlap:
        return rows
    return max(piece, 4 * rows // segments.count)


def direct_window(card: Card) -> int:
    """Up to this length, a thread sums a window of its own as fast as the answer can be stored."""
    return LANE_ROWS if card.is_fast else LANE_ROWS // 4


def run_length(card: Card, terms: Terms) -> int | None:
    """A window costs one run of products; a window longer than a run also needs a carry."""
    if terms.size > REGISTER_TERMS:
        return None
    return LANE_ROWS if card.is_fast and terms.size <= 6 else 64


def plan_for(card: Card, terms: Terms, layout: Layout, extended: bool) -> Plan:
    units, rows = layout.count * layout.width, layout.longest
    by_matrix, adjacent = card.has_matrix and not extended, _neighbours_lie_together(layout)
    narrow = terms.size <= (EXTENDED_REGISTER_TERMS if extended else REGISTER_TERMS)
    tall = rows > WARP * LANE_ROWS and not adjacent
    if not narrow or (tall and by_matrix and terms.features >= MATRIX_FEATURES):
        arrangement = "tile" if not by_matrix else "matrix" if terms.is_linear else "matrix tile"
        return plan_for_warps(card, arrangement, layout)

    def fills_card(lanes: int) -> bool:
        return units * max(lanes, rows // LANE_ROWS) >= card.busy_threads

    # One lane reads adjacent units best, and leaves no lane idle while the others solve.
    if fills_card(1) and (adjacent or rows <= (8 if card.is_fast else LANE_ROWS)):
        lanes = 1
    else:
        lanes = 4 if rows <= WARP or (rows <= 4 * LANE_ROWS and fills_card(4)) else WARP
    most = lanes * LANE_ROWS
    wanted = 1 if rows <= most else card.threads // (lanes * units)
    return Plan("registers", lanes, *_cut(rows, 16 * lanes, most, wanted))


def plan_for_warps(card: Card, arrangement: str, layout: Layout) -> Plan:
    wanted = card.threads // (WARP * layout.count * layout.width)
    return Plan(arrangement, WARP, *_cut(layout.longest, 4 * WARP, TILE_ROWS, wanted))


def _neighbours_lie_together(layout: Layout) -> bool:
    """Whether a warp's worth of units read adjacent memory, as those of a cube or windows do."""
    y = rounded(layout.data.y)
    is_cube = y.shape[2] >= WARP and abs(y.strides[2]) <= abs(y.strides[1])
    return is_cube or (layout.segments is not None and layout.segments.overlap)


def _cut(rows: int, fewest: int, most: int, wanted: int) -> tuple[int, int]:
    """(pieces, rows in each): about `wanted` pieces, if that leaves each a length in range."""
    count = max(wanted, -(-rows // most), 1)
    length = max(-(-rows // count), fewest)
    length = -(-length // WARP) * WARP
    return max(1, -(-rows // length)), length
