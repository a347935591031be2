"""Text and tables that read the same in a terminal and in a notebook."""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """Cells of text. The first column holds labels."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Report:
    """Paragraphs and tables. Whatever they hold is shown as text, never as markup."""

    def __init__(self, parts: Iterable["str | Table | Report"]) -> None:
        self._parts: list[str | Table] = []
        for part in parts:
            self._parts += part._parts if isinstance(part, Report) else [part]

    def __repr__(self) -> str:
        return "\n\n".join(_as_text(part) for part in self._parts)

    def _repr_html_(self) -> str:
        # The classes keep MathJax from typesetting what lies between dollar signs.
        body = "".join(map(_as_html, self._parts))
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def printable(text: object) -> str:
    """The text with its control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def number(value: float, digits: int = 6) -> str:
    """A number to this many significant digits."""
    return "NaN" if value != value else f"{value + 0.0:.{digits}g}"


def _as_text(part: str | Table) -> str:
    if isinstance(part, str):
        return part
    rows = [row for row in (part.header, *part.rows) if row]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def _as_html(part: str | Table) -> str:
    def escaped(text: str) -> str:
        return html.escape(text).replace("$", "<span>$</span>")

    def line(cells: Sequence[str], tag: str) -> str:
        label = f'<th style="text-align:left;padding:0.2em 0.7em 0.2em 0">{escaped(cells[0])}</th>'
        style = "text-align:right;padding:0.2em 0.7em"
        rest = "".join(f'<{tag} style="{style}">{escaped(cell)}</{tag}>' for cell in cells[1:])
        return f"<tr>{label}{rest}</tr>"

    if isinstance(part, str):
        return f"<p>{escaped(part).replace(chr(10), '<br>')}</p>"
    head = f"<thead>{line(part.header, 'th')}</thead>" if part.header else ""
    return f"<table>{head}<tbody>{''.join(line(row, 'td') for row in part.rows)}</tbody></table>"
