"""Bring rows to the chosen engine, whole or a piece at a time, and sum them there."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from ..core import reduce
from ..core.design import Basis
from ..core.model import Model
from ..core.numbers import fold, slices
from ..core.problems import Problems
from ..core.summary import Summary, Sums, add_sums, shifted_well
from .choice import Choice

Tree = TypeVar("Tree")

PIECE_VALUES = 1 << 23  # what is converted or sent to a device at a time


class Reader:
    def __init__(self, model: Model, choice: Choice) -> None:
        self.model, self.choice = model, choice
        self.backend, self.kernels = choice.backend, choice.kernels
        self.advance: Callable[[int], object] | None = None  # told how much of y has been read

    def ready(self, problems: Problems) -> Problems:
        """Loaded, unless it has to be streamed."""
        return problems if self.is_streamed(problems) else self.loaded(problems)

    def loaded(self, problems: Problems) -> Problems:
        data, kernels = problems.data, self.kernels
        if self._is_loaded(problems) and problems.order is None:
            return problems
        data = kernels.load(data) if kernels else data.moved(self.backend)
        order = None if problems.order is None else self.backend.put(problems.order)
        return replace(problems, data=data, order=order)

    def is_streamed(self, problems: Problems) -> bool:
        """Whether the data is read a piece at a time."""
        if problems.segments is not None or self._values(problems) <= PIECE_VALUES:
            return False
        return self.advance is not None or not self._is_loaded(problems)

    def pieces(self, problems: Problems) -> Iterator[Problems]:
        """Streamed data that is not tall, cut by batch or by targets."""
        data, features = problems.data, self.model.features
        batch, rows, targets = data.y.shape
        if batch > 1:
            cuts = slices(batch, PIECE_VALUES * batch // self._values(problems))
            return (replace(problems, data=data.cut(batch=cut)) for cut in cuts)
        cuts = slices(targets, PIECE_VALUES // rows - features)
        return (replace(problems, data=data.cut(targets=cut)) for cut in cuts)

    def is_tall(self, problems: Problems) -> bool:
        """Whether streamed data must be cut by rows."""
        batch, rows, _ = problems.data.y.shape
        return batch == 1 and rows * (self.model.features + 16) > PIECE_VALUES

    def by_bundle(
        self, function: Callable[[Problems], Tree], problems: Problems, summed_only: bool = False
    ) -> Tree:
        """With `summed_only`, kernels read the rows and the arrays hold only a sample of them."""
        held = reduce.SAMPLE_ROWS if summed_only and self.kernels else self.backend.block_values
        return reduce.by_bundle(function, self.backend, self.model, problems, held)

    def plain_summary(self, problems: Problems) -> Summary:
        basis = reduce.sampled_basis(self.backend, self.model, problems)
        return Summary(basis, self.sums(problems, basis, extended=False))

    def extended_summary(self, problems: Problems) -> Summary:
        backend, model = self.backend, self.model
        if problems.longest > 8 * reduce.GUESS_ROWS and (model.intercept or not model.shifted):
            basis = reduce.guessed_basis(backend, model, problems)
            sums = self.sums(problems, basis, extended=True)
            if backend.xp.all(shifted_well(model, sums, share=0.5)):
                return Summary(basis, sums)
        basis = reduce.surveyed_basis(backend, model, problems)
        return Summary(basis, self.sums(problems, basis, extended=True))

    def sums(self, problems: Problems, basis: Basis, extended: bool) -> Sums:
        if problems.data.drop:
            basis = basis.finite()

        def of_piece(piece: Problems) -> Sums:
            sums = self.kernels and self.kernels.sums(self.model, piece, basis, extended)
            return sums or reduce.summed(self.backend, self.model, piece, basis, extended)

        return fold(add_sums, map(of_piece, self._row_pieces(problems)))

    def _values(self, problems: Problems) -> int:
        batch, rows, targets = problems.data.y.shape
        return batch * rows * (self.model.features + targets)

    def _is_loaded(self, problems: Problems) -> bool:
        data = problems.data
        return self.kernels.is_loaded(data) if self.kernels else data.is_on(self.backend)

    def _row_pieces(self, problems: Problems) -> Iterator[Problems]:
        if not self.is_streamed(problems):
            yield self.loaded(problems)
            return
        rows = problems.data.y.shape[1]
        for cut in slices(rows, PIECE_VALUES * rows // self._values(problems)):
            piece = replace(problems, data=problems.data.cut(rows=cut))
            yield self.loaded(piece)
            if self.advance is not None:
                self.advance(piece.longest * problems.count * problems.width)
