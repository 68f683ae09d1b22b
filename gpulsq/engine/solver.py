"""Solve problems the fast way, then redo those, and only those, that fail the estimate."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..core import reduce
from ..core.careful import solve_compressed, solve_sums
from ..core.estimate import LAST_DIGITS_ROWS
from ..core.grain import grain_of, sampled_features
from ..core.normal_equations import attempt
from ..core.numbers import assign, concat, copied, each, on_host, slices, take
from ..core.patches import join_targets, patched
from ..core.problems import Problems
from ..core.rows import USABLE
from ..core.segments import Segments
from ..core.solution import Solution, Status, Task
from ..core.summary import Summary, mergeable
from ..kernels import interpreted
from ..libraries import NUMPY, backend_of, to_host
from .choice import Choice
from .reader import Reader

METHODS = ("cholesky", "lu", "qr", "extended")  # from the least careful to the most
EXTENDED_TERMS = {"array": 48, "kernel": 160}  # wider problems are redone by QR
EXTENDED_TARGETS = 256  # and so are more targets of one design, outside the fused kernels
HOST_VALUES = 1 << 15  # a smaller summary is solved sooner on the host than a GPU is told how


def takes_grain(task: Task, problems: Problems) -> bool:
    """Whether rows may be dropped from a single design, whose columns' sizes are then known."""
    data = problems.data
    return data.drop and problems.segments is None and data.y.shape[0] == 1 and task.ridge is None


