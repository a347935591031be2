"""Fitting dask arrays and frames where their chunks lie."""

from ._fit import fit

__all__ = ["fit"]
