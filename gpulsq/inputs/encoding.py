"""How the columns of X become features, where they are more than plain numbers."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..libraries import NUMPY, backend_of
from ..numerics.double_double import rounded
from .categories import CategoryColumn, occurring, recoded
from .convert import native, numbers_of
from .derived import Indicators, InUnit, Waves
from .kinds import DURATION, Kind
from .lengths import length_of, seconds_in
from .options import Options
from .prepare import Inputs


class Category(NamedTuple):
    """A categorical column among the features."""

    feature: int  # its first indicator
    first: int  # 1 if its first level is the reference, which has no indicator
    levels: int

    @property
    def features(self) -> range:
        return range(self.feature, self.feature + self.levels - self.first)


class Encoding(NamedTuple):
    """Each column gives, in turn: its indicators, or itself and then any harmonics."""

    kinds: tuple[Kind, ...]  # of the columns
    degree: int
    intercept: bool
    harmonics: int
    period: Fraction | None
    time_unit: str

    def features(self, parts: Sequence[Any], as_codes: bool = False) -> tuple[Any, ...]:
        """The parts of X as those of the features; `as_codes` keeps one for each category."""
        found: list[Any] = []
        column, categories = 0, iter(self.categories)
        for part in parts:
            kind, column = self.kinds[column], column + part.shape[2]
            if kind.levels is not None:
                _, first, levels = next(categories)
                found.append(
                    part if as_codes and levels > first else Indicators(part, first, levels)
                )
                continue
            if self._has_powers:
                seconds = seconds_in(self.time_unit, kind)
                found.append(part if seconds == 1 else InUnit(part, seconds))
            if self.period is not None:
                found.append(Waves(part, self.period, self.harmonics))
        return tuple(part for part in found if part.shape[2]) or (np.empty(found[0].shape),)

    def names(self, columns: Sequence[str]) -> list[str]:
        """Of the features."""
        found, categories = [], iter(self.categories)
        for name, kind in zip(columns, self.kinds, strict=True):
            if kind.levels is None:
                found += [name] * self._has_powers
                found += [
                    f"{wave}{j + 1}" for j in range(self.harmonics) for wave in ("sin", "cos")
                ]
            else:
                first = next(categories).first
                found += [f"{name}[{'T.' * first}{level}]" for level in kind.levels[first:]]
        return found

    @property
    def categories(self) -> tuple[Category, ...]:
        return tuple(place for place in self._places() if isinstance(place, Category))

    @property
    def powered(self) -> tuple[int, ...]:
        """The features that are raised to powers."""
        return tuple(place for place in self._places() if isinstance(place, int))

    def with_levels(self, is_used: Sequence[np.ndarray]) -> "Encoding":
        """With only some levels of each categorical column."""
        masks = iter(is_used)

        def narrowed(kind: Kind) -> Kind:
            if kind.levels is None:
                return kind
            return kind._replace(
                levels=tuple(kind.levels[at] for at in np.flatnonzero(next(masks)))
            )

        return self._replace(kinds=tuple(map(narrowed, self.kinds)))

    @property
    def _has_powers(self) -> bool:
        return bool(self.degree or not self.harmonics)

    def _places(self) -> Iterator[int | Category]:
        feature, has_constant = 0, self.intercept
        for kind in self.kinds:
            if kind.levels is None:
                yield from [feature] * self._has_powers
                feature += self._has_powers + 2 * self.harmonics
            else:
                yield (category := Category(feature, int(has_constant), len(kind.levels)))
                feature, has_constant = category.features.stop, True


def needs_encoding(options: Options, kinds: tuple[Kind, ...]) -> bool:
    has_categories = any(kind.levels is not None for kind in kinds)
    return has_categories or bool(options.harmonics) or options.time_unit != "s"


def encoding_for(options: Options, kinds: tuple[Kind, ...]) -> Encoding | None:
    """None if each column is a feature as it is."""
    if not needs_encoding(options, kinds):
        return None
    numeric, period = [kind for kind in kinds if kind.levels is None], None
    if options.harmonics:
        if len(numeric) != 1:
            raise ValueError(
                f"harmonics needs a single column of numbers or times, but X has {len(numeric)}."
            )
        if options.period is None and numeric[0].of_differences != DURATION:
            raise ValueError(f"X holds {numeric[0]}, so harmonics needs period=, in their units.")
        period = length_of(options.period or "year", "period").along(numeric[0], "period", "X")
    elif not options.degree and 0 < len(numeric) < len(kinds):
        raise ValueError("degree=0 would ignore the numeric columns. Pass only the categorical.")
    flags = int(options.degree), bool(options.intercept), int(options.harmonics)
    return Encoding(kinds, *flags, period, options.time_unit)


def encoded(options: Options, inputs: Inputs, is_whole: bool = True) -> Inputs:
    """With the features in the place of X. Unless these are the `whole` of the rows, levels that
    none of them has are kept."""
    encoding = encoding_for(options, inputs.kinds.features)
    if encoding is None:
        return inputs
    if encoding.categories and is_whole:
        narrow = encoding.with_levels(levels_in(inputs))
        return encoded_as(narrow, inputs)
    for part in inputs.data.x:
        if isinstance(part, CategoryColumn) and not part.is_declared:
            raise ValueError(
                f"{part.label} does not declare its levels, which other chunks must share. "
                "Cast it to polars.Enum."
            )
    return encoded_as(encoding, inputs)


def encoded_as(encoding: Encoding, inputs: Inputs) -> Inputs:
    """For an encoding that may lack levels of `inputs` which no row has."""
    data, kinds, parts = inputs.data, inputs.kinds, inputs.data.x
    if encoding.kinds != kinds.features:  # then they are a frame's, with a part for each column
        parts = tuple(
            part
            if ours == theirs
            else recoded(native(part), theirs.levels or (), ours.levels or ())
            for part, ours, theirs in zip(parts, encoding.kinds, kinds.features, strict=True)
        )
    y, weights = data.y, data.weights
    if encoding.time_unit != "s":
        y = in_time_unit(y, kinds.targets, encoding.time_unit)
        weights = (
            None if weights is None else in_time_unit(weights, kinds.weights, encoding.time_unit)
        )
    for part, kind in zip(parts, encoding.kinds, strict=False):
        if kind.levels is not None and len(kind.levels) < 2 and part.dtype.kind == "f":
            y = _with_gaps_of(part, y)
    return inputs._replace(
        data=data._replace(x=encoding.features(parts), y=y, weights=weights),
        kinds=kinds._replace(features=encoding.kinds),
        encoding=encoding,
        as_given=data,
    )


def levels_in(inputs: Inputs) -> list[np.ndarray]:
    """For each categorical column, which of its levels occur."""
    columns = zip(inputs.data.x, inputs.kinds.features, strict=False)
    return [occurring(part, len(kind.levels)) for part, kind in columns if kind.levels is not None]


def in_time_unit(values: Any, kinds: Sequence[Kind], time_unit: str) -> Any:
    """Targets or weights, with a kind for each column or one for all."""
    seconds = np.array([seconds_in(time_unit, kind) for kind in kinds], float)
    if (seconds == 1).all():
        return values
    converted = rounded(numbers_of(values, NUMPY)) / seconds[: values.shape[-1]]
    return np.ma.array(converted, mask=values.mask) if np.ma.is_masked(values) else converted


def _with_gaps_of(codes: Any, y: Any) -> Any:
    """A column of one level may have no indicator to show its nulls."""
    backend = backend_of(y)
    return rounded(numbers_of(y, backend)) + numbers_of(codes, backend) * 0.0
