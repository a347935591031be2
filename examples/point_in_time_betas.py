"""Each stock's beta as it was known the day before, for stocks with ragged histories."""

import numpy as np
import pandas as pd

import normeq

rng = np.random.default_rng(0)
days = pd.bdate_range("2019-01-01", "2023-12-31")
market = pd.DataFrame({"day": days, "market": rng.normal(0, 0.01, len(days))})
histories = {  # Its beta, and the days on which it traded.
    "steady": (0.6, days),
    "listed late": (1.8, days[days >= "2022-06-01"]),
    "suspended": (1.0, days[(days < "2021-03-01") | (days >= "2021-09-01")]),
    "delisted": (1.3, days[days < "2021-01-01"]),
}
returns = pd.concat(
    pd.DataFrame({"stock": stock, "day": traded, "beta": beta})
    for stock, (beta, traded) in histories.items()
).merge(market)
returns["excess"] = returns["beta"] * returns["market"] + rng.normal(0, 0.005, len(returns))

options = {"by": "stock", "order_by": "day", "min_obs": 60}
yearly = normeq.frame.fit(returns, "excess ~ market", window="365d", **options)
fading = normeq.frame.fit(returns, "excess ~ market", halflife="90d", **options)

# With lag=1, no row is hedged with a beta that has seen it.
returns["hedged by the year"] = yearly.residuals(returns, lag=1)
returns["hedged by half-life"] = fading.residuals(returns, lag=1)
risks = returns.groupby("stock")[["excess", "hedged by the year", "hedged by half-life"]].std()
print("Daily volatility, in percent:", (100 * risks).round(2), sep="\n")

latest = yearly.table().query("term == 'market'").sort_values("day").groupby("stock").tail(1)
print("\nThe last known betas:", latest[["stock", "day", "estimate", "stderr"]], sep="\n")

tomorrow = pd.DataFrame({"stock": ["steady", "listed late"], "market": -0.02})
tomorrow["day"] = days[-1] + pd.offsets.BDay()
print("\nIf the market falls 2% next:", yearly.predict(tomorrow, lag=1).round(4).tolist())
