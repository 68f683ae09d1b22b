"""`select_degree`: every degree from one summary, and the best for each problem."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.data import rounding_of
from ..core.model import MAX_DEGREE, Model
from ..core.numbers import each, reshape, take
from ..core.problems import Problems
from ..core.solution import Solution, Status
from ..core.summary import restricted
from ..engine import second_pass
from ..engine.solver import Solver
from ..inputs.options import Options, require_choice, require_integer
from ..inputs.regular import inputs_of
from ..libraries import Array, any_traced, backend_of
from ..results import inference
from ..results.fit import Fit
from ..results.state import Description, State, solved_of
from .call import (
    description_of,
    estimator_of,
    finish,
    solver_for,
    state_of,
    targets_differ,
    task_of,
)

# Residuals below this share of the target are the rounding of its dtype, and prefer no degree.
ROUNDOFFS = 4
SHORT_ROWS = 512


def select_degree(
    X: Any,
    y: Any,
    max_degree: int,
    *,
    criterion: str = "bic",
    weights: Any = None,
    sigma: Any = None,
    **options: Any,
) -> Fit:
    """The polynomial of the best degree, from 1 to `max_degree`, for each problem.

    `criterion` is `"bic"`, `"aic"`, or `"loo"` for the leave-one-out error, which costs one more
    pass for each degree. The other options are those of `fit`. `coef` is padded with zeros.
    """
    require_integer("max_degree", max_degree, least=1, most=MAX_DEGREE)
    require_choice("criterion", criterion, ("aic", "bic", "loo"))
    if "degree" in options:
        raise TypeError("select_degree chooses the degree; give only max_degree.")
    settings = Options.of(options | {"degree": max_degree})
    if settings.penalty is not None and criterion != "loo":
        raise ValueError(f"{criterion.upper()} does not hold under ridge. Pass criterion='loo'.")
    inputs = inputs_of(X, y, weights, sigma, settings.missing)
    if any_traced((inputs.data.parts, settings.ridge)):
        raise TypeError("select_degree cannot be traced by JAX. Trace fit with a fixed degree.")
    task, estimator = task_of(settings, inputs), estimator_of(settings, inputs)
    batch, rows, targets = inputs.data.y.shape
    roundoff = ROUNDOFFS * float(rounding_of((inputs.data.y,)).clip(2.0**-53)[0])
    with solver_for(settings, inputs, task, batch * targets * max_degree) as solver:
        backend, xp, full = solver.backend, solver.backend.xp, task.model
        description = description_of(
            settings, inputs, task, solver.choice.name, solver.choice.engine
        )
        problems = solver.ready(Problems(inputs.data, targets_differ(inputs)))
        # Kernels read many short problems again sooner than arrays solve their summaries.
        again = solver.kernels is not None and problems.count > 1 and rows <= SHORT_ROWS
        summary = None if again or settings.method == "qr" else solver.summarise(problems)
        best, lowest = None, None
        for degree in range(1, max_degree + 1):
            own = task_of(replace(settings, degree=degree), inputs)
            terms = np.flatnonzero(full.degrees <= degree)
            nested = Solver(own, solver.choice, solver.refuse)
            if summary is None:
                solution = nested.solve(problems)
            else:
                solution = nested.solve_summary(restricted(summary, terms))
            solver.used(nested.method)
            score = _score(replace(description, model=own.model), solution, criterion, roundoff)
            if criterion == "loo":
                ratio = second_pass.leave_one_out(backend, own.model, problems, solution)
                score = score + xp.log(xp.where(ratio < 1, 1.0, ratio))
            score = reshape(xp.where(xp.isnan(score), xp.inf, score), (-1,))
            candidate = _padded(full, terms, solution, degree)
            if best is None:
                best, lowest = candidate, score
            else:
                better = score < lowest
                best, lowest = each(_chooser(better), candidate, best), xp.minimum(score, lowest)
        assert best is not None
        robust = None
        if estimator is not None:
            separate = Problems(problems.data, targets > 1)
            robust = second_pass.robust(backend, full, separate, best.solution, estimator)
        return finish(
            description, state_of(solver, best.solution, robust=robust, degree=best.degree)
        )


def _score(description: Description, solution: Solution, criterion: str, roundoff: float) -> Array:
    """(designs, targets); NaN for a degree that leaves no freedom or is not determined."""
    model, solved = description.model, solved_of(description, State(solution, None))
    xp, targets = backend_of(solution.targets.status).xp, solved.targets
    mass = xp.exp(solved.designs.log_weight / solved.designs.nobs) * solved.designs.nobs
    noise = roundoff * xp.hypot(targets.total, targets.level * xp.sqrt(mass))
    solved = solved._replace(targets=targets._replace(residual=xp.maximum(targets.residual, noise)))
    if criterion == "loo":
        score = 2 * xp.log(solved.targets.residual)
    elif description.weighting == "sigma":  # the variance is known, so the fit term is chi-squared
        penalty = 2.0 if criterion == "aic" else xp.log(solved.designs.nobs)
        score = solved.targets.residual**2 + inference.rank(model, solved) * penalty
    else:
        score = inference.information(model, solved, criterion)
    usable = (targets.status == 0) & ((inference.dof(model, solved) > 0) | description.penalised)
    return reshape(xp.where(usable, score, xp.nan), solution.targets.status.shape)


def _padded(full: Model, terms: np.ndarray, solution: Solution, degree: int) -> State:
    """A solution on `terms` as one of the `full` model, with a design for every target."""
    designs, targets = solution
    xp, (count, width) = backend_of(targets.status).xp, targets.status.shape

    def spread(values: Array, places: np.ndarray, size: int) -> Array:
        source = np.full(size, len(places))
        source[places] = np.arange(len(places))
        return take(xp.concat([values, xp.zeros_like(values[..., :1])], axis=-1), source, -1)

    triangle = full.packed_position[np.ix_(terms, terms)][np.tril_indices(len(terms))]
    designs = designs._replace(
        factor=spread(designs.factor, triangle, len(full.lower_triangle)),
        dependent=spread(designs.dependent, terms, full.size),
        unit_error=spread(designs.unit_error, terms, full.size),
    )
    answered = (targets.status < Status.TOO_FEW_ROWS.value)[..., None]
    params, internal = (
        xp.where(answered, spread(a, terms, full.size), xp.nan) for a in targets[:2]
    )
    targets = targets._replace(params=params, internal=internal)
    targets = each(lambda part: xp.reshape(part, (count * width, 1, *part.shape[2:])), targets)
    solution = Solution(take(designs, np.repeat(np.arange(count), width)), targets)
    return State(solution, None, degree=xp.full((count * width, 1), degree))


def _chooser(better: Array) -> Any:
    xp = backend_of(better).xp
    return lambda new, old: xp.where(xp.reshape(better, (-1, *[1] * (new.ndim - 1))), new, old)
