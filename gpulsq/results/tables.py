"""A titled page of tables, laid out as plain text and as HTML."""

from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple


class Table(NamedTuple):
    """Each row is named by its first `labels` cells; the others are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1


Block = str | Table


class Report(str):
    """Text that shows without quotes at a prompt, and as tables in a notebook."""

    _blocks: tuple[Block, ...]

    def __new__(cls, title: str, *blocks: Block) -> "Report":
        summary = super().__new__(cls, "\n\n".join(map(_text, (title, *blocks))))
        summary._blocks = (title, *blocks)
        return summary

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self._blocks

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        title, *blocks = map(_html, self._blocks)
        # The classes keep MathJax from typesetting what stands between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">\n'
            + "\n".join([f'<div style="font-weight: bold">{title}</div>', *blocks])
            + "\n</div>"
        )


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _text(block: Block) -> str:
    if isinstance(block, str):
        return block
    rows = [[printable(cell) for cell in row] for row in (block.header, *block.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if column < block.labels else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    return "\n".join([lines[0], "-" * len(lines[0]), *lines[1:]])


def _html(block: Block) -> str:
    if isinstance(block, str):
        return "<p>" + escape(block).replace("\n", "<br>") + "</p>"

    def row(cells: Sequence[str], tag: str) -> str:
        sides = ["left"] * block.labels + ["right"] * (len(cells) - block.labels)
        marked = (
            f'<{tag} style="text-align: {side}; padding: 0.3em 0.6em">{escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(marked)}</tr>"

    body = "\n".join(row(cells, "td") for cells in block.rows)
    return f"<table>\n<thead>{row(block.header, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
