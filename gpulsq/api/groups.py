"""`fit_groups`: a problem for each label of one table."""

from typing import Any

from ..covariance.kinds import estimator_for
from ..inputs.encoding import encoded
from ..inputs.labels import Grouping, grouping_of, null_rule
from ..inputs.options import Options
from ..inputs.prepare import Inputs, inputs_of
from ..libraries import any_traced
from ..results.fit import Fit
from ..solve.census import without_short_groups
from ..solve.chunks import solve_rows
from ..sources.groups import Groups
from .finish import finish
from .job import Job, are_separate, start_job, task_of


def fit_groups(
    X: Any, y: Any, groups: Any, *, weights: Any = None, sigma: Any = None, **options: Any
) -> Fit:
    """One fit for each distinct label; the options are those of `fit`.

    `groups` has a label for each row: one column, or a frame or tuple of several. The result has
    one leading axis over the sorted distinct labels, which are in `Fit.groups`.
    """
    settings = Options.of(options)
    inputs = table_inputs("fit_groups", X, y, weights, sigma, settings)
    _, rows, targets = inputs.data.y.shape
    settings.require_rows(rows)
    task = task_of(settings, inputs, is_batch=False)
    with start_job(settings, inputs, task, rows * targets // (4 * task.terms.size)) as job:
        task, (labels, segments, order, null) = job.task, grouping_for(job, groups)
        estimator = estimator_for(settings, inputs, dropped=null)
        if segments.count == 1:
            task = task._replace(last_digits_rows=task_of(settings, inputs).last_digits_rows)
        source = Groups(inputs.data, are_separate(task, inputs.data), segments, order).placed(
            job.engine
        )
        source, slots = without_short_groups(task, job.engine, source, job.refuse_invalid)
        outcome = solve_rows(task, job.engine, source, job.refuse_invalid)
        description = job.description(batch=(segments.count,), groups=labels)
        state = job.state(outcome, source, estimator)._replace(slots=slots)
        return finish(description, state, outcome.needs_no_warning, task.discounts_zero_terms)


def table_inputs(caller: str, X: Any, y: Any, weights: Any, sigma: Any, options: Options) -> Inputs:
    inputs = inputs_of(X, y, weights, sigma, options.missing)
    if inputs.batch:
        raise ValueError(
            f"{caller} takes one table: X of shape (n,) or (n, M), not {inputs.features.shape}."
        )
    if any_traced((inputs.data.parts, options.ridge)):
        raise TypeError(
            f"{caller} cannot be traced by JAX. Stack the problems into a batch for fit."
        )
    return encoded(options, inputs)


def grouping_for(job: Job, groups: Any) -> Grouping:
    inputs, sort = job.inputs, job.engine.sort
    rows, on_null = inputs.data.y.shape[1], null_rule("groups", job.options.missing)
    return grouping_of(groups, "groups", rows, inputs.row_labels, on_null, job.engine.card, sort)
