"""What all the figures have in common."""

import html
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb, qualitative

from .._backend import Array
from .._result.tables import printable

MOST_POINTS = 5000  # Beyond this a page gets slow, and more points show no more.
COLOURS = qualitative.D3
DOTS = {"mode": "markers", "marker": {"color": COLOURS[0], "size": 5, "opacity": 0.7}}


def band(x: Array, lower: Array, upper: Array, colour: str) -> go.Scatter:
    """One polygon for each stretch that has an interval."""
    known = np.flatnonzero(np.isfinite(lower + upper))
    stretches = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
    if x.dtype.kind == "M":  # In a list, plotly 6.1 writes nanosecond dates as integers.
        x = x.astype("datetime64[us]").astype(object)
    places = [place for i in stretches for place in (*x[i], *x[i[::-1]], None)]
    heights = [height for i in stretches for height in (*lower[i], *upper[i[::-1]], None)]
    fill = "rgba({}, {}, {}, 0.2)".format(*hex_to_rgb(colour))
    return go.Scatter(
        x=places, y=heights, mode="none", fill="toself", fillcolor=fill, hoverinfo="skip"
    )


def thinning(shown: int, count: int, things: str) -> str:
    """A note that not all are shown, if so."""
    return f"Showing {shown:,} of {count:,} {things}." if shown < count else ""


def as_text(name: Any) -> str:
    """Plotly reads tags, entities and TeX in its labels."""
    return html.escape(printable(name), quote=False).replace("$", "&#36;")


def finished(figure: go.Figure, title: str, notes: list[str]) -> go.Figure:
    """The figure with its title, its notes and the common look."""
    figure.update_traces(showlegend=False, selector=lambda trace: not trace.showlegend)
    title_with_notes = {"text": title, "subtitle": {"text": " ".join(notes).strip()}}
    figure.update_layout(template="plotly_white", title=title_with_notes)
    return figure.update_xaxes(zerolinecolor="silver").update_yaxes(zerolinecolor="silver")
