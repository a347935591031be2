"""The normal equations worked step by step, for someone who is learning them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._backend import Array
from .._core.arithmetic.status import Status, has_failed
from .._core.solve.casting import Cast
from .._input.arrays import Operand, Storage
from .._input.labels import column_names
from .._input.limits import check_explained
from .._input.shapes import read_data
from .._result.fit import Fit, fitted_of, term_names
from .._result.outcome import ADVICE
from .._result.summary import estimates
from .._result.tables import Report, Table, number
from .fit import fit as fit_of

_SHOWN = 12  # Rows or columns of a matrix. A longer one keeps its two ends.
_FEW_DIGITS = 11  # With fewer than this, the textbook's answer is worth a remark.


class Explanation(Report):
    """The worked normal equations, as NumPy arrays. It prints as labelled steps.

    Attributes:
        design: X with a first column of ones.
        gram: X'X.
        gram_inverse: Its inverse; NaN if it is singular.
        moment: X'y.
        beta: The intercept and slopes of `normeq.fit`; NaN for an aliased column.
        orthogonality: X'e, for the residuals e. It is 0 but for rounding.
    """

    def __init__(self, fit: Fit, X: Array, y: Array, terms: list[str]) -> None:
        self.design = np.column_stack([np.ones(len(y)), X])
        self.gram, self.moment = self.design.T @ self.design, self.design.T @ y
        self.beta = estimates(fitted_of(fit))
        self.orthogonality = self.design.T @ fit.residuals(X, y)
        # `inv` itself raises for some singular matrices, and returns noise for others.
        is_singular = fit.aliased.any() or np.linalg.slogdet(self.gram).sign == 0
        self.gram_inverse = self.gram * math.nan if is_singular else np.linalg.inv(self.gram)
        super().__init__(self._steps(fit, y, terms))

    def _steps(self, fit: Fit, y: Array, terms: list[str]) -> Iterator[str | Table]:
        yield "Least squares finds the β that solves the normal equations, X'X β = X'y."
        yield "1. X, with a column of ones for the intercept; and y"
        yield _table(np.column_stack([self.design, y]), range(1, len(y) + 1), [*terms, "y"])
        yield "2. X'X: the sum of the products of each pair of columns"
        yield _table(self.gram, terms, terms)
        yield "3. The inverse of X'X"
        if fit.aliased.any():
            aliased = ", ".join(terms[j + 1] for j in np.flatnonzero(fit.aliased))
            yield (
                f"X'X is singular, so it has no inverse: earlier columns explain {aliased}.\n"
                "β is that of the other columns."
            )
        elif np.isnan(self.gram_inverse).all():
            yield "Rounding has made X'X singular, though the exact one is not."
        else:
            yield _table(self.gram_inverse, terms, terms)
        yield "4. X'y: the sum of the products of each column with y"
        yield _table(self.moment[:, None], terms, ["X'y"])
        yield "5. β = (X'X)⁻¹ X'y"
        yield _table(self.beta[:, None], terms, ["β"], digits=10)
        if fit.status == Status.OK and (digits := self._textbook_digits(y)) < _FEW_DIGITS:
            yield (
                f"Multiplying by the inverse above loses digits here: about {digits} are right.\n"
                "The β shown is from normeq.fit, which centres the columns and inverts nothing."
            )
        yield "6. The check: for the residuals e = y - Xβ, X'e is 0 but for rounding"
        yield _table(self.orthogonality[:, None], terms, ["X'e"], digits=2)

    def _textbook_digits(self, y: Array) -> int:
        """Of each term's part in the fitted values, against the largest part."""
        size = np.abs(self.design).max(axis=0)
        error = (np.abs(self.gram_inverse @ self.moment - self.beta) * size).max()
        scale = max((np.abs(self.beta) * size).max(), np.abs(y).max()) or 1
        return int(-math.log10(np.clip(np.nan_to_num(error / scale, nan=1), 1e-16, 1)))


def explain(X: Any, y: Any, names: Sequence[Any] | None = None) -> Explanation:
    """Work the normal equations of one regression with an intercept, in float64.

    Args:
        X: `(n, k)`, or `(n,)` for one column. Masked rows are left out.
        y: `(n,)`.
        names: One for each column of X. By default a frame's own, or x1, x2 and so on.
    """
    data = read_data(X, y, None, "propagate")
    xp, rows = data.xp, data.rows
    if rows.x.ndim > 2 or data.targets:
        raise ValueError("explain works one regression: X must be (rows, columns), and y (rows,).")
    check_explained(rows.n, rows.k)
    present = slice(None) if rows.w is None else xp.to_numpy(rows.w)[:, 0]
    x, v = (xp.to_numpy(a)[present].astype(float) for a in (rows.x, rows.y[:, 0]))
    cast = data.cast or Cast(math.inf, math.inf)
    fit: Fit = fit_of(
        Operand(x, None, Storage(cast.x_limit, data.x_rounding)),
        Operand(v, None, Storage(cast.y_limit, data.y_rounding)),
        precision="extended",
    )
    if has_failed(fit.status):
        raise ValueError(
            f"There is nothing to explain: {ADVICE[Status(int(fit.status))].partition(';')[0]}."
        )
    terms = term_names(fit, column_names(X) if names is None else names)
    with np.errstate(all="ignore"):  # X'X may overflow, and the steps then say so.
        return Explanation(fit, x, v, terms)


def _table(matrix: Array, rows: Sequence[Any], columns: Sequence[str], digits: int = 8) -> Table:
    def kept(count: int) -> list[int | None]:
        if count <= _SHOWN:
            return list(range(count))
        return [*range(_SHOWN // 2 - 1), None, *range(count - _SHOWN // 2 + 1, count)]

    def line(i: int | None) -> list[str]:
        cells = (
            "..." if None in (i, j) else number(matrix[i, j], digits) for j in kept(len(columns))
        )
        return ["..." if i is None else str(rows[i]), *cells]

    header = ["", *("..." if j is None else columns[j] for j in kept(len(columns)))]
    return Table(header, [line(i) for i in kept(len(rows))])
