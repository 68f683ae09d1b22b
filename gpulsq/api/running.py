"""A stream's chunks, summed under one shift so that they merge by plain addition.

More rows can only make a problem better determined. So once the sums so far have passed the error
estimate with twice the error, as much again can be added to each column's squares without a look.
"""

from typing import Self

import numpy as np

from ..inputs.data import Data
from ..inputs.encoding import encoded, encoded_as
from ..inputs.faults import targets_differ
from ..inputs.options import Options
from ..inputs.prepare import Inputs
from ..kernels.engine import Engine, choose_engine
from ..libraries import NUMPY
from ..numerics.packed import row_start
from ..numerics.scalar import TINY
from ..numerics.trees import PairwiseFold
from ..solution.accept import LAST_DIGITS_ROWS, length_for_twice_the_error
from ..solution.records import Designs, hides_underflow
from ..solve.stages.cholesky import solve_cholesky
from ..solve.summarise import for_merging, is_sound, task_for_chunks
from ..sources.batch import CHUNK_VALUES, Batch
from ..sources.rows import SHIFT_SAMPLE_ROWS
from ..summary.column_stats import centre_of
from ..summary.gram import Summary, unpack_sums
from .job import Job, task_of
from .partial import Partial

MUST_LOOK = -1.0  # an allowance that even a chunk of zeros exceeds


class RunningSums:
    def __init__(self, options: Options, inputs: Inputs, engine: Engine) -> None:
        from ..kernels.cpu.repeated import RepeatedSums

        self._task, self._engine, self._encoding = task_of(options, inputs), engine, inputs.encoding
        self._description = Job(options, inputs, self._task, engine).description()
        source = Batch(engine.load(inputs.data), separate=targets_differ(inputs.data))
        chunk_task = task_for_chunks(self._task, source.data)
        self._chunk_task = chunk_task._replace(
            sum_length=length_for_twice_the_error(chunk_task.sum_length)
        )
        with NUMPY.context():
            self._scaling = centre_of(
                chunk_task.terms, source.sample(NUMPY, SHIFT_SAMPLE_ROWS)
            ).finite()
        self._sums_of = RepeatedSums(chunk_task.terms, source, self._scaling)
        size, self._is_separate, self.designs = chunk_task.terms.size, source.separate, source.count
        # Where the squared norms of the terms and of the targets stand in the packed sums.
        of_targets = row_start(size) + (size + 1) * np.arange(1, source.width + 1)
        self._squares = np.r_[row_start(np.arange(1, size + 1)), of_targets] - 1
        self._allowance: np.ndarray | float = MUST_LOOK  # what may still be added to the squares
        self._with_empty_terms: Designs | None = None
        self._total, self._rows = PairwiseFold(np.add), 0

    @classmethod
    def of(cls, options: Options, inputs: Inputs, earlier_rows: int) -> Self | None:
        """For chunks like `inputs`, if the CPU kernels are to sum them."""
        if options.harmonics or any(kind.levels is not None for kind in inputs.kinds.features):
            return None  # each chunk then has more to tell than its sums
        inputs = encoded(options, inputs)
        data, terms = inputs.data, task_of(options, inputs).terms
        rows = earlier_rows + data.y.shape[1]
        values = rows * data.y.shape[0] * (terms.size + data.y.shape[2])
        if options.method == "extended" or options.progress or rows <= LAST_DIGITS_ROWS:
            return None
        engine = choose_engine(options, inputs.origin, inputs.card, terms, values)
        is_able = engine.kernels is not None and engine.backend is NUMPY
        return cls(options, inputs, engine) if is_able and cls._can_read(data) else None

    def add(self, inputs: Inputs) -> bool:
        """Whether it took the rows. It takes none that are invalid, or would cost digits."""
        data = inputs.data if self._encoding is None else encoded_as(self._encoding, inputs).data
        if not self._can_read(data) or (not self._is_separate and targets_differ(data)):
            return False
        data = data if data.is_on(NUMPY) else self._engine.load(data)
        sums = self._sums_of(data)
        allowance = self._allowance - sums.take(self._squares, 1)
        with_empty_terms = self._with_empty_terms
        if not allowance.min() >= 0:
            total = sums + self._total.result() if self._rows else sums
            with NUMPY.context():
                summary = self._summary(total)
                solution = solve_cholesky(self._chunk_task, summary)
            if not is_sound(solution.status, summary).all():
                return False
            allowance = total.take(self._squares, 1)
            # A target that has been constant so far may only have underflowed.
            of_targets = allowance[:, self._chunk_task.terms.size :]
            of_targets[(of_targets == 0) & (allowance[:, :1] > 0)] = MUST_LOOK
            designs = solution.designs
            is_empty = designs.dependent[:, self._chunk_task.terms.linear] & (
                abs(designs.shift) < TINY
            )
            with_empty_terms = designs if is_empty.any() else None
        if with_empty_terms and hides_underflow(self._chunk_task.terms, data, with_empty_terms):
            return False
        self._allowance, self._with_empty_terms = allowance, with_empty_terms
        self._total.add(sums)
        self._rows += data.y.shape[1]
        return True

    def partial(self) -> Partial | None:
        if not self._rows:
            return None
        with NUMPY.context():
            summary = for_merging(self._task, self._chunk_task, self._summary(self._total.result()))
        return Partial(self._description, self._task, summary, np.int8(0), self._rows)

    def _summary(self, sums: np.ndarray) -> Summary:
        return Summary(self._scaling, unpack_sums(self._chunk_task.terms, sums))

    @staticmethod
    def _can_read(data: Data) -> bool:
        """A masked chunk must first be searched for NaN, and a huge one converted in parts."""
        return not data.is_masked and (data.size <= CHUNK_VALUES or data.is_on(NUMPY))
