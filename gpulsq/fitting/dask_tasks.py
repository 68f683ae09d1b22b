"""The graph of a Dask fit. Tasks return small host arrays, and never warn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask
from dask.delayed import Delayed
from dask.task_spec import DataNode

from ..core.numbers import fold, on_host
from ..inputs.arrays import InvalidValue
from ..inputs.faults import refuse_invalid
from ..inputs.labels import grouping_of
from ..inputs.options import HAC, Cluster, Options
from ..inputs.regular import Inputs, inputs_of
from ..libraries import NUMPY
from ..results.state import Description, State
from .call import solve_inputs
from .dask_errors import Share, merged_shares, share_of
from .dask_pieces import LABELS, Cell, Piece
from .partial import Partial, merged, solve, summarise

FAN_IN = 8

Answer = tuple[Description, State]
Step = Callable[..., Any]


class InvalidPiece(InvalidValue):
    """An invalid value at its position in the whole argument."""

    start: tuple[int, ...]  # that of the piece which holds it


def answer_of(options: Options, cell: Cell) -> Delayed:
    """The `Answer` for the problems of `cell`, but for any second pass that it needs."""
    if len(cell.pieces) == 1:
        return _on_piece(_fit, options, cell.pieces[0])
    if options.method == "qr":
        raise ValueError(
            "method='qr' needs all the rows of a problem in one Dask chunk, since chunks are "
            "merged as sums. Use method='auto', which is as accurate, or rechunk the rows."
        )
    summaries = [_on_piece(_summarise, options, piece) for piece in cell.pieces]
    return _task(_solve, options)(_tree(merged, summaries))


def needs_second_pass(options: Options, cell: Cell) -> bool:
    return options.cov != "classical" and len(cell.pieces) > 1


def after_second_pass(options: Options, cell: Cell, answer: Delayed | DataNode) -> Delayed:
    shares = [_on_piece(_share, options, piece, answer) for piece in cell.pieces]
    return _task(_with_errors)(answer, _tree(merged_shares, shares))


def fault_of(options: Options, piece: Piece) -> Delayed:
    """The first invalid value of `piece`, as an exception, or None."""
    return _on_piece(_check, options, piece, run=_fault_found)


def _task(function: Step, *fixed: Any, name: str | None = None) -> Any:
    # Bound beforehand, so that Dask does not search them for collections.
    bound = dask.delayed(partial(function, *fixed), pure=False)
    label = (name or function.__name__).lstrip("_")
    return lambda *arguments: bound(*arguments, dask_key_name=f"gpulsq-{label}-{uuid4().hex}")


def _on_piece(
    step: Step, options: Options, piece: Piece, *others: Any, run: Step | None = None
) -> Delayed:
    task = _task(run or _run, step, options, piece._replace(values=()), name=step.__name__)
    return task(*piece.values, *others)


def _tree(merge: Callable[[Any, Any], Any], nodes: list[Delayed]) -> Delayed:
    while len(nodes) > 1:
        groups = (nodes[start : start + FAN_IN] for start in range(0, len(nodes), FAN_IN))
        task = _task(_merge, merge)
        nodes = [task(*group) for group in groups]
    return nodes[0]


def _merge(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return fold(merge, parts)


def _run(step: Step, options: Options, piece: Piece, *arguments: Any) -> Any:
    values, others = (
        dict(zip(piece.corners, arguments, strict=False)),
        arguments[len(piece.corners) :],
    )
    X, y, weights, sigma = map(values.get, ("X", "y", "weights", "sigma"))
    inputs = inputs_of(X, y, weights, sigma, options.missing, allow_empty=True)
    if LABELS in values:
        options = replace(options, cov=Cluster(values[LABELS]))
    with _positions_in_whole(piece):
        return step(options, inputs, *others)


@contextmanager
def _positions_in_whole(piece: Piece) -> Iterator[None]:
    try:
        yield
    except InvalidValue as error:
        corner = piece.corners[error.argument]
        position = tuple(int(a + b) for a, b in zip(error.position, corner, strict=False))
        placed = InvalidPiece(error.argument, position, error.fault)
        placed.start = piece.start
        raise placed from None


def _fit(options: Options, inputs: Inputs) -> Answer:
    _require_rows(inputs.data.y.shape[1])
    description, state = solve_inputs(options, inputs)
    return description, on_host(state)


def _summarise(options: Options, inputs: Inputs) -> Partial | None:
    summary = summarise(options, inputs)
    return summary and summary.on_host()


def _solve(options: Options, total: Partial | None) -> Answer:
    _require_rows(total is not None)
    assert total is not None
    if isinstance(options.cov, HAC):
        options.cov.require_rows(total.rows)
    return solve(total)


def _require_rows(rows: int) -> None:
    if not rows:
        raise ValueError("The input is empty: none of its chunks has a row.")


def _share(options: Options, inputs: Inputs, answer: Answer) -> Share | None:
    labels = options.cov.labels if isinstance(options.cov, Cluster) else None
    return share_of(options, inputs, labels, answer[1].solution)


def _with_errors(answer: Answer, share: Share) -> Answer:
    with NUMPY.context():
        return answer[0], answer[1]._replace(robust=share.robust())


def _check(options: Options, inputs: Inputs) -> None:
    with inputs.origin.backend.context(inputs.origin.device):
        refuse_invalid(inputs, options.missing)
    if isinstance(options.cov, Cluster):
        grouping_of(options.cov.labels, LABELS, inputs.data.y.shape[1], {}, None)


def _fault_found(*arguments: Any) -> InvalidPiece | None:
    try:
        return _run(*arguments)
    except InvalidPiece as fault:
        return fault
