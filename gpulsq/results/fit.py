"""The result of a fit."""

import os
from typing import Any

from . import display, export
from .by_row import ByRow
from .polynomial import to_polynomial
from .problems import require_values
from .tables import Report


class Fit(ByRow):
    """One or many least-squares fits. Immutable; statistics are computed when first asked for.

    Arrays start with the axes `shape`, which has one entry for each problem.
    """

    def summary(self) -> Report:
        """A readable table; for many problems, counts by status and the parameters' spread."""
        return display.summary(self)

    def to_frame(self, library: str | None = None, *, long: bool = False) -> Any:
        """A tidy `"pandas"`, `"polars"` or `"pyarrow"` frame: a row for each parameter of a single
        problem, or for each of many problems; if `long`, for each problem and parameter."""
        return export.to_frame(self, library, long)

    def to_polynomial(self) -> Any:
        """A `numpy.polynomial.Polynomial` of a fit with one feature, in its scaled domain.

        For many problems, an object array of them.
        """
        solved = self._solved if self._slots is None else self._solved.pick(self._slots)
        return to_polynomial(self.description, solved, self.shape)

    def plot(self, X: Any = None, y: Any = None, **options: Any) -> Any:
        """A matplotlib Figure of data, curve, band and residuals; for a rolling fit, of its paths.

        Takes `X` and `y` as fitted, which a rolling fit does not need, and optionally `level`,
        `weights`, `sigma`, `groups`, `problems` (positions among the rows of `to_frame()`; the
        first six by default) and `ax` (an Axes to draw on, or one for each panel).
        """
        from .plot import plot

        return plot(self, X, y, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `gpulsq.load` opens. An older one stays until this is whole."""
        from .saved.file import write

        require_values(self, "save")
        write(self, path)

    def __repr__(self) -> str:
        return display.short(self)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def load(path: str | os.PathLike[str]) -> Fit:
    """The fit that `Fit.save` wrote, on NumPy. No code in the file is run."""
    from .saved.file import read

    return Fit(*read(path))
