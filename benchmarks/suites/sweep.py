"""Seeded shapes that nobody tuned for, each against the best stock solver."""

import math
import random
from functools import partial
from typing import Any

from benchmarks import libraries
from benchmarks.case import LIBRARY, Case, Contest, Goal
from benchmarks.suites.speed import contest, sized

KINDS = ("tall", "batch", "polynomial", "targets")
TWISTS = ("plain", "float32", "Fortran", "weights", "gaps", "offsets", "correlated", "exact")
EDGES = [
    {"rows": 10, "columns": 1},
    {"rows": 10_000_000, "columns": 1},
    {"rows": 4000, "columns": 2000},
    {"rows": 4, "columns": 1, "batch": 1_000_000},
    {"rows": 10_000, "columns": 7, "batch": 10},
    {"rows": 500_000, "columns": 1, "degree": 12},
    {"rows": 10, "columns": 2, "targets": 1_000_000},
]
RANDOM_CASES = 40
MOST_VALUES, MOST_FLOPS = 1e7, 4e9
NO_LOSS = Goal("no slower than the library, above 10 ms", LIBRARY, ignore_below=10)


def against_stock(scale: float, **shape: Any) -> Contest:
    problem = sized(scale, **shape)
    return contest(problem, libraries.stock(problem))


def _draw_shape(rng: random.Random, kind: str) -> dict[str, int]:
    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))

    columns = between(1, {"tall": 1000, "polynomial": 6}.get(kind, 40))
    degree = rng.randint(2, 12) if kind == "polynomial" else 1
    terms = columns * degree + 1
    most_rows = min(MOST_VALUES / terms, MOST_FLOPS / terms**2)
    if kind in ("tall", "polynomial"):
        rows = between(max(3 * terms, most_rows / 300), most_rows)
        return {"rows": rows, "columns": columns, "degree": degree}
    rows = between(3 * terms + 10, 10_000)  # still determined once gaps take 30% of them
    most = most_rows / rows if kind == "batch" else MOST_VALUES / rows
    return {"rows": rows, "columns": columns, kind: between(max(10, most / 30), most)}


def _case(shape: dict[str, int], twist: str) -> Case:
    terms = shape["columns"] * shape.get("degree", 1) + 1
    last_digits = shape["rows"] <= 256 and terms <= 16 and not {"batch", "targets"} & shape.keys()
    ordinary = twist != "exact" and shape.get("degree", 1) <= 5 and not last_digits
    name = " ".join(f"{key}={value}" for key, value in shape.items())
    build = partial(against_stock, twist=twist, **shape)
    return Case(f"{twist} {name}", build, (NO_LOSS,), ordinary=ordinary)


def _cases() -> list[Case]:
    rng = random.Random(0)
    crossed = [(kind, twist) for twist in TWISTS for kind in KINDS]
    drawn = [crossed[index % len(crossed)] for index in range(RANDOM_CASES)]
    edges = [_case(shape, "plain") for shape in EDGES]
    return edges + [_case(_draw_shape(rng, kind), twist) for kind, twist in drawn]


CASES = _cases()
