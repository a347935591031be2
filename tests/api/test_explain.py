"""The worked normal equations."""

import numpy as np
import pytest

import normeq

from ..helpers import assert_close, problem


def test_the_steps_are_those_of_a_calculation_by_hand():
    worked = normeq.explain([0, 1, 2], [1, 2, 6], names=["<x>"])
    assert worked.design.tolist() == [[1, 0], [1, 1], [1, 2]]
    assert (worked.gram.tolist(), worked.moment.tolist()) == ([[3, 3], [3, 5]], [9, 14])
    assert_close(worked.gram_inverse, np.array([[5, -3], [-3, 3]]) / 6, 1e-15)
    assert (worked.beta.tolist(), worked.orthogonality.tolist()) == ([0.5, 2.5], [0, 0])
    assert [line[0] for line in str(worked).splitlines() if line[1:3] == ". "] == list("123456")
    assert "loses digits" not in str(worked)
    assert "&lt;x&gt;" in worked._repr_html_()


def test_it_says_where_the_textbook_fails():
    X, y = problem()
    with pytest.warns(normeq.FitWarning):
        assert "no inverse: earlier columns explain x2" in str(normeq.explain(X[:, [0, 0]], y))
    worked = normeq.explain(X + 1e5, y)
    assert "loses digits" in str(worked)
    assert_close(worked.beta[1:], normeq.fit(X, y).coef, 1e-9)


def test_long_matrices_are_abridged():
    lines = str(normeq.explain(*problem(n=1_000, k=30))).splitlines()
    assert len(lines) < 110
    assert max(map(len, lines)) < 200


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize(
    ("data", "message"), [(problem(2), "one regression"), (([1, np.nan], [1, 2]), "holds NaN")]
)
def test_errors_name_the_cause(data, message):
    with pytest.raises(ValueError, match=message):
        normeq.explain(*data)
