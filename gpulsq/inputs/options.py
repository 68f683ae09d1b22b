"""The options that every way of fitting shares."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..libraries import BACKEND_NAMES, any_traced, to_host
from .arrays import plain_array
from .constraints import limits_of, total_of
from .lengths import TIME_UNITS, length_of
from .losses import LOSSES, Loss

MAX_DEGREE, MAX_HARMONICS = 32, 2048

LABELS = "Cluster.labels"  # the name of that argument in messages


@dataclass(frozen=True)
class HAC:
    """Newey-West errors, for residuals that are correlated over up to `lags` rows."""

    lags: int

    def __post_init__(self) -> None:
        require_integer("lags", self.lags, least=0)

    def __str__(self) -> str:
        return f"HAC({self.lags})"


@dataclass(frozen=True, eq=False)
class Cluster:
    """Errors that allow any correlation between rows of equal `labels`."""

    labels: Any

    def __str__(self) -> str:
        return "cluster"


METHODS = ("cholesky", "lu", "qr", "extended")  # from the least accurate to the most
CHOICES = {
    "missing": ("raise", "drop"),
    "method": ("auto", *METHODS),
    "engine": ("auto", "kernel", "array"),
    "time_unit": TIME_UNITS,
    "backend": (None, *BACKEND_NAMES),
}
COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3")
STREAM, WINDOWS, TRACING = "Accumulator", "fit_rolling", "JAX tracing"
UNSUPPORTED = {
    ("cov", ("ridge", "bounds")): "such a fit has no standard errors",
    ("cov", ("loss",)): "a loss has errors of its own",
    ("cov", (STREAM, WINDOWS)): "robust errors need a second pass over each problem's rows",
    ("loss", ("bounds",)): "a robust fit takes no constraints",
    (
        "loss",
        (STREAM, WINDOWS, TRACING, "select_degree"),
    ): "use fit or fit_groups on concrete arrays",
    (
        "bounds",
        (STREAM, WINDOWS, TRACING, "select_degree"),
    ): "use fit or fit_groups on concrete arrays",
    ("bounds", ("degree",)): "constraints are for degree 1, so pass any powers as columns",
    ("bounds", ("method",)): "the active set takes method='auto' or 'extended'",
}


@dataclass(frozen=True)
class Options:
    degree: int = 1
    interactions: bool = False
    intercept: bool = True
    harmonics: int = 0
    period: Any = None  # once checked, a `Length`
    time_unit: str = "s"
    ridge: Any = 0.0
    loss: Any = "squared"  # once checked, a `Loss` or None
    max_iter: int = 100
    bounds: Any = None  # once checked, two `Limits`
    sum_to: Any = None
    missing: str = "raise"
    min_rows: int | None = None
    cov: str | HAC | Cluster = "classical"
    method: str = "auto"
    backend: str | None = None
    engine: str = "auto"
    progress: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Options":
        for name in given.keys() - cls.__annotations__:
            known = ", ".join(["weights", "sigma", *cls.__annotations__])
            raise TypeError(f"Unknown option {name!r}. Choose from those of fit: {known}.")
        return cls(**given)

    def __post_init__(self) -> None:
        require_integer("degree", self.degree, least=0, most=MAX_DEGREE)
        require_integer("harmonics", self.harmonics, least=0, most=MAX_HARMONICS)
        if self.period is not None:
            if not self.harmonics:
                raise ValueError(
                    "period has no effect without harmonics. Pass harmonics=1 or more."
                )
            object.__setattr__(self, "period", length_of(self.period, "period"))
        if self.min_rows is not None:
            require_integer("min_rows", self.min_rows, least=1)
        for name in ("interactions", "intercept", "progress"):
            if not isinstance(getattr(self, name), (bool, np.bool_)):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        for name, choices in CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        if not isinstance(self.cov, HAC | Cluster):
            require_choice("cov", self.cov, COVARIANCES, ", HAC(lags), Cluster(labels)")
        if type(self.ridge) is not float or not 0 <= self.ridge < math.inf:
            object.__setattr__(self, "ridge", _checked_ridge(self.ridge))
        require_integer("max_iter", self.max_iter, least=1)
        if not (self.loss is None or isinstance(self.loss, Loss)):
            require_choice("loss", self.loss, tuple(LOSSES), ", Huber(c), Bisquare(c), Clip(c)")
            object.__setattr__(self, "loss", LOSSES[self.loss])
        for name, check in (("bounds", limits_of), ("sum_to", total_of)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check(getattr(self, name)))
        if self.loss or self.is_constrained or self.cov != "classical":
            self.refuse_unsupported()

    @property
    def is_constrained(self) -> bool:
        return self.bounds is not None or self.sum_to is not None

    def refuse_unsupported(self, caller: str = "") -> None:
        """The one place that knows which options do not go together, or with a `caller`."""
        used = {
            "cov": self.cov != "classical" and f"cov={self.cov}",
            "ridge": self.penalty is not None and "ridge",
            "loss": self.loss and f"loss={self.loss}",
            "bounds": self.is_constrained and ("sum_to" if self.bounds is None else "bounds"),
            "degree": (self.degree > 1 or not (self.degree or self.harmonics))
            and f"degree={self.degree}",
            "method": self.method not in ("auto", "extended") and f"method={self.method!r}",
            caller: caller,
        }
        for (first, others), reason in UNSUPPORTED.items():
            if used[first] and (second := next(filter(None, map(used.get, others)), None)):
                raise ValueError(f"{used[first]} cannot be used with {second}: {reason}.")

    @property
    def penalty(self) -> Any:
        """The ridge, or None without one."""
        return None if isinstance(self.ridge, float) and self.ridge == 0 else self.ridge

    def require_rows(self, rows: int) -> None:
        if isinstance(self.cov, HAC) and self.cov.lags >= rows:
            raise ValueError(f"HAC lags must be fewer than the {rows} rows, not {self.cov.lags}.")


def require_integer(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if type(value) is not int and (
        isinstance(value, bool | np.timedelta64) or not isinstance(value, numbers.Integral)
    ):
        hint = f" Under jax.jit, pass static_argnames={name!r}." * any_traced(value)
        raise ValueError(f"{name} must be an integer, not {value!r}.{hint}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    if int(value) > most:
        raise ValueError(f"{name} is {value}; the limit is {most}.")


def require_choice(name: str, value: Any, choices: tuple[Any, ...], others: str = "") -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"Unknown {name}={value!r}. Choose from {listed}{others}.")


def _checked_ridge(ridge: Any) -> Any:
    if any_traced(ridge) and ridge.ndim == 0:
        return ridge
    value = np.asarray(to_host(plain_array(ridge, "ridge")))
    if value.ndim or value.dtype.kind not in "fiu" or not 0 <= value < math.inf:
        raise ValueError(f"ridge must be one finite number, at least 0, not {ridge!r}.")
    return float(value)
