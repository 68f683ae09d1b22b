"""The weighted terms and targets of a block of rows."""

from ..numerics.double_double import Number
from ..numerics.powers_of_two import exactly_times, power_of_two
from ..numerics.trees import concat
from ..terms.columns import constant_column
from ..terms.protocol import Terms
from ..terms.scaling import Scaling, ShiftedFeatures
from .rows import Rows


def design_matrix(
    terms: Terms, rows: Rows, scaling: Scaling, extended: bool
) -> tuple[Number, Number]:
    """The terms and the shifted targets of `rows`, each row times the root of its weight."""
    constant, others, targets = design_in_parts(terms, rows, scaling, extended)
    return concat([constant, others], -1), targets


def design_in_parts(
    terms: Terms, rows: Rows, scaling: Scaling, extended: bool
) -> tuple[Number, ...]:
    """`design_matrix` with the constant term apart, which saves a copy of the others."""
    root, x_scale, y_scale = rows.root(extended), None, None
    if scaling.spread is not None:
        exponents = scaling.exponents()
        x_scale, y_scale = power_of_two(-exponents.x), power_of_two(-exponents.y)
        if root is not None:
            root = exactly_times(root, power_of_two(-exponents.root)[:, None, None])
    targets = ShiftedFeatures(rows.y, scaling.y_shift, y_scale, root, extended).values()
    others = terms.columns(ShiftedFeatures(rows.x, scaling.shift, x_scale, root, extended))
    return constant_column(others, root), others, targets if root is None else targets * root
