"""The vocabulary of the case tables: a case builds a contest, whose outcome faces goals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.meters import Meter, Run, best_time

LIBRARY, BY_HAND, BASELINE = "library", "by hand", "baseline"
BETTER_PEER = "the better peer"

Check = Callable[[Any], float]


@dataclass(frozen=True)
class Peer:
    role: str
    name: str
    run: Run
    fraction: float = 1.0  # share of the work that `run` does; its time is scaled up to the whole
    read: Callable[[Any], Any] | None = lambda answer: answer  # untimed; None skips the check
    warm_up: bool = False  # its first call imports or compiles, so that call must not count


@dataclass(frozen=True)
class Contest:
    size: str
    ours: Run  # returns a Fit, whose `coef` is the answer, or the answer itself
    check: Check | None
    peers: list[Peer] = field(default_factory=list)
    floor_ms: float | None = None
    tolerance: float = 1e-9
    meter: Meter = best_time
    unit: str = "ms"


@dataclass(frozen=True)
class Goal:
    """Ours may be `factor` times the best peer of that role or name, plus `allowance`."""

    text: str
    against: str | None = None
    factor: float = 1.0
    allowance: float = 0.0
    ignore_below: float = 0.0


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[float], Contest]  # takes the scale; data lives only while the case runs
    goals: tuple[Goal, ...] = ()
    gpu: bool = False
    question: str = ""  # the table that it stands in, if not its suite's


def faster(times: float, than: str = BETTER_PEER) -> Goal:
    return Goal(f"{times:g}x" + ("" if than == BETTER_PEER else f" {than}"), than, 1 / times)


def within(times: float, of: str = BASELINE) -> Goal:
    return Goal(f"within {times:g}x" + ("" if of == BASELINE else f" of {of}"), of, times)


def at_most(limit: float, unit: str = "ms") -> Goal:
    return Goal(f"at most {limit:g} {unit}", allowance=limit)
