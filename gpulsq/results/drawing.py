"""What all the plots share: panels, the choice of problems, dates and the legend."""

from typing import Any

import numpy as np

from .problems import keys_of
from .state import Description

try:
    from matplotlib import dates, pyplot
except ImportError as error:
    raise ImportError("plot needs matplotlib: `pip install matplotlib`.") from error

MOST_PROBLEMS = 6
MOST_POINTS = 10_000


def chosen(problems: Any, count: int) -> list[int]:
    if problems is None:
        return list(range(min(count, MOST_PROBLEMS)))
    positions = np.atleast_1d(problems)
    if (
        positions.dtype.kind not in "iu"
        or positions.ndim != 1
        or not ((-count <= positions) & (positions < count)).all()
    ):
        raise ValueError(
            f"problems must be one or more positions below {count:,}, counted in the order of the "
            f"rows of to_frame(), not {problems!r}."
        )
    return [position % count for position in positions.tolist()]


def labels_of(description: Description, shape: tuple[int, ...], positions: list[int]) -> list[str]:
    if not shape:
        return ["data"] * len(positions)
    keys = keys_of(description, shape, np.array(positions))
    return [
        ", ".join(f"{name} {labels[at]}" for name, labels in keys) for at in range(len(positions))
    ]


def panels_for(ax: Any, heights: list[int]) -> list[Any]:
    """The caller's axes, which may be fewer, or those of a new figure."""
    if ax is None:
        size = (7, max(5, 1.4 * len(heights)))
        options: Any = {"height_ratios": heights, "figsize": size, "layout": "constrained"}
        return list(pyplot.subplots(len(heights), sharex=True, squeeze=False, **options)[1][:, 0])
    panels = list(np.ravel(ax))
    if not 0 < len(panels) <= len(heights) or not all(isinstance(p, pyplot.Axes) for p in panels):
        raise ValueError(f"ax must be a matplotlib Axes, or up to {len(heights)} of them.")
    return panels


def label_dates(panel: Any) -> None:
    panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(panel.xaxis.get_major_locator()))


def add_legend(panel: Any, labels: dict[Any, str], note: str) -> None:
    """Above the panel, where it hides no data, with any `note` as its title."""
    # The labels go in afterwards, since matplotlib hides those that start with an underscore.
    width = panel.get_position().width * panel.figure.bbox.width / panel.figure.dpi  # in inches
    columns = max(1, int(width / (0.5 + 0.06 * max(map(len, labels.values())))))
    legend = panel.legend(
        list(labels),
        ["-"] * len(labels),
        title=note or None,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=min(columns, len(labels)),
        alignment="left",
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        borderaxespad=0.1,
        columnspacing=1.2,
    )
    for text, label in zip(legend.get_texts(), labels.values(), strict=True):
        text.set(text=label, parse_math=False)
