"""Turn outcomes into lines for the terminal and into the performance page."""

from collections import Counter
from typing import Any

from benchmarks.case import BASELINE, BY_HAND, LIBRARY
from benchmarks.runner import Outcome, best_peer

INTRODUCTION = """\
# Performance

`python -m benchmarks --write` measures everything and writes this page.

## Method

- Each time is the whole public call with default settings, warm, until the answer is ready: the
  least of the repeats that fit in half a second, and of at least three unless 1.5 s have passed.
- Features are standard normal and float64 unless marked; coefficients and noise are of order 1.
- Every answer is checked against an independent solve, on five of the problems where there are
  many. `WRONG` marks a failure. A peer marked inexact is off by 1000 times our tolerance or more,
  and still counts.
- **Library** is the fastest stock solver, given its own container ready made. **By hand** is the
  fastest few lines of normal equations, which check nothing and lose half the digits.
  **Baseline** is gpulsq itself on the simpler case. "From 2%" means that a slow peer was timed on
  that share of the problems and scaled up.
- The **floor** is the larger of input bytes over measured read bandwidth and Gram flops over
  measured matrix rate. **Ratio** is the fastest peer's time over ours: below 1, gpulsq loses.
- Extra memory is `tracemalloc`'s peak, less the result; LAPACK's workspace is not in it.
- In the sweep, a case is ordinary unless it is exactly fitted, above degree 5, or a single problem
  small enough to be held to 13 digits. GPU targets in milliseconds are for an H100.
"""
TITLES = {
    "speed": "Main workloads",
    "jobs": "Real jobs",
    "everywhere": "Hard data, layouts, memory and start-up",
    "interfaces": "Interfaces and statistics",
    "sweep": "Untuned shapes",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(outcome: Outcome) -> str:
    cells = _cells(outcome)
    name, verdict = cells.pop("workload"), cells.pop("verdict")
    details = "".join(f"\n    {key:9}{text}" for key, text in cells.items() if text)
    return f"{name}: {verdict}" + (details if "value" in outcome else "")


def summary(outcomes: list[Outcome]) -> list[str]:
    counts = Counter(outcome["verdict"].split(" by ")[0] for outcome in outcomes)
    lines = ["Targets: " + ", ".join(f"{count} {kind}" for kind, count in counts.items()) + "."]
    losses = [o for o in outcomes if o["verdict"].startswith(("missed", "WRONG", "FAILED"))]
    return lines + ([""] if losses else []) + [f"- {o['name']}: {o['verdict']}" for o in losses]


def page(runs: list[dict[str, Any]], with_chart: bool) -> str:
    lines = [INTRODUCTION]
    if with_chart:
        lines += ["![Times of the main CPU workloads beside their peers](speed.png)", ""]
    for run in sorted(runs, key=lambda run: list(TITLES).index(run["suite"])):
        outcomes = run["outcomes"]
        lines += [f"## {TITLES[run['suite']]}", "", f"- Command: `{run['command']}`"]
        lines += [f"- Hardware: {'; '.join(run['hardware'])}"]
        lines += [f"- Versions: {', '.join(run['versions'])}", "", *summary(outcomes), ""]
        for gpu in (False, True):
            rows = [outcome for outcome in outcomes if outcome["gpu"] == gpu]
            if any(outcome["verdict"] == "not measured" for outcome in rows):
                lines += ["This machine has no GPU, so these rows are unmeasured.", ""]
            lines += [*_table(rows), ""] if rows else []
    return "\n".join(lines)


def _table(outcomes: list[Outcome]) -> list[str]:
    rows = [_cells(outcome) for outcome in outcomes]
    keys = [key for key in max(rows, key=len) if any(row.get(key) for row in rows)]
    cells = [keys, ["---"] * len(keys), *([row.get(key, "") for key in keys] for row in rows)]
    return ["| " + " | ".join(" ".join(cell.split()) for cell in row) + " |" for row in cells]


def _cells(outcome: Outcome) -> dict[str, str]:
    verdict = outcome["verdict"]
    if verdict in ("FAILED", "WRONG"):
        verdict += f" ({outcome.get('failure') or format(outcome['error'], '.1e')})"
    ending = {"target": outcome["target"], "verdict": verdict}
    if "value" not in outcome:
        return {"workload": outcome["name"]} | ending
    peers, value, floor = outcome["peers"], outcome["value"], outcome["floor"]
    path = ", ".join(filter(None, (outcome["method"], outcome["engine"])))
    best = best_peer(peers)
    return {
        "workload": outcome["name"],
        "size": outcome["size"],
        "gpulsq": f"{number(value)} {outcome['unit']}" + (f" ({path})" if path else ""),
        **{role: _peer_cell(outcome, role) for role in (LIBRARY, BY_HAND, BASELINE)},
        "floor": f"{number(floor)} ms" if floor and floor >= 0.001 else "",
        "ratio": f"{number(best['value'] / value)}x" if best else "",
    } | ending


def _peer_cell(outcome: Outcome, role: str) -> str:
    """The fastest of the role, any other that the target names, and those that did not run."""
    peers = [peer for peer in outcome["peers"] if peer["role"] == role]
    texts = []
    for peer in peers:
        if "failure" in peer:
            absent = peer["failure"].startswith("ModuleNotFoundError")
            texts.append(f"{peer['name']} {'not installed' if absent else 'failed'}")
        elif peer is best_peer(peers) or peer["name"] in outcome["target"]:
            notes = f", from {100 * peer['fraction']:.2g}%" if peer["fraction"] < 1 else ""
            notes += ", inexact" if peer.get("inexact") else ""
            texts.append(f"{number(peer['value'])} ms {peer['name']}{notes}")
    return "; ".join(texts)
