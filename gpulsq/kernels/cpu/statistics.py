"""Standard errors and p-values of many problems, by the scalar functions that CUDA uses too."""

from typing import Any

import numpy as np
from scipy.special import erfc

from ...libraries.threads import in_parallel
from ...numerics.packed import row_start
from ...numerics.powers_of_two import power_of_two
from ...numerics.scalar import where, with_primitives
from ...solution.records import Solution
from ...terms.protocol import Terms
from ..scalar import student
from ..scalar import terms as scalar_terms
from ..scalar.spec import DEPENDENT, INVERSE, UNIT_ERRORS, work_size
from .job import DESIGN, OutputPart, ScratchPart, SolvedPart, record_of
from .lanes import LANES
from .memory import advance, integers_at, lanes_in, scatter
from .numba_api import inlined, kernel
from .plan import compact, run_kernel, spec_part
from .summing import spec_in
from .tiles import gather

# Inlined, so that what depends only on the degrees of freedom is worked out once for each problem.
_t_tails = inlined(with_primitives(student.t_tails, where=inlined(where)))


def find_unit_errors(terms: Terms, solution: Solution) -> np.ndarray:
    designs, size = solution.designs, terms.size
    offset = designs.shift
    if designs.exponent.any():
        offset = offset * power_of_two(-designs.exponent)
    dependent = designs.dependent.astype(float) if designs.dependent.any() else None
    errors = np.empty(designs.unit_error.shape)
    work = row_start(size) + terms.features
    parts = {
        "spec": spec_part(terms),
        "solved": SolvedPart(factor=compact(designs.factor), dependent=compact(dependent)),
        "out": OutputPart(shift=compact(offset), unit_error=errors),
        "scratch": ScratchPart(1, 0, sums=0, shift=row_start(size), work=work),
    }
    shape = (work + work_size(size), LANES)
    run_kernel(errors_kernel, record_of(**parts), shape, len(errors), 16 * size * size)
    if designs.unit_error.any():  # the rank-revealing stages have them to the last digit
        np.copyto(errors, designs.unit_error, where=(designs.unit_error > 0) & (errors == errors))
    return errors


@kernel
def errors_kernel(jobs: Any, scratch: Any, integers: int, begin: int, end: int) -> None:
    job = jobs[0]
    memory = lanes_in(scratch)
    places = advance(integers_at(integers), DESIGN)
    spec, solved, size = spec_in(job), job.solved, job.spec.size
    shift, work = advance(memory, job.scratch.shift), advance(memory, job.scratch.work)
    for term in range(size):
        work[DEPENDENT * size + term] = 0.0
    for item in range(begin, end, LANES):
        for lane in range(LANES):
            places[lane] = min(item + lane, end - 1)
        gather(job.out.shift, places, spec.features, shift)
        gather(solved.factor, places, row_start(size), advance(work, INVERSE * size))
        if solved.dependent:
            gather(solved.dependent, places, size, advance(work, DEPENDENT * size))
        scalar_terms.find_powers(spec, shift, work)
        scalar_terms.find_unit_errors(spec, advance(memory, job.scratch.sums), work)
        scatter(job.out.unit_error, places, advance(work, UNIT_ERRORS * size), size)


def find_pvalues(statistics: np.ndarray, dof: np.ndarray | None) -> np.ndarray:
    if dof is None:
        return with_primitives(student.normal_tails, erfc=erfc)(statistics)
    shape = statistics.shape
    dof = np.broadcast_to(dof, (*statistics.shape[:-1], 1)).flatten()
    statistics = np.require(statistics, float, ["C", "W"]).reshape(len(dof), -1)
    out = np.empty(statistics.shape)
    in_parallel(lambda begin, end: _pvalues(statistics, dof, out, begin, end), len(dof), 1 << 11)
    return out.reshape(shape)


@kernel
def _pvalues(statistics: Any, dof: Any, out: Any, begin: int, end: int) -> None:
    for problem in range(begin, end):
        freedom = dof[problem]
        for index in range(statistics.shape[1]):
            out[problem, index] = _t_tails(statistics[problem, index], freedom)