class Solver(Reader):
    """One call's task on its chosen engine.

    `refuse` raises if the input has an invalid value, which is looked for only when a sum is not
    finite.
    """

    def __init__(self, task: Task, choice: Choice, refuse: Callable[[], None]) -> None:
        super().__init__(task.model, choice)
        self.task = task
        if self.kernels is not None:  # which may leave some sums to the array engine
            self.task = replace(task, run=max(task.run, self.kernels.longest_sum(self.model)))
        self.method = "cholesky" if task.method == "auto" else task.method
        self._refuse: Callable[[], None] | None = refuse

    def solve(self, problems: Problems) -> Solution:
        data = problems.data
        lone = problems.segments is None and data.y.shape[0] == data.y.shape[2] == 1
        if lone and self.choice.interprets and (solution := interpreted.fit(self.task, data)):
            return solution
        if self.task.grain is None and takes_grain(self.task, problems):
            self.task = replace(self.task, grain=grain_of(sampled_features(data)))
        return self._solve_in_pieces(problems)

    def _solve_in_pieces(self, problems: Problems) -> Solution:
        data, problems = problems.data, self.ready(problems)
        if not self.is_streamed(problems):
            solution = self._solve_piece(problems)
            if self.advance is not None:
                self.advance(math.prod(data.y.shape))
            return solution
        if self.is_tall(problems):
            return self._solve_piece(problems)
        parts = [self._solve_in_pieces(piece) for piece in self.pieces(problems)]
        shared = data.y.shape[0] == 1 and not problems.separate
        return join_targets(self.model, parts) if shared else concat(parts)

    def summarise(self, problems: Problems) -> Summary:
        """A summary that keeps the accuracy promise by itself, ready to merge with others."""
        xp = self.backend.xp
        # A ridge of 0, unlike None, gives no credit to a chunk with as many rows as terms.
        judge = replace(self.task, ridge=0.0, min_rows=0, capped=False, last_digits=False)

        def extended(bundle: Problems) -> Summary:
            summary = self.extended_summary(bundle)
            gram, _, squares, _ = summary.sums
            if not xp.isfinite(xp.sum(gram.high) + xp.sum(squares.high)):
                self.refuse()
            return summary

        def plain_first(bundle: Problems) -> Summary:
            summary = self.plain_summary(bundle)
            failed = self.failures(self._from_summary(attempt, judge, summary))
            if failed is None:
                return mergeable(self.model, summary)
            occupied = to_host(summary.sums.tally[:, USABLE]) > 0
            if not len(designs := np.flatnonzero(failed.any(axis=1) & occupied)):
                return mergeable(self.model, summary)
            self.used("extended")
            patch = self.by_bundle(extended, bundle.select(designs))
            return assign(mergeable(self.model, summary), designs, patch)

        problems = self.ready(problems)
        small = problems.count == 1 and problems.longest <= LAST_DIGITS_ROWS
        if small or self.task.method == "extended":
            return self.by_bundle(extended, problems)
        return self.by_bundle(plain_first, problems, summed_only=True)

    def solve_summary(self, summary: Summary) -> Solution:
        """Solve what `summarise` and `merge` have made."""
        (count, width), size = summary.basis.level.shape, self.model.size
        step = self.backend.block_values // (size * (size + width))

        def careful(designs: np.ndarray) -> Solution:
            self.used("extended")
            parts = (
                take(summary, designs[cut])
                for cut in slices(len(designs), step // reduce.EXTENDED_COST)
            )
            return concat([self._from_summary(solve_sums, self.task, part) for part in parts])

        if self.task.method == "extended":
            return careful(np.arange(count))
        parts = (take(summary, cut) for cut in slices(count, step))
        solution = concat([self._from_summary(attempt, self.task, part) for part in parts])
        if (failed := self.failures(solution)) is None:
            return solution
        designs = np.flatnonzero(failed.any(axis=1))
        return assign(copied(solution), designs, careful(designs))

    def careful(self, problems: Problems) -> Solution:
        """Right for any conditioning and rank, or as far as a forced method allows."""
        backend, model = self.backend, self.model
        method = self._careful_method(problems)
        self.used(method)

        def solve(bundle: Problems) -> Solution:
            if method == "extended":
                return self._from_summary(solve_sums, self.task, self.extended_summary(bundle))
            basis = reduce.surveyed_basis(backend, model, bundle)
            if method == "qr":
                block = reduce.compressed(backend, model, bundle, basis)
                return solve_compressed(self.task, basis, block)
            sums = reduce.summed(backend, model, bundle, basis, extended=False)
            return solve_sums(self.task, Summary(basis, sums))

        solution = self._by_targets(lambda part: self.by_bundle(solve, part), problems)
        self.failures(solution)
        return solution

    def failures(self, solution: Solution) -> np.ndarray | None:
        """Which problems have no answer yet, or None if all do. Raises for invalid input."""
        status = solution.targets.status
        if math.prod(status.shape) <= HOST_VALUES:
            status = to_host(status)
        if int(backend_of(status).xp.max(status)) < Status.NOT_FINITE:
            return None
        status = to_host(status)
        if (status == Status.NOT_FINITE).any():
            self.refuse()
        return status >= Status.NOT_FINITE

    def refuse(self) -> None:
        """Raise if the input has an invalid value. It is scanned at most once."""
        if self._refuse is not None:
            self._refuse()
            self._refuse = None

    def used(self, method: str) -> None:
        self.method = max(self.method, method, key=METHODS.index)

    def _careful_method(self, problems: Problems) -> str:
        task, size = self.task, self.model.size
        if task.method != "auto":
            return task.method
        if task.ridge is not None:  # a small ridge on dependent columns is where QR errs most
            return "extended" if size <= EXTENDED_TERMS["kernel"] + 1 else "qr"
        dear = size > EXTENDED_TERMS[self.choice.engine] + 1 or problems.width > EXTENDED_TARGETS
        return "qr" if dear else "extended"

    def _solve_piece(self, problems: Problems) -> Solution:
        if self.task.method == "extended" and self.kernels and self.kernels.judges_last_digits:
            return self._second_attempt(problems)
        if self.task.method in ("qr", "extended"):
            return self.careful(problems)
        return self._redo(problems, self._attempt(problems), self._second_attempt)

    def _attempt(self, problems: Problems, extended: bool = False) -> Solution:
        """The fused kernels where they suit; otherwise sums, and a solve on arrays."""
        kernels, unfused = self.kernels, self.careful if extended else self._attempt_from_sums
        if kernels is None or self.task.method == "lu" or self.is_streamed(problems):
            return unfused(problems)
        owes_digits = self.task.last_digits and not kernels.judges_last_digits
        if owes_digits and problems.longest <= LAST_DIGITS_ROWS:
            return unfused(problems)
        most_rows = kernels.fusable_rows(self.model, problems, extended)
        if problems.longest <= most_rows:
            solution = kernels.fit(self.task, problems, extended)
            is_small = owes_digits and solution.designs.nobs[0] <= LAST_DIGITS_ROWS
            return unfused(problems) if is_small else solution
        if (problems.lengths > most_rows).all():
            return unfused(problems)
        # The long segments are given to the kernels with one row each, and replaced afterwards.
        assert problems.segments is not None
        long = np.flatnonzero(problems.lengths > most_rows)
        start, stop = problems.segments.start, problems.segments.stop.copy()
        stop[problems.sets[long]] = start[problems.sets[long]] + 1
        shortened = replace(problems, segments=Segments(start, stop))
        solution = kernels.fit(self.task, shortened, extended)
        return assign(solution, long, unfused(problems.select(long)))

    def _attempt_from_sums(self, problems: Problems) -> Solution:
        def solve(bundle: Problems) -> Solution:
            return self._from_summary(attempt, self.task, self.plain_summary(bundle))

        return self._by_targets(
            lambda part: self.by_bundle(solve, part, summed_only=True), problems
        )

    def _second_attempt(self, problems: Problems) -> Solution:
        if self.task.method not in ("auto", "extended") or self.kernels is None:
            return self.careful(problems)
        self.used("extended")
        return self._redo(problems, self._attempt(problems, extended=True), self.careful)

    def _redo(
        self, problems: Problems, solution: Solution, better: Callable[[Problems], Solution]
    ) -> Solution:
        if (failed := self.failures(solution)) is None:
            return solution
        designs, targets = np.flatnonzero(failed.any(axis=1)), np.flatnonzero(failed.any(axis=0))
        if (len(designs), len(targets)) == failed.shape:
            return better(problems)
        patch = better(problems.select(designs).select_targets(targets))
        return patched(self.model, solution, designs, targets, patch)

    def _from_summary(
        self, solve: Callable[[Task, Summary], Solution], task: Task, summary: Summary
    ) -> Solution:
        (designs, width), size = summary.basis.level.shape, self.model.size
        on_gpu = self.kernels is not None and self.backend is not NUMPY
        if on_gpu and designs * size * (size + width) <= HOST_VALUES:
            return each(self.backend.put, solve(task, on_host(summary)))
        return solve(task, summary)

    def _by_targets(self, function: Callable[[Problems], Solution], problems: Problems) -> Solution:
        step = max(self.backend.block_values // 256, 4 * self.model.size)
        parts = [problems.select_targets(cut) for cut in slices(problems.width, step)]
        short = len(parts) > 1 and problems.longest <= 4096  # else each fills the cores by itself
        solutions = self.backend.map(function, parts) if short else list(map(function, parts))
        return join_targets(self.model, solutions)
