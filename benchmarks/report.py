"""Turn outcomes into lines for the terminal and into the performance page."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import Any

from benchmarks.case import BASELINE, BY_HAND, LIBRARY
from benchmarks.runner import Outcome, best_peer

QUESTIONS = {
    "speed": "How fast is a plain fit?",
    "jobs": "How fast are real jobs?",
    "models": "How fast are residuals, categories and windows of time?",
    "iterative": "How fast are robust and bounded fits?",
    "interfaces": "What do the other interfaces cost?",
    "everywhere": "",  # each of its cases has its own
    "sweep": "What about jobs that nobody tuned for?",
}
WORST_CASES = 10
Row = dict[str, str]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def line(outcome: Outcome) -> str:
    verdict = outcome["verdict"]
    if "value" not in outcome:
        return f"{outcome['name']}: {verdict} {outcome.get('failure', '')}"
    path = ", ".join(filter(None, (outcome["size"], outcome["method"], outcome["engine"])))
    lines = [f"{outcome['name']}: {verdict} ({outcome['target'] or 'no target'})"]
    lines.append(f"    {_amount(outcome):>12}  gpulsq: {path}; error {outcome['error']:.0e}")
    if outcome["floor"]:
        lines.append(f"    {number(outcome['floor']):>9} ms  the floor")
    for peer in outcome["peers"]:
        time = f"{number(peer['value'])} ms" if "value" in peer else "failed"
        lines.append(f"    {time:>12}  {_name(peer)} {peer.get('failure', '')}")
    return "\n".join(lines)


def summary(outcomes: list[Outcome]) -> list[str]:
    counts = Counter(outcome["verdict"].split(" by ")[0] for outcome in outcomes)
    lines = ["Targets: " + ", ".join(f"{count} {kind}" for kind, count in counts.items()) + "."]
    missed = [o for o in outcomes if o["verdict"].startswith(("missed", "WRONG", "FAILED"))]
    return lines + [f"- {outcome['name']}: {outcome['verdict']}" for outcome in missed]


def page(runs: list[dict[str, Any]]) -> str:
    by_question, sweep = defaultdict[str, list[Outcome]](list), []
    for run in sorted(runs, key=lambda run: list(QUESTIONS).index(run["suite"])):
        for outcome in (outcome for outcome in run["outcomes"] if "value" in outcome):
            if run["suite"] == "sweep":
                sweep.append(outcome)
            else:
                question = outcome["question"] or QUESTIONS[run["suite"]]
                by_question["How fast is a GPU?" if outcome["gpu"] else question].append(outcome)
    sections = [f"## {title}\n\n{_table(map(_row, own))}" for title, own in by_question.items()]
    if sweep:
        sections.append(f"## {QUESTIONS['sweep']}\n\n{_sweep(sweep)}")
    losses = [o for own in by_question.values() for o in own if _is_loss(o)]
    return Template(Path(__file__).with_name("page.md").read_text()).substitute(
        hardware="; ".join(runs[0]["hardware"]),
        versions=", ".join(runs[0]["versions"]),
        tables="\n\n".join(sections),
        losses="; ".join(f"{_title(o)} ({_ratio(o):.2f})" for o in sorted(losses, key=_ratio)),
    )


def _sweep(outcomes: list[Outcome]) -> str:
    raced = [o for o in outcomes if best_peer(o["peers"])]
    by_interface = defaultdict(list)
    for outcome in raced:
        by_interface[outcome["name"].partition(":")[0]].append(outcome)
    rows = [
        {
            "Interface": name,
            "Median speed-up": _times(statistics.median(map(_ratio, own))),
            "Losses above 1 ms": f"{sum(o['verdict'] != 'met' for o in own)} of {len(own)}",
        }
        for name, own in by_interface.items()
    ]
    losses = [outcome for outcome in raced if outcome["verdict"] != "met"]
    losses.sort(key=lambda outcome: outcome["value"] * (_ratio(outcome) - 1))
    worst = [{"Job": o["name"], "Size": o["size"]} | _row(o) for o in losses[:WORST_CASES]]
    return (
        "Each job has skewed, offset and dummy columns, one more flaw such as a constant or a "
        "dependent column, and\n3,000 to 6 million values. "
        f"{len(losses)} of {len(raced)} take over 1 ms and lose to a library.\n\n{_table(rows)}\n\n"
        f"These lose the most time:\n\n{_table(worst, without=('Case', 'Target'))}"
    )


def _row(outcome: Outcome) -> Row:
    peer, verdict = best_peer(outcome["peers"]), outcome["verdict"]
    row = {"Case": _title(outcome), "gpulsq": _amount(outcome), "Beside": "", "Speed-up": ""}
    if peer:
        row |= {"Beside": f"{number(peer['value'])} ms, {_name(peer)}"}
        row |= {"Speed-up": _times(_ratio(outcome))}
    is_met = verdict in ("met", "no target")
    return row | {"Target": outcome["target"] + ("" if is_met else f": **{verdict.split()[0]}**")}


def _table(rows: Iterable[Row], without: tuple[str, ...] = ()) -> str:
    rows = list(rows)
    keys = [key for key in rows[0] if key not in without and any(row[key] for row in rows)]
    rule = ["--:" if key in ("gpulsq", "Speed-up", "Median speed-up") else "---" for key in keys]
    lines = [keys, rule, *([row[key] for key in keys] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _is_loss(outcome: Outcome) -> bool:
    peer = best_peer(outcome["peers"])
    return peer is not None and peer["role"] != BASELINE and peer["value"] < outcome["value"]


def _ratio(outcome: Outcome) -> float:
    return best_peer(outcome["peers"])["value"] / outcome["value"]


def _times(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:.2f}x"


def _title(outcome: Outcome) -> str:
    return outcome["name"].removeprefix("cpu ").removeprefix("gpu ")


def _amount(outcome: Outcome) -> str:
    return f"{number(outcome['value'])} {outcome['unit']}"


def _name(peer: Outcome) -> str:
    name = {BY_HAND: "by hand", BASELINE: f"gpulsq, {peer['name']}", LIBRARY: peer["name"]}
    flaw = ", wrong" if peer.get("wrong") else ", inexact" if peer.get("inexact") else ""
    return name[peer["role"]] + flaw
