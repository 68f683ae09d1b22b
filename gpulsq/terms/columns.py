"""The columns of any kind of term, and their coefficients under another shift."""

from ..libraries import Array
from ..numerics.double_double import Number, as_double_double, backend_for, rounded
from ..numerics.powers_of_two import power_of_two, times_power_of_two
from ..numerics.trees import concat
from .protocol import Terms
from .scaling import ShiftedFeatures


def term_columns(terms: Terms, features: ShiftedFeatures) -> Array:
    """(..., rows, terms)"""
    columns = terms.columns(features)
    return concat([constant_column(columns, features.root), columns], -1)


def constant_column(others: Number, root: Number | None) -> Number:
    if root is not None:
        return root
    return backend_for(others).xp.ones((*others.shape[:-1], 1), dtype=rounded(others).dtype)


def to_raw_powers(terms: Terms, shift: Array, exponents: Array | None, extended: bool) -> Number:
    """The expansion that turns internal coefficients into those of scaled, unshifted terms."""
    offset = -shift if exponents is None else -shift * power_of_two(-exponents)
    return terms.expansion(as_double_double(offset) if extended else offset)


def rebased_coefficients(
    terms: Terms, coefficients: Array, old: tuple[Array, Array], new: tuple[Array, Array]
) -> Array:
    """Rows of internal `coefficients` for another shift of the features and its exponents."""
    (old_shift, old_exponents), (new_shift, new_exponents) = old, new
    offset = (new_shift - old_shift) * power_of_two(-old_exponents)
    rescale = terms.exponents(new_exponents - old_exponents)[..., None, :]
    return times_power_of_two(coefficients @ terms.expansion(offset), rescale)
