"""Routines for one narrow model, as straight-line code; see emitter.py."""

from functools import partial
from typing import Any

from llvmlite import ir

from ...numerics.packed import row_start
from ...summary.weights import ROW_COUNTS
from ..scalar.design import solve_design
from ..scalar.own_constant import move_intercept
from ..scalar.scores import turn_into_scores
from ..scalar.solve import finish_factor, solve_target
from ..scalar.spec import (
    DEPENDENT,
    INTERNAL,
    INVERSE,
    RAW,
    SQUARES,
    KernelSpec,
    SolveOptions,
    work_size,
)
from .emitter import BYTE, DOUBLE, Emitter
from .job import FIRST_TARGET, OUTPUT, TILE_STRIDE
from .lanes import LANES, WORDS
from .memory import INT64, load
from .numba_api import cgutils


def solve_and_store(code: Emitter, spec: KernelSpec) -> None:
    """That of solving.py."""
    builder, size = code.builder, spec.size
    store = partial(_store, code, cgutils.alloca_once(builder, DOUBLE, row_start(size)))
    work: list[Any] = [0.0] * work_size(size)
    start, shifts = code.field("scratch", "sums"), code.field("scratch", "shift")
    sums, shift = code.vectors(start, row_start(size)), code.vectors(shifts, spec.features)
    end = builder.add(start, code.field("scratch", "sums_size"))
    usable, present, log_weight = code.vectors(builder.sub(end, INT64(ROW_COUNTS)), ROW_COUNTS)
    options = SolveOptions(
        code.table("rounding", spec.features),
        code.table("noise_floor", spec.features) if spec.has_noise_floor else None,
        *(code.number(name) for name in SolveOptions._fields[2:]),
    )
    design = code.run(solve_design, spec, options, sums, shift, usable, present, work)

    designs = [load(builder, code.lanes, INT64(OUTPUT + lane)) for lane in range(LANES)]
    width = code.field("layout", "width")
    firsts = [
        builder.add(builder.mul(own, width), load(builder, code.lanes, INT64(FIRST_TARGET + lane)))
        for lane, own in enumerate(designs)
    ]
    with cgutils.for_range(builder, code.field("work", "targets_per_tile")) as loop:
        at = builder.add(builder.mul(loop.index, INT64(size + 1)), INT64(row_start(size)))
        own_sums = sums + code.vectors(builder.add(start, at), size + 1)
        at = builder.add(builder.add(shifts, loop.index), INT64(spec.features))
        (y_shift,) = code.vectors(at, 1)
        for own in code.attempts(work):
            status, residual, total = code.run(
                solve_target, spec, options, own_sums, len(sums), design, y_shift, usable, own
            )
            if spec.own_constant:
                status = code.run(move_intercept, spec, shift, status, own)
            _leave_in_work(code, INTERNAL, own[INTERNAL * size :][:size])
            store(
                [builder.add(first, loop.index) for first in firsts],
                params=own[RAW * size :][:size],
                internal=own[INTERNAL * size :][:size],
                y_shift=[y_shift],
                residual=[residual],
                total=[total],
                status=[status],
            )

    for own in code.attempts(work):
        code.run(finish_factor, spec, options, shift, usable, design, own)
        store(designs, factor=own[INVERSE * size :])
        _leave_in_work(code, DEPENDENT, own[DEPENDENT * size :][:size])
        if code.assumed is None:
            store(designs, dependent=own[DEPENDENT * size :][:size])
    has_constant = code.where(design.has_constant, 1.0, 0.0)
    store(designs, shift=shift, nobs=[usable], has_constant=[has_constant])
    with builder.if_then(builder.trunc(code.field("data", "weighted", BYTE), ir.IntType(1))):
        store(designs, log_weight=[log_weight])


def score_rows(code: Emitter, size: int, leverage_power: float) -> None:
    """That of robust.py."""
    builder, work = code.builder, code.field("scratch", "work")
    with cgutils.for_range(builder, code.count) as loop:

        def section(number: int, count: int) -> list[Any]:
            return code.vectors(builder.add(work, INT64(number * size)), count)

        places = [
            builder.add(loop.index, INT64(column * TILE_STRIDE)) for column in range(size + 1)
        ]
        row = [code.vectors(place, 1)[0] for place in places]
        code.run(
            turn_into_scores, size, row, 1, section(INVERSE, row_start(size)),
            section(DEPENDENT, size), section(INTERNAL, size), section(SQUARES, 1)[0],
            leverage_power,
        )  # fmt: skip
        for place, score in zip(places[:size], row, strict=False):
            builder.store(score.value, builder.gep(code.memory, [place]))


def _leave_in_work(code: Emitter, section: int, values: list[Any]) -> None:
    """Where the general routine leaves them, and the rounds of a robust fit read them."""
    builder, start = code.builder, code.field("scratch", "work")
    for at, value in enumerate(values, section * len(values)):
        place = builder.gep(code.memory, [builder.add(start, INT64(at))])
        builder.store(code.vector(value).value, place)


def _store(code: Emitter, unwanted: Any, places: list[Any], **arrays: list[Any]) -> None:
    """Row `places[lane]` of each of the named outputs, unless that is negative."""
    builder = code.builder
    for name, values in arrays.items():
        element = BYTE if name in ("status", "has_constant", "dependent") else DOUBLE
        vectors = [code.vector(value).value for value in values]
        if element is BYTE:
            bytes_ = ir.VectorType(BYTE, LANES)
            vectors = [builder.trunc(builder.fptosi(each, WORDS), bytes_) for each in vectors]
        out = builder.inttoptr(code.field("out", name), element.as_pointer())
        for lane, place in enumerate(places):
            row = builder.select(
                builder.icmp_signed(">=", place, INT64(0)),
                builder.gep(out, [builder.mul(place, INT64(len(vectors)))]),
                builder.bitcast(unwanted, element.as_pointer()),
            )
            for at, vector in enumerate(vectors):
                value = builder.extract_element(vector, INT64(lane))
                builder.store(value, builder.gep(row, [INT64(at)]))
