"""How much each row bears on its fit.

With the leverage h, the weighted residual e, the rank p and s₍ᵢ₎ the sigma of the other rows,

    studentized = e / (s₍ᵢ₎ √(1 - h)),        cooks = e² h / (p s² (1 - h)²),

and the fit without the row would leave its residual 1 / (1 - h) times as large.
"""

import math
from typing import Generic, NamedTuple

from ..._backend import A, Backend
from ..arithmetic.guards import quotient, root
from ..arithmetic.rounding import promise
from ..arithmetic.status import has_failed
from ..data.problems import Block
from . import statistics
from .estimates import FittedModel
from .prediction import residuals
from .whitening import leverage, whitened


class Influence(NamedTuple, Generic[A]):
    """Measures of each row, shaped like y. An absent row's are NaN."""

    leverage: A
    """The diagonal of the hat matrix."""
    studentized: A
    """The residual over its standard error in the fit without the row: R's `rstudent`."""
    cooks: A
    """Cook's distance."""
    loo_residual: A
    """The residual from the fit without the row."""


def influence(xp: Backend, fit: FittedModel, block: Block) -> Influence:
    """The leverage and the leave-one-out diagnostics of each row that was fitted."""
    s, model = fit.solution, fit.model
    u, r, is_present = whitened(xp, block, s, model)
    h, is_defined = leverage(xp, u, s)
    one_minus_h = xp.where(is_defined, 1 - h, 1.0)
    df = statistics.df_of_noise(xp, s, model)[..., None]
    rank = xp.clip(xp.astype(statistics.rank(xp, s, model), df.dtype), min=1.0)[..., None]

    removed = r**2 / one_minus_h  # The share of `rss` that goes with the row.
    left = xp.where(1 - removed > promise(xp, h.dtype).stderr, 1 - removed, 0.0)
    standard = r * root(xp, (df - 1) / one_minus_h)
    studentized = quotient(xp, standard, root(xp, left))

    counts = is_present & ~has_failed(s.status)[..., None]
    has_noise = counts & is_defined & ~statistics.is_perfect(xp, s, model)[..., None]
    return Influence(
        xp.where(counts, xp.where(is_defined, h, xp.round(h)), math.nan),
        xp.where(has_noise & (df > 1), studentized, math.nan),
        xp.where(has_noise, removed * df / rank * h / one_minus_h, math.nan),
        xp.where(counts & is_defined, residuals(xp, s, block.x, block.y) / one_minus_h, math.nan),
    )
