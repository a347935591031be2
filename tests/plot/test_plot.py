"""What the figures hold."""

import json

import pandas as pd
import pytest

import normeq

from ..helpers import assert_close, problem


def test_a_plane_holds_other_columns_at_their_means():
    X, y = problem(k=3)
    fit = normeq.fit(X, y)
    figure = normeq.plot.plane(fit, X, y, names=["a", "b", "c"], columns=["c", "a"])
    surface, points = figure.data
    assert_close(
        surface.z,
        fit.intercept
        + fit.coef[2] * surface.x
        + fit.coef[0] * surface.y
        + fit.coef[1] * X[:, 1].mean(),
        1e-12,
    )
    assert_close(points.x, X[:, 2], 0)
    assert figure.layout.scene.xaxis.title.text == "c"
    assert "held at their means" in figure.layout.title.subtitle.text


def test_one_column_gets_a_line_and_its_band_from_any_library(xp):
    X, y = problem(k=1)
    band, _, line = xp.call(normeq.plot.plane, xp.fit(X, y), X, y).data
    assert_close(band.y[: len(line.x)], normeq.fit(X, y).interval(line.x).lower, 10 * xp.tol)


def test_large_data_is_thinned_says_so_and_keeps_its_outlier():
    X, y = problem(n=30_000)
    y[12_345] = 500
    fit = normeq.fit(X, y)
    assert "5,000 of 30,000 rows" in normeq.plot.plane(fit, X, y).layout.title.subtitle.text
    figure = normeq.plot.diagnostics(fit, X, y)
    assert "of 30,000 rows" in figure.layout.title.subtitle.text
    assert 12_345 in figure.data[0].customdata
    assert_close(figure.data[2].x, fit.influence(X, y).leverage[figure.data[2].customdata], 1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"by": "g"}, {"by": "g", "window": 8, "order_by": "t"}, {"window": 8}]
)
def test_names_of_frames_stay_text(options):
    X, y = problem(n=40)
    name = "<a href='x'>$a$</a>"
    data = pd.DataFrame({name: X[:, 0], "<i>y": y, "g": ["<b>", "&lt;"] * 20, "t": range(40)})
    model = normeq.frame.fit(data, y="<i>y", x=[name], **options)
    figures = [normeq.plot.coefficients(model)]
    figures += [] if "window" in options else [normeq.plot.diagnostics(model, data)]
    figures += [] if options else [normeq.plot.plane(model, data)]
    text = str([figure.to_dict() for figure in figures])
    assert "&lt;a href='x'&gt;&#36;a&#36;" in text.replace("\\", "")
    assert not [tag for tag in ("<a ", "<i>", "<b>") if tag in text]


def test_coefficients_show_intervals_and_rolling_bands():
    X, y = problem(n=40)
    fit = normeq.fit(X, y)
    (dots,) = normeq.plot.coefficients(fit, level=0.9).data
    assert_close(dots.x + dots.error_x.array, fit.infer(0.9).upper, 1e-12)
    rolling = normeq.fit_rolling(X, y, 10)
    band, line = normeq.plot.coefficients(rolling).data[-2:]
    assert_close(line.y, rolling.coef[:, 1], 0)
    assert_close(band.y[:31], rolling.infer().lower[9:, 2], 0)
    with pytest.raises(ValueError, match=r"select\(\) one"):
        normeq.plot.plane(rolling, X, y)


@pytest.mark.parametrize(
    ("plot", "formula", "options", "advice"),
    [
        ("diagnostics", "y + u ~ x", {}, "such as 'y', by itself"),
        ("diagnostics", "y ~ x", {"window": 8}, "without window"),
        ("plane", "y ~ x", {"by": "g"}, "without by"),
    ],
)
def test_a_model_of_many_fits_is_told_to_fit_one(plot, formula, options, advice):
    X, y = problem(n=40)
    data = pd.DataFrame({"x": X[:, 0], "u": X[:, 1], "y": y, "g": ["a", "b"] * 20})
    with pytest.raises(ValueError, match=advice):
        getattr(normeq.plot, plot)(normeq.frame.fit(data, formula, **options), data)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_rolling_band_keeps_its_dates(zone):
    X, y = problem(n=20)
    days = pd.date_range("2020-01-01", periods=20, unit="ns", tz=zone)
    data = pd.DataFrame({"x": X[:, 0], "y": y, "day": days})
    figure = normeq.plot.coefficients(normeq.frame.fit(data, "y ~ x", window=10, order_by="day"))
    band = json.loads(figure.to_json(engine="json"))["data"][0]
    assert str(band["x"][0]).startswith("2020-01-10")
