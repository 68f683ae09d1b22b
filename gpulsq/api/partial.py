"""A fit of some of the rows, in the three steps that streams and Dask share."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..inputs.axes import require_same_axes
from ..inputs.convert import side_by_side
from ..inputs.data import Data
from ..inputs.faults import targets_differ
from ..inputs.noise_floor import (
    NoiseFloor,
    merged_sample,
    sample_of_rows,
)
from ..inputs.options import Options
from ..inputs.prepare import Inputs
from ..kernels.engine import Engine
from ..libraries import NUMPY, backend_of, download
from ..numerics.double_double import rounded
from ..numerics.trees import on_host, put_all
from ..results.state import Description, State
from ..solution.task import Task
from ..solve.policy import solve_source
from ..solve.summarise import summarise_rows
from ..sources.batch import Batch
from ..sources.summarised import Summarised
from ..summary.gram import Summary
from ..summary.merge import merge, one_target_each
from .job import start_job, task_of


class Partial(NamedTuple):
    """All that is kept of some rows."""

    description: Description
    task: Task
    summary: Summary
    method: Any  # an index into METHODS
    rows: int
    sample: np.ndarray | None = None  # of the rows of X, for the noise floor; a stream keeps none

    def on_host(self) -> "Partial":
        return self._replace(summary=on_host(self.summary))


def summarise_chunk(options: Options, inputs: Inputs) -> Partial | None:
    """None stands for no rows."""
    batch, rows, targets = inputs.data.y.shape
    if not rows:
        return None
    task = task_of(options, inputs)
    with start_job(options, inputs, task, batch * targets) as job:
        source = Batch(inputs.data, separate=targets_differ(inputs.data))
        summary, method, _ = summarise_rows(job.task, job.engine, source, job.refuse_invalid)
        if source.count * task.terms.size**2 <= job.engine.backend.block_values:
            summary = on_host(summary)  # too small to keep a device busy
    return Partial(job.description(), task, summary, method, rows)


def merge_partials(old: Partial | None, new: Partial | None) -> Partial | None:
    if old is None or new is None:
        return old or new
    description = joined_description(old.description, new.description)
    backend = backend_of(old.summary.scaling.shift)
    with backend.context(backend.device_of(old.summary.scaling.shift)):
        summaries = [old.summary, put_all(backend, new.summary)]
        if len({summary.scaling.y_shift.shape for summary in summaries}) > 1:
            summaries = [one_target_each(summary) for summary in summaries]
        summary = merge(description.terms, *summaries)
    task = old.task._replace(rounding=np.maximum(old.task.rounding, new.task.rounding))
    method = max(old.method, new.method)
    samples = [part.sample for part in (old, new) if part.sample is not None]
    sample = merged_sample(samples) if samples else None
    return Partial(description, task, summary, method, old.rows + new.rows, sample)


def with_sample(partial: Partial, data: Data) -> Partial:
    """For a chunk of Dask's, which judges the rank as a fit in memory does."""
    if not partial.task.takes_noise_floor:
        return partial
    if data.y.shape[0] > 1 and not data.is_weighted:  # a large sample, unlikely to be needed
        return partial
    parts = download([part[:, sample_of_rows(part), :] for part in data.x])
    return partial._replace(sample=np.array(rounded(side_by_side(parts, NUMPY))))


def solve_partial(partial: Partial) -> tuple[Description, State]:
    task, shift = partial.task, partial.summary.scaling.shift
    source = Summarised.of(partial.summary, shift.shape[0] // math.prod(partial.description.batch))
    if partial.sample is not None:
        task = task._replace(noise_floor=NoiseFloor((partial.sample,), partial.rows))
    engine = Engine(
        partial.description.backend, backend_of(shift), interprets=backend_of(shift) is NUMPY
    )
    with engine.backend.context(engine.backend.device_of(shift)):
        # Each chunk was valid, so what is not finite now has overflowed.
        solution, method, _ = solve_source(task, engine, source, lambda: None)
    return partial.description, State(solution, max(method, partial.method))


def joined_description(old: Description, new: Description) -> Description:
    """The description of two sets of rows, which must belong to the same problems."""

    def require_same(what: str, before: Any, now: Any) -> None:
        if before != now:
            raise ValueError(f"The new rows have {what} {now}, but the earlier ones {before}.")

    require_same("a number of features of", old.terms.features, new.terms.features)
    require_same("a batch of shape", old.batch, new.batch)
    require_same("targets of shape", old.targets, new.targets)
    require_same("sigma given:", old.weighting == "sigma", new.weighting == "sigma")
    if old.feature_names and new.feature_names:
        require_same("the columns", old.feature_names, new.feature_names)
    if old.targets and old.target_names and new.target_names:
        require_same("the targets", old.target_names, new.target_names)
    require_same_axes({"the earlier rows": dict(old.axes), "the new ones": dict(new.axes)})
    return old._replace(
        kinds=old.kinds.joined(new.kinds, old.feature_names, "what came before"),
        axes=tuple((dict(new.axes) | dict(old.axes)).items()),
        feature_names=old.feature_names or new.feature_names,
        single_precision=old.single_precision and new.single_precision,
        weighting=old.weighting or new.weighting,
        engine="kernel" if "kernel" in (old.engine, new.engine) else "array",
    )
