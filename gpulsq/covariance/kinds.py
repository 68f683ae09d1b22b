"""The estimator that a `cov` option asks for."""

from ..inputs.labels import grouping_of
from ..inputs.options import HAC, LABELS, Cluster, Options
from ..inputs.prepare import Inputs
from .cluster import Clustered
from .hac import NeweyWest
from .hc import LEVERAGE_POWERS, White
from .protocol import Estimator


def estimator_for(options: Options, inputs: Inputs) -> Estimator | None:
    """None for classical errors."""
    cov, rows = options.cov, inputs.data.y.shape[1]
    if isinstance(cov, Cluster):
        grouping = grouping_of(cov.labels, LABELS, rows, inputs.row_labels, None, inputs.card)
        return Clustered(grouping.codes(rows).tobytes(), grouping.labels)
    if isinstance(cov, HAC):
        return NeweyWest(int(cov.lags)) if cov.lags else White(0.0)
    return None if cov == "classical" else White(LEVERAGE_POWERS[cov])
