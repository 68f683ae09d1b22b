"""The rows passed to `predict` or `interval`, matched with a fit's features and problems."""

import datetime
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ..inputs.axes import axes_of, placed, require_same_axes
from ..inputs.convert import is_native, native, numbers_of
from ..inputs.features import features_of
from ..inputs.kinds import joined_kinds, sigma_kinds, unit_of
from ..inputs.labels import grouping_of, null_rule, positions_of
from ..inputs.objects import is_cftime
from ..inputs.prepare import argument_of
from ..inputs.shapes import split_x, weight_layout
from ..kernels.engine import KERNEL_VALUES
from ..libraries import NUMPY, Array, backend_of, viewed
from ..libraries.origin import common_card, is_tensor
from ..numerics.double_double import Number, rounded
from ..numerics.indexing import slices
from ..numerics.trees import tree_map
from ..solution.records import Solution
from ..sources.batch import CHUNK_VALUES
from ..terms.protocol import Terms
from . import inference
from .prediction import (
    Evaluate,
    at_rows,
    fitted_values,
    for_fitted_values,
    terms_at,
    under_one_shift,
)
from .state import Description, Solved

KERNEL_TARGETS = 4  # for more, a matrix product is quicker
SCALARS = (numbers.Number, str, datetime.date, datetime.timedelta)


def _is_scalar(value: Any) -> bool:
    value = getattr(value, "magnitude", value) if unit_of(value) else value
    is_array = getattr(value, "shape", None) == ()
    return is_array or isinstance(value, SCALARS) or is_cftime(type(value))


