"""The bar chart of the main CPU workloads."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.case import BY_HAND, LIBRARY
from benchmarks.report import number
from benchmarks.runner import Outcome, best_peer

SERIES = {
    "gpulsq": "#1565c0",
    "normal equations by hand": "#8d99a6",
    "fastest library": "#cfd5db",
}


def draw(outcomes: list[Outcome], hardware: str, path: Path) -> None:
    """Each workload is scaled to its slowest bar: a log axis would misstate the lengths."""
    figure = Figure(figsize=(8, 1 + 0.55 * len(outcomes)), layout="constrained")
    axes = figure.subplots()
    for row, outcome in enumerate(outcomes):
        entrants = [outcome, *(best_peer(outcome["peers"], role) for role in (BY_HAND, LIBRARY))]
        times = [entrant["value"] if entrant else 0 for entrant in entrants]
        bars = axes.barh(
            [row - 0.27, row, row + 0.27],
            [time / max(times) for time in times],
            height=0.25,
            color=list(SERIES.values()),
        )
        labels = [f"{number(time)} ms" if time else "" for time in times]
        labels[-1] += f"  {entrants[-1]['name']}" if entrants[-1] else ""
        axes.bar_label(bars, labels, padding=3, fontsize=8)[0].set_fontweight("bold")
    axes.set_yticks(range(len(outcomes)), [o["name"].removeprefix("cpu ") for o in outcomes])
    axes.set(xticks=[], xlim=(0, 1.45), ylim=(len(outcomes) - 0.5, -0.5))
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
    figure.suptitle(f"Time to fit on {hardware} (shorter is better)")
    figure.legend(bars, SERIES, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
