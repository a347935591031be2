"""Fitting one block of a cube, which is in memory. Its arrays have the axes of `Cubes`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from .._api.fit import plain_fit
from .._api.streams import Moments, moments, quiet_fit
from .._backend import Array, backend_of
from .._core.inference.estimates import Estimates
from .._input.arrays import Operand, Storage
from .._input.options import Options
from .._result.fit import Fit, fitted_of

OF_FITS = ("status", "n_obs", "sigma", "r2")


@dataclasses.dataclass(frozen=True)
class Job:
    """What to do with each block."""

    options: Options  # Without the weights, which come in blocks.
    storage: Storage
    batch: tuple[int, ...]  # The axes along which X varies. Along the others lie the targets.
    infer: bool

    @property
    def of_terms(self) -> tuple[str, ...]:
        """The names of the results that have an entry for each term."""
        return Estimates._fields if self.infer else ("estimate",)

    def fit(self, x: Array, y: Array, w: Array | None) -> Fit:
        """The fit of a block that has all its rows."""
        X, y, w = self._arranged(x, y, w)
        return plain_fit(X, y, self.options._replace(weights=w))

    def moments(self, x: Array, y: Array, w: Array | None) -> Moments:
        """The moments of a block that has some of its rows."""
        X, y, w = self._arranged(x, y, w)
        options: Any = {"missing": self.options.missing, "precision": self.options.model.precision}
        return moments(X, y, weights=w, **options)

    def fit_merged(self, total: Moments) -> Fit:
        """The fit of the moments of all a block's rows."""
        return quiet_fit(total, self.options.model, self.options.ridge, self.options.columns)

    def results(self, fit: Fit) -> dict[str, Array]:
        """The results, with the axes of the cube but for the rows, and then any axis of terms."""
        if self.infer:
            found = fit.infer()._asdict()
        else:
            coef, has_intercept = fit.coef, fitted_of(fit).model.has_intercept
            xp = backend_of(coef)
            parts = [xp.asarray(fit.intercept)[..., None]] * has_intercept + [coef]
            found = {"estimate": xp.concat(parts, axis=-1)}
        found |= {name: getattr(fit, name) for name in OF_FITS}
        axes = [axis - 1 for axis in self.batch]
        return {name: _moved(a, range(len(axes)), axes) for name, a in found.items()}

    def residuals(self, fit: Fit, x: Array, y: Array) -> Array:
        """The residuals of a block, with its own axes."""
        X, y, _ = self._arranged(x, y, None)
        return _moved(
            fit.residuals(X, y, absorb=self.options.absorb),
            range(len(self.batch) + 1),
            (*self.batch, 0),
        )

    def _arranged(self, x: Array, y: Array, w: Array | None) -> tuple[Any, Array, Array | None]:
        """X as `(*batch, n, k)`, and y and the weights as `(*batch, n, *targets)`."""
        front = (*self.batch, 0)
        x, y, w = (a if a is None else _moved(a, front, range(len(front))) for a in (x, y, w))
        xp = backend_of(x)
        X = Operand(xp.reshape(x, (*x.shape[: len(front)], x.shape[-1])), None, self.storage)
        if w is not None and set(w.shape[len(front) :]) - {1}:
            targets = np.broadcast_shapes(*(a.shape[len(front) :] for a in (y, w)))
            y, w = (
                backend_of(a).broadcast_to(a, (*a.shape[: len(front)], *targets)) for a in (y, w)
            )
        return X, y, w


def _moved(a: Array, source: Any, destination: Any) -> Array:
    moveaxis: Callable[..., Array] = backend_of(a).moveaxis
    return moveaxis(a, tuple(source), tuple(destination))
