"""A scikit-learn estimator."""

import functools
import math
import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ._api.streams import Moments, moments, quiet_fit, sums_of
from ._backend import Array
from ._core.arithmetic.rounding import PerColumn, per_column
from ._core.solve.solution import Design, LinearModel
from ._input.arrays import Operand, Storage, rounding_of_columns
from ._input.extras import extra
from ._input.ridge import with_ridge
from ._result.fit import Fit, fitted_of
from ._result.outcome import warn_of

with extra("sklearn"):
    from scipy.linalg import solve_triangular, svdvals
    from scipy.sparse import issparse
    from sklearn import linear_model
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["LinearRegression"]

_FLOATS = (np.float64, np.float32)
_SPARSE_ROWS = 8192  # Sparse input is made dense this many rows at a time.
# Scaling leaves a collinear column with a residual of about eps × mean / sd, and hides the mean
# that would account for it. These allow for a mean / sd of 1e7 and of 1e3. The first is a fifth
# of the residual of the last term of NIST's Filip.
_DEFAULT_TOL = {np.float64: 1e-8, np.float32: 1e-4}


class LinearRegression(linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares in place of scikit-learn's `LinearRegression` and `Ridge`.

    Where columns are collinear it gives the slopes of minimum norm, as they do.

    Args:
        fit_intercept: Whether the model has an intercept.
        ridge: What `Ridge` calls `alpha`, or None.
        copy_X: It has no effect, as X is never overwritten.
        tol: The `rank_tol` of the fit, as a share of a column's norm about its mean.
            By default it is 1e-8, or 1e-4 if X is float32.
        n_jobs: It has no effect, as all targets share one factorisation.
        positive: Whether the slopes must be at least 0. `tol` then affects only `rank_`.

    Attributes:
        coef_: `(k,)`, or `(targets, k)` if y had two axes. It is float32 if X was.
        intercept_: A number, or `(targets,)`; 0.0 without an intercept.
        rank_: The rank of X, centred if there is an intercept.
        result_: The `Fit`. At full rank and with no ridge, it has inference.
        n_features_in_: The number of columns.
        feature_names_in_: Their names, if X was a frame.
    """

    def __init__(
        self,
        fit_intercept: bool = True,
        ridge: float | None = None,
        *,
        copy_X: bool = True,
        tol: float | None = None,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.ridge = ridge
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows, forgetting any others."""
        return self._add_rows(X, y, sample_weight, reset=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows together with all those seen since the last `fit`, and its own."""
        return self._add_rows(X, y, sample_weight, reset=not hasattr(self, "_moments"))

    def predict(self, X: Any) -> Any:
        """`X @ coef_.T + intercept_`.

        While those two are as they were fitted, it is evaluated about the mean of the fitted rows,
        so that large offsets cost no digits.
        """
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        X = validate_data(self, X, reset=False, accept_sparse="csr", skip_check_array=_is_valid(X))
        coef = np.asarray(self.coef_)
        if not self._has_fitted_line():
            return X @ coef.T + self.intercept_
        dtype = np.result_type(X.dtype, coef.dtype)
        parts = [self.result_.predict(rows) for _, rows in _dense(_as_floats(X))]
        return np.concatenate(parts, dtype=dtype)

    @functools.cached_property
    def singular_(self) -> Array:
        """The `min(n, k)` singular values of X, weighted, and centred if there is an intercept.

        They are computed on first use. A ridge and `tol` do not affect them.
        """
        check_is_fitted(self)
        fitted = fitted_of(self.result_)
        if not fitted.model.has_inference:
            model = LinearModel(fitted.model.has_intercept)
            fitted = fitted_of(quiet_fit(self._moments, model, None))
        return _singular_values(fitted.solution.design)[: self._n_rows].astype(self._dtype)

    def _add_rows(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Self:
        self._check_parameters()
        storage = Storage(rounding=_column_rounding(X))
        X, y = self._read(X, y, reset=reset)
        w = _read_weights(sample_weight, len(y), may_be_zero=not reset)
        parts = (
            moments(Operand(rows, None, storage), y[i], weights=None if w is None else w[i])
            for i, rows in _dense(X)
        )
        self._moments: Moments = sum(parts, start=next(parts) if reset else self._moments)
        self._n_rows: int = len(y) if reset else self._n_rows + len(y)
        self._dtype: type[Any] = X.dtype.type if reset else self._dtype
        self._solve()
        return self

    def _check_parameters(self) -> None:
        for name in ("fit_intercept", "copy_X", "positive"):
            if not isinstance(value := getattr(self, name), bool | np.bool):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
        for name in ("ridge", "tol"):
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
            ):
                raise ValueError(f"{name} must be None or one number from 0 up, not {value!r}.")
        if self.n_jobs is not None and not isinstance(self.n_jobs, numbers.Integral):
            raise ValueError(f"n_jobs must be None or an integer, not {self.n_jobs!r}.")

    def _read(self, X: Any, y: Any, *, reset: bool) -> tuple[Any, Array]:
        """X and y as floats. The first rows settle the type that the moments are kept in."""
        checks = {"reset": reset, "accept_sparse": "csr"}
        if _is_valid(y, ndims=(1, 2)) and getattr(X, "shape", ())[:1] == y.shape[:1]:
            X = validate_data(self, X, skip_check_array=_is_valid(X), **checks)
        else:
            X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **checks)
        X = _as_floats(X)
        if issparse(y):
            raise TypeError("y is sparse. Make it dense first, as with .toarray().")
        if y.dtype.kind not in "biuf":
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        dtype = (
            np.result_type(X.dtype, y.dtype) if reset else sums_of(self._moments)[0].x_shift.dtype
        )
        # Floats that are narrower than the moments stay so, to be judged by their own rounding.
        X = X.astype(dtype) if X.dtype.itemsize > dtype.itemsize else X
        stays = y.dtype.kind == "f" and np.result_type(X.dtype, y.dtype) == dtype
        return X, y if stays else y.astype(dtype)

    def _solve(self) -> None:
        total = self._moments
        tol = _DEFAULT_TOL[self._dtype] if self.tol is None else float(self.tol)
        model = LinearModel(
            has_intercept=bool(self.fit_intercept),
            rank_tol=_rank_tol(total, tol),
        )
        model = with_ridge(model, self.ridge)
        result = quiet_fit(total, model, self.ridge)
        if fitted_of(result).solution.design.aliased.any():
            result = quiet_fit(total, replace(model, minimum_norm=True), self.ridge)
        self.rank_ = int(np.count_nonzero(~fitted_of(result).solution.design.aliased))
        if self.positive:
            result = quiet_fit(total, replace(model, positive=True, rank_tol=0.0), self.ridge)

        self.result_: Fit[np.ndarray[Any, np.dtype[Any]]] = result
        self.coef_ = np.array(result.coef, self._dtype)
        self.intercept_ = np.array(result.intercept, self._dtype)[()] if self.fit_intercept else 0.0
        self._fitted_line = self.coef_.copy(), np.array(self.intercept_)
        self.__dict__.pop("singular_", None)
        warn_of(fitted_of(result).solution.status)

    def _has_fitted_line(self) -> bool:
        """Whether `coef_` and `intercept_` still have the values that the last fit gave them."""
        return hasattr(self, "_fitted_line") and all(
            map(np.array_equal, (self.coef_, self.intercept_), self._fitted_line)
        )


def _is_valid(a: Any, ndims: tuple[int, ...] = (2,)) -> bool:
    """Whether `check_array`, which is dear beside a small fit, would return this as it is."""
    if type(a) is not np.ndarray or a.dtype not in _FLOATS or a.ndim not in ndims or not a.size:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        return math.isfinite(a.sum())


def _as_floats(X: Any) -> Any:
    """A checked X as float64, unless it is float32."""
    if X.dtype.kind == "O":
        return check_array(X, dtype=np.float64, input_name="X")
    return X if X.dtype in _FLOATS else X.astype(np.float64)


def _column_rounding(X: Any) -> PerColumn | None:
    """The rounding of the types that the columns have before they are joined in one array."""
    if isinstance(X, np.ndarray):
        dtypes = [] if X.dtype in _FLOATS else [X.dtype]
    elif hasattr(type(X), "column_names"):
        dtypes = X.schema.types
    else:
        dtypes = list(getattr(X, "dtypes", [])) if hasattr(type(X), "columns") else []
    return rounding_of_columns(dtypes) if dtypes else None


def _read_weights(w: Any, n: int, *, may_be_zero: bool) -> Array | None:
    """`sample_weight` as `(n,)`. One number serves for every row."""
    if w is None:
        return None
    w = np.full(n, w) if np.isscalar(w) else w
    if not _is_valid(w, ndims=(1,)):
        w = check_array(w, dtype=(*_FLOATS, np.bool), ensure_2d=False, input_name="sample_weight")
    if w.shape != (n,):
        raise ValueError(f"sample_weight must be one number or {n}; it has shape {w.shape}.")
    if w.min() < 0:
        raise ValueError("Negative values in sample_weight are not allowed.")
    if not (may_be_zero or w.any()):
        raise ValueError("sample_weight must have a weight that is not zero.")
    return w


def _dense(X: Any) -> Iterable[tuple[slice, Array]]:
    """Slices of the rows, each with its dense values."""
    if not issparse(X):
        return [(slice(None), X)]
    slices = (slice(i, i + _SPARSE_ROWS) for i in range(0, X.shape[0], _SPARSE_ROWS))
    return ((rows, X[rows].toarray()) for rows in slices)


def _rank_tol(total: Moments, tol: float) -> PerColumn:
    """Each column's `rank_tol`, which is a share of its norm about 0, for `tol` about its mean.

    A transformer that centres the columns, such as PCA, may leave one that is only the rounding of
    another. Its tolerance is above 1, so that it is aliased.
    """
    m, rounding = sums_of(total)
    units, mean = m.units.x.ravel(), (m.x_shift + m.x_offset.hi).ravel()  # type: ignore[union-attr]
    spread = np.sqrt(np.abs(m.xx.hi.diagonal(0, -2, -1) / m.weight.hi[..., None])).ravel()
    norm = np.hypot(spread, mean)
    is_centred = np.abs(mean) < 1e3 * spread * rounding
    largest_rounding = (spread * units * rounding)[is_centred].max(initial=0)
    is_only_rounding = (norm * units < largest_rounding) & (tol > 0)
    share = np.divide(spread, norm, out=np.zeros(len(norm)), where=norm > 0)
    return per_column(np.where(is_only_rounding, 2, tol * share).tolist())


def _singular_values(design: Design) -> Array:
    """The k singular values of the weighted design A, from its triangular factor F.

    The columns of A F are orthogonal with a norm of `root_weight`, or zero where aliased. So A has
    the singular values of the other rows of F⁻¹, times that norm. The eigenvalues of A'A would
    lose those below √eps of the largest.
    """
    kept = ~design.aliased.ravel()
    k = len(kept)
    root = solve_triangular(design.factor.reshape(k, k).astype(np.float64), np.eye(k))[kept]
    values = np.zeros(k)
    values[: len(root)] = svdvals(root) * design.root_weight.item()
    return values
