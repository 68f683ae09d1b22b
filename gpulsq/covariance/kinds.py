"""The estimator that a `cov` option asks for."""

import numpy as np

from ..inputs.arrays import InvalidValue
from ..inputs.labels import Grouping, grouping_of
from ..inputs.options import HAC, LABELS, Cluster, Options
from ..inputs.prepare import Inputs
from ..libraries import any_traced
from ..sources.batch import Batch
from .cluster import Clustered
from .hac import NeweyWest
from .hc import LEVERAGE_POWERS, White
from .protocol import Estimator


def estimator_for(
    options: Options, inputs: Inputs, dropped: np.ndarray | None = None
) -> Estimator | None:
    """None for classical errors. `dropped` marks rows that the call itself leaves out."""
    cov = options.cov
    if isinstance(cov, Cluster):
        grouping = clusters_of(cov, inputs, dropped)
        # A row without a label adds nothing, so any cluster may have it.
        codes = np.maximum(grouping.codes(inputs.data.y.shape[1]), 0)
        return Clustered(codes.tobytes(), grouping.labels)
    if isinstance(cov, HAC):
        return NeweyWest(int(cov.lags)) if cov.lags else White(0.0)
    return None if cov == "classical" else White(LEVERAGE_POWERS[cov])


def clusters_of(cov: Cluster, inputs: Inputs, dropped: np.ndarray | None = None) -> Grouping:
    """A label may be null only in a row that no problem uses."""
    data = inputs.data

    def refuse_used(null: np.ndarray) -> None:
        rows = np.flatnonzero(null if dropped is None else null & ~dropped)
        if rows.size and not any_traced(data.parts):
            rows = rows[Batch(data).uses_rows(rows)]
        if rows.size:
            raise InvalidValue(LABELS, (int(rows[0]),), "is NaN or null. Give every row a label")

    return grouping_of(
        cov.labels, LABELS, data.y.shape[1], inputs.row_labels, refuse_used, inputs.card
    )
