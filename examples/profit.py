"""Profit on three kinds of spending: `python examples/profit.py [startups.csv]`."""

import sys

import numpy as np
import pandas as pd
from sklearn import linear_model, metrics, model_selection

import normeq

SPENDING = ["R&D Spend", "Administration", "Marketing Spend"]

if sys.argv[1:]:
    startups = pd.read_csv(sys.argv[1])
else:
    rng = np.random.default_rng(0)
    startups = pd.DataFrame(rng.uniform(0, [170e3, 180e3, 470e3], (50, 3)), columns=SPENDING)
    startups["Profit"] = 50e3 + startups @ [0.8, -0.03, 0.03] + rng.normal(0, 9e3, 50)

train, test = model_selection.train_test_split(startups, test_size=0.2, random_state=0)
model = normeq.frame.fit(train, y="Profit", x=SPENDING)
print(model.summary(), end="\n\n")

predicted = (
    linear_model.LinearRegression().fit(train[SPENDING], train.Profit).predict(test[SPENDING])
)
measures = (metrics.mean_absolute_error, metrics.mean_squared_error, metrics.r2_score)
scores = {
    "normeq": model.fit.score(**model.arrays(test)),
    "scikit-learn": [measure(test.Profit, predicted) for measure in measures],
}
print(pd.DataFrame(scores, index=["MAE", "MSE", "R2"]).to_string(float_format="{:,.6f}".format))

normeq.plot.plane(normeq.frame.fit(startups, y="Profit", x=SPENDING[:2]), startups).write_html(
    "profit.html"
)
print("\nThe plane on the first two is in profit.html")
