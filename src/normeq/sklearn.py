"""A scikit-learn estimator."""

import numbers
import warnings
from typing import Any, Self

import numpy as np

from ._core.status import Status
from ._extras import extra
from ._outcome import FitWarning
from ._stream import Moments, moments

with extra("sklearn"):
    from scipy.sparse import issparse
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["LinearRegression"]

_FLOATS = (np.float64, np.float32)
_SPARSE_ROWS = 8192  # Sparse input is made dense this many rows at a time.


class LinearRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Least squares in place of scikit-learn's `LinearRegression` and `Ridge`.

    Where columns are collinear it gives the slopes of minimum norm, as they do.

    Args:
        fit_intercept: Whether the model has an intercept.
        ridge: What `Ridge` calls `alpha`, or None.

    Attributes:
        coef_: `(k,)`, or `(targets, k)` if y had two axes.
        intercept_: A number, or `(targets,)`.
        rank_: The rank of X, centred if there is an intercept.
        result_: The `Fit`. At full rank and with no ridge, it has inference.
        n_features_in_: The number of columns.
        feature_names_in_: Their names, if X was a frame.
    """

    def __init__(self, fit_intercept: bool = True, ridge: float | None = None) -> None:
        self.fit_intercept = fit_intercept
        self.ridge = ridge

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows, forgetting any others."""
        self._solve(self._read(X, y, sample_weight, reset=True))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows together with all those seen since the last `fit`, and its own."""
        is_first = not hasattr(self, "_moments")
        new = self._read(X, y, sample_weight, reset=is_first)
        self._solve(new if is_first else self._moments + new)
        return self

    def predict(self, X: Any) -> Any:
        """The fitted values at these rows."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)
        return np.concatenate([self.result_.predict(rows) for _, rows in _dense(X)])

    def _read(self, X: Any, y: Any, w: Any, *, reset: bool) -> Moments:
        dtype = _FLOATS if reset else self.coef_.dtype
        checks = {"accept_sparse": "csr", "dtype": dtype, "multi_output": True, "y_numeric": True}
        X, y = validate_data(self, X, y, reset=reset, **checks)
        y = np.asarray(y, np.result_type(X.dtype, y.dtype) if reset else dtype)
        if w is not None:
            w = check_array(
                np.full(len(y), w) if np.isscalar(w) else w,
                ensure_2d=False,
                input_name="sample_weight",
            )
            if w.shape != (len(y),) or (w < 0).any():
                raise ValueError(
                    f"sample_weight must be {len(y)} numbers from 0 up; it has shape {w.shape}."
                )
            if reset and not w.any():
                raise ValueError("sample_weight must have a weight that is not zero.")
        parts = (moments(rows, y[i], weights=None if w is None else w[i]) for i, rows in _dense(X))
        return sum(parts, start=next(parts))

    def _solve(self, total: Moments) -> None:
        if self.ridge is not None and not (
            isinstance(self.ridge, numbers.Real) and 0 <= float(self.ridge) < np.inf
        ):
            raise ValueError(f"ridge must be None or one number from 0 up, not {self.ridge!r}.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)
            result = total.fit(self.fit_intercept, self.ridge)
        if np.any(result.status != Status.OK):
            singular: Any = "minimum_norm" if result.aliased.any() else "drop"
            result = total.fit(self.fit_intercept, self.ridge, singular)
        self._moments: Moments = total
        self.result_, self.coef_, self.intercept_ = result, result.coef, result.intercept
        self.rank_ = int(np.max(result.rank)) - self.fit_intercept


def _dense(X: Any) -> Any:
    """Slices of the rows, each with its dense values."""
    if not issparse(X):
        return [(slice(None), X)]
    slices = (slice(i, i + _SPARSE_ROWS) for i in range(0, X.shape[0], _SPARSE_ROWS))
    return ((rows, X[rows].toarray()) for rows in slices)
