"""The description of a launch that Python hands to a CPU kernel. Addresses are 0 when absent."""

import numpy as np

from .lanes import LANES

TILE_ROWS = 64
TILES_PER_SUM = 16
TILE_STRIDE = TILE_ROWS + 1  # keeps the columns of a tile out of each other's cache sets

# One array of the data. Strides are in bytes.
ADDRESS, CODE, TICKS, BATCH_STRIDE, ROW_STRIDE, COLUMN_STRIDE, COLUMNS, PART_FIELDS = range(8)

# A thread's integer scratch: what each lane works on, then the rows of its tile.
DESIGN, SET, BATCH, TARGET, FIRST_TARGET, START, LENGTH, STEP, OUTPUT, BASE, ROWS = range(
    0, 11 * LANES, LANES
)
INTEGER_SCRATCH = ROWS + TILE_ROWS * LANES

# The extra columns of a tile, after the terms and the targets.
IS_USABLE, IS_PRESENT, GIVEN, FEATURES = range(4)

_INTEGERS = (
    # The data: its arrays (features, then targets, then weights), and how rows count.
    "parts x_parts complete_parts rows weighted sigma drop tallied",
    # The fields of `Problems`, and of `Windows`.
    "start stop order per_set chosen targets width",
    "head window carry only_failed",
    # How designs are dealt to lanes: in which order, and cut by targets and by rows.
    "schedule chunk chunks pieces piece_rows",
    # The fields of `scalar.Shape`, and the rounding and noise floor of each feature.
    "features size first degree penalised capped judged parent feature linear links link_start",
    "rounding noise",
    # A given basis, or the rows to sample for one.
    "shift scale sample_rows",
    # The blocks of the Gram matrix; the array that is prefetched meanwhile, and its steps.
    "blocks block_count foreseen by_row by_block by_tile",
    # The stages.
    "read_rows sum_rows solve_and_store",
    # A thread's scratch: floats in a value, and where each section starts. The tile is first.
    "parts_per_value sums_size at_sums at_shift at_scale at_work at_running at_suffix",
    # The results: packed sums, or the fields of a `Solution`.
    "sums out_shift factor nobs log_weight has_constant",
    "params internal out_level residual total status",
)
JOB = np.dtype(
    [(name, "i8") for name in " ".join(_INTEGERS).split()]
    + [(name, "f8") for name in ("ridge", "min_rows", "error")],
    align=True,
)
