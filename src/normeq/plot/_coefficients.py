"""Pictures of estimates and their intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from .._backend import Array, backend_of
from .._result.fit import Fit, layout_of, term_names
from ._style import COLOURS, DOTS, MOST_POINTS, as_text, band, finished, thinning

_MOST_FITS = 40


def coefficients(fit: Any, names: Sequence[Any] | None = None, *, level: float = 0.95) -> go.Figure:
    """Each term's estimate and confidence interval; for a rolling fit, as a band over time.

    Args:
        fit: Any fit that has inference.
        names: One for each column of X.
        level: That of the intervals.
    """
    fit, terms, labels, time = _laid_out(fit, names)
    found = fit.infer(level)
    estimate, lower, upper = (
        backend_of(a).to_numpy(a).reshape(-1, len(terms)) for a in (found.estimate, *found[-2:])
    )
    terms, title = list(map(as_text, terms)), f"Estimates with {100 * level:g}% intervals"
    if time is None and len(labels) == 1:
        figure = go.Figure(_whiskers(terms, estimate[0], lower[0], upper[0]))
        figure.update_yaxes(_ticks(terms)).update_xaxes(title_text="estimate")
        return finished(figure.update_layout(height=180 + 36 * len(terms)), title, [])

    if time is None:
        shown = _evenly(len(labels), _MOST_FITS)
        ticks = [as_text(labels[i]) for i in shown]
        figure = make_subplots(1, len(terms), shared_yaxes=True)
        for j, term in enumerate(terms):
            figure.add_trace(
                _whiskers(ticks, estimate[shown, j], lower[shown, j], upper[shown, j]), 1, j + 1
            )
            figure.update_xaxes(title_text=term, col=j + 1)
        figure.update_yaxes(_ticks(ticks)).update_layout(height=220 + 20 * len(shown))
        return finished(figure, title, [thinning(len(shown), len(labels), "fits")])

    figure = make_subplots(len(terms), 1, shared_xaxes=True)
    series, count = list(dict.fromkeys(labels)), 0
    for label, colour in zip(series, COLOURS, strict=False):
        rows = np.flatnonzero(np.array(labels) == label)
        rows = rows[np.argsort(time[1][rows], kind="stable")]
        rows = rows[_evenly(len(rows), MOST_POINTS // min(len(series), 5))]
        count += len(rows)
        for j, term in enumerate(terms):
            figure.add_trace(band(time[1][rows], lower[rows, j], upper[rows, j], colour), j + 1, 1)
            line = {
                "mode": "lines",
                "line_color": colour,
                "name": as_text(label),
                "showlegend": j == 0 and len(series) > 1,
            }
            figure.add_scatter(x=time[1][rows], y=estimate[rows, j], row=j + 1, col=1, **line)
            figure.update_yaxes(title_text=term, row=j + 1)
    figure.update_xaxes(title_text=as_text(time[0]), row=len(terms)).update_layout(
        height=140 + 170 * len(terms)
    )
    return finished(figure, title, [thinning(count, len(labels), "windows")])


def _laid_out(fit: Any, names: Any) -> tuple[Fit, list[str], list[str], tuple[str, Array] | None]:
    """The fit, its terms, a label for each fit or series, and the name and values of any time."""
    if isinstance(fit, Fit):
        index = np.indices(fit.shape).reshape(len(fit.shape), math.prod(fit.shape))
        keys, time = list(index), None
        if layout_of(fit).kind == "rolling":
            time = "row", keys.pop(len(fit.shape) - layout_of(fit).target_axes - 1)
    else:
        import narwhals.stable.v2 as nw

        from ..frame._model import roles_of

        roles, stats = roles_of(fit), nw.from_native(fit.stats())
        keys = [
            stats.get_column(name).to_list() for name in roles.by + ["target"] * roles.has_targets
        ]
        time = None
        if roles.is_rolling and roles.order_by is not None:
            column = stats.get_column(roles.order_by)
            if getattr(column.dtype, "time_zone", None):  # NumPy would show the time in UTC.
                column = column.dt.replace_time_zone(None)
            time = str(roles.order_by), column.to_numpy()
        elif roles.is_rolling:
            time = "row", np.arange(len(stats)) // len(roles.response.names)
        fit = fit.fit
    labels = [", ".join(map(str, key)) for key in zip(*keys, strict=True)]
    return fit, term_names(fit, names), labels or [""] * math.prod(fit.shape), time


def _whiskers(labels: list[str], estimate: Array, lower: Array, upper: Array) -> go.Scatter:
    bars = {"array": upper - estimate, "arrayminus": estimate - lower}
    return go.Scatter(
        x=estimate, y=np.arange(len(labels)), error_x=bars, text=labels, hoverinfo="x+text", **DOTS
    )


def _ticks(labels: list[str]) -> dict[str, Any]:
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.5, -0.5],
        "zeroline": False,
    }


def _evenly(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
