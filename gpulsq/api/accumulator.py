"""`Accumulator`: rows that arrive in chunks, in memory that does not grow with them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..inputs.axes import problem_axes
from ..inputs.convert import Deferred, native
from ..inputs.data import Data
from ..inputs.encoding import encoded
from ..inputs.faults import all_valid, refuse_invalid
from ..inputs.features import features_of
from ..inputs.options import STREAM, Options
from ..inputs.prepare import Inputs, inputs_of
from ..inputs.shapes import split_x
from ..libraries import any_traced, load
from ..numerics.trees import concat
from ..results.fit import Fit
from ..results.state import Description
from .batch import solve_batch
from .finish import finish
from .job import start_job, task_of
from .partial import Partial, joined_description, merge_partials, solve_partial, summarise_chunk
from .running import RunningSums

# A summary and a merge cost milliseconds whatever the size, and more with many problems. So small
# chunks wait until there are enough values and rows, and so do those of very few rows.
HELD_VALUES, HELD_ROWS, HELD_CHUNKS = 1 << 20, 256, 512
MOST_HELD_VALUES, FEW_ROWS = 1 << 23, 32
FEW_DESIGNS = 16  # for so many, running sums take even a small chunk sooner than it is copied
HOW_IT_RUNS = {"method", "backend", "engine", "progress"}  # options that leave the model as it is


class Accumulator:
    """A fit of rows that come in chunks; the options are those of `fit`.

    The result does not depend on how the rows were cut or merged. An accumulator pickles, so it
    can cross processes. A call that raises leaves it as it was.
    """

    def __init__(self, **options: Any) -> None:
        for name in {"weights", "sigma"} & options.keys():
            raise TypeError(f"{name} belong to rows: pass them to update(), with each chunk.")
        self._options = Options.of(options)
        self._options.refuse_unsupported(STREAM)
        if self._options.method == "qr":
            raise ValueError(
                "Accumulator keeps sums, not a QR factor. Use method='auto', which is as accurate."
            )
        if self._options.backend is not None:
            load(self._options.backend)
        self._description: Description | None = None  # of all the rows so far
        self._summed: Partial | None = None
        self._held: _Held | None = None
        self._running: RunningSums | None = None  # of chunks like those held

    def update(self, X: Any, y: Any, weights: Any = None, sigma: Any = None) -> "Accumulator":
        """Add a chunk of rows, in place. Frames are matched with the first by column name."""
        options = self._options
        inputs = inputs_of(self._matched(X), y, weights, sigma, options.missing, allow_empty=True)
        if any_traced((inputs.data.parts, options.ridge)):
            raise TypeError("An Accumulator changes in place, so JAX cannot trace it. Use fit.")
        if not inputs.data.y.shape[1]:
            return self
        if self._held is not None and self._held.takes(inputs):
            self._take(self._held, inputs)
            return self
        # Only once a chunk has been found to fit can others like it be taken on trust.
        example = encoded(options, inputs, is_whole=False)
        with start_job(
            replace(options, progress=False), example, task_of(options, example), 1
        ) as job:
            description = _joined(self._description, job.description())
        changed = Accumulator()  # this one stays as it is if the chunk is refused
        changed._options, changed._description = options, description
        changed._summed, changed._held = self._total(), _Held(inputs)
        changed._take(changed._held, inputs)
        self.__dict__.update(changed.__dict__)
        return self

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Add the rows of `other`, in place; `other` is left as it was."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"merge takes another Accumulator, not {type(other).__name__}.")
        for name in sorted(Options.__annotations__.keys() - HOW_IT_RUNS):
            ours, theirs = getattr(self._options, name), getattr(other._options, name)
            if ours != theirs:
                raise ValueError(f"Cannot merge accumulators with {name}={ours!r} and {theirs!r}.")
        if other._description is not None:
            description = _joined(self._description, other._description)
            self._summed = merge_partials(self._summed, other._total())
            self._description = description
        return self

    def result(self) -> Fit:
        """The fit of all the rows so far. More can be added afterwards."""
        if self._description is None:
            raise ValueError("The accumulator is empty: call update() with some rows first.")
        if self._summed is None and self._running is None and self._held is not None:
            return finish(*solve_batch(self._options, self._held.together(), is_whole=False))
        self._settle()
        total = self._total()
        assert total is not None
        return finish(*solve_partial(self._options, total))

    def __getstate__(self) -> dict[str, Any]:
        total = self._total()
        return self.__dict__ | {
            "_summed": total and total.on_host(),
            "_held": None,
            "_running": None,
        }

    def __repr__(self) -> str:
        if (total := self._total()) is None:
            return "<Accumulator: empty>"
        return f"<Accumulator: {total.rows:,} rows, {len(total.description.columns)} features>"

    def _matched(self, X: Any) -> Any:
        if X is None:
            return X
        features = features_of(X)
        if not split_x(features.shape)[1]:  # an empty chunk may have any columns
            return features.matched(None, (), "")
        if (earlier := self._description) is None:
            return features
        return features.matched(earlier.feature_names, earlier.kinds.features, "the stream")

    def _take(self, held: "_Held", inputs: Inputs) -> None:
        data, running = inputs.data, self._running
        if self._options.progress or not _is_small(data):
            self._add(inputs)
        elif not (running and running.designs <= FEW_DESIGNS and running.add(inputs)):
            data = _with_parts(data, [np.array(native(part)) for part in data.parts])
            if not all_valid(data):
                refuse_invalid(inputs._replace(data=data), self._options.missing)
            if held.is_full:
                self._settle()
            held.add(data)

    def _add(self, inputs: Inputs) -> None:
        """Rows like those held: to the running sums or, failing that, as a summary of their own."""
        earlier_rows = self._summed.rows if self._summed else 0
        running = self._running or RunningSums.of(self._options, inputs, earlier_rows)
        if running is None or not running.add(inputs):
            new = summarise_chunk(self._options, inputs)
            earlier = merge_partials(self._summed, running.partial() if running else None)
            self._summed, running = merge_partials(earlier, new), None
        self._running = running

    def _total(self) -> Partial | None:
        total = merge_partials(self._summed, self._running.partial() if self._running else None)
        if self._held is None or not self._held.chunks:
            return total
        return merge_partials(total, summarise_chunk(self._options, self._held.together()))

    def _settle(self) -> None:
        if self._held is not None and self._held.chunks:
            self._add(self._held.together())
            self._held.clear()


class _Held:
    """Copies of valid chunks that are just like an example."""

    def __init__(self, example: Inputs) -> None:
        self.signature = _signature(example)
        no_rows = [np.empty((0, 0, 0))] * len(example.data.parts)
        self.example = example._replace(
            data=_with_parts(example.data, no_rows),
            features=example.features._replace(parts=(), axes=()),
            axes={"y": dict(problem_axes(example.axes, len(example.batch)))},
        )
        self.chunks: list[Data] = []
        self.values = self.rows = 0

    @property
    def is_full(self) -> bool:
        is_plenty = self.values >= HELD_VALUES and self.rows >= HELD_ROWS
        return is_plenty or len(self.chunks) >= HELD_CHUNKS or self.values >= MOST_HELD_VALUES

    def takes(self, inputs: Inputs) -> bool:
        return _signature(inputs) == self.signature

    def add(self, data: Data) -> None:
        self.chunks.append(data)
        self.values, self.rows = self.values + data.size, self.rows + data.y.shape[1]

    def clear(self) -> None:
        self.chunks, self.values, self.rows = [], 0, 0

    def together(self) -> Inputs:
        columns = zip(*(chunk.parts for chunk in self.chunks), strict=True)
        data = _with_parts(self.example.data, [concat(column, 1) for column in columns])
        return self.example._replace(data=data)


def _is_small(data: Data) -> bool:
    """Whether it is unmasked host data, and worth holding back."""
    on_host = all(type(part) is np.ndarray or isinstance(part, Deferred) for part in data.parts)
    most = MOST_HELD_VALUES // 4 if data.y.shape[1] < FEW_ROWS else HELD_VALUES // 4
    return on_host and data.size <= most


def _joined(earlier: Description | None, later: Description) -> Description:
    return later if earlier is None else joined_description(earlier, later)


def _with_parts(data: Data, parts: list[np.ndarray]) -> Data:
    count = len(data.x)
    x, (y, weights, *_) = tuple(parts[:count]), [*parts[count:], None]
    return data._replace(x=x, y=y, weights=weights)


def _signature(inputs: Inputs) -> tuple[Any, ...]:
    """Everything about a chunk but its rows."""
    data = inputs.data
    columns = [(part.dtype, part.shape[2]) for part in data.parts]
    axes = inputs.axes and problem_axes(inputs.axes, len(inputs.batch))
    names = inputs.features.names, inputs.target_names, inputs.kinds, axes or (), inputs.origin
    return inputs.batch, inputs.targets, names, columns, len(data.x), data.is_sigma, data.drop
