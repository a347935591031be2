"""Each stock's beta over a rolling year, with Newey-West errors."""

import numpy as np

import normeq

DAYS, YEAR = 1500, 250
rng = np.random.default_rng(0)
market = rng.normal(0, 0.01, DAYS)
beta = np.linspace([0.5, 1.0, 1.8], [1.5, 1.0, 0.9], DAYS)
returns = beta * market[:, None] + rng.normal(0, 0.005, beta.shape)
returns[700:720, 2] = np.nan  # Trading was suspended.

fit = normeq.fit_rolling(
    market, returns, YEAR, min_obs=200, missing="drop", cov=normeq.NeweyWest(5)
)
found = fit.infer()
for day in range(YEAR - 1, DAYS, YEAR):
    pairs = zip(found.estimate[day, :, 1], found.stderr[day, :, 1], strict=True)
    print(f"day {day + 1:4}:", "   ".join(f"{value:.2f} ({error:.2f})" for value, error in pairs))
