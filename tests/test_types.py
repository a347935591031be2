"""What mypy says of a user's program. Each line of it has the verdict that it must get."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import normeq

PROGRAM = """
import numpy as np
import numpy.typing as npt

import normeq
from normeq._backend import Backend


class Frame:
    def to_numpy(self) -> npt.NDArray[np.float64]: ...  # type: ignore[empty-body]


def on_numpy(X: npt.NDArray[np.float64], y: list[float], frame: Frame) -> None:
    fit = normeq.fit(X, y, weights=y, ridge=1)
    reveal_type(fit.coef)  # ndarray
    reveal_type(normeq.fit([[0, 1], [1, 0]], [1, 2]).r2)  # ndarray
    reveal_type(normeq.fit(frame, y).coef)  # ndarray
    reveal_type(normeq.fit_groups(X, y, [0]).select(0).check().predict(X))  # ndarray
    reveal_type(normeq.fit_rolling(X, y, 3).coef)  # ndarray
    reveal_type(normeq.fit_chunks([(X, y), (X, y)]).coef)  # ndarray
    reveal_type((normeq.moments(X, y) + normeq.moments(X, y)).fit().coef)  # ndarray
    reveal_type(fit.infer().stderr)  # ndarray
    reveal_type(fit.f_test(X).pvalue)  # ndarray
    reveal_type(fit.interval(X).lower)  # ndarray
    reveal_type(fit.influence(X, y).cooks)  # ndarray
    reveal_type(fit.score(X, y).mae)  # ndarray
    fit.coef.shaep  # error
    fit.infer().stderr.shaep  # error
    bare(fit, fit.infer(), normeq.moments(X, y))


def bare(fit: normeq.Fit, tests: normeq.Estimates, total: normeq.Moments) -> None:
    reveal_type(fit.coef)  # Any
    fit.ceof  # error


def modules(xp: Backend) -> None:
    normeq.nonsense  # error
    reveal_type(normeq.frame.fit(None, "y ~ x").fit.coef)  # ndarray
    reveal_type(normeq.dask.fit(None, None).coef)  # ndarray
    reveal_type(normeq.sklearn.LinearRegression().result_.coef)  # ndarray
    normeq.plot.plane
    normeq.plot.nonsense  # error
    xp.matvec(None, None)
    xp.matvecc(None, None)  # error
"""
WITH_JAX = """
import jax


def on_jax(X: jax.Array, y: jax.Array, host: npt.NDArray[np.float64]) -> None:
    reveal_type(normeq.fit(X, y).coef)  # Array
    reveal_type(normeq.fit(host, y).infer().pvalue)  # Array
    reveal_type(normeq.fit(host, host, weights=y).coef)  # Array
    reveal_type(normeq.fit_chunks([(X, y)]).coef)  # Array
    normeq.fit(X, y).coef.shaep  # error
"""
# Reading these libraries would take most of the time, and the program uses none of their types.
CONFIG = """
[mypy]
strict = True
follow_imports = silent
ignore_missing_imports = True
[mypy-dask.*,formulaic.*,narwhals.*,pandas.*,plotly.*,scipy.*,sklearn.*,torch.*,jax.*,jaxlib.*]
follow_imports = skip
[mypy-jax,jax._src.basearray]
follow_imports = silent
"""


def test_mypy_knows_the_arrays_of_a_result_and_refuses_names_that_do_not_exist(tmp_path):
    pytest.importorskip("mypy")
    program = PROGRAM + WITH_JAX * bool(importlib.util.find_spec("jax"))
    (tmp_path / "program.py").write_text(program)
    (tmp_path / "mypy.ini").write_text(CONFIG)
    command = [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "program.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    verdict = r'^program.py:(\d+): (?:(error)|note: Revealed type is "(?:[\w.]+\.)?(\w+))'
    found = {(int(n), error or kind) for n, error, kind in re.findall(verdict, run.stdout, re.M)}
    lines = enumerate(program.splitlines(), 1)
    expected = {(n, match[1]) for n, line in lines if (match := re.search(r"# (\w+)$", line))}
    assert found == expected, run.stdout + run.stderr


def test_the_package_is_marked_as_typed():
    assert Path(normeq.__file__).with_name("py.typed").is_file()


def test_generic_results_need_no_typing_extensions_at_run_time():
    program = (
        "import sys; sys.modules['typing_extensions'] = None; import normeq; "
        "normeq.Fit[list], normeq.Moments[list], normeq.Score[list]; normeq.fit([1, 2], [1, 3])"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
