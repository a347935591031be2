"""`lstsq`: the solution of minimum norm of A x = b, in the form that NumPy gives it."""

from collections.abc import Iterator
from typing import Any, Generic

from .._backend import A, Array, Backend, not_for_torch_compile, public_record, register_records
from .._core.inference import statistics
from .._core.inference.estimates import FittedModel
from .._input.options import plain_number, read_options
from .._input.system import Form, read_system
from .._result.fit import fitted_of
from .._result.outcome import warn_of
from .._result.schedule import evaluate_whole
from .fit import plain_fit
from .types import Input, Library


@public_record
class LeastSquares(Generic[A]):
    """The result of `lstsq`. It unpacks and indexes as `(solution, rss, rank)`."""

    solution: A
    """`(*batch, k)` or `(*batch, k, m)`: of all that fit best, the one of least norm."""
    rss: A
    """`(*batch)` or `(*batch, m)`: the residual sum of squares, whatever the rank and the shape."""
    rank: A
    """`(*batch)`: the rank of `A`, or 0 where nothing could be solved."""
    status: A
    """Like `rss`: integers that equal members of `Status`. A singular `A` is `OK`."""

    def __post_init__(self) -> None:
        register_records()

    def __iter__(self) -> Iterator[A]:
        return iter((self.solution, self.rss, self.rank))

    def __len__(self) -> int:
        return 3

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


@not_for_torch_compile
def lstsq(
    A: Input[Library], b: Input[Library], rcond: float | None = None
) -> LeastSquares[Library]:
    """Solve `A @ x = b` by least squares, as `numpy.linalg.lstsq` does, on any array library.

    There is no intercept. The input may be complex, and has derivatives on JAX and torch.

    Args:
        A: `(*batch, n, k)`. Batch axes of size 1 broadcast.
        b: `(*batch, n)` or `(*batch, n, m)`; or `(n,)` for the whole batch.
        rcond: If positive, it is the `rank_tol` of `fit`. Otherwise only the rounding of the stored
            values is allowed for. Neither rule depends on the units of the columns.

    Examples:
        >>> import normeq
        >>> solution, rss, rank = normeq.lstsq([[1, 1], [1, 1]], [1, 3])
        >>> print(solution.round(9), rss.round(9), rank)
        [1. 1.] 2.0 1
    """
    if rcond is not None and not plain_number("rcond", rcond) < 1:
        raise ValueError(f"rcond is a share of a column's norm, and must be below 1, not {rcond}.")
    rank_tol = rcond if rcond is not None and rcond > 0 else None
    options = read_options(fit_intercept=False, singular="minimum_norm", rank_tol=rank_tol)
    X, y, form = read_system(A, b)
    result = LeastSquares(*evaluate_whole(_results, fitted_of(plain_fit(X, y, options)), form))
    warn_of(result.status, result="result")
    return result


def _results(xp: Backend, fitted: FittedModel, form: Form) -> tuple[Array, ...]:
    """The members of `LeastSquares`, from the fit of the real system."""
    s, model, m = fitted.solution, fitted.model, form.targets
    x, rss, status = statistics.coef(xp, s, model).mT, statistics.rss(xp, s, model), s.status
    rank = xp.max(statistics.rank(xp, s, model), axis=-1)
    if form.is_complex:
        pairs = xp.reshape(x, (*x.shape[:-2], x.shape[-2] // 2, 2, x.shape[-1]))
        x, rank = _complex(xp, pairs[..., 0, :], pairs[..., 1, :]), (rank + 1) // 2
    elif form.has_complex_targets:
        real, imaginary = (..., slice(m)), (..., slice(m, 2 * m))
        x, rss = _complex(xp, x[real], x[imaginary]), rss[real] + rss[imaginary]
        status = xp.maximum(status[real], status[imaginary])
    targets = 0 if form.is_vector else slice(m)
    return x[..., targets], rss[..., targets], rank, status[..., targets]


def _complex(xp: Backend, real: Array, imaginary: Array) -> Array:
    dtype = xp.complex128 if real.dtype == xp.float64 else xp.complex64
    return xp.astype(real, dtype) + 1j * xp.astype(imaginary, dtype)
