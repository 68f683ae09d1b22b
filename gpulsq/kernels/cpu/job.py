"""The record in which Python describes a launch to a CPU kernel, and the layout of its scratch.

Each part below becomes a nested record of `JOB`. An array is passed as its address, 0 for None.
"""

from typing import Any, NamedTuple, TypeAlias, get_type_hints

import numpy as np

from .lanes import LANES

Address: TypeAlias = np.ndarray | None

TILE_ROWS = 64
TILES_PER_SUM = 16
TILE_STRIDE = TILE_ROWS + 1  # keeps the columns of a tile out of each other's cache sets

# The description of one array of the data. Strides are in bytes. FIRST_LEVEL is -1, unless the
# array holds codes and the columns are their indicators.
ADDRESS, CODE, TICKS, BATCH_STRIDE, ROW_STRIDE, COLUMN_STRIDE, COLUMNS, FIRST_LEVEL = range(8)
PART_FIELDS = 8

# A thread's integer scratch: what each lane works on, then the rows of its tile.
DESIGN, SET, BATCH, TARGET, FIRST_TARGET, START, LENGTH, STEP = range(0, 8 * LANES, LANES)
OUTPUT, TARGET_OUTPUT, OLDEST, SKIPPED, AHEAD, BASE, ROWS = range(8 * LANES, 15 * LANES, LANES)
INTEGER_SCRATCH = ROWS + TILE_ROWS * LANES

# The extra columns of a tile, after the terms and the targets.
IS_USABLE, IS_PRESENT, WEIGHT, FEATURES = range(4)


class DataPart(NamedTuple):
    parts: Address  # the descriptions of the features' arrays, the targets' and the weights'
    x_parts: int
    complete_parts: int  # so many of the first are known to have no gap
    rows: int
    weighted: bool
    is_sigma: bool
    drop: bool
    counts_rows: bool  # whether to count rows one by one; if not, the first sum is their number


class LayoutPart(NamedTuple):
    """See `Layout`."""

    start: Address
    stop: Address
    order: Address
    per_set: int
    chosen: Address
    targets: Address
    width: int


class WorkPart(NamedTuple):
    """How designs are dealt to lanes: in which order, and cut by targets and by rows."""

    targets_per_tile: int
    target_tiles: int
    schedule: Address = None
    pieces: int = 0
    piece_rows: int = 0
    sample_rows: int = 0  # for the shift, unless one is given
    takes_mean: bool = False  # of all the rows, that many at a time


class SpecPart(NamedTuple):
    """See `KernelSpec`."""

    features: int
    size: int
    first: int
    degree: int
    parent: Address
    feature: Address
    linear: Address
    links: Address
    link_start: Address
    band: int


class TaskPart(NamedTuple):
    """See `KernelSpec` and `SolveOptions`."""

    penalised: bool
    allow_wide: bool
    is_checked: bool
    trusts_noise_floor: bool
    discounts_zero_terms: bool
    finds_rank: bool
    own_constant: int
    rounding: Address
    noise_floor: Address
    whole_rows: float  # a design with fewer has lost some
    ridge: float
    min_rows: float
    error: float


class ScalingPart(NamedTuple):
    """A row for each design: the features, the targets, then the root weight."""

    shift: Address
    scale: Address


class WindowsPart(NamedTuple):
    """See `WindowRuns`."""

    head_start: Address
    head_stop: Address
    longest: int
    starts: Address
    fade: Address  # see `Fading.steps`
    fade_stride: int
    head_fade: Address  # by run: from the end of its head to the end of its carry
    carry: Address
    outputs: Address  # where each window's answer goes, or -1; None for its own number


class BlocksPart(NamedTuple):
    """The blocks of the Gram matrix; the array that is prefetched meanwhile, or -1; its steps."""

    table: Address
    number: int
    prefetched: int = -1
    by_row: int = 0
    by_block: int = 0
    by_tile: int = 0
    columns: int = 0  # if it is stored by column: so many are prefetched, each by one block
    reads: int = 0  # of pairs of its columns, which each take a share before the blocks do


class SharedPart(NamedTuple):
    """See `Panels`."""

    shift: Address
    tile_start: Address
    fields: Address
    rows: Address
    products: Address


class SolvedPart(NamedTuple):
    """Parts of a `Solution` that a later pass reads."""

    internal: Address = None
    residual: Address = None
    factor: Address = None
    dependent: Address = None  # as floats
    factor_of: Address = None  # the row of those two for each design
    leverage_power: float = 0.0
    lags: int = 0


class LossPart(NamedTuple):
    """See `Reweighting`."""

    kind: int
    c: float
    max_iter: int
    rounding: float
    outliers: Address  # the fields of `Outliers`, for each design


class RoutinesPart(NamedTuple):
    """The addresses of the compiled routines."""

    read_rows: int = 0
    sum_rows: int = 0  # or whatever else is done with all the rows of a lane
    solve_and_store: int = 0
    turn_into_scores: int = 0
    score_rows: int = 0
    reweigh_tile: int = 0  # in place of reading it


class ScratchPart(NamedTuple):
    """The sizes of a value and of the sums, then where each section starts. The tile is first."""

    floats_per_value: int
    sums_size: int
    sums: int
    shift: int
    work: int
    scale: int = 0
    running: int = 0
    untouched: int = 0
    history: int = 0


class OutputPart(NamedTuple):
    """Packed sums, fitted values, or the fields of a `Solution`."""

    sums: Address = None
    fitted: Address = None
    shift: Address = None
    factor: Address = None
    dependent: Address = None
    unit_error: Address = None
    nobs: Address = None
    log_weight: Address = None
    has_constant: Address = None
    params: Address = None
    internal: Address = None
    y_shift: Address = None
    residual: Address = None
    total: Address = None
    status: Address = None


PARTS = {
    "data": DataPart,
    "layout": LayoutPart,
    "work": WorkPart,
    "spec": SpecPart,
    "task": TaskPart,
    "scaling": ScalingPart,
    "windows": WindowsPart,
    "blocks": BlocksPart,
    "shared": SharedPart,
    "solved": SolvedPart,
    "loss": LossPart,
    "routines": RoutinesPart,
    "scratch": ScratchPart,
    "out": OutputPart,
}


def _dtype_of(part: Any) -> np.dtype:
    codes = {float: "f8", bool: "?"}
    fields = [(name, codes.get(kind, "i8")) for name, kind in get_type_hints(part).items()]
    return np.dtype(fields, align=True)


JOB = np.dtype([(name, _dtype_of(part)) for name, part in PARTS.items()], align=True)


def record_of(**parts: tuple[Any, ...]) -> np.ndarray:
    """The arrays in `parts` must be contiguous, and must outlive the record."""
    job = np.zeros(1, JOB)
    for name, part in parts.items():
        job[name] = tuple(v.ctypes.data if isinstance(v, np.ndarray) else v or 0 for v in part)
    return job
