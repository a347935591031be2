"""The normal equations step by step: `python examples/by_hand.py [data.csv]`, with y last."""

import sys

import pandas as pd

import normeq

if sys.argv[1:]:
    data = pd.read_csv(sys.argv[1])
else:
    data = pd.DataFrame(
        {"hours": [1, 2, 3, 4, 6], "sleep": [8, 6, 7, 5, 8], "mark": [52, 53, 63, 61, 82]}
    )

print(normeq.explain(data.iloc[:, :-1], data.iloc[:, -1]))
