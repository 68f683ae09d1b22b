"""The options that every way of fitting shares."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..libraries import BACKEND_NAMES, any_traced, to_host
from .arrays import plain_array
from .lengths import TIME_UNITS, length_of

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


@dataclass(frozen=True)
class Options:
    degree: int = 1
    interactions: bool = False
    intercept: bool = True
    harmonics: int = 0
    period: Any = None  # once checked, a `Length`
    time_unit: str = "s"
    ridge: Any = 0.0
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
        if self.penalty is not None and self.cov != "classical":
            raise ValueError("A ridge fit has no standard errors, so it takes no cov=.")

    @property
    def penalty(self) -> Any:
        """The ridge, or None without one."""
        return None if isinstance(self.ridge, float) and self.ridge == 0 else self.ridge

    def require_rows(self, rows: int) -> None:
        if isinstance(self.cov, HAC) and self.cov.lags >= rows:
            raise ValueError(f"HAC lags must be fewer than the {rows} rows, not {self.cov.lags}.")

    def refuse_second_pass(self, caller: str, reason: str) -> None:
        if self.cov != "classical":
            raise ValueError(
                f"{caller} takes only cov='classical': robust errors need a second pass over "
                f"the rows, {reason}."
            )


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
