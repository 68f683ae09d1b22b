"""Kernels for wider models, in which threads share a Gram matrix between them."""

from typing import Any

from ...numerics.packed import row_start
from ...summary.gram import packed_size
from ...summary.weights import ROW_COUNTS
from ..scalar.spec import KernelSpec
from .grams import MatrixGram, ScalarGram
from .kernel import Kernel
from .pieces import Piece, Pieces
from .reading import DeviceLayout, Shifts
from .scores import Scoring, turn_into_scores
from .trace import WARP, Exact, Program, across_lanes, ballot, parts_of, split, where

EVERY_FOURTH_LANE = 0x11111111


@Kernel
def sum_by_matrix(
    program: Program, features: int, layout: DeviceLayout, scaling: Shifts, pieces: Pieces
) -> None:
    """A warp for each piece, at degree 1: loads feed the matrix instruction directly.

    The constant and the target stay outside the tiles, so that 32 features need only four.
    """
    item = split(program.index, WARP)[0]
    program.leave_if(item >= layout.units * pieces.count)
    piece = Piece(program, layout, pieces, item)
    for begin, end in piece.passes():
        _sum_pass_by_matrix(piece, features, scaling, begin, end)


def _sum_pass_by_matrix(piece: Piece, features: int, scaling: Shifts, begin: Any, end: Any) -> None:
    program, unit = piece.program, piece.unit
    gram = MatrixGram(program, features)
    tiles, shifts = gram.tiles, unit.shifts(scaling, gram.columns, features)

    def totals(count: int) -> list[Any]:
        return [program.accumulator(0.0) for _ in range(count)]

    with_constant, with_target = totals(tiles + 1), totals(tiles + 1)
    row_counts = totals(1 + ROW_COUNTS * unit.layout.is_weighted)  # after the sum of the weights

    def in_any_lane(gap: Any) -> Any:
        return (ballot(gap) >> gram.row) & EVERY_FOURTH_LANE != 0

    def add(row: Any, inside: Any = True) -> None:
        root, values, counts = unit.weigh(row, shifts, inside, in_any_lane)
        values = [root * value for value in values]
        gram.add(values)
        for value, by_constant, by_target in zip(values, with_constant, with_target, strict=True):
            by_constant += root * value
            by_target += values[-1] * value
        for total, count in zip(row_counts, [root * root, *counts], strict=False):
            total += count

    steps, done = min(4, max(1, 8 // tiles)), program.variable(begin)
    for first in program.loop(begin, end - (4 * steps - 1), 4 * steps):
        for row in [unit.load(first + gram.row + 4 * s, gram.columns) for s in range(steps)]:
            add(row)
        done.set(first + 4 * steps)
    for first in program.loop(done, end, 4):
        inside = first + gram.row < end
        add(unit.load(where(inside, first + gram.row, first), gram.columns), inside)

    size, target = packed_size(features + 1), row_start(features + 1)
    gram.store(piece, size, 1)
    constants, targets, (weight_sum, *counts) = (
        [across_lanes(total, 4) for total in some]
        for some in (with_constant, with_target, row_counts)
    )
    with program.when(gram.row == 0):
        for tile in range(tiles):
            term = gram.columns[tile] + 1
            with program.when(gram.is_real(tile)):
                piece.store(size, row_start(term), constants[tile])
                piece.store(size, target + term, targets[tile])
        with program.when(gram.column == 0):
            piece.store(size, 0, weight_sum)
            piece.store(size, target, constants[-1])
            for entry, value in enumerate(
                [targets[-1], *(counts or [weight_sum, weight_sum, 0.0])], size - ROW_COUNTS - 1
            ):
                piece.store(size, entry, value)


@Kernel
def sum_by_tile(
    program: Program,
    spec: KernelSpec,
    by_matrix: bool,
    scoring: Scoring | None,
    layout: DeviceLayout,
    scaling: Shifts,
    pieces: Pieces,
) -> None:
    """A block for each piece: one warp builds the terms of 32 rows in shared memory, and all
    then multiply them. For polynomials, for double-double, and for cards with slow float64.

    With `scoring`, the rows' scores take the place of their terms.
    """
    piece, thread = Piece(program, layout, pieces, program.block), program.thread
    unit, count, features = piece.unit, spec.size + 1, range(spec.features)
    size = packed_size(spec.size)
    stride = WARP + (4 if by_matrix else 1)  # so that the reads below meet in no bank
    tiles = [program.shared(count * stride) for _ in range(1 + pieces.extended)]
    builds = by_matrix or thread < WARP

    def read(at: Any) -> Any:
        return Exact(*(tile[at] for tile in tiles)) if pieces.extended else tiles[0][at]

    def build_row(offset: Any, inside: Any, row_counts: list[Any]) -> None:
        row = unit.load(offset, features)
        # The shifts are read again each time, as a wide model's do not fit the registers.
        shifts = unit.shifts(scaling, features, spec.features)
        columns, counts = unit.columns(spec, row, shifts, inside)
        for column, value in enumerate(columns):
            for tile, part in zip(tiles, parts_of(value, pieces.extended), strict=True):
                tile[thread + column * stride] = part
        if scoring is not None:
            turn_into_scores(unit, scoring, spec.size, tiles[0], stride)
        for total, value in zip(row_counts, counts, strict=True):
            total.set(total + value)

    for begin, end in piece.passes():
        gram = MatrixGram(program, count) if by_matrix else ScalarGram(program, count)
        row_counts = [program.variable(0.0) for _ in range(ROW_COUNTS)]
        starts = [column * stride for column in gram.columns]
        for first in program.loop(begin, end, WARP):
            with program.when(builds):
                inside = first + thread < end
                build_row(where(inside, first + thread, first), inside, row_counts)
            program.barrier()
            # Rows past the end are zero, so this loop has a fixed length and can be unrolled.
            for step in program.loop(0, WARP, 4 if by_matrix else 1):
                at = step + gram.row
                gram.add([read(start + at) for start in starts])
            program.barrier()

        gram.store(piece, size)
        with program.when(builds):
            counts = [across_lanes(total, WARP) for total in row_counts]
            with program.when(thread == 0):
                for entry, value in enumerate(counts, size - ROW_COUNTS):
                    piece.store(size, entry, value)
