"""`Accumulator`: rows that arrive in chunks, in memory that does not grow with them."""

from typing import Any

import numpy as np

from ..inputs.axes import problem_axes
from ..inputs.convert import Deferred, native
from ..inputs.data import Data
from ..inputs.faults import refuse_invalid
from ..inputs.features import features_of
from ..inputs.options import Options
from ..inputs.prepare import Inputs, inputs_of
from ..inputs.shapes import split_x
from ..libraries import any_traced, load
from ..numerics.trees import concat
from ..results.fit import Fit
from .finish import finish
from .partial import Partial, merge_partials, solve_partial, summarise_chunk

# A summary and a merge cost milliseconds whatever the size, so small chunks wait for company.
SMALL_VALUES = 1 << 15
HELD_VALUES = 1 << 18
HELD_CHUNKS = 512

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
        self._options.refuse_second_pass("Accumulator", "and a stream cannot go back")
        if self._options.method == "qr":
            raise ValueError(
                "Accumulator keeps sums, not a QR factor. Use method='auto', which is as accurate."
            )
        if self._options.backend is not None:
            load(self._options.backend)
        self._summed: Partial | None = None
        self._held: _Held | None = None

    def update(self, X: Any, y: Any, weights: Any = None, sigma: Any = None) -> "Accumulator":
        """Add a chunk of rows, in place. Frames are matched with the first by column name."""
        options = self._options
        inputs = inputs_of(self._matched(X), y, weights, sigma, options.missing, allow_empty=True)
        if any_traced((inputs.data.parts, options.ridge)):
            raise TypeError("An Accumulator changes in place, so JAX cannot trace it. Use fit.")
        if not inputs.data.y.shape[1]:
            return self
        copy = _small_copy(inputs)
        if copy is not None and self._held is not None and self._held.takes(copy):
            refuse_invalid(copy, options.missing)
            if self._held.is_full:
                self._settle()
            self._held.chunks.append(copy.data)
            self._held.values += copy.data.size
        else:
            # Only once a chunk has passed every check can others like it be taken on trust.
            new = summarise_chunk(options, inputs)
            self._summed, self._held = merge_partials(self._total(), new), copy and _Held(copy)
        return self

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Add the rows of `other`, in place; `other` is left as it was."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"merge takes another Accumulator, not {type(other).__name__}.")
        for name in sorted(Options.__annotations__.keys() - HOW_IT_RUNS):
            ours, theirs = getattr(self._options, name), getattr(other._options, name)
            if ours != theirs:
                raise ValueError(f"Cannot merge accumulators with {name}={ours!r} and {theirs!r}.")
        self._summed = merge_partials(self._summed, other._total())
        return self

    def result(self) -> Fit:
        """The fit of all the rows so far. More can be added afterwards."""
        self._settle()
        if self._summed is None:
            raise ValueError("The accumulator is empty: call update() with some rows first.")
        return finish(*solve_partial(self._summed))

    def __getstate__(self) -> dict[str, Any]:
        total = self._total()
        return {"_options": self._options, "_summed": total and total.on_host(), "_held": None}

    def __repr__(self) -> str:
        if (total := self._total()) is None:
            return "<Accumulator: empty>"
        return f"<Accumulator: {total.rows:,} rows, {total.task.terms.features} features>"

    def _matched(self, X: Any) -> Any:
        if X is None:
            return X
        features = features_of(X)
        if not split_x(features.shape)[1]:  # an empty chunk may have any columns
            return features.matched(None, (), "")
        if self._summed is None:
            return features
        earlier = self._summed.description
        return features.matched(earlier.feature_names, earlier.kinds.features, "the stream")

    def _total(self) -> Partial | None:
        if self._held is None or not self._held.chunks:
            return self._summed
        return merge_partials(self._summed, summarise_chunk(self._options, self._held.together()))

    def _settle(self) -> None:
        self._summed, self._held = self._total(), self._held and _Held(self._held.example)


class _Held:
    """Valid chunks just like `example`, which is not itself among them."""

    def __init__(self, example: Inputs) -> None:
        self.example, self.signature = example, _signature(example)
        self.chunks: list[Data] = []
        self.values = 0

    @property
    def is_full(self) -> bool:
        return len(self.chunks) >= HELD_CHUNKS or self.values >= HELD_VALUES

    def takes(self, inputs: Inputs) -> bool:
        return _signature(inputs) == self.signature

    def together(self) -> Inputs:
        columns = zip(*(chunk.parts for chunk in self.chunks), strict=True)
        return _with_parts(self.example, [concat(column, 1) for column in columns])


def _small_copy(inputs: Inputs) -> Inputs | None:
    """A small chunk of unmasked host data, in memory that the caller cannot change."""
    parts = inputs.data.parts
    on_host = all(type(part) is np.ndarray or isinstance(part, Deferred) for part in parts)
    if not on_host or inputs.data.size > SMALL_VALUES:
        return None
    return _with_parts(inputs, [np.array(native(part)) for part in parts])


def _with_parts(inputs: Inputs, parts: list[np.ndarray]) -> Inputs:
    count = len(inputs.data.x)
    x, (y, weights, *_) = tuple(parts[:count]), [*parts[count:], None]
    return inputs._replace(
        data=inputs.data._replace(x=x, y=y, weights=weights),
        features=inputs.features._replace(parts=x, axes=()),
        axes={"y": dict(problem_axes(inputs.axes, len(inputs.batch)))},
    )


def _signature(inputs: Inputs) -> tuple[Any, ...]:
    """Everything about a chunk but its rows."""
    columns = [(part.dtype, part.shape[2]) for part in inputs.data.parts]
    names = inputs.features.names, inputs.target_names, inputs.kinds, inputs.axes
    return inputs.batch, inputs.targets, names, columns, len(inputs.data.x), inputs.data.is_sigma
