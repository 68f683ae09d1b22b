"""One design whose targets each have their own weights or gaps.

An entry of a target's Gram matrix is its weights times the products of two columns. Under a shift
that all targets share, those products are the same for all, so they are tabulated once, without
the rows and the pairs of columns in which they are 0.
"""

from typing import NamedTuple

import numpy as np

from ..inputs.convert import side_by_side
from ..inputs.data import Data
from ..libraries import NUMPY
from ..numerics.double_double import rounded
from ..numerics.packed import row_start
from ..numerics.trees import on_host
from ..solution.task import Task
from ..summary.gram import packed_size
from ..terms.columns import term_columns
from ..terms.protocol import Terms
from ..terms.scaling import ShiftedFeatures

PANEL_WIDTH = 8  # sums that are added side by side: enough to hide the latency of a multiply-add
MAX_PRODUCTS = 1 << 23  # before the zeros are left out
# The description of a panel: its range of `rows`, whether the targets multiply it as well as the
# weights, and where its sums go among the packed ones. A spare sum goes just past their end.
BEGIN, END, BY_TARGET, PLACES = range(4)
PANEL_FIELDS = PLACES + PANEL_WIDTH


class Panels(NamedTuple):
    shift: np.ndarray  # (features,)
    tile_start: np.ndarray  # the first panel of each tile of rows, and the end of the last
    fields: np.ndarray  # (panels, PANEL_FIELDS)
    rows: np.ndarray  # each counted from the start of its tile
    products: np.ndarray  # (len(rows), PANEL_WIDTH)


def band_of(task: Task, panels: Panels) -> int:
    """How far from its diagonal the fitted part of the Gram matrix has entries."""
    terms, places = task.terms, np.unique(panels.fields[:, PLACES:])
    if task.ridge is not None and not terms.is_linear:
        return terms.size
    left, right = (
        index[places[places < row_start(terms.size)]] for index in np.tril_indices(terms.size)
    )
    return int((left - right)[right >= terms.first].max(initial=0))


def panels_of(terms: Terms, data: Data, tile_rows: int, most_products: int) -> Panels | None:
    """For the first entry of the batch. None if X has gaps, or its products are too many."""
    x = side_by_side([on_host(part[:1, :, :]) for part in data.x], NUMPY)[0]
    count = x.shape[0]
    # The median leaves a column that is mostly one value mostly 0.
    shift = np.partition(rounded(x), count // 2, axis=0)[count // 2] * terms.is_shifted
    design = term_columns(terms, ShiftedFeatures(x, shift))
    # Not by a matrix product, after which BLAS's threads would spin beside the kernel's.
    is_nonzero = np.ascontiguousarray(np.packbits(design != 0, axis=0).T)
    left, right = np.nonzero(np.tril([(is_nonzero & column).any(axis=1) for column in is_nonzero]))
    if count * len(left) > MAX_PRODUCTS or not np.isfinite(design).all():
        return None

    gram, cross = _in_panels(design[:, left] * design[:, right], 0), _in_panels(design, 0)
    spare = packed_size(terms.size)
    places = [row_start(left) + right, row_start(terms.size) + np.arange(terms.size)]
    products = np.pad(np.concatenate([gram, cross], 1), [(0, -count % tile_rows), (0, 0), (0, 0)])
    products = products.reshape(-1, tile_rows, *products.shape[1:]).swapaxes(1, 2)
    is_used = products.any(axis=3)  # by tile, panel and row
    lengths = is_used.sum(axis=2)
    if lengths.sum() * PANEL_WIDTH > most_products:
        return None
    tile, panel = np.nonzero(lengths)
    end = np.cumsum(lengths[tile, panel])
    own_places = np.concatenate([_in_panels(some, spare) for some in places])[panel]
    fields = np.column_stack([end - lengths[tile, panel], end, panel >= gram.shape[1], own_places])
    return Panels(
        shift=shift,
        tile_start=np.searchsorted(tile, np.arange(len(lengths) + 1)),
        fields=np.ascontiguousarray(fields),
        rows=np.ascontiguousarray(np.nonzero(is_used)[2]),
        products=np.ascontiguousarray(products[is_used]),
    )


def _in_panels(values: np.ndarray, filling: int) -> np.ndarray:
    """With the last axis cut into (panels, PANEL_WIDTH)."""
    *others, length = values.shape
    padding = np.full((*others, -length % PANEL_WIDTH), filling, values.dtype)
    return np.concatenate([values, padding], axis=-1).reshape(*others, -1, PANEL_WIDTH)
