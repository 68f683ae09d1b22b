"""Fast, accurate linear least squares on NumPy, CuPy and JAX."""

from importlib import import_module
from types import ModuleType

from .core.solution import Status
from .fitting.degree import select_degree
from .fitting.fit import fit
from .fitting.rank_warning import RankWarning
from .fitting.segments import fit_groups, fit_rolling
from .fitting.streaming import Accumulator
from .inputs.options import HAC, Cluster
from .libraries import BackendError, backends
from .results.fit import Fit

__version__ = "0.1.0"

__all__ = [
    "HAC",
    "Accumulator",
    "BackendError",
    "Cluster",
    "Fit",
    "RankWarning",
    "Status",
    "backends",
    "fit",
    "fit_groups",
    "fit_rolling",
    "select_degree",
]


def __getattr__(name: str) -> ModuleType:
    """The adapters, which import their libraries, load on first use."""
    if name in ("sklearn", "xarray"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
