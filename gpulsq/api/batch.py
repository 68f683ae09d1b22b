"""The work of `fit` on arrays in memory, which Dask also does for each whole problem."""

from contextlib import suppress

from ..covariance.kinds import estimator_for
from ..covariance.protocol import Estimator
from ..inputs.data import Data
from ..inputs.encoding import encoded
from ..inputs.faults import has_gaps, targets_differ
from ..inputs.noise_floor import NoiseFloor
from ..inputs.options import Options
from ..inputs.prepare import Inputs
from ..libraries import download
from ..results.state import Description, State
from ..solve.chunks import solve_rows
from ..sources.batch import Batch
from .job import Job, are_separate, start_job, task_of

PREVIEW_TARGETS = 1 << 14


class _NotFinite(Exception):
    """A fit that took the data to be complete has met a gap, or an invalid value."""


def solve_batch(
    options: Options, inputs: Inputs, is_whole: bool = True
) -> tuple[Description, State, bool]:
    """Solve all the problems. The last result is whether they surely need no warning.

    The rows of a stream are not `is_whole`, and so have no noise floor.
    """
    inputs = encoded(options, inputs)
    data, (batch, rows, targets) = inputs.data, inputs.data.y.shape
    options.require_rows(rows)
    task = task_of(options, inputs)
    task = task.with_noise_floor(data) if is_whole else task
    estimator = estimator_for(options, inputs)
    with start_job(options, inputs, task, batch * targets) as job:
        shows_gaps = False
        if targets > 1 and data.drop and not (data.is_masked or options.loss):
            shows_gaps = _preview_has_gaps(data, task.noise_floor)
            if not (shows_gaps or options.progress) and (found := _if_complete(job, estimator)):
                return job.description(), *found
        source = Batch(data, separate=shows_gaps or are_separate(task, data))
        source = source if estimator is None else source.placed(job.engine)  # once for both passes
        outcome = solve_rows(job.task, job.engine, source, job.refuse_invalid)
        return job.description(), job.state(outcome, source, estimator), outcome.needs_no_warning


def _preview_has_gaps(data: Data, noise_floor: NoiseFloor | None) -> bool:
    """Whether a few rows of the targets have a gap. The sample for the noise floor comes to the
    host with them, so that a device is waited for only once."""
    batch, rows, targets = data.y.shape
    y = data.y[:: batch // 2 + 1, :: rows // 2 + 1, :: targets // PREVIEW_TARGETS + 1]
    y, *sample = download([y, *(noise_floor.sample if noise_floor else [])])
    if noise_floor:
        noise_floor.sample = sample
    return has_gaps(y)


def _if_complete(job: Job, estimator: Estimator | None) -> tuple[State, bool] | None:
    """Finding out that there are no gaps would cost a third of the fit, so try without."""

    def give_up() -> None:
        raise _NotFinite

    data = job.inputs.data._replace(drop=False)
    keeps_floor = data.is_weighted or job.task.has_phase_noise
    task = job.task if keeps_floor else job.task._replace(noise_floor=None)
    source = Batch(data, separate=targets_differ(data)).placed(job.engine)
    with suppress(_NotFinite):
        outcome = solve_rows(task, job.engine, source, give_up)
        return job.state(outcome, source, estimator), outcome.needs_no_warning
    return None
