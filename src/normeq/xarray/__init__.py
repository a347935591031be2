"""Regressions along a named dimension of labelled cubes, which may be chunked."""

from ._fit import fit, residuals

__all__ = ["fit", "residuals"]
