"""The window that ends at each row, for each target: problems that share most of their rows."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from ..inputs.data import Data
from ..inputs.segments import Segments
from ..kernels.engine import Engine
from ..libraries import Backend, backend_of, to_host
from ..libraries.lazy import cached_property
from ..numerics.indexing import Positions, ragged_range
from ..numerics.trees import Tree, assign, copied, in_order, take
from ..solution.task import Task
from ..summary.gram import Summary
from ..terms.protocol import Terms
from ..terms.scaling import Scaling, Spread
from .fading import Fading, FadingWindows
from .groups import Groups
from .rows import EXTENDED_COST
from .window_bounds import Bounds
from .window_sums import Runs, runs_of, window_sums, with_carry

ARRAY_RUN = 64  # rows, on the array engine


@dataclass(frozen=True)
class Windows:
    """Window `row * targets + target` is a design with one target."""

    runs: Runs
    chosen: np.ndarray | None = None  # the windows wanted, if not all
    width = 1

    @classmethod
    def of(
        cls,
        table: Groups,
        bounds: Bounds,
        rows: np.ndarray | None,
        fading: Fading | None,
        task: Task,
        engine: Engine,
    ) -> Self:
        """Those that end at these `rows`, or at all."""
        kernels, per_set = engine.kernels, table.designs_per_set
        run = (kernels and task.method != "lu" and kernels.run_length(task.terms)) or ARRAY_RUN
        chosen = None if rows is None else (rows[:, None] * per_set + np.arange(per_set)).ravel()
        return cls(runs_of(table, bounds, fading, run, engine), chosen)

    @property
    def data(self) -> Data:
        return self.runs.layout.data

    @property
    def total(self) -> int:
        """The number of windows, chosen or not."""
        return self.runs.layout.data.y.shape[1] * self.runs.layout.designs_per_set

    @property
    def count(self) -> int:
        return self.total if self.chosen is None else len(self.chosen)

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """For each window, the design of the run in which it ends, and its offset there."""
        layout, start = self.runs.layout, self.runs.layout.segments.start
        windows = np.arange(self.total) if self.chosen is None else self.chosen
        positions, target = np.divmod(windows, layout.designs_per_set)
        if layout.order is not None:
            position_of = np.empty(layout.order.shape[0], int)
            position_of[to_host(layout.order)] = np.arange(len(position_of))
            positions = position_of[positions]
        run = np.searchsorted(start, positions, "right") - 1
        return run * layout.designs_per_set + target, positions - start[run]

    @property
    def is_worth_a_scan(self) -> bool:
        """Whether one more pass over the runs is cheaper than reading these windows one by one."""
        runs = self.runs
        carries = (runs.heads.stop < runs.layout.segments.start).any()
        return not carries or self.count * runs.bounds.longest > self.total

    def select(self, designs: Positions) -> Self:
        return replace(
            self, chosen=(np.arange(self.total) if self.chosen is None else self.chosen)[designs]
        )

    def select_targets(self, targets: Positions) -> Self:
        return self

    def rewound(self) -> Groups:
        layout, (designs, offsets) = self.runs.layout, self.ends
        run, target = np.divmod(designs, layout.designs_per_set)
        stop = layout.segments.start[run] + offsets + 1
        segments = Segments(self.runs.bounds.start_of(stop - 1), stop, overlap=True)
        chosen = np.arange(len(run)) * layout.designs_per_set + target
        windows = replace(layout, segments=segments, chosen=chosen)
        if self.runs.fading is None:
            return windows
        parts = {field.name: getattr(windows, field.name) for field in fields(windows)}
        return FadingWindows(**parts, fading=self.runs.fading)

    def map_summaries(
        self, function: Callable[[Summary], Tree], engine: Engine, terms: Terms, extended: bool
    ) -> Tree:
        """In double-double each window is read by itself, so that its scaling surely suits it."""
        if extended:
            return self.rewound().map_summaries(function, engine, terms, extended)
        return self.scan(function, engine, terms, extended)

    def scan(
        self, function: Callable[[Summary], Tree], engine: Engine, terms: Terms, extended: bool
    ) -> Tree:
        """`map_summaries` from running sums, in the scaling of each window's run."""
        backend, (designs, offsets) = engine.backend, self.ends
        by_design, counts = np.argsort(designs, kind="stable"), np.bincount(designs)
        wanted = np.flatnonzero(counts)
        first, counts = (np.cumsum(counts) - counts)[wanted], counts[wanted]
        runs = with_carry(self.runs.select(wanted), engine, terms, extended)
        cost = (terms.size + 1) ** 2 * (EXTENDED_COST if extended else 2)
        head, positions, results = runs.heads.longest, [], []
        for cut, _ in runs.layout.bundles(
            lambda rows: backend.block_values // (cost * max(rows, head))
        ):
            bundle, (owner, index) = runs.select(cut), ragged_range(counts[cut])
            positions.append(at := by_design[first[cut][owner] + index])
            sums = window_sums(backend, terms, bundle, extended)
            sums = take(sums, owner * bundle.layout.longest + offsets[at])
            results.append(function(Summary(take(bundle.scaling, owner), sums)))
        return in_order(positions, results)

    def scaled(self) -> Self:
        """With each run scaled by its anchor row, as the rank-revealing solve needs."""
        shift, y_shift, _ = self.runs.scaling
        zeros = map(backend_of(shift).xp.zeros_like, (shift, y_shift, y_shift[:, 0]))
        return self._with_scaling(Scaling(shift, y_shift, Spread(*zeros)))

    def reanchored(self, backend: Backend, terms: Terms) -> Self:
        """With each run that has some of these windows in the scaling of its middle one."""
        designs, offsets = self.ends
        by_design = np.lexsort((offsets, designs))
        moved, first, counts = np.unique(designs[by_design], return_index=True, return_counts=True)
        middles = self.select(by_design[first + counts // 2]).rewound()
        scalings = middles.map_bundles(
            lambda bundle: bundle.scaling(backend, terms), backend, terms
        )
        return self._with_scaling(assign(copied(self.scaled().runs.scaling), moved, scalings))

    def _with_scaling(self, scaling: Scaling) -> Self:
        return replace(self, runs=replace(self.runs, scaling=scaling))
