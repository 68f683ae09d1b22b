"""What the scalar functions know of a task, and the layout of their `work` array.

`work` has the sections below, of `size` values each, and then the packed inverse of the factor.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from ...numerics.packed import row_start
from ...solution.task import Task
from ...terms.protocol import Terms

(
    SQUARES,  # the diagonal of the Gram matrix
    POWERS,  # each term at the negated shift
    VARIANCES,  # the diagonal of the inverse Gram matrix
    RAW_SQUARES,  # bounds on the squared norms of the unshifted terms
    RESPONSES,  # of the internal coefficients; see solution/accept.py
    UNIT_ERRORS,  # the raw parameters' standard errors at unit variance
    INTERNAL,  # the coefficients of the shifted terms
    RAW,  # those of the unshifted terms; scratch until `solve_target` runs
    INVERSE,
) = range(9)


class KernelSpec(NamedTuple):
    """What a kernel knows of a task before it sees data; it ends with the `TermTables`."""

    features: int
    size: int
    first: int
    degree: int
    penalised: bool
    allow_wide: bool
    is_checked: bool
    has_noise_floor: bool
    discounts_zero_terms: bool
    parent: Any
    feature: Any
    linear: Any
    links: Any
    link_start: Any
    extended: bool = False  # whether the values are double-double


def spec_of(task: Task) -> KernelSpec:
    has_ridge, has_noise = task.ridge is not None, task.noise_floor is not None
    return spec_for_terms(
        task.terms,
        has_ridge,
        task.allow_wide,
        task.is_checked,
        has_noise,
        task.discounts_zero_terms,
    )


@lru_cache(maxsize=64)
def spec_for_terms(
    terms: Terms,
    penalised: bool = False,
    allow_wide: bool = False,
    is_checked: bool = False,
    has_noise_floor: bool = False,
    discounts_zero_terms: bool = False,
) -> KernelSpec:
    assert terms.tables is not None
    tables: dict[str, Any] = {
        name: tuple(table.tolist()) for name, table in terms.tables._asdict().items()
    }
    return KernelSpec(
        features=terms.features,
        size=terms.size,
        first=terms.first,
        degree=terms.degree,
        penalised=penalised,
        allow_wide=allow_wide,
        is_checked=is_checked,
        has_noise_floor=has_noise_floor,
        discounts_zero_terms=discounts_zero_terms,
        **tables,
    )


def work_size(size: int) -> int:
    return INVERSE * size + row_start(size)
