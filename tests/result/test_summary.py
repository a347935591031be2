"""What `summary` shows."""

import re

import numpy as np
import pandas as pd

import normeq

from ..helpers import B, problem


def test_one_fit_reads_as_in_r(xp):
    # By hand: Sxx = 14, Sxy = 34 and Syy = 276.8.
    speed, distance = np.array([4.0, 4, 7, 7, 8, 9]), np.array([2.0, 10, 4, 22, 16, np.nan])
    fit = xp.fit(np.column_stack([speed, 2 * speed]), distance, missing="drop")
    text = re.sub(" +", " ", str(fit.summary(["speed", "twice"])))
    for line in (
        "Rows: 5 used, 1 absent",
        "speed 2.42857 2.1505 1.129 0.341",
        "twice aliased",
        "Residual standard error: 8.0463 on 3 degrees of freedom",
        "F-statistic: 1.275 on 1 and 3 degrees of freedom, p-value: 0.341",
        "Aliased, as earlier terms explain them: twice",
    ):
        assert line in text


def test_a_batch_shows_statuses_and_quantiles(xp):
    X, y = problem(B)
    y[0, 0] = np.nan
    text = str(xp.fit(X, y).summary())
    assert "Status: 2 OK, 1 NONFINITE" in text
    slopes = normeq.fit(X[1:], y[1:]).coef[:, 0]
    shown = np.array(re.search(r"^x1 (.*)", text, re.M)[1].split(), float)
    np.testing.assert_allclose(shown[[0, 4, 5]], [slopes.min(), slopes.max(), 2], rtol=1e-4)


def test_names_come_from_a_frame_and_stay_text():
    X, y = problem()
    summary = normeq.fit(pd.DataFrame(X, columns=["<b>$a$</b>", "b\x1b[2J\n"]), y).summary()
    assert "<b>" not in summary._repr_html_()
    assert "&lt;b&gt;" in summary._repr_html_()
    assert "$a$" not in summary._repr_html_()
    assert r"b\x1b[2J\n" in str(summary)


def test_a_ridge_shows_no_tests():
    text = str(normeq.fit(*problem(), ridge=1).summary())
    assert "Estimate" in text
    assert "Std. error" not in text
