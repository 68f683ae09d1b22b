"""Time gpulsq beside its peers, check each answer, and compare with the targets."""

import argparse
import json
import shlex
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks import chart, machine, report
from benchmarks.runner import run_case


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        help=f"{', '.join(report.QUESTIONS)} (default: speed; with --write, all)",
    )
    add("-k", "--only", action="append", metavar="TEXT", help="cases whose name has TEXT")
    add("--scale", type=float, default=1.0, help="multiply the sizes, say by 0.01 for a smoke test")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--load", type=Path, nargs="+", metavar="FILE", help="use saved results; run nothing")
    add("--write", action="store_true", help="write performance.md and speed.png")
    add("--docs", type=Path, default=Path(__file__).parents[1] / "docs", help="where to write them")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(report.QUESTIONS):
        parser.error(f"unknown suite {min(unknown)!r}; choose from {', '.join(report.QUESTIONS)}")
    if not arguments.scale > 0:
        parser.error("--scale must be positive")
    return arguments


def run_suite(suite: str, only: list[str], scale: float) -> dict[str, Any]:
    outcomes = []
    for case in import_module(f"benchmarks.suites.{suite}").CASES:
        if not only or any(text.lower() in case.name.lower() for text in only):
            outcomes.append(run_case(case, scale))
            print(report.line(outcomes[-1]), flush=True)
    words = ["python", "-m", "benchmarks", suite, *(f"--only={text}" for text in only)]
    command = shlex.join(words + ([] if scale == 1 else [f"--scale={scale:g}"]))
    return {"suite": suite, "command": command, **machine.describe(), "outcomes": outcomes}


def write_docs(runs: list[dict[str, Any]], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for run in runs:
        rows = [o for o in run["outcomes"] if "value" in o and not o["gpu"]]
        if run["suite"] == "speed" and rows:
            chart.draw(rows, run["hardware"][0].rsplit(" (", 1)[0], folder / "speed.png")
    (folder / "performance.md").write_text(report.page(runs))


def main() -> int:
    """Fail on a wrong answer or an exception, but not on a missed target: timing is noisy."""
    arguments = parse_arguments()
    if arguments.load:
        runs = [run for path in arguments.load for run in json.loads(path.read_text())]
    else:
        suites = arguments.suites or (report.QUESTIONS if arguments.write else ["speed"])
        runs = [run_suite(suite, arguments.only or [], arguments.scale) for suite in suites]
    if not (runs := [run for run in runs if run["outcomes"]]):
        sys.exit("No case matches --only.")
    for run in runs:
        print(f"\n{run['command']}", *report.summary(run["outcomes"]), sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps(runs, indent=1))
    if arguments.write:
        write_docs(runs, arguments.docs)
    return any(o["verdict"] in ("WRONG", "FAILED") for run in runs for o in run["outcomes"])


if __name__ == "__main__":
    sys.exit(main())
