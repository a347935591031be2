"""Correct digits of the worst coefficient on NIST's sets: `python -m benchmarks.nist`."""

import sys

import jax
import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import normeq
from tests.reference import DATA, NIST_CEILINGS, digits, nist

from .cases import with_ones
from .timing import print_header, print_row


def ours(convert, precision):
    def solve(data):
        options = {"fit_intercept": data.fit_intercept, "precision": precision}
        fit = normeq.fit(convert(data.X), data.y, **options)
        return np.append(fit.intercept, fit.coef)[not data.fit_intercept :]

    return solve


def on_design(solve):
    return lambda data: solve(with_ones(data.X) if data.fit_intercept else data.X, data.y)


def scikit_learn(data):
    model = LinearRegression(fit_intercept=data.fit_intercept).fit(data.X, data.y)
    return np.append(model.intercept_, model.coef_)[not data.fit_intercept :]


SOLVERS = {
    "normeq": ours(np.asarray, "auto"),
    "on JAX": ours(jax.numpy.asarray, "auto"),
    "extended": ours(np.asarray, "extended"),
    "`inv(X'X)`": on_design(lambda X, y: np.linalg.inv(X.T @ X) @ X.T @ y),
    "NumPy": on_design(lambda X, y: np.linalg.lstsq(X, y)[0]),
    "scikit-learn": scikit_learn,
    "statsmodels": on_design(lambda X, y: sm.OLS(y, X).fit().params),
    "JAX": on_design(lambda X, y: np.asarray(jax.numpy.linalg.lstsq(X, y)[0])),
}

if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit("Set NORMEQ_DATA to a folder that holds nist/*.dat; see CONTRIBUTING.md.")
    jax.config.update("jax_enable_x64", True)
    print_header("set", "ceiling", *SOLVERS)
    for name, ceiling in NIST_CEILINGS.items():
        data = nist(name)
        found = (abs(digits(solve(data), data.beta)) for solve in SOLVERS.values())
        print_row(name, *(f"{value:.1f}" for value in (ceiling, *found)))
