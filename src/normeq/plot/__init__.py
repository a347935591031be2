"""Pictures of fits, as plotly figures. Each takes a `Fit` or a `normeq.frame.Model`."""

from .._input.extras import extra

with extra("plot"):
    from ._coefficients import coefficients
    from ._rows import diagnostics, plane

__all__ = ["coefficients", "diagnostics", "plane"]
