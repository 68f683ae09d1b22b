"""P-values in one launch. CuPy's incomplete beta function takes dozens to be as accurate."""

from typing import Any

from ..scalar.student import normal_tails, t_tails
from .kernel import Kernel
from .trace import Program, split, traced


@Kernel
def find_pvalues(
    program: Program, statistics: Any, dof: Any, per_problem: Any, count: Any, out: Any
) -> None:
    """A thread for each statistic. `dof` is by problem, or None for the normal distribution."""
    at = program.index
    program.leave_if(at >= count)
    if dof is None:
        out[at] = traced(normal_tails)(statistics[at])
    else:
        out[at] = traced(t_tails)(statistics[at], dof[split(at, per_problem)[0]])
