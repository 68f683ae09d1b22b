"""The rows passed to `predict` and its kin, matched with a fit's features and problems."""

import datetime
import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..inputs.axes import Placed, axes_of, placed, require_same_axes
from ..inputs.categories import codes_of_text
from ..inputs.convert import is_native, native, numbers_of
from ..inputs.encoding import in_time_unit
from ..inputs.features import features_of, reshaped
from ..inputs.kinds import Values, joined_kinds, sigma_kinds, unit_of
from ..inputs.labels import grouping_of, null_rule, positions_of
from ..inputs.objects import is_cftime
from ..inputs.options import require_integer
from ..inputs.prepare import argument_of, response_of
from ..inputs.shapes import RowMismatch, split_x, weight_layout
from ..libraries import NUMPY, Array, backend_of, viewed
from ..libraries.origin import common_card, is_tensor
from ..numerics.double_double import Number, rounded
from ..numerics.indexing import slices
from ..numerics.trees import take
from ..solution.level_effects import effect_tables, effects_at, without_indicators
from ..solution.records import Solution
from ..sources.batch import CHUNK_VALUES
from ..terms.levels import coded_model
from ..terms.protocol import Terms
from . import inference
from .influence import each_row
from .labelled import like
from .prediction import Evaluate, at_rows, fitted_values, for_fitted_values, terms_at
from .quick_prediction import by_kernels, under_one_shift
from .state import Description, Solved

SCALARS = (numbers.Number, str, datetime.date, datetime.timedelta)


class OwnProblems(NamedTuple):
    """In place of group labels: what `own_problems` has found for them."""

    positions: np.ndarray


def own_problems(
    description: Description,
    groups: Any,
    lag: int,
    rows: int,
    row_labels: dict[str, Placed],
    card: int | None = None,
) -> np.ndarray | None:
    """For each row the group or the window that answers for it, or -1; None if all do for all."""
    if isinstance(groups, OwnProblems):
        return groups.positions
    require_integer("lag", lag, least=0)
    timeline = description.timeline
    known = description.groups if timeline is None else timeline.labels
    if lag and timeline is None:
        raise ValueError("lag= is only for the result of fit_rolling.")
    if groups is not None and known is None:
        raise ValueError("groups= is only for fit_groups, or fit_rolling with groups.")
    if timeline is not None:
        if rows != description.batch[0]:
            raise RowMismatch(
                f"X has {rows:,} rows, but this rolling fit has {description.batch[0]:,}, each "
                "with its own window. For other rows, pick one window, as in fits[i].predict(X); "
                "for every row of an array by every window, pass X[None]."
            )
        require_same_axes({"the fit": dict(description.axes)} | row_labels)
    positions = None
    if groups is not None and known is not None:
        positions = np.zeros(0, int)
        if rows:
            groups = [groups] * rows if _is_scalar(groups) else groups
            wanted = grouping_of(
                groups, "groups", rows, row_labels, null_rule("groups", "drop"), card
            )
            positions = np.append(positions_of(wanted.labels, known), -1)[wanted.codes(rows)]
    if timeline is None:
        return positions
    if positions is not None and ((positions != timeline.codes) & (timeline.codes >= 0)).any():
        raise ValueError("groups differs from those of the rolling fit. Leave it out.")
    return timeline.earlier_rows(lag) if lag else np.arange(rows)


def _is_scalar(value: Any) -> bool:
    value = getattr(value, "magnitude", value) if unit_of(value) else value
    is_array = getattr(value, "shape", None) == ()
    return is_array or isinstance(value, SCALARS) or is_cftime(type(value))


