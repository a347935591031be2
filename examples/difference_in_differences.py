"""The effect of a policy that some states adopt, with effects for counties and for years."""

import numpy as np
import pandas as pd

import normeq

COUNTIES, STATES, YEARS, START, EFFECT = 3000, 50, range(2010, 2022), 2016, 0.3
rng = np.random.default_rng(0)
panel = pd.MultiIndex.from_product([range(COUNTIES), YEARS], names=["county", "year"])
panel = panel.to_frame(index=False).sample(frac=0.9, random_state=0)  # Some reports are missing.
panel["state"] = panel["county"] % STATES
panel["adopts"] = panel["state"] < STATES // 2
panel["treated"] = panel["adopts"] & (panel["year"] >= START)

# States that adopt were richer all along, all grow, and each has shocks of its own.
since_2010 = panel["year"] - YEARS[0]
shocks = rng.normal(0, 0.1, (STATES, len(YEARS)))[panel["state"], since_2010]
wealth = rng.normal(size=COUNTIES)[panel["county"]] + panel["adopts"]
noise = rng.normal(0, 0.5, len(panel))
panel["income"] = wealth + 0.1 * since_2010 + EFFECT * panel["treated"] + shocks + noise

by_state = normeq.Cluster("state")
naive = normeq.frame.fit(panel, "income ~ treated", cov=by_state)
model = normeq.frame.fit(panel, "income ~ treated | county + year", cov=by_state)
print(f"The true effect is {EFFECT}. With no fixed effects it seems {naive.fit.coef[0]:.2f}.\n")
print(model.summary())

# Were the trends parallel before the policy? Give the adopters a term for each earlier year.
leads = [f"before_{k}" for k in range(2, 7)]
for k, name in enumerate(leads, start=2):
    panel[name] = panel["adopts"] & (panel["year"] == START - k)
study = normeq.frame.fit(
    panel, y="income", x=["treated", *leads], absorb=["county", "year"], cov=by_state
)
print(f"\nTest of parallel trends: p = {study.test(leads)['pvalue'].item():.2f}")
