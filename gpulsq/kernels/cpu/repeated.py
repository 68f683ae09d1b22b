"""Packed sums in a given scaling, from a launch that is described once for many chunks of rows."""

from dataclasses import replace

import numpy as np

from ...inputs.convert import stored
from ...inputs.data import Data
from ...inputs.layout import Layout
from ...numerics.arithmetic import pairwise_sum
from ...numerics.double_double import DoubleDouble, Number
from ...numerics.trees import copied
from ...terms.protocol import Terms
from ...terms.scaling import Scaling
from ..protocol import join_targets_of_sums
from .job import ADDRESS, OutputPart
from .kernels import sums_kernel
from .plan import Launch, scaling_part


class RepeatedSums:
    """It keeps no reference to the rows."""

    def __init__(
        self, terms: Terms, layout: Layout, scaling: Scaling, extended: bool = False
    ) -> None:
        self._terms, self._scaling, self._extended = terms, scaling, extended
        self._layout = replace(layout, data=None)  # type: ignore[arg-type]
        self._form: object = None

    def __call__(self, data: Data) -> Number:
        """For data with the columns of the layout's, and any number of rows."""
        parts = list(map(stored, data.parts))
        # With gaps, the launch also depends on where they are.
        form = not data.drop and [(part.shape, part.strides, part.dtype) for part in parts]
        if not form or form != self._form:
            layout = replace(self._layout, data=data)
            scaling = self._scaling
            extended = self._extended
            launch = Launch(self._terms, layout, extended, counts_rows=scaling.spread is not None)
            self._prepare(launch, layout)
            self._form = form
        else:
            self._addresses[:] = [part.ctypes.data for part in parts]
        launch, out = self._launch, self._out
        launch.run(sums_kernel, self._items, self._rows, self._job)
        sums = DoubleDouble(out[..., 0], out[..., 1]) if self._extended else out[..., 0]
        sums = copied(sums[:, 0]) if out.shape[1] == 1 else pairwise_sum(sums, 1)
        return join_targets_of_sums(self._terms, sums, launch.width, launch.work.targets_per_tile)

    def _prepare(self, launch: Launch, layout: Layout) -> None:
        self._items, self._rows = launch.in_pieces(layout)
        pieces = launch.work.pieces
        self._out = np.empty((self._items // pieces, pieces, launch.sums_size, 1 + self._extended))
        launch.parts.update(scaling=scaling_part(self._scaling), out=OutputPart(sums=self._out))
        self._launch, self._job = launch, launch.record()
        self._addresses = launch.parts["data"][0][:, ADDRESS]
