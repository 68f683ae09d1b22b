"""The graph of a Dask fit. Tasks return small host arrays, and never warn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask
from dask.delayed import Delayed
from dask.task_spec import DataNode

from ...covariance.kinds import clusters_of, estimator_for
from ...covariance.protocol import Share
from ...covariance.second_pass import SecondPass
from ...inputs.arrays import InvalidValue
from ...inputs.dask_chunks import Cell, Chunk
from ...inputs.encoding import encoded_as
from ...inputs.faults import refuse_invalid
from ...inputs.kinds import Values
from ...inputs.labels import OnlyNullLabels
from ...inputs.options import LABELS, Cluster, Options
from ...inputs.prepare import Inputs, inputs_of
from ...libraries import NUMPY
from ...numerics.trees import fold, on_host, put_all
from ...results.state import Description, State
from ...sources.batch import Batch
from ..batch import solve_batch
from ..job import start_job, task_of
from ..partial import Partial, merge_partials, solve_partial, summarise_chunk

FAN_IN = 8

Answer = tuple[Description, State]
Step = Callable[..., Any]


class InvalidChunk(InvalidValue):
    """An invalid value at its position in the whole argument."""

    start: tuple[int, ...]  # that of the chunk which holds it


def answer_of(options: Options, cell: Cell) -> Delayed:
    """The `Answer` for the problems of `cell`, but for any second pass that it needs."""
    if len(cell.row_chunks) == 1:
        return _on_chunk(_fit, options, cell.row_chunks[0])
    if options.method == "qr":
        raise ValueError(
            "method='qr' needs all the rows of a problem in one Dask chunk, since chunks are "
            "merged as sums. Use method='auto', which is as accurate, or rechunk the rows."
        )
    summaries = [_on_chunk(_summarise, options, chunk) for chunk in cell.row_chunks]
    return _task(_solve, options)(_tree(merge_partials, summaries))


def needs_second_pass(options: Options, cell: Cell) -> bool:
    return options.cov != "classical" and len(cell.row_chunks) > 1


def after_second_pass(options: Options, cell: Cell, answer: Delayed | DataNode) -> Delayed:
    shares = [_on_chunk(_share, options, chunk, answer) for chunk in cell.row_chunks]
    return _task(_with_errors)(answer, _tree(_merge_shares, shares))


def fault_of(options: Options, chunk: Chunk) -> Delayed:
    """The first invalid value of `chunk`, as an exception, or None."""
    return _on_chunk(_check, options, chunk, run=_fault_found)


def _task(function: Step, *fixed: Any, name: str | None = None) -> Any:
    # Bound beforehand, so that Dask does not search them for collections.
    bound = dask.delayed(partial(function, *fixed), pure=False)
    label = (name or function.__name__).lstrip("_")
    return lambda *arguments: bound(*arguments, dask_key_name=f"gpulsq-{label}-{uuid4().hex}")


def _on_chunk(
    step: Step, options: Options, chunk: Chunk, *others: Any, run: Step | None = None
) -> Delayed:
    task = _task(run or _run, step, options, chunk._replace(values=()), name=step.__name__)
    return task(*chunk.values, *others)


def _tree(merge: Callable[[Any, Any], Any], nodes: list[Delayed]) -> Delayed:
    while len(nodes) > 1:
        groups = (nodes[start : start + FAN_IN] for start in range(0, len(nodes), FAN_IN))
        task = _task(_merge, merge)
        nodes = [task(*group) for group in groups]
    return nodes[0]


def _merge(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return fold(merge, parts)


def _run(step: Step, options: Options, chunk: Chunk, *arguments: Any) -> Any:
    values = dict(zip(chunk.corners, arguments, strict=False))
    others = arguments[len(chunk.corners) :]
    X, y, weights, sigma = map(values.get, ("X", "y", "weights", "sigma"))
    inputs = inputs_of(X, y, weights, sigma, options.missing, allow_empty=True)
    if LABELS in values:
        labels = values[LABELS]
        options = replace(options, cov=Cluster(labels.array if type(labels) is Values else labels))
    with _positions_in_whole(chunk):
        return step(options, inputs, *others)


@contextmanager
def _positions_in_whole(chunk: Chunk) -> Iterator[None]:
    try:
        yield
    except InvalidValue as error:
        corner = chunk.corners[error.argument]
        position = tuple(int(a + b) for a, b in zip(error.position, corner, strict=False))
        placed = InvalidChunk(error.argument, position, error.fault)
        placed.start = chunk.start
        raise placed from None


def _fit(options: Options, inputs: Inputs) -> Answer:
    _require_rows(inputs.data.y.shape[1])
    description, state, _ = solve_batch(options, inputs)
    return description, on_host(state)


def _summarise(options: Options, inputs: Inputs) -> Partial | None:
    summary = summarise_chunk(options, inputs, keeps_sample=True)
    return summary and summary.on_host()


def _solve(options: Options, total: Partial | None) -> Answer:
    _require_rows(total is not None)
    assert total is not None
    options.require_rows(total.rows)
    return solve_partial(options, total)


def _require_rows(rows: int) -> None:
    if not rows:
        raise ValueError("The input is empty: none of its chunks has a row.")


def _share(options: Options, inputs: Inputs, answer: Answer) -> Share | None:
    """What these rows add to the robust covariance, on the host; None for no rows."""
    if (encoding := answer[0].encoding) is not None and inputs.data.y.shape[1]:
        inputs = encoded_as(encoding, inputs)
    data, solution = inputs.data, answer[1].solution
    estimator = None
    with suppress(OnlyNullLabels):  # then none of these rows is used
        estimator = estimator_for(options, inputs) if data.y.shape[1] else None
    if estimator is None:
        return None
    source = Batch(data, separate=solution.status.shape[1] < data.y.shape[2])
    with start_job(options, inputs, task_of(options, inputs), source.count) as job:
        rows = SecondPass(job.engine, job.task.terms, source, put_all(job.engine.backend, solution))
        return on_host(estimator.share(rows, is_whole=False))


def _merge_shares(earlier: Share | None, later: Share | None) -> Share | None:
    if earlier is None or later is None:
        return earlier or later
    with NUMPY.context():
        return earlier.merged(later)


def _with_errors(answer: Answer, share: Share) -> Answer:
    with NUMPY.context():
        return answer[0], answer[1]._replace(robust=share.robust())


def _check(options: Options, inputs: Inputs) -> None:
    with inputs.origin.backend.context(inputs.origin.device):
        refuse_invalid(inputs, options.missing)
    if isinstance(options.cov, Cluster):
        with suppress(OnlyNullLabels):
            clusters_of(options.cov, inputs)


def _fault_found(*arguments: Any) -> InvalidChunk | None:
    try:
        return _run(*arguments)
    except InvalidChunk as fault:
        return fault
