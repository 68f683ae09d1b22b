"""The CPU kernels behind the seam."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...inputs.data import Data
from ...inputs.layout import Layout, length_classes
from ...libraries import NUMPY
from ...numerics.double_double import DoubleDouble
from ...solution.losses import Reweighted
from ...solution.records import Solution
from ...solution.task import Task
from ...summary.gram import Sums, packed_size, unpack_sums
from ...terms.protocol import Terms
from ...terms.scaling import Scaling
from ..protocol import (
    MAX_KERNEL_TERMS,
    WindowRuns,
    needs_mean,
    sample_rows,
)
from ..shared_design import band_of, panels_of
from .bounds import minimise
from .job import (
    TILE_ROWS,
    TILES_PER_SUM,
    SharedPart,
    WindowsPart,
)
from .kernels import fit_kernel
from .lanes import LANES
from .outliers import HELD_VALUES, reweighted
from .plan import MAX_LANE_ROWS, MAX_TILE_TARGETS, Launch, compact, scaling_part, spec_part
from .predict import fitted_values
from .repeated import RepeatedSums
from .robust import robust_meat
from .statistics import find_pvalues, find_unit_errors
from .windows import SUFFIXES, windows_kernel

FEWEST_SHARING = 128  # targets that repay a table of their design's products
IDLE_PRODUCTS = 1 << 22  # up to so many, idle lanes cost less than the steps of a tall fit
CACHED_PRODUCTS = 1 << 18


class CpuKernels:
    def refusal(self, terms: Terms, device: Any) -> str | None:
        too_many = terms.size > MAX_KERNEL_TERMS + 1
        return f"they take at most {MAX_KERNEL_TERMS} terms" if too_many else None

    def longest_sum(self, terms: Terms) -> int:
        return TILE_ROWS + 2 * TILES_PER_SUM

    def holds(self, data: Data) -> bool:
        return data.is_on(NUMPY)

    def load(self, data: Data) -> Data:
        return data.moved(NUMPY)

    def sums(self, terms: Terms, layout: Layout, scaling: Scaling, extended: bool) -> Sums:
        return unpack_sums(terms, RepeatedSums(terms, layout, scaling, extended)(layout.data))

    def fusable_rows(self, task: Task, layout: Layout, extended: bool) -> int:
        if task.last_digits_rows:  # which these kernels do not check
            return 0
        lanes_filled = layout.count * -(-layout.width // MAX_TILE_TARGETS) >= 4 * LANES
        if lanes_filled:
            return MAX_LANE_ROWS
        if extended:  # the arrays would take half a millisecond for each term
            return min(MAX_LANE_ROWS, 3 * IDLE_PRODUCTS // (32 * task.terms.size))
        return min(
            MAX_LANE_ROWS, max(4 * TILE_ROWS, IDLE_PRODUCTS // packed_size(task.terms.size + 4))
        )

    def fit(self, task: Task, layout: Layout, extended: bool) -> Solution:
        terms, rows, schedule = task.terms, int(layout.lengths.mean()), None
        if layout.longest > 2 * rows:  # lanes wait for the longest among them
            schedule = np.argsort(~length_classes(layout.lengths), kind="stable")
        launch, sample = Launch(terms, layout, extended), sample_rows(terms, layout.data)
        if takes_mean := needs_mean(terms, extended):
            sample = TILE_ROWS
        launch.work = launch.work._replace(
            schedule=schedule, sample_rows=sample, takes_mean=takes_mean
        )
        solution = launch.solves(task, layout.count, min(layout.longest, self.longest_sum(terms)))
        launch.run(fit_kernel, layout.count * launch.work.target_tiles, rows + terms.size)
        return solution

    def shares_products(self, terms: Terms, targets: int) -> bool:
        return targets >= FEWEST_SHARING

    def fit_shared(self, task: Task, layout: Layout) -> Solution | None:
        terms, data = task.terms, layout.data
        # A table that outgrows the cache is slower than the products themselves, unless sparse.
        most = max(CACHED_PRODUCTS, layout.longest * packed_size(terms.size) // 4)
        if layout.longest > MAX_LANE_ROWS or not (
            panels := panels_of(terms, data, TILE_ROWS, most)
        ):
            return None
        launch = Launch(terms, replace(layout, data=data._replace(x=())), extended=False)
        launch.work = launch.work._replace(sample_rows=sample_rows(terms, data))
        spec = spec_part(terms)._replace(band=band_of(task, panels))
        launch.parts.update(shared=SharedPart(*panels), spec=spec)
        solution = launch.solves(task, layout.count, min(layout.longest, self.longest_sum(terms)))
        launch.run(fit_kernel, layout.count, layout.longest + terms.size)
        return solution

    def reweighted_rows(self, terms: Terms, extended: bool) -> int:
        return HELD_VALUES // (terms.size + 4)

    def reweighted(self, task: Task, layout: Layout, extended: bool) -> Reweighted:
        more_sums = max(layout.longest - MAX_LANE_ROWS, 0) // (TILE_ROWS * TILES_PER_SUM)
        return reweighted(task, layout, self.longest_sum(task.terms) + more_sums, extended)

    def medians(self, values: np.ndarray, counts: np.ndarray) -> None:
        return None

    def residuals(self, terms: Terms, data: Data, solution: Solution) -> np.ndarray:
        return fitted_values(terms, data.x, data.y, solution)

    minimise = staticmethod(minimise)
    robust_meat = staticmethod(robust_meat)
    unit_errors = staticmethod(find_unit_errors)
    t_tails = staticmethod(find_pvalues)

    def direct_window(self, terms: Terms) -> int:
        return 0

    def run_length(self, terms: Terms, extended: bool = False) -> int:
        return 256 if terms.size <= 32 else 64

    def fit_windows(
        self, task: Task, runs: WindowRuns, chosen: np.ndarray | None, extended: bool
    ) -> Solution:
        terms, layout, carry, heads = task.terms, runs.layout, runs.carry, runs.heads
        history = SUFFIXES + (heads.longest + 1) * packed_size(terms.size)
        launch = Launch(terms, layout, extended, counts_rows=True, history=history)
        (outputs, count), fade, head_fade = runs.outputs(chosen), None, None
        if isinstance(carry, DoubleDouble):
            carry = np.stack([carry.high, carry.low], axis=-1)
        if runs.fading is not None:
            assert layout.segments is not None
            fade = runs.fading.steps
            head_fade = runs.fading.factor(heads.stop - 1, layout.segments.start - 1)
        windows = WindowsPart(
            head_start=heads.start,
            head_stop=heads.stop,
            longest=runs.bounds.longest,
            starts=runs.bounds.starts,
            fade=fade,
            fade_stride=fade is not None and len(fade) > 1,
            head_fade=head_fade,
            carry=compact(carry),
            outputs=outputs,
        )
        launch.parts.update(windows=windows, scaling=scaling_part(runs.scaling))
        sum_length = min(runs.bounds.longest, self.run_length(terms) + TILE_ROWS)
        solution = launch.solves(task, count, sum_length)
        launch.run(windows_kernel, layout.count, layout.longest * (8 + terms.size))
        return solution


CPU_KERNELS = CpuKernels()
