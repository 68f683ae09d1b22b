"""Factorisations of batches of matrices, which fail in the same way in every library."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any


class LinearAlgebra:
    """On the array API. A library's subclass replaces what it does better, or differently."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def cholesky(self, matrices: Array) -> Array:
        """Lower factors of matrices with a unit diagonal; NaN for those that have none."""
        xp = self.xp
        try:
            return xp.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            if matrices.shape[0] == 1:
                return xp.full_like(matrices, xp.nan)
        # One failure raises for the whole batch, so find the culprits and leave them out.
        values = xp.linalg.eigvalsh(xp.where(xp.isfinite(matrices), matrices, 0.0))
        regular = (values[..., :1] > 1e-14 * values[..., -1:])[..., None]
        identity = xp.eye(matrices.shape[-1], dtype=matrices.dtype)
        return xp.where(regular, xp.linalg.cholesky(xp.where(regular, matrices, identity)), xp.nan)

    def solve(self, matrices: Array, right: Array) -> Array:
        """LU solve of matrices that are known not to be singular."""
        return self.xp.linalg.solve(matrices, right)

    def invert_lower(self, lower: Array) -> Array:
        """Inverses of lower triangular matrices, by halves so that most work is in products."""
        xp, half = self.xp, lower.shape[-1] // 2
        if half <= 32:
            return xp.linalg.inv(
                lower.mT
            ).mT  # an upper one is never pivoted, so never found singular
        first = self.invert_lower(lower[..., :half, :half])
        second = self.invert_lower(lower[..., half:, half:])
        corner = -(second @ (lower[..., half:, :half] @ first))
        top = xp.concat([first, xp.zeros_like(corner.mT)], axis=-1)
        return xp.concat([top, xp.concat([corner, second], axis=-1)], axis=-2)

    def triangle(self, matrices: Array) -> Array:
        """The R of a Householder QR."""
        return self.xp.linalg.qr(matrices)[1]

    def worth_factoring(self, problems: int, rows: int) -> bool:
        """Whether the library's QR pays for itself on a batch of this shape."""
        return True