class NewRows:
    def __init__(
        self,
        description: Description,
        solved: Solved,
        slots: np.ndarray | None,
        batch: tuple[int, ...],
        X: Any,
        groups: Any,
    ) -> None:
        self.description, self.solved, self.batch = description, solved, batch
        self.slots = slots
        self.backend = backend_of(solved.designs.nobs)
        self.is_scalar = _is_scalar(X) and description.terms.features == 1
        if self.is_scalar:
            X = X[None] if backend_of(X) is not NUMPY or is_tensor(X) else [X]
        features = features_of(X).matched(
            description.feature_names, description.kinds.features, "the fit"
        )
        own_batch, self.rows, _ = split_x(features.shape)
        if own_batch not in ((), batch) or (own_batch and groups is not None):
            allowed = f" or (*{batch}, m, M)" if batch and groups is None else ""
            raise ValueError(
                f"X has shape {features.shape}; for this fit it must be (m, M){allowed}."
            )
        self.parts, self.origin = features.parts, features.origin
        self.card = common_card({"the fit": solved.designs.nobs, "X": self.parts[0]})
        first = len(batch) - len(own_batch) if groups is None else 0
        self.axes = dict(enumerate(features.axes[: len(own_batch) + 1], first))
        known = {place: axis for place, axis in description.axes if place < len(own_batch)}
        require_same_axes({"the fit": known, "X": self.axes})
        row_labels = {"X": dict(enumerate(features.axes[len(own_batch) :][:1]))}
        self.groups: np.ndarray | None = None
        if groups is not None:
            if description.groups is None:
                raise ValueError("groups= is only for the result of fit_groups.")
            self.groups, self.batch = np.zeros(0, int), ()
        if description.groups is not None and groups is not None and self.rows:
            groups = [groups] * self.rows if _is_scalar(groups) else groups
            wanted = grouping_of(
                groups, "groups", self.rows, row_labels, null_rule("groups", None), self.card
            )
            positions = positions_of(wanted.labels, description.groups)
            self.groups = (positions if slots is None else slots[positions])[
                wanted.codes(self.rows)
            ]

    def fitted(self, by_kernels: bool) -> Array:
        """(batch, rows, targets)"""
        solved, terms = for_fitted_values(self.solved), self.description.terms
        batch, designs, width = solved.targets.status.shape
        is_plain = self.groups is None and self.slots is None and self.backend is NUMPY
        if is_plain and (shared := under_one_shift(solved)):
            values, others = self.evaluate(fitted_values, shared[0]), shared[1]
            if len(others):
                values[..., others] = self.evaluate(fitted_values, solved.pick(others, 1))
            return values
        is_plain = is_plain and all(backend_of(part) is NUMPY for part in self.parts)
        is_large = batch * self.rows * terms.size >= 4 * KERNEL_VALUES
        if is_plain and is_large and by_kernels and designs == 1 and width <= KERNEL_TARGETS:
            from ..kernels.cpu.predict import fitted_values as by_kernel

            by_design = tree_map(lambda part: part[:, 0, 0], solved.designs)
            solution = Solution(by_design, tree_map(lambda part: part[:, 0], solved.targets))
            return self._by_chunks(lambda parts, _: by_kernel(terms, parts, solution))
        return self.evaluate(fitted_values, solved)

    def evaluate(self, function: Evaluate, solved: Solved) -> Array:
        """(batch, rows, targets)"""
        backend, terms = self.backend, self.description.terms
        budget = 1 << 62 if backend.name == "jax" else backend.block_values // 2

        def of_rows(parts: tuple[Array, ...], cut: slice) -> Array:
            groups = None if self.groups is None else self.groups[cut]
            return backend.partitioned(
                lambda parts, solved: at_rows(
                    function, terms, solved, self.slots, parts, groups, budget
                ),
                *(parts, solved),
                axes=2,
            )

        return self._by_chunks(of_rows)

    def _by_chunks(self, function: Callable[[tuple[Array, ...], slice], Array]) -> Array:
        """`function` of the features of some rows, which are converted a chunk at a time."""
        if all(map(is_native, self.parts)) or not self.rows:
            return function(tuple(map(native, self.parts)), slice(0, self.rows))

        def of_chunk(cut: slice) -> Array:
            return function(tuple(native(part[:, cut, :]) for part in self.parts), cut)

        step = CHUNK_VALUES // (self.description.terms.features * self.parts[0].shape[0])
        return self.backend.join(of_chunk, slices(self.rows, step), 1, threaded=False)

    def reach(self, level: float, kind: str, weights: Any, sigma: Any) -> Array:
        """Half the width of the intervals."""
        description, xp = self.description, self.backend.xp

        def of_mean(terms: Terms, solved: Solved, x: Number) -> Array:
            matrix = terms_at(terms, solved, x)
            errors = inference.errors(description, solved, *inference.whiten(terms, solved, matrix))
            return errors * inference.critical_value(description, solved, level)

        def of_noise(terms: Terms, solved: Solved, x: Number) -> Array:
            noise = inference.sigma(terms, solved)[..., None]
            noise = xp.ones_like(noise) if description.weighting == "sigma" else noise
            reach = noise * inference.critical_value(description, solved, level)
            return xp.broadcast_to(reach, (*reach.shape[:3], x.shape[-2]))

        if kind == "mean":
            return self.evaluate(of_mean, self.solved)
        relative = self._relative_noise(weights, sigma)
        return xp.hypot(
            self.evaluate(of_mean, self.solved), self.evaluate(of_noise, self.solved) * relative
        )

    def export(self, values: Array) -> Array:
        rows = () if self.is_scalar else (self.rows,)
        values = self.backend.xp.reshape(values, (*self.batch, *rows, *self.description.targets))
        return self.origin.export(values, "float32" if self.description.single_precision else None)

    def _relative_noise(self, weights: Any, sigma: Any) -> Any:
        """The standard deviation of each new observation, over that of a row of weight 1."""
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
                f"This fit was made {f'with {needed}' if needed else 'without sigma'}, so an "
                f"observation interval takes the new points' {needed or 'weights'}=, and only that."
            )
        (row_weights, _, kinds), targets = argument_of(value, name), self.description.targets
        kinds = kinds if sigma is None else sigma_kinds(self.description.kinds.targets, kinds)
        joined_kinds(self.description.kinds.weights, kinds, name, "the fit")
        own_axes = placed(name, axes_of(value), row_weights.shape, len(self.batch))
        require_same_axes({"X": self.axes, name: own_axes})
        common_card({name: viewed(row_weights)}, self.card, "the fit")
        layout = weight_layout(name, row_weights.shape, self.batch, self.rows, targets)
        sizes = (math.prod(self.batch), self.rows, math.prod(targets))
        row_weights = rounded(numbers_of(row_weights, self.backend))
        row_weights = xp.reshape(
            row_weights, tuple(n if on else 1 for n, on in zip(sizes, layout, strict=True))
        )
        if self.backend.name != "jax" and xp.any(row_weights < 0):
            raise ValueError(f"{name} must not be negative.")
        return row_weights if name == "sigma" else 1 / xp.sqrt(row_weights)
