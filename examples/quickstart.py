"""One fit scored on held-out rows, then 100,000 fits at once."""

import time

import numpy as np

import normeq

rng = np.random.default_rng(0)

X = rng.normal(size=(500, 3))
y = 10 + X @ [2.0, -1.0, 0.5] + rng.normal(scale=0.3, size=500)
fit = normeq.fit(X[:400], y[:400])
score = fit.score(X[400:], y[400:])
print(f"intercept {fit.intercept:.3f}, slopes {fit.coef.round(3)}")
print(f"held out: MAE {score.mae:.3f}, MSE {score.mse:.3f}, R2 {score.r2:.3f}")

X = rng.normal(size=(100_000, 64, 4))
slopes = rng.normal(size=(100_000, 4))
y = np.einsum("bnk,bk->bn", X, slopes) + rng.normal(size=(100_000, 64))
start = time.perf_counter()
fits = normeq.fit(X, y).check()
print(f"{fits} in {time.perf_counter() - start:.2f} s")
print(f"median R2 {np.median(fits.r2):.3f}, slope error {(fits.coef - slopes).std():.3f}")
