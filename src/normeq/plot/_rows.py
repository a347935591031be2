"""Pictures of a fit with its rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from .._backend import Array, backend_of, tree_map
from .._input.shapes import read_data
from .._result.fit import Fit, fitted_of, layout_of, term_names
from .._result.tables import printable
from ._style import COLOURS, DOTS, MOST_POINTS, as_text, band, finished, thinning

_GUIDE = {"color": "grey", "dash": "dot", "width": 1}


class _Data(NamedTuple):
    """A fit and its rows, in NumPy."""

    fit: Fit
    X: Array
    y: Array
    weights: Array | None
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
        raise ValueError("A plane shows one fit. Fit one group's rows without by, and pass those.")
    axes = [
        _position(data.names, c)
        for c in (range(len(data.names))[:2] if columns is None else columns)
    ]
    if len(axes) not in (1, 2):
        raise ValueError(f"A picture needs one column or two, not {len(axes)}.")
    counts = True if data.weights is None else data.weights != 0
    present = np.flatnonzero(np.isfinite(data.X.sum(axis=1) + data.y) & counts)
    rows = data.X[present]
    spans = (np.linspace(rows[:, j].min(), rows[:, j].max(), 60 // len(axes)) for j in axes)
    mesh = np.meshgrid(*spans)
    grid = np.tile(rows.mean(axis=0), (mesh[0].size, 1))
    grid[:, axes] = np.stack([a.ravel() for a in mesh], axis=-1)
    fitted, shown = data.fit.predict(grid).reshape(mesh[0].shape), present[_sample(len(present))]
    points = [*(data.X[shown, j] for j in axes), data.y[shown]]
    labels = [*(data.names[j] for j in axes), printable(data.response)]
    titles = list(map(as_text, labels))

    figure = go.Figure()
    if len(axes) == 2:
        flat = [[0, COLOURS[1]], [1, COLOURS[1]]]
        figure.add_surface(
            x=mesh[0],
            y=mesh[1],
            z=fitted,
            name="fit",
            opacity=0.55,
            colorscale=flat,
            showscale=False,
        )
        figure.add_scatter3d(**dict(zip("xyz", points, strict=True)), name="data", **DOTS)
        figure.update_traces(marker_size=3, selector={"type": "scatter3d"})
        # A scene's titles decode no entities, so a zero-width space breaks up each tag instead.
        labels = [label.replace("<", "<\u200b") for label in labels]
        scene = {f"{axis}axis_title_text": label for axis, label in zip("xyz", labels, strict=True)}
        figure.update_layout(margin={"l": 0, "r": 0, "b": 0})
        figure.update_scenes(aspectmode="cube", camera_eye={"x": 1.2, "y": -1.9, "z": 0.6}, **scene)
    else:
        if fitted_of(data.fit).model.has_inference:
            figure.add_trace(band(mesh[0], *data.fit.interval(grid), COLOURS[1]))
        figure.add_scatter(x=points[0], y=points[1], name="data", **DOTS)
        figure.add_scatter(x=mesh[0], y=fitted, name="fit", mode="lines", line_color=COLOURS[1])
        figure.update_layout(xaxis_title_text=titles[0], yaxis_title_text=titles[1])
    notes = [thinning(len(shown), len(present), "rows")]
    if len(data.names) > len(axes):
        notes.append("Other columns are held at their means.")
    return finished(figure, f"{titles[-1]} on {' and '.join(titles[:-1])}", notes)


def diagnostics(
    fit: Any, X: Any, y: Any = None, *, weights: Any = None, groups: Any = None
) -> go.Figure:
    """Residuals against fitted values, a normal Q-Q plot, and residuals against leverage.

    Thinning keeps the rows with the most extreme residuals, leverage and influence.

    Args:
        fit: One fit, or a grouped one.
        X: The rows that were fitted, or the frame for a frame's model.
        y: Their responses.
        weights: Their weights, which are needed if the fit had any. A frame holds its own.
        groups: Their groups.
    """
    from scipy.special import ndtri

    data = _read(fit, X, y, None, weights, groups)
    found = data.fit.influence(data.X, data.y, data.weights, groups=data.groups)
    rows = np.flatnonzero(np.isfinite(found.leverage))
    fitted = data.fit.predict(data.X, groups=data.groups)[rows]
    leverage, student, cooks = (a[rows] for a in found[:3])
    known = max(int(np.count_nonzero(~np.isnan(student))), 1)
    normal = ndtri((np.argsort(np.argsort(student)) + 0.5) / known)
    extremes = (np.argsort(-a)[: MOST_POINTS // 50] for a in (np.abs(student), leverage, cooks))
    shown = np.unique(np.concatenate([_sample(len(rows)), *extremes]))

    panels = [
        (fitted, data.y[rows] - fitted, f"fitted {as_text(data.response)}", "residual"),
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
        figure.add_scatter(x=a[shown], y=b[shown], row=1, col=column, **hover, **DOTS)
        figure.update_xaxes(title_text=a_title, col=column)
        figure.update_yaxes(title_text=b_title, col=column)
    figure.update_layout(margin_t=130)
    reach = ndtri(1 - 0.5 / known)
    figure.add_shape(
        type="line", x0=-reach, y0=-reach, x1=reach, y1=reach, line=_GUIDE, row=1, col=2
    )
    return finished(
        figure,
        f"Diagnostics for {as_text(data.response)}",
        [thinning(len(shown), len(rows), "rows")],
    )


def _read(fit: Any, X: Any, y: Any, names: Any, weights: Any, groups: Any) -> _Data:
    response = getattr(y, "name", None) or "y"
    if fitted_of(fit if isinstance(fit, Fit) else fit.fit).model.absorbed is not None:
        raise ValueError(
            "This shows a fit with one intercept, and this one absorbed fixed effects. See "
            "plot.coefficients, or pass the levels as dummies."
        )
    if not isinstance(fit, Fit):
        from ..frame._model import roles_of

        if roles_of(fit).is_rolling:
            raise ValueError(
                "This shows one fit, and a rolling model has many. Fit one window's rows without "
                "window, or see them all with plot.coefficients."
            )
        if len(responses := roles_of(fit).response.names) > 1:
            raise ValueError(
                f"This shows one response, and the model has {len(responses)}. Fit the one to "
                f"show, such as {responses[0]!r}, by itself."
            )
        X, y, weights, groups = fit.arrays(X).values()
        fit, response = fit.fit, responses[0]
    if math.prod(fit.shape[groups is not None :]) > 1 or layout_of(fit).kind == "rolling":
        raise ValueError(f"This shows one fit, and these have shape {fit.shape}. select() one.")
    xp, rows, *_ = read_data(X, y, weights, "propagate")
    w = None if rows.w is None else xp.to_numpy(rows.w).reshape(rows.n)
    x, v = xp.to_numpy(rows.x).reshape(rows.n, rows.k), xp.to_numpy(rows.y).reshape(rows.n)
    names = term_names(fit, names)[fitted_of(fit).model.has_intercept :]
    fit = tree_map(lambda a: backend_of(a).to_numpy(a), fit)
    fit = fit if groups is not None else fit.select((0,) * len(fit.shape))
    return _Data(fit, x.astype(float), v.astype(float), w, groups, names, str(response))


def _position(names: list[str], column: int | str) -> int:
    if column not in (*names, *range(len(names))):
        raise ValueError(f"There is no column {column!r}. The columns are {names}.")
    return names.index(column) if isinstance(column, str) else column


def _sample(count: int) -> Array:
    """At random, as every n-th row could fall in step with the data."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, MOST_POINTS), replace=False))
