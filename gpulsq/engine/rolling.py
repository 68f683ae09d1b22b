"""Solve every window of some groups, at a cost per row that does not grow with the window."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..core import reduce
from ..core.careful import solve_sums
from ..core.design import Basis
from ..core.normal_equations import attempt
from ..core.numbers import Number, assign, concat, copied, ragged_range, slices, take
from ..core.problems import Positions, Problems
from ..core.segments import trailing_windows
from ..core.solution import REDO, Solution
from ..core.summary import Summary, pack_sums, shifted_well
from ..core.windows import Windows, scaled, window_sums, windows_of, with_carry
from .solver import Solver

ARRAY_RUN = 64

Members = tuple[np.ndarray, np.ndarray]  # windows, as the design of their run and their offset


def solve_windows(solver: Solver, groups: Problems, window: int) -> Solution:
    """One design for each row of the data and target, aligned with the input."""
    task, kernels, groups = solver.task, solver.kernels, solver.loaded(groups)
    if (
        kernels
        and groups.segments
        and min(window, groups.longest) <= kernels.direct_window(task.model)
    ):
        rows = groups.data.y.shape[1]
        each_window = trailing_windows(solver.backend, groups.segments, groups.order, rows, window)
        return solver.solve(replace(groups, segments=each_window))
    run = kernels and task.method != "lu" and kernels.run_length(task.model)
    windows = windows_of(solver.backend, task.model, groups, window, run or ARRAY_RUN)
    if task.method in ("qr", "extended"):
        members = windows.members()
        return take(_careful(solver, windows, members), np.argsort(windows.outputs(*members)))
    if kernels and run:
        solution = kernels.fit_windows(task, _carried(solver, windows, False), None)
    else:
        members = windows.members()
        solution = _by_scan(solver, _carried(solver, windows, False), members, extended=False)
        solution = take(solution, np.argsort(windows.outputs(*members)))

    left = _failed(solver, windows, solution)
    fused = kernels if run and task.method == "auto" else None
    if left is not None and fused and fused.scans_extended and _worth_a_scan(windows, left):
        solver.used("extended")
        failing = _carried(solver, windows, True).select(np.unique(left[0]))
        solution = fused.fit_windows(task, failing, solution)
        left = _failed(solver, windows, solution)
    if left is None:
        return solution
    return assign(solution, windows.outputs(*left), _careful(solver, windows, left))


def _failed(solver: Solver, windows: Windows, solution: Solution) -> Members | None:
    failed = solver.failures(solution)
    return None if failed is None else windows.members_at(np.flatnonzero(failed))


def _worth_a_scan(windows: Windows, members: Members) -> bool:
    """Whether one more pass over all rows is cheaper than fitting these windows one by one."""
    if not windows.place.any():  # then nothing is carried, and only their own runs are read
        return True
    return len(members[0]) * windows.window > windows.runs.lengths.sum()


def _careful(solver: Solver, windows: Windows, members: Members, again: bool = True) -> Solution:
    if (
        solver.task.method not in ("auto", "extended")
        or not again
        or not _worth_a_scan(windows, members)
    ):
        return solver.careful(windows.alone(*members))
    solver.used("extended")
    surveyed = windows.basis.spread is not None
    windows = windows if surveyed else scaled(windows)
    solution = _by_scan(solver, _carried(solver, windows, True), members, extended=True)
    if (failed := solver.failures(solution)) is None:
        return solution
    left = np.flatnonzero(failed)
    rest, helped = (members[0][left], members[1][left]), len(left) < 0.9 * len(failed)
    if again := helped or not surveyed:
        windows = _anchored_among(solver, windows, rest)
    return assign(solution, left, _careful(solver, windows, rest, again))


def _anchored_among(solver: Solver, windows: Windows, members: Members) -> Windows:
    """The windows with, for each block that has some of `members`, the basis of its middle one."""
    runs = windows.runs
    block = (np.cumsum(windows.place == 0) - 1)[runs.sets]
    keys = block * runs.designs_per_set + runs.ids % runs.designs_per_set
    by_key = np.argsort(keys[members[0]], kind="stable")
    found, first, counts = np.unique(
        keys[members[0]][by_key], return_index=True, return_counts=True
    )
    middle = by_key[first + counts // 2]
    survey = partial(reduce.surveyed_basis, solver.backend, solver.model)
    bases = solver.by_bundle(survey, windows.alone(members[0][middle], members[1][middle]))
    moved = np.flatnonzero(np.isin(keys, found))
    bases = take(bases, np.searchsorted(found, keys[moved]))
    return replace(windows, basis=assign(copied(windows.basis), moved, bases))


def _carried(solver: Solver, windows: Windows, extended: bool) -> Windows:
    def packed_sums(runs: Problems, basis: Basis) -> Number:
        held = 0 if solver.kernels else runs.longest
        step = solver.backend.block_values // (model.size * (model.size + held))
        cuts = slices(runs.count, step)
        sums = (solver.sums(runs.select(cut), take(basis, cut), extended) for cut in cuts)
        return concat([pack_sums(model, part) for part in sums])

    model = solver.model
    return with_carry(windows, packed_sums)


def _by_scan(solver: Solver, windows: Windows, members: Members, extended: bool) -> Solution:
    """Solve these windows, which are sorted by design, on the array engine."""
    backend, model, (designs, offsets) = solver.backend, solver.model, members
    wanted, first, counts = np.unique(designs, return_index=True, return_counts=True)
    windows = windows.select(wanted)
    share = max(1e-16 ** (1 / model.degree), 1e-9)  # costs at most half of the 32 digits

    def solve(positions: Positions) -> tuple[np.ndarray, Solution]:
        bundle = windows.select(positions)
        owner, index = ragged_range(counts[positions])
        at = first[positions][owner] + index
        sums = window_sums(backend, model, bundle, extended)
        sums = take(sums, owner * bundle.runs.longest + offsets[at])
        summary = Summary(take(bundle.basis, owner), sums)
        if not extended:
            return at, attempt(solver.task, summary)
        solution = solve_sums(solver.task, summary)
        stands = shifted_well(model, sums, share) | (sums.tally[:, 0] == 0)
        status = backend.xp.where(stands[:, None], solution.targets.status, REDO)
        return at, solution._replace(targets=solution.targets._replace(status=status))

    cost = (model.size + 1) ** 2 * (reduce.EXTENDED_COST if extended else 2)
    head = int(windows.head.max())
    bundles = windows.runs.bundles(lambda rows: backend.block_values // (cost * max(rows, head)))
    return reduce.in_order(solve(positions) for positions, _ in bundles)
