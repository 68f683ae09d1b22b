"""The data passed to `plot`, matched with the problems of the fit and brought to the host."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..inputs.axes import require_same_axes
from ..inputs.convert import numbers_of
from ..inputs.features import Features, features_of
from ..inputs.kinds import TIME, joined_kinds
from ..inputs.labels import grouping_of, null_rule, positions_of
from ..inputs.prepare import inputs_of
from ..libraries import NUMPY, backend_of, to_host
from ..numerics.double_double import rounded
from .state import Description
from .statistics import Statistics


class Points(NamedTuple):
    """The usable rows of one problem. Times are in seconds."""

    x: np.ndarray  # the first feature
    y: np.ndarray
    fitted: np.ndarray
    residual: np.ndarray  # times the root of the weight


class PlottedRows:
    def __init__(
        self,
        description: Description,
        shape: tuple[int, ...],
        X: Any,
        y: Any,
        weights: Any,
        sigma: Any,
        groups: Any,
    ) -> None:
        features = features_of(X).matched(
            description.feature_names, description.kinds.features, "the fit"
        )
        inputs = inputs_of(features, y, weights, sigma, "drop")
        joined_kinds(description.kinds.targets, inputs.kinds.targets, "y", "the fit")
        if not features.kinds:
            raise ValueError("X has no columns, so there is nothing to plot y against.")
        self.kinds = features.kinds
        self.data = inputs.data
        _, self.rows, self.width = self.data.y.shape
        self.is_dated = features.kinds[:1] == (TIME,)
        grouped = description.groups is not None
        self.is_rolling = description.is_rolling and description.batch == (self.rows,)
        batch = shape[: len(shape) - len(description.targets)]
        expected = () if grouped or self.is_rolling else batch
        if (inputs.batch, inputs.targets) != (expected, description.targets):
            wanted = ", ".join(map(str, (*expected, "n", *description.targets)))
            raise ValueError(
                f"X and y must be laid out as they were for the fit, with y of shape ({wanted}); "
                f"y has shape {(*inputs.batch, self.rows, *inputs.targets)}."
            )
        require_same_axes({"the fit": dict(description.axes)} | inputs.axes)
        if groups is None and grouped:
            raise ValueError("To plot a grouped fit, pass the label of each row as groups=.")
        if groups is not None and not (grouped or self.is_rolling):
            raise ValueError("groups= is only for the result of fit_groups or fit_rolling.")
        self.groups, self.codes = description.groups, None
        if groups is not None:
            self.grouping = grouping_of(
                groups, "groups", self.rows, inputs.row_labels, null_rule("groups", "drop")
            )
            self.codes = self.grouping.codes(self.rows)
            if self.groups is not None:
                known = positions_of(self.grouping.labels, self.groups)
                self.codes = np.where(self.codes < 0, -1, known[self.codes])
        self.target_names = description.target_names or inputs.target_names

    def points(self, one: Statistics, position: int) -> Points:
        """The rows of the problem `one`, which stands at a flat `position` of the fit."""
        problem, target = divmod(position, self.width)
        sets = slice(problem, problem + 1) if self.codes is None else slice(1)
        rows = slice(None) if self.codes is None else np.flatnonzero(self.codes == problem)
        data = self.data.cut(sets, targets=slice(target, target + 1))
        parts = tuple(_host(part)[:, rows] for part in data.x)

        def floats(part: Any) -> np.ndarray:
            return rounded(numbers_of(part[..., :1], NUMPY)).ravel()

        y, root = floats(_host(data.y)[:, rows]), np.ones(())
        with np.errstate(all="ignore"):
            if data.weights is not None:
                weights = floats(_host(data.weights)[:, rows])
                root = 1 / weights if data.is_sigma else np.sqrt(weights)
            fitted = one.predict(Features(parts, (len(y), self.data.features), None, self.kinds))
            points = Points(floats(parts[0]), y, fitted, (y - fitted) * root)
        usable = np.isfinite(points.x) & np.isfinite(y) & (root > 0)
        return Points(*(values[usable] for values in points))


def thinned(points: Points, count: int) -> Points:
    """About `count` of the points: a random sample, and the extremes, which a sample would miss."""
    total, extremes = len(points.x), math.ceil(count / 100)
    if total <= count:
        return points
    sample = np.random.default_rng(0).choice(total, count - extremes, replace=False)
    largest = np.argpartition(np.nan_to_num(np.abs(points.residual)), -extremes)[-extremes:]
    kept = np.unique([*sample, *largest, points.x.argmin(), points.x.argmax()])
    return Points(*(values[kept] for values in points))


def _host(part: Any) -> np.ndarray:
    return part if backend_of(part) is NUMPY else to_host(part)
