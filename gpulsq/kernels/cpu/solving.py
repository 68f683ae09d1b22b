"""The routine that solves from the packed sums, and stores each lane's answer at its OUTPUT."""

from functools import cache
from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import all_of, where
from ...summary.weights import LOG_WEIGHT, PRESENT, ROW_COUNTS, USABLE
from ..scalar.design import solve_design
from ..scalar.own_constant import move_intercept
from ..scalar.rank import find_null_vectors, take_least_norm
from ..scalar.solve import finish_factor, solve_target
from ..scalar.spec import DEPENDENT, INTERNAL, INVERSE, RAW, SolveOptions
from .job import FIRST_TARGET, OUTPUT, TARGET_OUTPUT
from .lanes import LANES
from .memory import advance, floats_at, scatter, scatter_bytes
from .summing import spec_in


@cache
def solve_routine(extended: bool) -> Any:
    """`extended` is compiled in, so that a plain fit need not compile the rank logic."""

    def solve_and_store(job: Any, lanes: Any, memory: Any, _first: int, _count: int) -> int:
        spec, task, out, size = spec_in(job), job.task, job.out, job.spec.size
        sums, shift = advance(memory, job.scratch.sums), advance(memory, job.scratch.shift)
        work, untouched = advance(memory, job.scratch.work), advance(memory, job.scratch.untouched)
        row_counts = advance(sums, job.scratch.sums_size - ROW_COUNTS)
        usable, spare = row_counts[USABLE], advance(row_counts, ROW_COUNTS)
        rounding, noise = floats_at(task.rounding), floats_at(task.noise_floor)
        options = SolveOptions(
            rounding, noise, task.whole_rows, task.ridge, task.min_rows, task.error
        )
        if extended:
            for index in range(job.scratch.sums_size):
                untouched[index] = sums[index]
        design = solve_design(spec, options, sums, shift, usable, row_counts[PRESENT], work)
        if extended:  # noqa: SIM102
            if spec.finds_rank:
                design = find_null_vectors(spec, options, sums, shift, usable, design, work)

        designs, places = advance(lanes, OUTPUT), advance(lanes, TARGET_OUTPUT)
        for target in range(job.work.targets_per_tile):
            at = row_start(size) + target * (size + 1)
            y_shift = shift[spec.features + target]
            status, residual, total = solve_target(
                spec, options, sums, at, design, y_shift, usable, work
            )
            if extended:
                if spec.finds_rank:
                    residual = take_least_norm(
                        spec, sums, untouched, at, design, y_shift, usable, residual, work
                    )
            elif spec.own_constant:
                status = move_intercept(spec, shift, status, work)
            for lane in range(LANES):
                places[lane] = (
                    designs[lane] * job.layout.width + lanes[FIRST_TARGET + lane] + target
                )
            spare[0], spare[1], spare[2] = status, residual, total
            scatter(out.params, places, advance(work, RAW * size), size)
            scatter(out.internal, places, advance(work, INTERNAL * size), size)
            scatter(out.y_shift, places, advance(shift, spec.features + target), 1)
            scatter(out.residual, places, advance(spare, 1), 1)
            scatter(out.total, places, advance(spare, 2), 1)
            scatter_bytes(out.status, places, spare, 1)

        finish_factor(spec, options, shift, usable, design, work)
        spare[0] = where(design.has_constant, usable * 0.0 + 1.0, 0.0)
        scatter_bytes(out.has_constant, designs, spare, 1)
        scatter(out.shift, designs, shift, spec.features)
        scatter(out.factor, designs, advance(work, INVERSE * size), row_start(size))
        scatter(out.nobs, designs, row_counts, 1)
        if job.data.weighted:
            scatter(out.log_weight, designs, advance(row_counts, LOG_WEIGHT), 1)
        if not all_of(design.rank == size - spec.first):
            scatter_bytes(out.dependent, designs, advance(work, DEPENDENT * size), size)
        return 0

    return solve_and_store
