"""Fast, accurate linear least squares on NumPy, CuPy and JAX."""

from importlib import import_module
from types import ModuleType

from .api.accumulator import Accumulator
from .api.degree import select_degree
from .api.finish import RankWarning
from .api.fit import fit
from .api.groups import fit_groups
from .api.rolling import fit_rolling
from .inputs.losses import Bisquare, Clip, Huber
from .inputs.options import HAC, Cluster
from .libraries import BackendError, backends
from .results.fit import Fit, load
from .solution.records import Status

__version__ = "0.1.0"

__all__ = [
    "HAC",
    "Accumulator",
    "BackendError",
    "Bisquare",
    "Clip",
    "Cluster",
    "Fit",
    "Huber",
    "RankWarning",
    "Status",
    "backends",
    "fit",
    "fit_groups",
    "fit_rolling",
    "load",
    "select_degree",
]


def __getattr__(name: str) -> ModuleType:
    """The adapters, which import their libraries, load on first use."""
    if name in ("sklearn", "xarray"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
