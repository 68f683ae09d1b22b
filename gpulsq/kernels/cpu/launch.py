"""Describe problems to the CPU kernels and share the work among threads."""

import itertools
from typing import Any

import numpy as np

from ...core import estimate
from ...core.data import TICKS_PER_SECOND, Data
from ...core.design import Basis
from ...core.doubled import Doubled
from ...core.model import Model
from ...core.numbers import concat, power_of_two, reshape, total
from ...core.problems import Problems, length_classes
from ...core.solution import Solution, Task
from ...core.summary import Sums, unpack_sums
from ...core.windows import Windows
from ...libraries import NUMPY
from ...libraries.threads import in_parallel
from ..protocol import empty_solution
from ..scalar import row_start, work_size
from . import kernels, tiles
from .blocks import blocks_of
from .columns import dtype_code
from .job import FEATURES, INTEGER_SCRATCH, JOB, TILE_ROWS, TILE_STRIDE, TILES_PER_SUM
from .lanes import LANES

MAX_TERMS = 160  # beyond this, BLAS on shifted blocks is as fast
MAX_CHUNK = 24  # targets that share one tile
MAX_LANE_ROWS = TILES_PER_SUM**2 * TILE_ROWS
TURN_PRODUCTS = 1 << 24  # a thread's turn: about a millisecond


