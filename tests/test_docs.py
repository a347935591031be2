"""Everything that the docs and the examples show does run."""

import doctest
import re
import runpy
import sys
from pathlib import Path

import pytest

import normeq._api.fit
import normeq._api.lstsq
import normeq._api.scan
import normeq._api.streams
import normeq._input.effects
import normeq._input.ridge

from .helpers import B, N, assert_close, problem, some_weights

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def on_its_backend(path):
    needs = re.search(r"^import (jax|torch)", path.read_text(encoding="utf-8"), re.M)
    return pytest.param(path, id=path.name, marks=pytest.mark.only(needs[1] if needs else "numpy"))


def blocks(page):
    """Each block of Python, and the output that the page shows after it."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [on_its_backend(page) for page in PAGES if blocks(page)])
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for code, shown in blocks(page):
        exec(compile(code, page.name, "exec"), scope)
        assert capsys.readouterr().out.split() == shown.split(), code
    assert "normeq" in scope


@pytest.mark.parametrize(
    "example", [on_its_backend(path) for path in sorted(ROOT.glob("examples/*.py"))]
)
def test_an_example_runs(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


def test_detrending_gives_back_the_library_that_it_was_given(xp):
    series = xp.asarray([1.0, 4.0, 5.0, 8.0])
    flat = runpy.run_path(str(ROOT / "examples" / "detrend.py"))["detrend"](series)
    assert type(flat) is type(series)
    assert abs(float(flat[0]) + 0.2) < 1e-5


@pytest.mark.essential
def test_the_plain_fit_of_the_guide_is_a_second_reference(xp):
    scope = {}
    exec(blocks(ROOT / "docs" / "internals.md")[0][0], scope)
    (X, y), w = problem(B), some_weights(B, N)
    fit = xp.fit(X, y, weights=w)
    found = fit.intercept, fit.coef, fit.sigma, fit.infer().stderr[..., 1:]
    for ours, plain in zip(found, xp.call(scope["plain_fit"], X, y, w), strict=True):
        assert_close(ours, plain, xp.tol)


@pytest.mark.parametrize(
    "module",
    [
        normeq._api.fit,
        normeq._api.lstsq,
        normeq._api.scan,
        normeq._api.streams,
        normeq._input.effects,
        normeq._input.ridge,
    ],
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
