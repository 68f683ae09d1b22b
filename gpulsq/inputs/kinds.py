"""What the values of a column mean. Once they are floats, nothing else remembers that."""

import re
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from ..libraries import Array

UNIT_LIBRARIES = ("astropy", "pint", "unyt")
CONVERSIONS = {
    "number": "numbers, counted as before",
    "time": "pandas.to_datetime",
    "duration": "pandas.to_timedelta",
    "category": "a categorical column with those levels",
}
STEPS = {"deg_C": "K", "°C": "K", "Δ°C": "K", "°F": "Δ°F"}  # of the scales whose 0 is arbitrary


class Kind(NamedTuple):
    quantity: str  # "number", "time", "duration", "category", or "null" with no value to tell by
    unit: str | None = None  # of a number; None for a bare one
    calendar: str | None = None  # of a time; None for the real one
    levels: tuple[str, ...] | None = None  # of a category, in the order of their codes

    def __str__(self) -> str:
        if self.levels is not None:
            return f"the categories {list(self.levels[:5])}" + " and more" * (len(self.levels) > 5)
        if self.unit is not None:
            return f"numbers in {self.unit!r}"
        if self.calendar is not None:
            return f"dates of the {self.calendar} calendar"
        return "dates or times" if self.quantity == "time" else f"{self.quantity}s"

    @property
    def of_differences(self) -> "Kind":
        """The kind of one value less another."""
        if self.unit is None:
            return DURATION if self.quantity == "time" else self
        logarithm = re.fullmatch(r"(mag|dex|dB)\(.*\)", self.unit)
        return self._replace(unit=logarithm[1] if logarithm else STEPS.get(self.unit, self.unit))


NUMBER, TIME, DURATION, NULL = map(Kind, ("number", "time", "duration", "null"))


class Values(NamedTuple):
    array: Array
    kind: Kind


class Kinds(NamedTuple):
    """Those of all the arguments of a fit."""

    features: tuple[Kind, ...]  # of each
    targets: tuple[Kind, ...]  # of each column of a frame, or one for all of an array
    weights: tuple[Kind, ...] = (NULL,)  # likewise; also for sigma

    def of_targets(self, positions: Sequence[int] | np.ndarray) -> "Kinds":
        """For only some of the columns of y."""
        by_target = (
            own if len(own) == 1 else tuple(own[at] for at in positions) for own in self[1:]
        )
        return Kinds(self.features, *by_target)

    def joined(self, new: "Kinds", names: Sequence[str] | None, holder: str) -> "Kinds":
        """With what `new` rows add, if they agree with those of `holder`."""
        if new == self:
            return self
        return Kinds(
            features=joined_kinds(self.features, new.features, "X", holder, names),
            targets=joined_kinds(self.targets, new.targets, "y", holder),
            weights=joined_kinds(self.weights, new.weights, "weights or sigma", holder),
        )


def kind_of_dtype(dtype: np.dtype, unit: str | None = None) -> Kind:
    return TIME if dtype.kind == "M" else DURATION if dtype.kind == "m" else Kind("number", unit)


def unit_of(value: Any) -> str | None:
    """The symbol of the unit of a quantity."""
    for attribute in ("unit", "units"):
        unit = getattr(value, attribute, None)
        for library in (kind.__module__.partition(".")[0] for kind in type(unit).__mro__):
            if library in UNIT_LIBRARIES:
                return (format(unit, "~") if library == "pint" else str(unit)) or "1"
    return None


def label_of(argument: str, name: str | None) -> str:
    return argument if name is None else f"Column {name!r} of {argument}"


def joined_kinds(
    known: Sequence[Kind],
    new: Sequence[Kind],
    argument: str,
    holder: str,
    names: Sequence[str] | None = None,
) -> tuple[Kind, ...]:
    """The more definite of each pair, or an error. A single kind stands for every column."""
    joined = []
    pairs = zip(range(max(len(known), len(new))), cycle(known), cycle(new))
    for column, ours, theirs in pairs:
        if theirs in (ours, NULL) or (theirs == NUMBER and ours.quantity == "number"):
            joined.append(ours)
        elif ours == NULL or (ours == NUMBER and theirs.quantity == "number"):
            joined.append(theirs)
        else:
            label = label_of(argument, names[column] if names else None)
            fix = f".to({ours.unit!r})" if ours.unit and theirs.unit else CONVERSIONS[ours.quantity]
            fix = "xarray's convert_calendar" if ours.quantity == theirs.quantity == "time" else fix
            raise ValueError(f"{label} holds {theirs}, but {holder} calls for {ours}. Use {fix}.")
    return tuple(joined)


def sigma_kinds(targets: Sequence[Kind], sigma: Sequence[Kind]) -> tuple[Kind, ...]:
    """A sigma is a difference of two values of y."""
    sigma = [kind.of_differences if kind.unit else kind for kind in sigma]
    return joined_kinds([kind.of_differences for kind in targets], sigma, "sigma", "y")