class CpuKernels:
    judges_last_digits = False
    scans_extended = True

    def refusal(self, model: Model) -> str | None:
        return None if model.size <= MAX_TERMS + 1 else f"they take at most {MAX_TERMS} terms"

    def longest_sum(self, model: Model) -> int:
        return TILE_ROWS + 2 * TILES_PER_SUM

    def is_loaded(self, data: Data) -> bool:
        return data.is_on(NUMPY)

    def load(self, data: Data) -> Data:
        return data.moved(NUMPY)

    def sums(self, model: Model, problems: Problems, basis: Basis, extended: bool) -> Sums:
        launch = _Launch(model, problems, extended)
        items, pieces, rows = problems.count * launch.chunks, 1, problems.longest
        if rows > MAX_LANE_ROWS or (items < 16 * LANES and rows > TILE_ROWS):
            # Enough pieces for any number of threads, so that the bits do not depend on it.
            turns = -(-rows * items // (TILE_ROWS * LANES * 128))
            piece_rows = min(max(turns, 4) * TILE_ROWS, MAX_LANE_ROWS)
            pieces, rows = -(-rows // (piece_rows * LANES)) * LANES, piece_rows
        out = np.empty((items, pieces, launch.sums_size, 1 + extended))
        launch.set(pieces=pieces, piece_rows=rows, sums=out, **_basis_fields(basis))
        launch.run(kernels.sums_kernel, items * pieces, rows)
        packed = total(Doubled(out[..., 0], out[..., 1]) if extended else out[..., 0], 1)
        return unpack_sums(model, launch.join_chunks(packed))

    def fusable_rows(self, model: Model, problems: Problems, extended: bool) -> int:
        lanes_filled = problems.count * -(-problems.width // MAX_CHUNK) >= 4 * LANES
        return MAX_LANE_ROWS if lanes_filled else 4 * TILE_ROWS

    def fit(self, task: Task, problems: Problems, extended: bool) -> Solution:
        model, data, lengths = task.model, problems.data, problems.lengths
        launch = _Launch(model, problems, extended)
        solution = empty_solution(np.empty, np.zeros, model, problems.count, problems.width)
        simple = model.degree == 1 and not data.drop and data.given is None
        launch.set(sample_rows=4 if simple else 8 * min(model.degree, 4))
        rows = int(lengths.mean())
        if problems.longest > 2 * rows:  # lanes wait for the longest among them
            launch.set(schedule=np.argsort(~length_classes(lengths), kind="stable"))
        launch.solve_into(task, solution, min(problems.longest, self.longest_sum(model)))
        launch.run(kernels.fit_kernel, problems.count * launch.chunks, rows + model.size)
        return solution

    def robust_meat(self, *_: Any) -> None:
        return None

    def direct_window(self, model: Model) -> int:
        return 0

    def run_length(self, model: Model) -> int:
        return 256 if model.size <= 32 else 64

    def fit_windows(self, task: Task, windows: Windows, failed: Solution | None) -> Solution:
        runs, model, carry = windows.runs, task.model, windows.carry
        launch = _Launch(model, runs, failed is not None, suffixes=int(windows.head.max()) + 1)
        outputs = runs.data.y.shape[1] * runs.designs_per_set
        solution = failed or empty_solution(np.empty, np.zeros, model, outputs, 1)
        if isinstance(carry, Doubled):
            carry = np.stack([carry.high, carry.low], axis=-1)
        launch.set(tallied=True, head=windows.head, window=windows.window, carry=carry)
        launch.set(only_failed=failed is not None, **_basis_fields(windows.basis))
        launch.solve_into(task, solution, min(windows.window, self.run_length(model) + TILE_ROWS))
        launch.run(kernels.windows_kernel, runs.count, runs.longest * (8 + model.size))
        return solution


class _Launch:
    def __init__(self, model: Model, problems: Problems, extended: bool, suffixes: int = 0) -> None:
        self.model, self.width, self.extended = model, problems.width, extended
        self.job = np.zeros(1, JOB)
        self.held: list[Any] = []  # the job has only their addresses
        self.chunks = -(-self.width // MAX_CHUNK)
        self.chunk = chunk = -(-self.width // self.chunks)
        self.sums_size = row_start(model.size) + chunk * (model.size + 1) + 3
        values = model.features + chunk + 1
        sections = {
            "tile": (model.size + chunk + FEATURES + model.features) * TILE_STRIDE,
            "at_sums": self.sums_size + 4,  # with spare places
            "at_shift": values,
            "at_scale": 2 * values,
            "at_work": work_size(model.size),
            "at_running": self.sums_size,
            "at_suffix": suffixes * self.sums_size,
        }
        *starts, self.scratch_size = itertools.accumulate(sections.values())
        offsets = dict(zip(list(sections)[1:], starts, strict=True))
        data, segments, blocks = problems.data, problems.segments, blocks_of(model.size, chunk)
        self.set(
            parts=np.array([_describe(part) for part in data.parts], np.int64),
            x_parts=len(data.x), weighted=data.given is not None, sigma=data.sigma, drop=data.drop,
            rows=data.y.shape[1], order=problems.order,
            start=segments and segments.start, stop=segments and segments.stop,
            per_set=problems.designs_per_set,
            chosen=None if problems.chosen is None else problems.ids,
            targets=None if problems.targets is None else np.asarray(problems.targets),
            width=self.width, chunk=chunk, chunks=self.chunks, sums_size=self.sums_size,
            blocks=blocks, block_count=len(blocks), parts_per_value=1 + extended,
            features=model.features, size=model.size, first=model.first, degree=model.degree,
            parent=model.parent, feature=model.feature, **offsets,
        )  # fmt: skip
        few_features = problems.designs_per_set > 64 * model.features
        if data.drop and few_features and not any(np.isnan(part).any() for part in data.x):
            self.set(complete_parts=len(data.x))  # looked at once here, not again for each target
        self.set(tallied=data.given is not None)
        self.use(tiles.read_rows, tiles.sum_rows)
        self.set(**_prefetch_plan(problems, self.chunks, len(blocks)))

    def use(self, *functions: Any) -> None:
        for function in functions:
            self.held.append(stage := kernels.stage(function, self.extended))
            self.job[function.__name__] = stage.address

    def set(self, **fields: Any) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self.held.append(np.ascontiguousarray(value))
                value = self.held[-1].ctypes.data
            self.job[name] = value or 0

    def solve_into(self, task: Task, solution: Solution, run: int) -> None:
        model, (designs, targets) = task.model, solution
        self.use(kernels.solve_and_store)
        self.set(
            penalised=task.ridge is not None, capped=task.capped, judged=task.method == "auto",
            link_start=model.link_start, links=model.links, linear=model.linear,
            rounding=task.rounding, noise=task.grain, ridge=task.ridge, min_rows=task.min_rows,
            error=estimate.EXTENDED_ERROR if self.extended else estimate.sum_error(run),
            out_shift=designs.shift, factor=designs.factor, nobs=designs.nobs,
            log_weight=designs.log_weight, has_constant=designs.has_constant,
            params=targets.params, internal=targets.internal, out_level=targets.level,
            residual=targets.residual, total=targets.total, status=targets.status,
        )  # fmt: skip

    def run(self, kernel: Any, items: int, rows: int) -> None:
        shape = (self.scratch_size, 2, LANES) if self.extended else (self.scratch_size, LANES)

        def work(begin: int, end: int) -> None:
            room = np.empty(self.scratch_size * 2 * LANES + 8)
            scratch = np.ndarray(shape, buffer=room, offset=-room.ctypes.data % 64)
            integers = np.empty(INTEGER_SCRATCH, np.int64)
            kernel(self.job, scratch, integers.ctypes.data, begin, end)

        products = rows * (self.sums_size + 40) * (8 if self.extended else 1)
        in_parallel(work, items, max(1, TURN_PRODUCTS // (products * LANES)) * LANES)

    def join_chunks(self, packed: Any) -> Any:
        """Packed sums of whole designs from those of their chunks of targets."""
        if self.chunks == 1:
            return packed
        gram, per_target = row_start(self.model.size), self.model.size + 1
        packed = reshape(packed, (-1, self.chunks, self.sums_size))
        whole = reshape(packed[:, :-1, gram:-3], (packed.shape[0], -1))
        overlap = (self.chunks * self.chunk - self.width) * per_target
        return concat([packed[:, 0, :gram], whole, packed[:, -1, gram + overlap :]], -1)


def _prefetch_plan(problems: Problems, chunks: int, blocks: int) -> dict[str, int]:
    """Which array `sum_rows` prefetches, and its steps in bytes, so as to span the next tile."""
    data = problems.data
    if problems.order is not None or isinstance(problems.chosen, np.ndarray):
        return {"foreseen": -1}
    if problems.separate or chunks > 1:
        _, down, across = data.y.strides
        span = LANES * across * -(-problems.width // chunks)
        return {
            "foreseen": len(data.x),
            "by_row": down,
            "by_block": -(-span // blocks),
            "by_tile": TILE_ROWS * down,
        }
    _, down, across = data.x[0].strides
    plan = {"foreseen": 0, "by_tile": LANES * TILE_ROWS * down}
    if abs(across) > abs(down) and blocks >= data.x[0].shape[2] > 1:
        return plan | {"by_row": LANES * down, "by_block": across}
    by_row = min(-(-LANES * down // blocks), 64)
    return plan | {"by_row": by_row, "by_block": by_row * min(problems.longest, TILE_ROWS)}


def _describe(part: np.ndarray) -> list[int]:
    ticks = TICKS_PER_SECOND[np.datetime_data(part.dtype)[0]] if part.dtype.kind in "mM" else 1
    strides = [
        stride if size > 1 else 0 for stride, size in zip(part.strides, part.shape, strict=True)
    ]
    return [part.ctypes.data, dtype_code(part.dtype), int(ticks), *strides, part.shape[2]]


def _basis_fields(basis: Basis) -> dict[str, Any]:
    """One row for each design: the features, the targets, then the root weight."""
    exponents = basis.exponents()
    shift = np.concatenate([basis.shift, basis.level, np.zeros((len(basis.shift), 1))], axis=1)
    if exponents is None:
        return {"shift": shift}
    powers = np.concatenate([exponents.x, exponents.y, exponents.root[:, None]], axis=1)
    return {"shift": shift, "scale": power_of_two(-powers), "tallied": True}


CPU_KERNELS = CpuKernels()
