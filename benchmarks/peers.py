"""Ways to fit on each library. Each takes NumPy's X and y, and makes the call to be timed.

A call returns the intercept and slopes, as `(*fits, p)` or in pieces that `as_terms` joins.
Peers get their column of ones, and their library's arrays, for free.
"""

import numpy as np

import normeq

from .cases import with_ones
from .timing import whole


def as_terms(result):
    if isinstance(result, tuple):
        intercept, coef = map(np.asarray, result)
        return np.concatenate([intercept[..., None], coef], axis=-1)
    return np.asarray(result)


def ours(X, y):
    (coef, intercept, *statistics), fit = whole(normeq.fit(X, y))
    return (intercept, coef), statistics, fit


def each_fit(solve):
    """A solver of one design, in a Python loop if there are many."""

    def prepare(X, y):
        design = with_ones(X)
        if X.ndim == 2:
            return lambda: solve(design, y).T
        return lambda: [solve(*pair) for pair in zip(design, y, strict=True)]

    return prepare


def numpy_peer(X, y):
    from sklearn.linear_model import LinearRegression

    if X.ndim > 2:
        return each_fit(lambda a, b: np.linalg.lstsq(a, b)[0])(X, y)

    def call():
        model = LinearRegression().fit(X, y)
        return model.intercept_, model.coef_

    return call


def statsmodels(a, b):
    from statsmodels.api import OLS

    return OLS(b, a).fit().params


def formula(xp, a, b):
    columns = b if b.ndim == a.ndim else b[..., None]
    beta = xp.linalg.solve(a.mT @ a, a.mT @ columns).mT
    return beta if b.ndim == a.ndim else beta[..., 0, :]


def numpy_formula(X, y):
    design = with_ones(X)
    return lambda: formula(np, design, y)


def jitted(function, *, ones=True, each=False):
    """`each` says that the function takes one design and one target."""

    def prepare(X, y):
        import jax

        mapped = jax.vmap(function) if each and X.ndim > 2 else function
        mapped = jax.vmap(mapped, (None, 1)) if each == "target" and y.ndim == X.ndim else mapped
        compiled, data = jax.jit(mapped), jax.device_put((with_ones(X) if ones else X, y))
        return lambda: jax.block_until_ready(compiled(*data))

    return prepare


def jax_lstsq(a, b):
    return a.__array_namespace__().linalg.lstsq(a, b)[0].T


def least_norm(X, y):
    """The intercept and the slopes from `lstsq`. A column of ones would count in the norm."""
    x_mean, y_mean = X.mean(axis=0), y.mean(axis=0)
    coef = jax_lstsq(X - x_mean, y - y_mean)
    return y_mean - coef @ x_mean, coef


def cholesky_ridge(X, y, ridge):
    """A ridge as it is written by hand on JAX, from the smaller of the two Gram matrices."""
    import jax.numpy as jnp
    from jax.scipy.linalg import cho_factor, cho_solve

    x_mean, y_mean = X.mean(axis=0), y.mean(axis=0)
    Z, v, is_dual = X - x_mean, y - y_mean, X.shape[1] > len(X)
    gram = Z @ Z.T if is_dual else Z.T @ Z
    factor = cho_factor(gram + ridge * jnp.eye(len(gram), dtype=X.dtype))
    coef = (Z.T @ cho_solve(factor, v) if is_dual else cho_solve(factor, Z.T @ v)).T
    return y_mean - coef @ x_mean, coef


def lineax_qr(a, b):
    import lineax

    return lineax.linear_solve(lineax.MatrixLinearOperator(a), b, lineax.QR(), throw=False).value


def on_torch(function, *, ones=True):
    def prepare(X, y):
        import torch

        data = torch.asarray(with_ones(X) if ones else X), torch.asarray(y)
        return lambda: function(*data)

    return prepare


def torch_lstsq(a, b):
    import torch

    beta = torch.linalg.lstsq(a, b if b.ndim == a.ndim else b[..., None]).solution.mT
    return beta if b.ndim == a.ndim else beta[..., 0, :]


# For each library: ours, then the peer that the floors are set against.
MAIN = {
    "numpy": (lambda X, y: lambda: ours(X, y), numpy_peer),
    "jax": (jitted(ours, ones=False), jitted(jax_lstsq, each=True)),
    "torch": (on_torch(ours, ones=False), on_torch(torch_lstsq)),
}
OTHERS = {
    "numpy": {
        "statsmodels": each_fit(statsmodels),
        "`torch.linalg.lstsq`": on_torch(torch_lstsq),
        "the formula": numpy_formula,
        "one read": lambda X, y: lambda: (X.max(), y.max()),
    },
    "jax": {
        "lineax QR": jitted(lineax_qr, each="target"),
        "the formula": jitted(lambda a, b: formula(a.__array_namespace__(), a, b)),
        "one read": jitted(lambda X, y: (X.sum(), y.sum()), ones=False),
    },
    "torch": {},
}
