"""`Accumulator`: rows that arrive in chunks, in memory that does not grow with them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.numbers import each
from ..core.problems import Problems
from ..core.solution import Task
from ..core.summary import Summary, merge, one_target_each
from ..engine.choice import Choice
from ..engine.solver import METHODS, Solver
from ..inputs.options import Options
from ..inputs.regular import Inputs, inputs_of
from ..libraries import NUMPY, any_traced, backend_of, load
from ..results.fit import Fit
from ..results.state import Description
from .call import description_of, finish, solver_for, state_of, targets_differ, task_of


class _Progress(NamedTuple):
    """All that is kept of the rows so far."""

    description: Description
    task: Task
    summary: Summary
    method: str


class Accumulator:
    """A fit of rows that come in chunks; the options are those of `fit`.

    The result does not depend on how the rows were cut or merged. An accumulator pickles, so it
    can cross processes. A call that raises leaves it as it was.
    """

    def __init__(self, **options: Any) -> None:
        for name in {"weights", "sigma"} & options.keys():
            raise TypeError(f"{name} belong to rows: pass them to update(), with each chunk.")
        self._options = Options(**options)
        self._options.refuse_second_pass("Accumulator", "and a stream cannot go back")
        if self._options.method == "qr":
            raise ValueError(
                "Accumulator keeps sums, not a QR factor. Use method='auto', which is as accurate."
            )
        if self._options.backend is not None:
            load(self._options.backend)
        self._progress: _Progress | None = None

    def update(self, X: Any, y: Any, weights: Any = None, sigma: Any = None) -> "Accumulator":
        """Add a chunk of rows, in place. Frames are matched with the first by column name."""
        options = self._options
        inputs = self._matched(inputs_of(X, y, weights, sigma, options.missing, allow_empty=True))
        if any_traced((inputs.data.parts, options.ridge)):
            raise TypeError("An Accumulator changes in place, so JAX cannot trace it. Use fit.")
        batch, rows, targets = inputs.data.y.shape
        if rows:
            task = task_of(options, inputs)
            with solver_for(options, inputs, task, batch * targets) as solver:
                summary = solver.summarise(Problems(inputs.data, targets_differ(inputs)))
                if summary.sums.gram.shape[0] * task.model.size**2 <= solver.backend.block_values:
                    summary = each(NUMPY.put, summary)  # too small to keep a device busy
            description = description_of(
                options, inputs, task, solver.choice.name, solver.choice.engine
            )
            self._add(_Progress(description, task, summary, solver.method))
        return self

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Add the rows of `other`, in place; `other` is left as it was."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"merge takes another Accumulator, not {type(other).__name__}.")
        for name in ("degree", "interactions", "intercept", "ridge", "missing", "min_rows"):
            ours, theirs = getattr(self._options, name), getattr(other._options, name)
            if ours != theirs:
                raise ValueError(f"Cannot merge accumulators with {name}={ours!r} and {theirs!r}.")
        if other._progress is not None:
            self._add(other._progress)
        return self

    def result(self) -> Fit:
        """The fit of all the rows so far. More can be added afterwards."""
        if self._progress is None:
            raise ValueError("The accumulator is empty: call update() with some rows first.")
        description, task, summary, method = self._progress
        backend = backend_of(summary.basis.shift)
        choice = Choice(description.backend, backend, backend.device_of(summary.basis.shift), None)
        with choice.context():
            solver = Solver(task, choice, refuse=lambda: None)
            solver.used(method)
            return finish(description, state_of(solver, solver.solve_summary(summary)))

    def __getstate__(self) -> dict[str, Any]:
        progress = self._progress
        if progress is not None:
            progress = progress._replace(summary=each(NUMPY.put, progress.summary))
        return {"_options": self._options, "_progress": progress}

    def __repr__(self) -> str:
        if self._progress is None:
            return "<Accumulator: empty>"
        rows = NUMPY.put(self._progress.summary.sums.tally)[:, 0].max()
        return f"<Accumulator: {int(rows):,} rows, {self._progress.task.model.features} features>"

    def _matched(self, inputs: Inputs) -> Inputs:
        if self._progress is None or not inputs.data.y.shape[1]:
            return inputs
        earlier = self._progress.description
        features = inputs.features.named(
            earlier.feature_names, earlier.model.features, "the earlier chunks"
        )
        return inputs._replace(features=features, data=inputs.data._replace(x=features.parts))

    def _add(self, new: _Progress) -> None:
        old = self._progress
        if old is None:
            self._progress = new
            return
        description = _joined(old.description, new.description)
        model, backend = description.model, backend_of(old.summary.basis.shift)
        with backend.context(backend.device_of(old.summary.basis.shift)):
            summaries = [old.summary, each(backend.put, new.summary)]
            if len({summary.basis.level.shape for summary in summaries}) > 1:
                summaries = [one_target_each(summary) for summary in summaries]
            summary = merge(model, *summaries)
        task = replace(old.task, rounding=np.maximum(old.task.rounding, new.task.rounding))
        self._progress = _Progress(
            description, task, summary, max(old.method, new.method, key=METHODS.index)
        )


def _joined(old: Description, new: Description) -> Description:
    def require_same(what: str, before: Any, now: Any) -> None:
        if before != now:
            raise ValueError(f"The new rows have {what} {now}, but the earlier ones {before}.")

    require_same("a number of features of", old.model.features, new.model.features)
    require_same("a batch of shape", old.batch, new.batch)
    require_same("targets of shape", old.targets, new.targets)
    require_same("sigma given:", old.weighting == "sigma", new.weighting == "sigma")
    if old.feature_names and new.feature_names:
        require_same("the columns", old.feature_names, new.feature_names)
    if old.targets and old.target_names and new.target_names:
        require_same("the targets", old.target_names, new.target_names)
    return replace(
        old,
        feature_names=old.feature_names or new.feature_names,
        single_precision=old.single_precision and new.single_precision,
        weighting=old.weighting or new.weighting,
        engine="kernel" if "kernel" in (old.engine, new.engine) else "array",
    )
