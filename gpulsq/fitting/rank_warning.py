"""The one warning that a call may give."""

import os
import sys
import warnings

import numpy as np

from ..core.model import Model
from ..core.numbers import take
from ..core.solution import Solution, Status, unpack_factor
from ..libraries import backend_of, to_host
from ..results.fit import Fit


class RankWarning(UserWarning):
    """The data does not determine every parameter."""


def warn_if_deficient(model: Model, solution: Solution, fit: Fit) -> None:
    status = solution.targets.status
    backend = backend_of(status)
    with backend.context_for(solution, solution.targets.params):
        if backend.xp.count_nonzero(status == Status.RANK_DEFICIENT.value):
            warnings.warn(_rank_message(model, solution, fit), RankWarning, _caller_depth())


def _rank_message(model: Model, solution: Solution, fit: Fit) -> str:
    deficient = to_host(solution.targets.status) == Status.RANK_DEFICIENT
    names = ("intercept",) * model.first + fit.names
    terms = np.flatnonzero(to_host(solution.designs.dependent).any(axis=0))
    example = take(solution.designs, np.flatnonzero(deficient.any(axis=1))[:1])
    combinations = unpack_factor(model, to_host(example.factor))[0] != 0
    causes, constant = [], False
    for term in terms[:5]:
        others = [names[other] for other in np.flatnonzero(combinations[term, 1:term]) + 1]
        if not to_host(example.dependent)[0, term]:
            causes.append(f"{names[term]!r} depends on earlier columns")
        elif others:
            causes.append(f"{names[term]!r} depends on {_listed(others)}")
        else:
            causes.append(f"{names[term]!r} is {'constant' if model.intercept else 'zero'}")
            constant = model.intercept
    more = f"; and {len(terms) - 5} more" * (len(terms) > 5)
    subject = (
        "The problem is"
        if deficient.size == 1
        else f"{deficient.sum():,} of {deficient.size:,} problems are"
    )
    fix = "Drop the dependent columns, or pass ridge=."
    if (rows := int(to_host(example.nobs)[0])) < len(fit.names):
        causes, more = (
            [f"{rows} rows cannot determine {len(fit.names)} parameters", *causes[:1]],
            "",
        )
        fix = "Use more rows or fewer terms, or pass ridge=."
        if fit.shape == (model.features,):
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
    package, frame, depth = os.path.dirname(os.path.dirname(__file__)), sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package + os.sep):
        frame, depth = frame.f_back, depth + 1
    return depth
