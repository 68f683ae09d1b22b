"""Solve problems the fast way, then redo those, and only those, that fail the estimate."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..core import reduce
from ..core.careful import solve_compressed, solve_sums
from ..core.design import Basis
from ..core.estimate import LAST_DIGITS_ROWS
from ..core.normal_equations import attempt
from ..core.numbers import assign, concat, copied, each, fold, slices, take
from ..core.patches import join_targets, patched
from ..core.problems import Problems
from ..core.solution import Solution, Status, Task
from ..core.summary import Summary, Sums, add_sums, mergeable
from ..libraries import to_host
from .choice import Choice

Tree = TypeVar("Tree")

METHODS = ("cholesky", "lu", "qr", "extended")  # from the least careful to the most
PIECE_VALUES = 1 << 23  # what is converted or sent to a device at a time
EXTENDED_TERMS = {"array": 48, "kernel": 160}  # wider problems are redone by QR


class Solver:
    """One call's task on its chosen engine.

    `refuse` raises if the input has an invalid value, which is looked for only once a sum is not
    finite. `advance` is told how many values of `y` have been read.
    """

    def __init__(
        self,
        task: Task,
        choice: Choice,
        refuse: Callable[[], None],
        advance: Callable[[int], object] | None = None,
    ) -> None:
        self.task, self.model, self.choice = task, task.model, choice
        self.backend, self.kernels = choice.backend, choice.kernels
        self.refuse, self.advance = refuse, advance
        self.method = "cholesky" if task.method == "auto" else task.method

    def solve(self, problems: Problems) -> Solution:
        problems = self._viewed(problems)
        data = problems.data
        batch, rows, targets = data.y.shape
        values = batch * rows * (self.model.features + targets)
        if values <= PIECE_VALUES or problems.start is not None:
            return self._solve_piece(self.loaded(problems))
        if self.is_loaded(problems) and self.advance is None:
            return self._solve_piece(problems)
        if batch > 1:
            cuts = slices(batch, PIECE_VALUES * batch // values)
            return concat([self.solve(replace(problems, data=data.cut(batch=c))) for c in cuts])
        if rows * (self.model.features + 16) > PIECE_VALUES:
            return self._solve_piece(problems)  # read a piece of rows at a time
        cuts = slices(targets, PIECE_VALUES // rows - self.model.features)
        parts = [self.solve(replace(problems, data=data.cut(targets=cut))) for cut in cuts]
        return concat(parts) if problems.separate else join_targets(self.model, parts)

    def summarise(self, problems: Problems) -> Summary:
        """A summary that keeps the accuracy promise by itself, ready to merge with others."""

        def extended(bundle: Problems) -> Summary:
            basis = reduce.surveyed_basis(self.backend, self.model, bundle)
            sums = self.sums(bundle, basis, extended=True)
            plain = self.backend.xp.sum(sums.gram.high, axis=(1, 2))[:, None] + sums.squares.high
            if not self.backend.xp.all(self.backend.xp.isfinite(plain)):
                self.refuse()
            return Summary(basis, sums)

        def plain_first(bundle: Problems) -> Summary:
            summary = self._plain_summary(bundle)
            failed = self.failures(attempt(judge, summary), floor=Status.TOO_FEW_ROWS)
            if failed is None:
                return mergeable(self.model, summary)
            self.used("extended")
            designs = np.flatnonzero(failed.any(axis=1))
            patch = self._by_bundle(extended, bundle.select(designs))
            return assign(mergeable(self.model, summary), designs, patch)

        problems = self._viewed(problems)
        judge = replace(self.task, ridge=None, min_rows=0, capped=False, last_digits=False)
        if problems.data.y.shape[1] * problems.count * self.model.size <= PIECE_VALUES:
            problems = self.loaded(problems)
        small = problems.count == 1 and problems.longest <= LAST_DIGITS_ROWS
        if small or self.task.method == "extended":
            return self._by_bundle(extended, problems)
        return self._by_bundle(plain_first, problems, summed_only=True)

    def solve_summary(self, summary: Summary) -> Solution:
        """Solve what `summarise` and `merge` have made."""

        def careful(designs: np.ndarray) -> Solution:
            self.used("extended")
            step = max(
                1, self.backend.block_values // (self.model.size * (self.model.size + width))
            )
            cuts = slices(len(designs), step // reduce.EXTENDED_COST)
            return concat([solve_sums(self.task, take(summary, designs[cut])) for cut in cuts])

        count, width = summary.basis.level.shape
        if self.task.method == "extended":
            return careful(np.arange(count))
        solution = attempt(self.task, summary)
        if (failed := self.failures(solution)) is None:
            return solution
        designs = np.flatnonzero(failed.any(axis=1))
        return assign(copied(solution), designs, careful(designs))

    def careful(self, problems: Problems) -> Solution:
        """Right for any conditioning and rank, or as far as a forced method allows."""
        method = self.task.method
        if method == "auto":
            method = (
                "extended" if self.model.size <= EXTENDED_TERMS[self.choice.engine] + 1 else "qr"
            )
        self.used(method)

        def solve(bundle: Problems) -> Solution:
            basis = reduce.surveyed_basis(self.backend, self.model, bundle)
            if method == "qr":
                block = reduce.compressed(self.backend, self.model, bundle, basis)
                return solve_compressed(self.task, basis, block)
            if method == "extended":
                return solve_sums(self.task, Summary(basis, self.sums(bundle, basis, True)))
            sums = reduce.summed(self.backend, self.model, bundle, basis, extended=False)
            return solve_sums(self.task, Summary(basis, sums))

        solution = self._by_targets(lambda part: self._by_bundle(solve, part), problems)
        self.failures(solution)
        return solution

    def sums(self, problems: Problems, basis: Basis, extended: bool) -> Sums:
        if problems.data.drop:  # or, after the shift, an infinity would pass for a gap
            xp = self.backend.xp
            basis = each(lambda part: xp.where(xp.isfinite(part), part, 0.0), basis)

        def of_piece(piece: Problems) -> Sums:
            sums = self.kernels and self.kernels.sums(self.model, piece, basis, extended)
            return sums or reduce.summed(self.backend, self.model, piece, basis, extended)

        return fold(add_sums, map(of_piece, self._row_pieces(problems)))

    def failures(self, solution: Solution, floor: int = Status.NOT_FINITE) -> np.ndarray | None:
        """Which problems have no answer yet, or None if all do. Raises for invalid input."""
        status = solution.targets.status
        if int(self.backend.xp.max(status)) < floor:
            return None
        status = to_host(status)
        if (status == Status.NOT_FINITE).any():
            self.refuse()
        return status >= floor

    def used(self, method: str) -> None:
        self.method = max(self.method, method, key=METHODS.index)

    def is_loaded(self, problems: Problems) -> bool:
        data = problems.data
        return self.kernels.is_loaded(data) if self.kernels else data.is_on(self.backend)

    def loaded(self, problems: Problems) -> Problems:
        if self.is_loaded(problems) and problems.order is None:
            return problems
        data = (
            self.kernels.load(problems.data) if self.kernels else problems.data.moved(self.backend)
        )
        order = None if problems.order is None else self.backend.put(problems.order)
        return replace(problems, data=data, order=order)

    def _viewed(self, problems: Problems) -> Problems:
        """JAX arrays as the kernels' own kind, where that takes no copy."""
        if self.choice.name != "jax" or self.kernels is None:
            return problems
        return replace(problems, data=problems.data.map(self.backend.view))

    def _solve_piece(self, problems: Problems) -> Solution:
        if self.task.method in ("qr", "extended"):
            solution = self.careful(problems)
        else:
            solution = self._redo(problems, self._attempt(problems), self._second_attempt)
        if self.advance is not None and not self._is_streamed(problems):
            self.advance(int(np.prod(problems.data.y.shape)))
        return solution

    def _attempt(self, problems: Problems, extended: bool = False) -> Solution:
        """The fused kernels where they suit; otherwise sums, and a solve on arrays."""

        def from_sums(bundle: Problems) -> Solution:
            return attempt(self.task, self._plain_summary(bundle))

        def unfused(part: Problems) -> Solution:
            if extended:
                return self.careful(part)
            if self.kernels is None:
                return self._by_targets(lambda some: self._by_bundle(from_sums, some), part)
            return self._by_bundle(from_sums, part, summed_only=True)

        small = self.task.last_digits and problems.longest <= LAST_DIGITS_ROWS
        if self.kernels is None or small or self.task.method == "lu":
            return unfused(problems)
        fusable = self.kernels.fusable(self.model, problems)
        if self._is_streamed(problems) or not fusable.any():
            return unfused(problems)
        if fusable.all():
            solution = self.kernels.fit(self.task, problems, extended)
            if self.task.last_digits and (problems.data.drop or problems.data.given is not None):
                small = bool(solution.designs.nobs[0] <= LAST_DIGITS_ROWS)
            return unfused(problems) if small else solution
        # The long segments are given to the kernels with one row each, and replaced afterwards.
        assert problems.start is not None and problems.stop is not None
        long = np.flatnonzero(~fusable)
        stop = problems.stop.copy()
        stop[problems.sets[long]] = problems.start[problems.sets[long]] + 1
        solution = self.kernels.fit(self.task, replace(problems, stop=stop), extended)
        return assign(solution, long, unfused(problems.select(long)))

    def _second_attempt(self, problems: Problems) -> Solution:
        if self.task.method != "auto" or not (self.kernels and self.kernels.solves_extended):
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

    def _plain_summary(self, problems: Problems) -> Summary:
        basis = reduce.sampled_basis(self.backend, self.model, problems)
        return Summary(basis, self.sums(problems, basis, extended=False))

    def _by_bundle(
        self, function: Callable[[Problems], Tree], problems: Problems, summed_only: bool = False
    ) -> Tree:
        budget = self.backend.block_values
        held = reduce.SAMPLE_ROWS if summed_only and self.kernels else budget
        return reduce.by_bundle(function, problems, self.model, budget, held)

    def _by_targets(self, function: Callable[[Problems], Solution], problems: Problems) -> Solution:
        step = max(self.backend.block_values // 256, 4 * self.model.size)
        parts = [function(problems.select_targets(cut)) for cut in slices(problems.width, step)]
        return join_targets(self.model, parts)

    def _is_streamed(self, problems: Problems) -> bool:
        """Whether the rows are read a piece at a time."""
        batch, rows, targets = problems.data.y.shape
        if (
            problems.start is not None
            or batch * rows * (self.model.features + targets) <= PIECE_VALUES
        ):
            return False
        return self.advance is not None or not self.is_loaded(problems)

    def _row_pieces(self, problems: Problems) -> Iterator[Problems]:
        if not self._is_streamed(problems):
            yield self.loaded(problems)
            return
        batch, rows, targets = problems.data.y.shape
        for cut in slices(rows, PIECE_VALUES // (batch * (self.model.features + targets))):
            piece = replace(problems, data=problems.data.cut(rows=cut))
            yield self.loaded(piece)
            if self.advance is not None:
                self.advance(piece.longest * problems.count * problems.width)
