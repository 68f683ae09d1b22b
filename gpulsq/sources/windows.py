"""The window that ends at each row, for each target: problems that share most of their rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from .groups import Groups
from .rows import EXTENDED_COST
from .window_sums import Runs, runs_of, window_sums, with_carry

ARRAY_RUN = 64  # rows, on the array engine


@dataclass(frozen=True)
class Windows:
    """Window `row * targets + target` is a design with one target."""

    runs: Runs
    chosen: np.ndarray | None = None  # the windows wanted, if not all
    width = 1

    @classmethod
    def of(cls, groups: Groups, window: int, task: Task, engine: Engine) -> Self:
        run = engine.kernels and task.method != "lu" and engine.kernels.run_length(task.terms)
        return cls(runs_of(engine.backend, groups, window, run or ARRAY_RUN))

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
        carries = self.runs.place.any()  # if not, only the windows' own runs are read
        return not carries or self.count * self.runs.window > self.total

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
        start = np.maximum(stop - self.runs.window, self.runs.origin[run])
        chosen = np.arange(len(run)) * layout.designs_per_set + target
        return replace(layout, segments=Segments(start, stop, overlap=True), chosen=chosen)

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
        """`map_summaries` from running sums, in the scaling of each window's span."""
        backend, (designs, offsets) = engine.backend, self.ends
        by_design, counts = np.argsort(designs, kind="stable"), np.bincount(designs)
        wanted = np.flatnonzero(counts)
        first, counts = (np.cumsum(counts) - counts)[wanted], counts[wanted]
        runs = with_carry(self.runs, engine, terms, extended).select(wanted)
        cost = (terms.size + 1) ** 2 * (EXTENDED_COST if extended else 2)
        head, positions, results = int(runs.head.max()), [], []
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
        """With each span scaled by its anchor row, as the rank-revealing solve needs."""
        shift, y_shift, _ = self.runs.scaling
        zeros = map(backend_of(shift).xp.zeros_like, (shift, y_shift, y_shift[:, 0]))
        return self._with_scaling(Scaling(shift, y_shift, Spread(*zeros)))

    def reanchored(self, backend: Backend, terms: Terms) -> Self:
        """With each span that has some of these windows in the scaling of its middle one."""
        layout, (designs, offsets) = self.runs.layout, self.ends
        span = (np.cumsum(self.runs.place == 0) - 1)[layout.sets]
        keys = span * layout.designs_per_set + layout.ids % layout.designs_per_set
        by_key = np.lexsort((offsets, designs, keys[designs]))
        found, first, counts = np.unique(
            keys[designs][by_key], return_index=True, return_counts=True
        )
        middles = self.select(by_key[first + counts // 2]).rewound()
        scalings = middles.map_bundles(
            lambda bundle: bundle.scaling(backend, terms), backend, terms
        )
        moved = np.flatnonzero(np.isin(keys, found))
        scalings = take(scalings, np.searchsorted(found, keys[moved]))
        return self._with_scaling(assign(copied(self.scaled().runs.scaling), moved, scalings))

    def _with_scaling(self, scaling: Scaling) -> Self:
        return replace(self, runs=replace(self.runs, scaling=scaling))
