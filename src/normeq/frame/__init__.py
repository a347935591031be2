"""Regression on pandas, polars and pyarrow frames, by formula or by column names."""

from .._input.extras import extra

with extra("frame"):
    from ._fit import fit
    from ._model import Model

__all__ = ["Model", "fit"]
