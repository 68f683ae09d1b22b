"""A fit of some of the rows, in the three steps that streams and Dask share."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..inputs.axes import require_same_axes
from ..inputs.convert import side_by_side
from ..inputs.data import Data
from ..inputs.encoding import encoded, levels_in
from ..inputs.faults import targets_differ
from ..inputs.noise_floor import (
    NoiseFloor,
    PhaseNoise,
    merged_sample,
    sample_of_rows,
)
from ..inputs.options import Options
from ..inputs.prepare import Inputs
from ..kernels.engine import Engine
from ..libraries import NUMPY, backend_of, download
from ..numerics.double_double import rounded
from ..numerics.trees import on_host, put_all, take
from ..results.state import Description, State
from ..solution.task import Task
from ..solve.policy import solve_source
from ..solve.summarise import summarise_rows
from ..sources.batch import Batch
from ..sources.summarised import Summarised
from ..summary.gram import Summary, restricted
from ..summary.merge import merge, one_target_each
from ..terms.kinds import terms_for
from .job import constraints_of, start_job, task_of


class Partial(NamedTuple):
    """All that is kept of some rows."""

    description: Description
    task: Task
    summary: Summary
    method: Any  # an index into METHODS
    rows: int
    sample: np.ndarray | None = None  # of the rows of X, for the noise floor; a stream keeps none
    levels: tuple[np.ndarray, ...] = ()  # for each categorical column, which of them occur

    def on_host(self) -> "Partial":
        return self._replace(summary=on_host(self.summary))


def summarise_chunk(options: Options, inputs: Inputs, keeps_sample: bool = False) -> Partial | None:
    """None stands for no rows. With a sample, the rank is judged as a fit in memory does."""
    batch, rows, targets = inputs.data.y.shape
    if not rows:
        return None
    levels, inputs = tuple(levels_in(inputs)), encoded(options, inputs, is_whole=False)
    task = task_of(options, inputs)
    with start_job(options, inputs, task, batch * targets) as job:
        source = Batch(inputs.data, separate=targets_differ(inputs.data))
        summary, method, _ = summarise_rows(job.task, job.engine, source, job.refuse_invalid)
        if source.count * task.terms.size**2 <= job.engine.backend.block_values:
            summary = on_host(summary)  # too small to keep a device busy
    sample = _sample_of(task, inputs.data) if keeps_sample else None
    return Partial(job.description(), task, summary, method, rows, sample, levels)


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
    if isinstance(ours := task.noise_floor, PhaseNoise) and isinstance(
        theirs := new.task.noise_floor, PhaseNoise
    ):
        task = task._replace(noise_floor=PhaseNoise(np.maximum(ours.by_set, theirs.by_set)))
    method = max(old.method, new.method)
    samples = [part.sample for part in (old, new) if part.sample is not None]
    sample = merged_sample(samples) if samples else None
    levels = tuple(map(np.logical_or, old.levels, new.levels))
    return Partial(description, task, summary, method, old.rows + new.rows, sample, levels)


def _sample_of(task: Task, data: Data) -> np.ndarray | None:
    if not task.takes_noise_floor or task.has_phase_noise:
        return None
    if data.y.shape[0] > 1 and not data.is_weighted:  # a large sample, unlikely to be needed
        return None
    parts = download([part[:, sample_of_rows(part), :] for part in data.x])
    return np.array(rounded(side_by_side(parts, NUMPY)))


def _with_levels_that_occur(options: Options, partial: Partial) -> Partial:
    """As for a fit of all the rows at once, a level that none of them has gets no term."""
    description, task, summary = partial[:3]
    assert description.encoding is not None
    encoding = description.encoding.with_levels(partial.levels)
    is_kept = np.ones(task.terms.features, bool)
    for category, occurs in zip(description.encoding.categories, partial.levels, strict=True):
        has_term = occurs & (np.cumsum(occurs) > category.first)
        is_kept[category.features] = has_term[category.first :]
    features = np.flatnonzero(is_kept)
    terms = terms_for(options, len(features), encoding)
    kept = np.setdiff1d(np.arange(task.terms.size), task.terms.linear[~is_kept])
    phase_noise = task.noise_floor.by_set if isinstance(task.noise_floor, PhaseNoise) else None
    task = task._replace(
        terms=terms,
        rounding=task.rounding[features],
        min_rows=task.min_rows - task.discounts_zero_terms * (task.terms.size - terms.size),
        constraints=task.constraints
        and constraints_of(options, terms, description.feature_names, encoding),
        noise_floor=None if phase_noise is None else PhaseNoise(phase_noise[:, features]),
    )
    kinds = description.kinds._replace(features=encoding.kinds)
    return partial._replace(
        description=description._replace(
            terms=terms, encoding=encoding, kinds=kinds, constraints=task.constraints
        ),
        task=task,
        summary=restricted(summary, kept)._replace(scaling=summary.scaling.of_features(features)),
        sample=take(partial.sample, features, 2),
    )


def solve_partial(options: Options, partial: Partial) -> tuple[Description, State]:
    if not all(occurs.all() for occurs in partial.levels):
        partial = _with_levels_that_occur(options, partial)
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

    require_same("a number of features of", len(old.columns), len(new.columns))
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