class NewRows:
    """Its results have the axes (batch, rows, targets)."""

    def __init__(
        self,
        description: Description,
        solved: Solved,
        slots: np.ndarray | None,
        batch: tuple[int, ...],
        X: Any,
        groups: Any,
        lag: int,
    ) -> None:
        self.description, self.solved, self.batch, self.slots = description, solved, batch, slots
        self.backend, kinds = backend_of(solved.designs.nobs), description.kinds.features
        self.is_scalar = _is_scalar(X) and len(kinds) == 1
        if self.is_scalar:
            X = X[None] if backend_of(X) is not NUMPY or is_tensor(X) else [X]
        if len(kinds) == 1 and kinds[0].levels is not None and isinstance(X, list | np.ndarray):
            X = Values(codes_of_text(X, kinds[0].levels), kinds[0])
        features, is_rolling = features_of(X), description.timeline is not None
        if (
            is_rolling
            and len(kinds) == 1
            and features.shape[0] == 1 < batch[0]
            and len(features.shape) == 2
        ):
            features = features_of(X[..., None])  # x[None], of a single feature
        features = features.matched(description.feature_names, kinds, "the fit")
        own_batch, self.rows, _ = split_x(features.shape)
        if own_batch not in ((), batch, *[(1,)] * is_rolling) or (own_batch and groups is not None):
            allowed = f" or (*{batch}, m, M)" if batch and groups is None else ""
            raise ValueError(
                f"X has shape {features.shape}; for this fit it must be (m, M){allowed}."
            )
        self.parts, self.origin = features.parts, features.origin
        self.card = common_card({"the fit": solved.designs.nobs, "X": self.parts[0]})
        known = {place: axis for place, axis in description.axes if place < len(own_batch)}
        require_same_axes({"the fit": known, "X": dict(enumerate(features.axes))})

        self.groups: np.ndarray | None = None  # the stored problem of each row, or -1
        is_for_all = is_rolling and (bool(own_batch) or self.is_scalar)
        if is_for_all and lag:
            raise ValueError("lag= needs the rows that were fitted: X of shape (n,) or (n, M).")
        row_labels = {"X": dict(enumerate(features.axes[len(own_batch) :][:1]))}
        found = (
            None
            if is_for_all
            else own_problems(description, groups, lag, self.rows, row_labels, self.card)
        )
        if found is not None:
            self.groups = found if slots is None else np.append(slots, -1)[found]
            self.batch = ()
        first = len(self.batch) - len(own_batch)
        self.axes = dict(enumerate(features.axes[: len(own_batch) + 1], first))

    def fitted(self) -> Array:
        return self._fitted_or_residuals(None)

    def residuals(self, observed: Any) -> Array:
        return self._fitted_or_residuals(observed)

    def evaluate(self, function: Evaluate, solved: Solved | None = None) -> Array:
        of_rows = partial(self._at_rows, function, self.description.terms, solved or self.solved)
        return self._by_chunks(of_rows, self._features(as_codes=False))

    def observed(self, y: Any) -> Any:
        """`y` as (batch, rows, targets), if it suits X and the fit."""
        description, y = self.description, response_of(y)
        values, names, kinds = argument_of(y, "y")
        shape = self._shape
        if values.shape != shape:
            fix = " Pass each row's label as groups=." * (
                description.groups is not None and self.groups is None
            )
            raise RowMismatch(
                f"For this fit and X, y needs shape {shape}, not {values.shape}.{fix}"
            )
        known = description.target_names
        if description.targets and names and known and names != known:
            raise ValueError(f"y has the columns {list(names)}, but the fit has {list(known)}.")
        if self.rows:
            joined_kinds(description.kinds.targets, kinds, "y", "the fit")
        axes = dict(enumerate(axes_of(y)))
        require_same_axes(
            {
                "the fit": {}
                if self.groups is not None and description.timeline is None
                else dict(description.axes),
                "y": axes,
            }
        )
        require_same_axes({"X": self.axes, "y": axes})
        common_card({"y": viewed(values)}, self.card, "the fit")
        return self._in_time_unit(reshaped(values, *self._sizes), kinds)

    def reach(self, level: float, kind: str, weights: Any, sigma: Any) -> Array:
        """Half the width of the intervals."""
        description, xp = self.description, self.backend.xp
        critical = inference.critical_value(description, self.solved, level)
        solved = self.solved._replace(critical=critical if hasattr(critical, "shape") else None)

        def times_critical(solved: Solved, errors: Array) -> Array:
            return errors * (critical if solved.critical is None else solved.critical)

        def of_mean(terms: Terms, solved: Solved, x: Number) -> Array:
            whitened = inference.whiten(terms, solved, terms_at(terms, solved, x))
            return times_critical(solved, inference.errors(description, solved, *whitened))

        def noise(terms: Terms, solved: Solved) -> Array:
            found = inference.sigma(terms, solved)[..., None]
            if solved.outliers is not None:
                found = (solved.outliers.scale + 0.0 * solved.outliers.noise)[..., None]
            elif description.weighting == "sigma":
                found = xp.ones_like(found)
            return times_critical(solved, found)[..., 0]

        if kind == "mean":
            return self.evaluate(of_mean, solved)
        relative = self.relative_noise(
            weights, sigma, "an observation interval takes the new points'"
        )
        of_noise = self.evaluate(partial(each_row, noise), solved)
        return xp.hypot(self.evaluate(of_mean, solved), of_noise * relative)

    def relative_noise(self, weights: Any, sigma: Any, needs: str) -> Any:
        """The standard deviation of each observation, over that of a row of weight 1."""
        needed, xp = self.description.weighting, self.backend.xp
        name, value = ("weights", weights) if sigma is None else ("sigma", sigma)
        if value is None and needed is None:
            return 1.0
        if (
            value is None
            or name != (needed or "weights")
            or (weights is not None and name == "sigma")
        ):
            raise ValueError(
                f"This fit was made {f'with {needed}' if needed else 'without sigma'}, so "
                f"{needs} {needed or 'weights'}=, and only that."
            )
        (row_weights, _, given), targets = argument_of(value, name), self.description.targets
        kinds = given if sigma is None else sigma_kinds(self.description.kinds.targets, given)
        joined_kinds(self.description.kinds.weights, kinds, name, "the fit")
        own_axes = placed(name, axes_of(value), row_weights.shape, len(self.batch))
        require_same_axes({"X": self.axes, name: own_axes})
        common_card({name: viewed(row_weights)}, self.card, "the fit")
        layout = weight_layout(name, row_weights.shape, self.batch, self.rows, targets)
        sizes = (size if varies else 1 for size, varies in zip(self._sizes, layout, strict=True))
        row_weights = self._in_time_unit(reshaped(row_weights, *sizes), given)
        row_weights = rounded(numbers_of(row_weights, self.backend))
        if self.backend.name != "jax" and xp.any(row_weights < 0):
            raise ValueError(f"{name} must not be negative.")
        return row_weights if name == "sigma" else 1 / xp.sqrt(row_weights)

    def export(self, values: Array) -> Array:
        """As the kind of array that X is."""
        return self.origin.export(self.backend.xp.reshape(values, self._shape), self._dtype)

    def like(self, y: Any, values: Array, has_unit: bool) -> Any:
        values = self.backend.xp.reshape(values, self._shape)
        return like(response_of(y), values, self._dtype, has_unit)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (*self.batch, *[self.rows] * (not self.is_scalar), *self.description.targets)

    @property
    def _sizes(self) -> tuple[int, int, int]:
        return math.prod(self.batch), self.rows, math.prod(self.description.targets)

    @property
    def _dtype(self) -> str | None:
        return "float32" if self.description.single_precision else None

    def _in_time_unit(self, values: Any, kinds: Any) -> Any:
        encoding = self.description.encoding
        return values if encoding is None else in_time_unit(values, kinds, encoding.time_unit)

    def _fitted_or_residuals(self, y: Any) -> Array:
        terms, solved = self.description.terms, for_fitted_values(self.solved)
        if not terms.categories:
            return self._of_numbers(terms, solved, self._features(as_codes=False), y)
        coded, parts = coded_model(terms), self._features(as_codes=True)
        columns = [part for part in parts for _ in range(part.shape[2])]
        codes = [columns[at] for at in coded.codes]
        numbers = tuple(part for part in parts if not any(part is own for own in codes))
        numbers = numbers or (np.empty((1, self.rows, 0)),)
        solution = Solution(solved.designs, solved.targets)
        of_numbers = Solved(*without_indicators(terms, solution))
        values = self._of_numbers(coded.numeric, of_numbers, numbers, y)
        tables = effect_tables(terms, solution, solved.absent)
        if self.groups is None and self.slots is not None:
            tables = [take(table, self.slots) for table in tables]

        def with_effects(cut: slice) -> Array:
            groups = None if self.groups is None else self.groups[cut]
            found = values[:, cut, :]
            for table, own in zip(tables, codes, strict=True):
                effects = effects_at(table, own[:, cut, :], groups)
                found = found + effects if y is None else found - effects
            return found

        step = self.backend.block_values // (4 * values.shape[0] * values.shape[2])
        return self.backend.join(with_effects, slices(self.rows, step), 1) if self.rows else values

    def _of_numbers(self, terms: Terms, solved: Solved, parts: tuple[Any, ...], y: Any) -> Array:
        is_plain = self.groups is None and self.slots is None and self.backend is NUMPY

        def of_all(solved: Solved, y: Any) -> Array:
            def of_rows(parts: tuple[Any, ...], cut: slice) -> Array:
                own, values = None if y is None else y[:, cut, :], None
                if is_plain and self.description.engine == "kernel":
                    values = by_kernels(terms, solved, parts, own)
                if values is None:
                    values = self._at_rows(fitted_values, terms, solved, parts, cut, own)
                return values

            return self._by_chunks(of_rows, parts)

        if not (is_plain and (shared := under_one_shift(solved))):
            return of_all(solved, y)
        values, others = of_all(shared[0], y), shared[1]
        if len(others):
            values[..., others] = of_all(
                solved.pick(others, 1), None if y is None else y[..., others]
            )
        return values

    def _at_rows(
        self,
        function: Evaluate,
        terms: Terms,
        solved: Solved,
        parts: tuple[Any, ...],
        cut: slice,
        y: Any = None,
    ) -> Array:
        backend = self.backend
        budget = 1 << 62 if backend.name == "jax" else backend.block_values // 2
        groups = None if self.groups is None else self.groups[cut]
        return backend.partitioned(
            lambda parts, solved, y: at_rows(
                function, terms, solved, self.slots, parts, y, groups, budget
            ),
            *(parts, solved, y),
            axes=2,
        )

    def _features(self, as_codes: bool) -> tuple[Any, ...]:
        encoding = self.description.encoding
        return self.parts if encoding is None else encoding.features(self.parts, as_codes)

    def _by_chunks(
        self, function: Callable[[tuple[Any, ...], slice], Array], parts: tuple[Any, ...]
    ) -> Array:
        """`function` of the features of some rows, which are converted a chunk at a time."""
        if all(map(is_native, parts)) or not self.rows:
            return function(tuple(map(native, parts)), slice(0, self.rows))

        def of_chunk(cut: slice) -> Array:
            return function(tuple(native(part[:, cut, :]) for part in parts), cut)

        step = CHUNK_VALUES // (sum(part.shape[2] for part in parts) * parts[0].shape[0])
        return self.backend.join(of_chunk, slices(self.rows, step), 1, threaded=False)
