"""Hypotheses about the parameters, as callers write them."""

from typing import Any, NamedTuple

import numpy as np

from ..inputs.arrays import values_of
from ..inputs.axes import axes_of
from ..inputs.frames import frame_of
from ..libraries import Array, to_host


class TTest(NamedTuple):
    statistic: Array
    pvalue: Array


class FTest(NamedTuple):
    statistic: Array
    pvalue: Array


def hypothesis_of(contrasts: Any, value: Any, names: tuple[str, ...]) -> tuple[np.ndarray, ...]:
    """(k, parameters) contrasts, or a single one, and the values that they are tested against."""
    if isinstance(contrasts, str):
        raise TypeError(f"A contrast is a number for each of the parameters {names}, not text.")
    if (labels := _labels_of(contrasts)) and set(labels) & set(names):
        if sorted(labels) != sorted(names):
            raise ValueError(f"The contrast is labelled {labels}, but the parameters are {names}.")
        contrasts = np.asarray(contrasts)[..., [labels.index(name) for name in names]]
    matrix = np.asarray(to_host(values_of(contrasts, "The contrast").array), dtype=float)
    if matrix.ndim not in (1, 2) or matrix.shape[-1] != len(names) or not matrix.size:
        raise ValueError(
            f"A contrast needs one entry for each of the {len(names)} parameters "
            f"({', '.join(names[:6])}{', ...' * (len(names) > 6)}), but has shape {matrix.shape}."
        )
    values = np.asarray(to_host(values_of(value, "value").array), dtype=float)
    if values.shape not in ((), matrix.shape[:-1]):
        raise ValueError(f"value has shape {values.shape}; it needs one entry for each contrast.")
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise ValueError("Contrasts and their values must be finite.")
    return matrix, np.broadcast_to(values, matrix.shape[:-1]).copy()


def _labels_of(contrasts: Any) -> list[str]:
    """The columns of a frame, or the labels on the last axis of a series or a DataArray."""
    frame = frame_of(contrasts, "The contrast")
    if frame is not None and not frame.is_series:
        return list(map(str, frame.names))
    index = axes[-1].index if (axes := axes_of(contrasts)) else None
    return [] if index is None else list(map(str, index))


def echelon(contrasts: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same hypothesis in row echelon form, without the rows that others imply."""
    rest = np.column_stack([np.atleast_2d(contrasts), np.atleast_1d(values)])
    rows = []
    for column in range(rest.shape[1] - 1):
        if rest[:, column].any():
            rows.append(rest[np.abs(rest[:, column]).argmax()])
            taken = np.outer(rest[:, column] / rows[-1][column], rows[-1])
            rest = np.where(np.abs(rest - taken) > 1e-13 * np.abs(taken), rest - taken, 0.0)
    if not rows or rest.any():
        raise ValueError("The contrasts are all zero, or contradict each other.")
    reduced = np.array(rows)
    return reduced[:, :-1], reduced[:, -1]
