"""The data passed to `plot`, matched with the problems of the fit and brought to the host."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..inputs.axes import require_same_axes
from ..inputs.convert import numbers_of
from ..inputs.encoding import in_time_unit
from ..inputs.features import Features, features_of
from ..inputs.kinds import joined_kinds
from ..inputs.prepare import inputs_of
from ..libraries import NUMPY, backend_of, to_host
from ..numerics.double_double import rounded
from .by_row import ByRow
from .new_rows import own_problems
from .state import Description


class Points(NamedTuple):
    """The usable rows of one problem. Times in `x` are in seconds."""

    x: np.ndarray  # the first column
    y: np.ndarray
    fitted: np.ndarray
    residual: np.ndarray  # times the root of the weight
    noise: np.ndarray  # 1 over that root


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
        self.kinds, self.data = inputs.kinds, inputs.data
        self.time_unit = description.encoding.time_unit if description.encoding else "s"
        _, rows, self.width = self.data.y.shape
        grouped, timeline = description.groups is not None, description.timeline
        batch = shape[: len(shape) - len(description.targets)]
        expected = () if grouped or timeline else batch
        if (inputs.batch, inputs.targets) != (expected, description.targets):
            wanted = ", ".join(map(str, (*expected, "n", *description.targets)))
            raise ValueError(
                f"X and y must be laid out as they were for the fit, with y of shape ({wanted}); "
                f"y has shape {(*inputs.batch, rows, *inputs.targets)}."
            )
        require_same_axes({"the fit": dict(description.axes)} | inputs.axes)
        if groups is None and grouped:
            raise ValueError("To plot a grouped fit, pass the label of each row as groups=.")
        self.codes = own_problems(description, groups, 0, rows, inputs.row_labels)
        self.target_names = description.target_names or inputs.target_names

    def points(self, one: ByRow, position: int) -> Points:
        """The rows of the problem `one`, which stands at a flat `position` of the fit."""
        problem, target = divmod(position, self.width)
        sets = slice(problem, problem + 1) if self.codes is None else slice(1)
        rows = slice(None) if self.codes is None else np.flatnonzero(self.codes == problem)
        data = self.data.cut(sets, targets=slice(target, target + 1))
        parts = tuple(_host(part)[:, rows] for part in data.x)
        kinds = self.kinds.of_targets([target])

        def floats(part: Any) -> np.ndarray:
            return rounded(numbers_of(part[..., :1], NUMPY)).ravel()

        y = floats(in_time_unit(_host(data.y)[:, rows], kinds.targets, self.time_unit))
        with np.errstate(all="ignore"):
            root = np.ones(len(y))
            if data.weights is not None:
                weights = in_time_unit(_host(data.weights)[:, rows], kinds.weights, self.time_unit)
                root = 1 / floats(weights) if data.is_sigma else np.sqrt(floats(weights))
            fitted = one.predict(Features(parts, (len(y), data.features), None, kinds.features))
            points = Points(floats(parts[0]), y, fitted, (y - fitted) * root, 1 / root)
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
