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
    DEPENDENT,  # 1 for a term that is left out of the factor, otherwise 0
    NULL_SCALES,  # see rank.py
    INVERSE,
) = range(11)


class KernelSpec(NamedTuple):
    """What a kernel knows of a task before it sees data; it starts with the terms."""

    features: int
    size: int
    first: int
    degree: int
    parent: Any
    feature: Any
    linear: Any
    links: Any
    link_start: Any
    band: int  # how far from its diagonal the Gram matrix may have entries
    penalised: bool = False
    allow_wide: bool = False
    is_checked: bool = False
    has_noise_floor: bool = False
    trusts_noise_floor: bool = False  # whether it is each design's own, and not an upper bound
    discounts_zero_terms: bool = False
    own_constant: int = 0
    extended: bool = False  # whether the values are double-double
    finds_rank: bool = False


class SolveOptions(NamedTuple):
    """The rest of a `Task`."""

    rounding: Any
    noise: Any
    whole_rows: Any  # the noise floor applies to a design with fewer
    ridge: Any
    min_rows: Any
    error: Any


class DesignVerdict(NamedTuple):
    """What all the targets of a design need to know of its factor; see solution/accept.py."""

    accepted: Any
    gain: Any  # an upper bound
    kappa: Any
    has_constant: Any
    enough: Any  # whether it has enough rows
    rank: Any
    trace: Any  # of the Gram matrix: not finite if any term is not


def spec_of(task: Task, extended: bool = False) -> KernelSpec:
    penalised, noise_floor = task.ridge is not None, task.noise_floor
    return spec_for_terms(
        task.terms,
        penalised=penalised,
        allow_wide=task.allow_wide,
        is_checked=task.is_checked,
        has_noise_floor=noise_floor is not None,
        trusts_noise_floor=noise_floor is not None and noise_floor.batch == 1,
        discounts_zero_terms=task.discounts_zero_terms,
        own_constant=task.own_constant,
        extended=extended,
        finds_rank=extended and not penalised,
    )


@lru_cache(maxsize=64)
def spec_for_terms(terms: Terms, **rules: Any) -> KernelSpec:
    assert terms.tables is not None
    tables: Any = {name: tuple(table.tolist()) for name, table in terms.tables._asdict().items()}
    return KernelSpec(
        terms.features, terms.size, terms.first, terms.degree, band=terms.size, **tables, **rules
    )


def work_size(size: int) -> int:
    return INVERSE * size + row_start(size)
