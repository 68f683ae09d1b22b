"""Run one case and judge it. The outcome is a plain dictionary, so it saves as JSON."""

import sys
import warnings
from typing import Any

from benchmarks.case import BETTER_PEER, Case, Contest, Goal, Peer
from benchmarks.machine import gpu_name
from benchmarks.meters import wait_until_ready

Outcome = dict[str, Any]
WRONG_BEYOND = 0.01  # a peer with such an error has not done the job, so its time does not count


def run_case(case: Case, scale: float) -> Outcome:
    outcome = {"name": case.name, "gpu": case.gpu, "question": case.question}
    outcome["target"] = "; ".join(goal.text for goal in case.goals)
    if case.gpu and gpu_name() is None:
        return outcome | {"verdict": "not measured"}
    try:
        with warnings.catch_warnings(action="ignore"):
            return outcome | _compete(case.build(scale), case.goals)
    except Exception as error:  # one broken case should not cost the rest of a long run
        return outcome | {"verdict": "FAILED", "failure": f"{type(error).__name__}: {error}"}
    finally:
        if case.gpu:
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()


def best_peer(peers: list[Outcome], against: str = BETTER_PEER) -> Outcome | None:
    named = [peer for peer in peers if against in (BETTER_PEER, peer["role"], peer["name"])]
    timed = [peer for peer in named if "value" in peer and not peer.get("wrong")]
    return min(timed, key=lambda peer: peer["value"], default=None)


def _compete(contest: Contest, goals: tuple[Goal, ...]) -> Outcome:
    wait_until_ready(contest.ours())  # compile, or load from the disk cache
    value, answer = contest.meter(contest.ours)
    error = float(contest.check(getattr(answer, "coef", answer))) if contest.check else 0.0
    peers = [_measure_peer(peer, contest) for peer in contest.peers]
    return {
        "size": contest.size,
        "value": value,
        "unit": contest.unit,
        "floor": contest.floor_ms,
        "error": error,
        "method": getattr(answer, "method", None),
        "engine": getattr(answer, "engine", None),
        "peers": peers,
        "verdict": _verdict(value, peers, goals) if error <= contest.tolerance else "WRONG",
    }


def _measure_peer(peer: Peer, contest: Contest) -> Outcome:
    outcome: Outcome = {"role": peer.role, "name": peer.name, "fraction": peer.fraction}
    try:
        if peer.warm_up:
            wait_until_ready(peer.run())
        value, answer = contest.meter(peer.run)
    except Exception as error:  # some stock solvers fail on large or singular input
        return outcome | {"failure": f"{type(error).__name__}: {error}"}
    if peer.read and contest.check:
        error = contest.check(peer.read(getattr(answer, "coef", answer)))
        outcome["inexact"] = not error <= 1000 * contest.tolerance
        outcome["wrong"] = not error <= WRONG_BEYOND
    return outcome | {"value": value / peer.fraction}


def _verdict(value: float, peers: list[Outcome], goals: tuple[Goal, ...]) -> str:
    excesses = []
    for goal in goals:
        limit = goal.allowance
        if goal.against:
            if (peer := best_peer(peers, goal.against)) is None:
                return "no peer ran"
            limit += goal.factor * peer["value"]
        excesses.append(value / max(limit, goal.ignore_below))
    if not excesses:
        return "no target"
    return "met" if max(excesses) <= 1 else f"missed by {max(excesses):.2f}x"
