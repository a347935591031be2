"""Pictures of fits, as plotly figures. Each takes a `Fit` or a `normeq.frame.Model`."""

import html
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._backend import Array, tree_map
from ._extras import extra
from ._inputs import read_data
from ._result import Fit
from ._summary import term_names
from ._tables import printable

with extra("plot"):
    import plotly.graph_objects as go
    from plotly.colors import hex_to_rgb, qualitative
    from plotly.subplots import make_subplots

__all__ = ["coefficients", "diagnostics", "plane"]

_MOST_POINTS = 5000  # Beyond this a page gets slow, and more points show no more.
_MOST_FITS = 40
_COLOURS = qualitative.D3
_DOTS = {"mode": "markers", "marker": {"color": _COLOURS[0], "size": 5, "opacity": 0.7}}
_GUIDE = {"color": "grey", "dash": "dot", "width": 1}


class _Data(NamedTuple):
    """A fit and its rows, in NumPy."""

    fit: Fit
    X: Array
    y: Array
    weights: Array
    groups: Any
    names: list[str]
    response: str


def plane(
    fit: Any,
    X: Any,
    y: Any = None,
    names: Sequence[Any] | None = None,
    *,
    columns: Sequence[int | str] | None = None,
) -> go.Figure:
    """The data with the fitted plane; for one column, with the line and its confidence band.

    Other columns are held at their means.

    Args:
        fit: One fit.
        X: Its rows, or the frame for a frame's model.
        y: Its responses. A frame holds its own.
        names: One for each column of X.
        columns: The one or two to show, by position or name. By default the first two.
    """
    data = _read(fit, X, y, names, None, None)
    if data.groups is not None:
        raise ValueError("A plane shows one fit. select() a group's, and pass that group's rows.")
    axes = [
        _position(data.names, c)
        for c in (range(len(data.names))[:2] if columns is None else columns)
    ]
    if len(axes) not in (1, 2):
        raise ValueError(f"A picture needs one column or two, not {len(axes)}.")
    present = np.flatnonzero(np.isfinite(data.X.sum(axis=1) + data.y) & (data.weights != 0))
    rows = data.X[present]
    spans = (np.linspace(rows[:, j].min(), rows[:, j].max(), 60 // len(axes)) for j in axes)
    mesh = np.meshgrid(*spans)
    grid = np.tile(rows.mean(axis=0), (mesh[0].size, 1))
    grid[:, axes] = np.stack([a.ravel() for a in mesh], axis=-1)
    fitted, shown = data.fit.predict(grid).reshape(mesh[0].shape), present[_sample(len(present))]
    points = [*(data.X[shown, j] for j in axes), data.y[shown]]
    labels = [*(data.names[j] for j in axes), printable(data.response)]
    titles = list(map(_text, labels))

    figure = go.Figure()
    if len(axes) == 2:
        flat = [[0, _COLOURS[1]], [1, _COLOURS[1]]]
        figure.add_surface(
            x=mesh[0],
            y=mesh[1],
            z=fitted,
            name="fit",
            opacity=0.55,
            colorscale=flat,
            showscale=False,
        )
        figure.add_scatter3d(**dict(zip("xyz", points, strict=True)), name="data", **_DOTS)
        figure.update_traces(marker_size=3, selector={"type": "scatter3d"})
        # A scene's titles decode no entities, so a zero-width space breaks up each tag instead.
        labels = [label.replace("<", "<\u200b") for label in labels]
        scene = {f"{axis}axis_title_text": label for axis, label in zip("xyz", labels, strict=True)}
        figure.update_layout(margin={"l": 0, "r": 0, "b": 0})
        figure.update_scenes(aspectmode="cube", camera_eye={"x": 1.2, "y": -1.9, "z": 0.6}, **scene)
    else:
        model = data.fit._fitted.model
        if not (model.has_ridge or model.minimum_norm):
            figure.add_trace(_band(mesh[0], *data.fit.interval(grid), _COLOURS[1]))
        figure.add_scatter(x=points[0], y=points[1], name="data", **_DOTS)
        figure.add_scatter(x=mesh[0], y=fitted, name="fit", mode="lines", line_color=_COLOURS[1])
        figure.update_layout(xaxis_title_text=titles[0], yaxis_title_text=titles[1])
    notes = [_thinning(len(shown), len(present), "rows")]
    if len(data.names) > len(axes):
        notes.append("Other columns are held at their means.")
    return _finished(figure, f"{titles[-1]} on {' and '.join(titles[:-1])}", notes)


def diagnostics(
    fit: Any, X: Any, y: Any = None, *, weights: Any = None, groups: Any = None
) -> go.Figure:
    """Residuals against fitted values, a normal Q-Q plot, and residuals against leverage.

    Thinning keeps the rows with the most extreme residuals, leverage and influence.

    Args:
        fit: One fit, or a grouped one.
        X: The rows that were fitted, or the frame for a frame's model.
        y: Their responses.
        weights: Their weights.
        groups: Their groups.
    """
    from scipy.special import ndtri

    data = _read(fit, X, y, None, weights, groups)
    found = data.fit.influence(data.X, data.y, data.weights, groups=data.groups)
    rows = np.flatnonzero(np.isfinite(found.leverage))
    fitted = data.fit.predict(data.X, groups=data.groups)[rows]
    leverage, student, cooks = (a[rows] for a in found[:3])
    known = np.count_nonzero(~np.isnan(student))
    normal = ndtri((np.argsort(np.argsort(student)) + 0.5) / max(known, 1))
    extremes = (np.argsort(-a)[: _MOST_POINTS // 50] for a in (np.abs(student), leverage, cooks))
    shown = np.unique(np.concatenate([_sample(len(rows)), *extremes]))

    panels = [
        (fitted, data.y[rows] - fitted, f"fitted {_text(data.response)}", "residual"),
        (normal, student, "normal quantile", "studentized residual"),
        (leverage, student, "leverage", "studentized residual"),
    ]
    figure = make_subplots(
        1, 3, subplot_titles=["Residuals", "Normal Q-Q", "Leverage"], horizontal_spacing=0.09
    )
    hover = {
        "customdata": rows[shown],
        "hovertemplate": "row %{customdata}: %{x:.4g}, %{y:.4g}<extra></extra>",
    }
    for column, (a, b, a_title, b_title) in enumerate(panels, 1):
        figure.add_scatter(x=a[shown], y=b[shown], row=1, col=column, **hover, **_DOTS)
        figure.update_xaxes(title_text=a_title, col=column)
        figure.update_yaxes(title_text=b_title, col=column)
    figure.update_layout(margin_t=130)
    reach = ndtri(1 - 0.5 / max(known, 1))
    figure.add_shape(
        type="line", x0=-reach, y0=-reach, x1=reach, y1=reach, line=_GUIDE, row=1, col=2
    )
    return _finished(
        figure,
        f"Diagnostics for {_text(data.response)}",
        [_thinning(len(shown), len(rows), "rows")],
    )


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
        fit._xp.to_numpy(a).reshape(-1, len(terms)) for a in (found.estimate, *found[-2:])
    )
    terms, title = list(map(_text, terms)), f"Estimates with {100 * level:g}% intervals"
    if time is None and len(labels) == 1:
        figure = go.Figure(_whiskers(terms, estimate[0], lower[0], upper[0]))
        figure.update_yaxes(_ticks(terms)).update_xaxes(title_text="estimate")
        return _finished(figure.update_layout(height=180 + 36 * len(terms)), title, [])

    if time is None:
        shown = _evenly(len(labels), _MOST_FITS)
        ticks = [_text(labels[i]) for i in shown]
        figure = make_subplots(1, len(terms), shared_yaxes=True)
        for j, term in enumerate(terms):
            figure.add_trace(
                _whiskers(ticks, estimate[shown, j], lower[shown, j], upper[shown, j]), 1, j + 1
            )
            figure.update_xaxes(title_text=term, col=j + 1)
        figure.update_yaxes(_ticks(ticks)).update_layout(height=220 + 20 * len(shown))
        return _finished(figure, title, [_thinning(len(shown), len(labels), "fits")])

    figure = make_subplots(len(terms), 1, shared_xaxes=True)
    series, count = list(dict.fromkeys(labels)), 0
    for label, colour in zip(series, _COLOURS, strict=False):
        rows = np.flatnonzero(np.array(labels) == label)
        rows = rows[np.argsort(time[1][rows], kind="stable")][
            _evenly(len(rows), _MOST_POINTS // min(len(series), 5))
        ]
        count += len(rows)
        for j, term in enumerate(terms):
            figure.add_trace(_band(time[1][rows], lower[rows, j], upper[rows, j], colour), j + 1, 1)
            line = {
                "mode": "lines",
                "line_color": colour,
                "name": _text(label),
                "showlegend": j == 0 and len(series) > 1,
            }
            figure.add_scatter(x=time[1][rows], y=estimate[rows, j], row=j + 1, col=1, **line)
            figure.update_yaxes(title_text=term, row=j + 1)
    figure.update_xaxes(title_text=_text(time[0]), row=len(terms)).update_layout(
        height=140 + 170 * len(terms)
    )
    return _finished(figure, title, [_thinning(count, len(labels), "windows")])


def _read(fit: Any, X: Any, y: Any, names: Any, weights: Any, groups: Any) -> _Data:
    response = getattr(y, "name", None) or "y"
    if not isinstance(fit, Fit):
        X, y, weights, groups = fit.arrays(X).values()
        names = fit._roles.predictors.names if names is None else names
        fit, response = fit.fit, fit._roles.response.names[0]
    if math.prod(fit.shape[groups is not None :]) > 1 or fit._layout.kind == "rolling":
        raise ValueError(f"This shows one fit, and these have shape {fit.shape}. select() one.")
    xp, rows, *_ = read_data(X, y, weights, "propagate")
    w = np.ones(rows.n) if rows.w is None else xp.to_numpy(rows.w).reshape(rows.n)
    x, v = xp.to_numpy(rows.x).reshape(rows.n, rows.k), xp.to_numpy(rows.y).reshape(rows.n)
    names = term_names(fit, names)[fit._fitted.model.has_intercept :]
    fit = tree_map(fit._xp.to_numpy, fit)
    fit = fit if groups is not None else fit.select((0,) * len(fit.shape))
    return _Data(fit, x.astype(float), v.astype(float), w, groups, names, str(response))


def _laid_out(fit: Any, names: Any) -> tuple[Fit, list[str], list[str], tuple[str, Array] | None]:
    """The fit, its terms, a label for each fit or series, and the name and values of any time."""
    if isinstance(fit, Fit):
        index = np.indices(fit.shape).reshape(len(fit.shape), math.prod(fit.shape))
        keys, time = list(index), None
        if fit._layout.kind == "rolling":
            time = "row", keys.pop(len(fit.shape) - fit._layout.target_axes - 1)
    else:
        import narwhals.stable.v2 as nw

        roles, stats = fit._roles, nw.from_native(fit.stats())
        keys = [
            stats.get_column(name).to_list() for name in roles.by + ["target"] * roles.has_targets
        ]
        time = None
        if roles.is_rolling and roles.order_by is not None:
            time = str(roles.order_by), stats.get_column(roles.order_by).to_numpy()
        elif roles.is_rolling:
            time = "row", np.arange(len(stats)) // len(roles.response.names)
        fit, names = fit.fit, roles.predictors.names if names is None else names
    labels = [", ".join(map(str, key)) for key in zip(*keys, strict=True)] or [""] * math.prod(
        fit.shape
    )
    return fit, term_names(fit, names), labels, time


def _position(names: list[str], column: int | str) -> int:
    if column not in (*names, *range(len(names))):
        raise ValueError(f"There is no column {column!r}. The columns are {names}.")
    return names.index(column) if isinstance(column, str) else column


def _band(x: Array, lower: Array, upper: Array, colour: str) -> go.Scatter:
    """One polygon for each stretch that has an interval."""
    known = np.flatnonzero(np.isfinite(lower + upper))
    stretches = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
    places = [place for i in stretches for place in (*x[i], *x[i[::-1]], None)]
    heights = [height for i in stretches for height in (*lower[i], *upper[i[::-1]], None)]
    fill = "rgba({}, {}, {}, 0.2)".format(*hex_to_rgb(colour))
    return go.Scatter(
        x=places, y=heights, mode="none", fill="toself", fillcolor=fill, hoverinfo="skip"
    )


def _whiskers(labels: list[str], estimate: Array, lower: Array, upper: Array) -> go.Scatter:
    bars = {"array": upper - estimate, "arrayminus": estimate - lower}
    return go.Scatter(
        x=estimate, y=np.arange(len(labels)), error_x=bars, text=labels, hoverinfo="x+text", **_DOTS
    )


def _ticks(labels: list[str]) -> dict[str, Any]:
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.5, -0.5],
        "zeroline": False,
    }


def _sample(count: int) -> Array:
    """At random, as every n-th row could fall in step with the data."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, _MOST_POINTS), replace=False))


def _evenly(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _thinning(shown: int, count: int, things: str) -> str:
    return f"Showing {shown:,} of {count:,} {things}." if shown < count else ""


def _text(name: Any) -> str:
    """Plotly reads tags, entities and TeX in its labels."""
    return html.escape(printable(name), quote=False).replace("$", "&#36;")


def _finished(figure: go.Figure, title: str, notes: list[str]) -> go.Figure:
    figure.update_traces(showlegend=False, selector=lambda trace: not trace.showlegend)
    title_with_notes = {"text": title, "subtitle": {"text": " ".join(notes).strip()}}
    figure.update_layout(template="plotly_white", title=title_with_notes)
    return figure.update_xaxes(zerolinecolor="silver").update_yaxes(zerolinecolor="silver")
