"""A trend and its p-value for each pixel of a cube with gaps."""

import warnings

import numpy as np

import normeq

rng = np.random.default_rng(0)
years = np.arange(1985, 2025)
warming = np.zeros((60, 120))
warming[:20] = 0.04  # Degrees a year, in the north alone.
cube = 288 + (years - 1985)[:, None, None] * warming + rng.normal(0, 0.5, (40, 60, 120))
cube[rng.random(cube.shape) < 0.1] = np.nan  # Clouds.
cube[:, 30:40, 50:70] = np.nan  # A sea, with no data at all.

with warnings.catch_warnings(action="ignore", category=normeq.FitWarning):
    fit = normeq.fit(years, cube, missing="drop")
print(fit.summary(["year"]), end="\n\n")

trend, pvalue = fit.coef[..., 0], fit.infer().pvalue[..., 1]
for name, band in {"north": np.s_[:20], "south": np.s_[40:]}.items():
    print(
        f"{name}: {trend[band].mean():+.4f} a year; p < 0.05 in {(pvalue[band] < 0.05).mean():.1%}"
    )
