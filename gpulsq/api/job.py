"""What every way of fitting does first: state the task, choose the engine, and enter its device."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ..covariance.protocol import Estimator
from ..covariance.second_pass import SecondPass
from ..inputs.axes import problem_axes
from ..inputs.constraints import Constraints, constraints_for
from ..inputs.convert import rounding_of
from ..inputs.data import Data
from ..inputs.encoding import Encoding
from ..inputs.faults import refuse_invalid, targets_differ
from ..inputs.noise_floor import PhaseNoise
from ..inputs.options import Options
from ..inputs.prepare import Inputs
from ..kernels.engine import KERNEL_VALUES, Engine, choose_engine
from ..libraries.numpy import reuse_freed_blocks
from ..numerics.products import longest_sum
from ..results.state import Description, State
from ..solution.accept import LAST_DIGITS_PARAMETERS, LAST_DIGITS_ROWS
from ..solution.losses import Reweighted, Reweighting
from ..solution.task import Task
from ..solve.escalate import Outcome
from ..sources.rows import RowSource
from ..terms.kinds import terms_for
from ..terms.protocol import Terms

PROBLEM_COST = 64  # what solving one more problem costs the array engine, in values read
ROUNDS_COST = 4  # and the rounds of a loss or the steps of an active set, in plain fits


def task_of(
    options: Options, inputs: Inputs, is_batch: bool = True, min_rows: int | None = None
) -> Task:
    """`is_batch` is False for groups and windows. `min_rows` replaces the usual default."""
    data, (batch, _, targets) = inputs.data, inputs.data.y.shape
    terms = terms_for(options, data.features, inputs.encoding)
    parameters, last_digits_rows = terms.size - terms.first, 0.0
    if options.method == "extended":
        last_digits_rows = math.inf
    elif options.method == "auto" and is_batch and batch == targets == 1:
        last_digits_rows = LAST_DIGITS_ROWS * (parameters <= LAST_DIGITS_PARAMETERS)
    if not is_batch:  # see solution/absent.py
        parameters -= sum(category.first for category in terms.categories)
    has_phase_noise = options.harmonics and options.penalty is None
    is_sure_to_have_errors = options.cov != "classical" or (
        data.is_sigma and options.penalty is None
    )
    if options.is_constrained and is_batch and data.y.shape[1] < parameters:
        parameters = 1  # they are meant to determine it
    y_rounding = max(float(rounding_of((data.y[..., :1],))[0]), 2.0**-53) if options.loss else 0.0
    return Task(
        terms=terms,
        rounding=rounding_of(data.x),
        ridge=options.penalty,
        min_rows=int(
            options.min_rows or min_rows or (parameters if options.penalty is None else 1)
        ),
        allow_wide=is_batch and options.min_rows is None,
        discounts_zero_terms=not (options.min_rows or min_rows) and options.penalty is None,
        method=options.method,
        sum_length=longest_sum(terms.size),
        last_digits_rows=last_digits_rows,
        reweighting=options.loss and Reweighting(options.loss, int(options.max_iter), y_rounding),
        constraints=constraints_of(options, terms, inputs.features.names, inputs.encoding)
        if options.is_constrained
        else None,
        noise_floor=PhaseNoise.of(data.x) if has_phase_noise else None,
        needs_factor=is_sure_to_have_errors
        or (bool(terms.categories or options.loss) and options.penalty is None),
    )


def are_separate(task: Task, data: Data) -> bool:
    """Whether each target has a design of its own."""
    return data.y.shape[2] > 1 if task.reweighting else targets_differ(data)


def constraints_of(
    options: Options, terms: Terms, columns: Sequence[str] | None, encoding: Encoding | None
) -> Constraints:
    if terms.size == 1:
        raise ValueError("The model has only an intercept, which bounds and sum_to leave free.")
    columns = columns or [
        f"x{at}" for at in range(len(encoding.kinds) if encoding else terms.features)
    ]
    return constraints_for(
        options.bounds, options.sum_to, encoding.names(columns) if encoding else columns
    )


class Job:
    """One call's task on its engine. `start_job` makes it."""

    def __init__(self, options: Options, inputs: Inputs, task: Task, engine: Engine) -> None:
        self.options, self.inputs, self.task, self.engine = options, inputs, task, engine
        self._is_scanned = False

    def refuse_invalid(self) -> None:
        """Raise if the input has an invalid value. It is scanned at most once."""
        if not self._is_scanned:
            refuse_invalid(self.inputs, self.options.missing)
            self._is_scanned = True

    def state(self, outcome: Outcome, source: RowSource, estimator: Estimator | None) -> State:
        """What a `Fit` keeps of an outcome, with any robust errors from a second pass."""
        if isinstance(outcome.answer, Reweighted):
            return State(outcome.answer.solution, outcome.method, outliers=outcome.answer.outliers)
        if estimator is None:
            return State(outcome.answer, outcome.method)
        rows = SecondPass(self.engine, self.task.terms, source, outcome.answer)
        return State(outcome.answer, outcome.method, estimator.share(rows, is_whole=True).robust())

    def description(self, **changes: Any) -> Description:
        inputs, data = self.inputs, self.inputs.data
        description = Description(
            terms=self.task.terms,
            batch=inputs.batch,
            targets=inputs.targets,
            feature_names=inputs.features.names,
            target_names=inputs.target_names,
            single_precision=self.task.terms.is_linear and inputs.is_single_precision,
            backend=self.engine.backend_name,
            engine=(self.engine.for_codes or self.engine).name,
            cov=str(self.options.cov),
            weighting=None if data.weights is None else "sigma" if data.is_sigma else "weights",
            penalised=self.task.ridge is not None,
            kinds=inputs.kinds,
            encoding=inputs.encoding,
            loss=self.options.loss,
            constraints=self.task.constraints,
            axes=problem_axes(inputs.axes, len(inputs.batch)) if inputs.axes else (),
            origin=inputs.origin,
        )
        return description._replace(**changes) if changes else description


@contextmanager
def start_job(options: Options, inputs: Inputs, task: Task, problems: int) -> Iterator[Job]:
    """A job for about so many `problems`, with its engine's settings and device in force."""
    origin, (batch, rows, targets) = inputs.origin, inputs.data.y.shape
    size, is_weighted = task.terms.size, inputs.data.is_weighted
    values = batch * rows * (size + targets * (size if is_weighted and targets > 1 else 1))
    values = values // 2 if problems == 1 else values + problems * PROBLEM_COST
    values *= ROUNDS_COST if options.loss or options.is_constrained else 1
    engine = choose_engine(options, origin, inputs.card, task.terms, values)
    if values >= KERNEL_VALUES:
        reuse_freed_blocks()
    with ExitStack() as stack:
        if origin.library not in ("numpy", engine.backend.name):
            stack.enter_context(origin.backend.context(origin.device))
        stack.enter_context(engine.backend.context(engine.device))
        if engine.kernels and (length := engine.kernels.longest_sum(task.terms)) > task.sum_length:
            task = task._replace(sum_length=length)
        if options.progress:
            advance = stack.enter_context(_progress_bar(batch * rows * targets))
            engine = engine._replace(report_progress=advance)
        job = Job(options, inputs, task, engine)
        if inputs.data.drop and options.missing == "raise":
            job.refuse_invalid()  # once masked entries have become NaN, the two look the same
        yield job


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], object]]:
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=" rows", unit_scale=True, desc="gpulsq") as bar:
        yield lambda count: bar.update(min(count, total - bar.n))  # rows may be read twice
        bar.update(total - bar.n)
