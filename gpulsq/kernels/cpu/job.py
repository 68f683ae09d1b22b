"""The description of a launch that Python hands to a CPU kernel. Addresses are 0 when absent."""

import numpy as np

from .lanes import LANES

TILE_ROWS = 64
TILE_STRIDE = TILE_ROWS + 1  # keeps the columns of a tile out of each other's cache sets

# One array of the data. Strides are in bytes.
ADDRESS, CODE, TICKS, BATCH_STRIDE, ROW_STRIDE, COLUMN_STRIDE, COLUMNS, PART_FIELDS = range(8)

# A thread's integer scratch: what each lane works on, then the rows of its tile.
DESIGN, SET, BATCH, TARGET, FIRST_TARGET, START, LENGTH, STEP, OUTPUT, BASE, ROWS = range(
    0, 11 * LANES, LANES
)
INTEGER_SCRATCH = ROWS + TILE_ROWS * LANES

# The extra columns of a tile, after the terms and the targets.
USABLE, PRESENT, GIVEN, FEATURES = range(4)

_PROBLEMS = "parts x_parts weighted sigma drop rows start stop order per_set chosen targets"
_WORK = "schedule width chunk chunks pieces piece_rows sample_rows blocks block_count"
_PREFETCH = "foreseen by_row by_block by_tile"
_SHAPE = "features size first degree penalised capped judged link_count parent feature linear links"
_WINDOWS = "head window carry only_failed"
_BASIS = "shift scale"
_STAGES = "read_rows sum_rows solve_and_store"
_SCRATCH = "sums_size at_sums at_shift at_scale at_work at_running at_suffix"
_OUTPUT = "sums out_shift factor nobs log_weight has_constant"
_OUTPUT_BY_TARGET = "params internal out_level residual total status"
_NAMES = (
    _PROBLEMS,
    _WORK,
    _PREFETCH,
    _SHAPE,
    _WINDOWS,
    _BASIS,
    _STAGES,
    _SCRATCH,
    _OUTPUT,
    _OUTPUT_BY_TARGET,
)

JOB = np.dtype(
    [(name, "i8") for name in (*" ".join(_NAMES).split(), "rounding", "parts_per_value")]
    + [(name, "f8") for name in ("ridge", "min_rows", "error")],
    align=True,
)
