"""Ranges of positions in one table, each of which makes a problem: groups, or windows."""

import numpy as np

from ..libraries import Array, Backend, backend_of, download
from ..libraries.lazy import cached_property


class Segments:
    """Bounds that were found on a GPU stay there, unless the host asks for `start` or `stop`."""

    def __init__(
        self, start: Array, stop: Array, longest: int | None = None, overlap: bool = False
    ) -> None:
        self._bounds = start, stop
        self.count: int = start.shape[0]
        self.longest = int(self.lengths.max()) if longest is None else longest
        self.overlap = overlap  # whether neighbours share most of their rows

    @property
    def start(self) -> np.ndarray:
        return self._on_host[0]

    @property
    def stop(self) -> np.ndarray:
        return self._on_host[1]

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.stop - self.start

    def on(self, backend: Backend) -> tuple[Array, Array]:
        """`start` and `stop` as arrays of `backend`. They are sent there only once."""
        if backend_of(self._bounds[0]) is not backend:
            self._bounds = backend.from_host(self.start), backend.from_host(self.stop)
        return self._bounds

    @cached_property
    def _on_host(self) -> list[np.ndarray]:
        return download(self._bounds)


class TrailingWindows(Segments):
    """The window that ends at each row of a table. A kernel works out their bounds for itself."""

    def __init__(self, rows: int, window: int) -> None:
        self.count, self.longest, self.overlap = rows, window, True

    @cached_property
    def _on_host(self) -> list[np.ndarray]:
        stop = np.arange(1, self.count + 1)
        return [np.maximum(stop - self.longest, 0), stop]


def trailing_windows(
    backend: Backend, groups: Segments, order: Array | None, rows: int, window: int
) -> Segments:
    """For each row, the `window` positions of its group that end at that row's own."""
    if groups.count == 1 and order is None:
        return TrailingWindows(rows, window)
    xp, (group_start, group_stop) = backend.xp, groups.on(backend)
    stop = xp.arange(1, rows + 1)
    if order is not None:
        stop = backend.assign(xp.empty_like(stop), order, stop)
    earliest = xp.take(group_start, xp.searchsorted(group_stop, stop))
    longest = min(window, groups.longest)
    return Segments(xp.maximum(stop - window, earliest), stop, longest, overlap=True)
