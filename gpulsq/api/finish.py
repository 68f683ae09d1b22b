"""The last step of every call: the `Fit`, and the one warning that it may give."""

import math
import os
import sys
import warnings

import numpy as np

from ..libraries import NUMPY, backend_of, download, to_host
from ..numerics.indexing import any_design
from ..numerics.packed import row_start
from ..numerics.trees import on_host, take
from ..results.fit import Fit
from ..results.state import Description, State
from ..solution.absent import with_absent_levels
from ..solution.records import Solution, Status


class RankWarning(UserWarning):
    """The data does not determine every parameter."""


def finish(
    description: Description, state: State, needs_no_warning: bool = False, needs_rows: bool = False
) -> Fit:
    """`needs_no_warning` spares a device the wait for a look at the status. `needs_rows` is for
    groups and windows that have the default `min_rows`."""
    if backend_of(state.solution.status) is not NUMPY and description.origin.library == "numpy":
        state = on_host(state)
    if not needs_no_warning:
        state = without_absent_levels(description, state, needs_rows)
    fit, solution = Fit(description, state), state.solution
    if needs_no_warning:
        return fit
    backend = backend_of(solution.status)
    with backend.context_for(solution, solution.targets.params):
        xp, status = backend.xp, solution.status
        is_deficient, all_lack_rows = download(
            [
                xp.any(status == Status.RANK_DEFICIENT.value),
                xp.all(status == Status.TOO_FEW_ROWS.value),
            ]
        )
        if is_deficient:
            warnings.warn(_rank_message(fit, solution), RankWarning, _caller_depth())
        elif all_lack_rows:
            warnings.warn(_too_few_message(fit, solution), RankWarning, _caller_depth())
    return fit


def without_absent_levels(
    description: Description, state: State, needs_rows: bool = False
) -> State:
    if not description.terms.categories or not description.has_errors:
        return state
    solution = state.solution
    with backend_of(solution.status).context_for(solution, solution.targets.params):
        solution, absent = with_absent_levels(description.terms, solution, needs_rows)
    return state._replace(solution=solution, absent=absent)


def _too_few_message(fit: Fit, solution: Solution) -> str:
    most = int(to_host(solution.designs.nobs).max())
    return (
        f"No problem has enough usable rows, so every result is NaN: there are at most {most:,} "
        f"for {len(fit.names):,} parameters. Use more rows or fewer terms, or lower min_rows."
    )


def _rank_message(fit: Fit, solution: Solution) -> str:
    terms = fit.description.terms
    deficient = to_host(solution.status) == Status.RANK_DEFICIENT
    names = ("intercept",) * terms.first + fit.names
    is_dependent = to_host(solution.designs.dependent)
    if terms.categories:  # then other designs have dependent terms too, for the levels they lack
        is_dependent = is_dependent[deficient.any(axis=1)]
    dependent = np.flatnonzero(any_design(is_dependent))
    example = take(solution.designs, np.array([deficient.argmax() // deficient.shape[1]]))
    factor, causes, constant = to_host(example.factor)[0], [], False
    for term in dependent[: 5 * factor.any()]:
        others = [names[other] for other in np.flatnonzero(factor[row_start(term) :][1:term]) + 1]
        if not to_host(example.dependent)[0, term]:
            causes.append(f"{names[term]!r} depends on earlier columns")
        elif others:
            causes.append(f"{names[term]!r} depends on {_listed(others)}")
        else:
            causes.append(f"{names[term]!r} is {'constant' if terms.intercept else 'zero'}")
            constant = terms.intercept
    more = f"; and {len(dependent) - 5} more" * (len(dependent) > 5)
    subject = (
        "The problem is"
        if (count := math.prod(fit.shape)) == 1
        else f"{np.count_nonzero(deficient):,} of {count:,} problems are"
    )
    if fit.description.constraints is not None:
        return (
            f"{subject} rank deficient within the bounds, so one of many minima is returned. "
            "Drop empty or dependent columns, or pass ridge=."
        )
    if fit.description.loss is not None:
        more += ", among the rows that the loss keeps"
    fix = "Drop the dependent columns, or pass ridge=."
    if (rows := int(to_host(example.nobs)[0])) < len(fit.names):
        causes = [f"{rows} rows cannot determine {len(fit.names)} parameters", *causes[:1]]
        more = ""
        fix = "Use more rows or fewer terms, or pass ridge=."
        if fit.shape == (len(fit.description.columns),):
            fix += " For one fit along each row of X and y, pass X[..., None]."
    elif constant:
        fix = "If X has a constant column of its own, pass intercept=False; else drop the column."
    return (
        f"{subject} rank deficient: {'; '.join(causes)}{more}. The solution of least norm is "
        f"returned, with NaN errors for the parameters that the data does not determine. {fix}"
    )


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)


def _caller_depth() -> int:
    package = os.path.dirname(os.path.dirname(__file__))
    frame = sys._getframe(1)
    depth = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package + os.sep):
        frame, depth = frame.f_back, depth + 1
    return depth
