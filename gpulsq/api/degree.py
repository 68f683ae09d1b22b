"""`select_degree`: every degree from one summary, and the best for each problem."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..covariance.kinds import estimator_for
from ..covariance.second_pass import SecondPass
from ..inputs.convert import rounding_of
from ..inputs.encoding import encoded
from ..inputs.faults import targets_differ
from ..inputs.options import MAX_DEGREE, Options, require_choice, require_integer
from ..inputs.prepare import inputs_of
from ..libraries import Array, any_traced, backend_of
from ..numerics.packed import packed, packed_position, row_start
from ..numerics.trees import design_for_each_target, reshape, take, where_by_design
from ..results import inference
from ..results.fit import Fit
from ..results.state import Description, State, solved_of
from ..solution.records import Solution, Status
from ..solve.chunks import solve_rows
from ..solve.escalate import Outcome
from ..solve.policy import solve_source
from ..solve.summarise import summarise_rows
from ..sources.batch import Batch
from ..sources.summarised import Summarised
from ..summary.gram import restricted
from ..terms.protocol import Terms
from .finish import finish
from .job import Job, start_job, task_of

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
    Options.of(options).refuse_unsupported("select_degree")
    settings = Options.of(options | {"degree": max_degree})
    if settings.penalty is not None and criterion != "loo":
        raise ValueError(f"{criterion.upper()} does not hold under ridge. Pass criterion='loo'.")
    inputs = encoded(settings, inputs_of(X, y, weights, sigma, settings.missing))
    if any_traced((inputs.data.parts, settings.ridge)):
        raise TypeError("select_degree cannot be traced by JAX. Trace fit with a fixed degree.")
    data, (batch, rows, targets) = inputs.data, inputs.data.y.shape
    if not (inputs.encoding.powered if inputs.encoding else data.features):
        raise ValueError("X has no columns of numbers, so there is no degree to choose. Use fit.")
    settings.require_rows(rows)
    task = task_of(settings, inputs).with_noise_floor(data)
    estimator = estimator_for(settings, inputs)
    roundoff = ROUNDOFFS * float(rounding_of((data.y,)).clip(2.0**-53)[0])
    with start_job(settings, inputs, task, batch * targets * max_degree) as job:
        engine = job.engine
        xp = job.engine.backend.xp
        description = job.description(selects_degree=True)
        source = Batch(data, separate=targets_differ(data)).placed(engine)
        best, lowest, method = None, None, 0
        lower_rank, allowed = -1.0, None
        for degree, (terms, (solution, own_method, _)) in enumerate(_each_degree(job, source), 1):
            score, rank = _score(description._replace(terms=terms), solution, criterion, roundoff)
            score, lower_rank = xp.where(rank > lower_rank, score, xp.nan), rank
            if criterion == "loo":
                ratio, unit_leverage = _leave_one_out(SecondPass(engine, terms, source, solution))
                # Rows that even degree 1 fits exactly are left out of every degree's score.
                allowed = unit_leverage if allowed is None else allowed
                score = score + xp.log(xp.where(ratio < 1, 1.0, ratio))
                score = xp.where(unit_leverage > allowed, xp.nan, score)
            score = reshape(xp.where(xp.isnan(score), xp.inf, score), (-1,))
            candidate, method = _padded(task.terms, solution, degree), max(method, own_method)
            if best is None:
                best, lowest = candidate, score
            else:
                best = where_by_design(score < lowest, candidate, best)
                lowest = xp.minimum(score, lowest)
        assert best is not None
        outcome = Outcome(best.solution, np.int8(method))
        state = job.state(outcome, replace(source, separate=targets > 1), estimator)
        return finish(description, state._replace(degree=best.degree))


def _each_degree(job: Job, rows: Batch) -> Iterator[tuple[Terms, Outcome]]:
    engine, full, summary, method = job.engine, job.task.terms, None, 0
    # Kernels read many short problems again sooner than arrays solve their summaries.
    rereads = engine.kernels is not None and rows.count > 1 and rows.longest <= SHORT_ROWS
    if not (rereads or job.options.method == "qr"):
        summary, method, _ = summarise_rows(job.task, engine, rows, job.refuse_invalid)
    for degree in range(1, full.degree + 1):
        task = task_of(replace(job.options, degree=degree), job.inputs)
        task = task._replace(
            sum_length=job.task.sum_length, noise_floor=job.task.noise_floor, needs_factor=True
        )
        if summary is None:
            outcome = solve_rows(task, engine, rows, job.refuse_invalid)
        else:
            own = restricted(summary, np.flatnonzero(full.degrees <= degree))
            source = Summarised.of(own, rows.designs_per_set)
            outcome = solve_source(task, engine, source, job.refuse_invalid)
        yield task.terms, outcome._replace(method=max(method, outcome.method))


def _leave_one_out(second_pass: SecondPass) -> tuple[Array, Array]:
    designs, targets = second_pass.solution
    if not second_pass.terms.is_shifted:  # the summary's shift is for the higher degrees alone
        designs = designs._replace(shift=second_pass.engine.backend.xp.zeros_like(designs.shift))
    return second_pass._replace(solution=Solution(designs, targets)).leave_one_out()


def _score(
    description: Description, solution: Solution, criterion: str, roundoff: float
) -> tuple[Array, Array]:
    """The score, which is NaN if no freedom is left, and the rank. Both are (designs, targets)."""
    terms = description.terms
    solved = solved_of(description, State(solution, None))
    xp, targets = backend_of(solution.status).xp, solved.targets
    weight_sum = xp.exp(solved.designs.log_weight / solved.designs.nobs) * solved.designs.nobs
    noise = roundoff * xp.hypot(targets.total, targets.y_shift * xp.sqrt(weight_sum))
    solved = solved._replace(targets=targets._replace(residual=xp.maximum(targets.residual, noise)))
    if criterion == "loo":
        score = 2 * xp.log(solved.targets.residual)
    else:
        score = inference.information(description, solved, criterion)
    usable = solved.answered & ((inference.dof(terms, solved) > 0) | description.penalised)
    return reshape(
        (xp.where(usable, score, xp.nan), inference.rank(terms, solved)), solution.status.shape
    )


def _padded(full: Terms, solution: Solution, degree: int) -> State:
    """A solution of some `degree` as one on the `full` terms, with a design for every target."""
    designs, targets = solution
    kept = np.flatnonzero(full.degrees <= degree)
    xp, (count, width) = backend_of(targets.status).xp, targets.status.shape

    def spread(values: Array, places: np.ndarray, size: int) -> Array:
        source = np.full(size, len(places))
        source[places] = np.arange(len(places))
        return take(xp.concat([values, xp.zeros_like(values[..., :1])], axis=-1), source, -1)

    triangle = packed(packed_position(full.size)[np.ix_(kept, kept)])
    designs = designs._replace(
        factor=spread(designs.factor, triangle, row_start(full.size)),
        dependent=spread(designs.dependent, kept, full.size),
        unit_error=spread(designs.unit_error, kept, full.size),
    )
    answered = (targets.status < Status.TOO_FEW_ROWS.value)[..., None]
    params, internal = (
        xp.where(answered, spread(a, kept, full.size), xp.nan)
        for a in (targets.params, targets.internal)
    )
    targets = targets._replace(params=params, internal=internal)
    solution = Solution(*design_for_each_target(designs, targets, width))
    return State(solution, None, degree=xp.full((count * width, 1), degree))
