"""Public data with certified answers, from the folder that `NORMEQ_DATA` names."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

DATA = Path(os.environ.get("NORMEQ_DATA", Path(__file__).parents[2] / "shared" / "data"))

# Correct digits in the exact solution, once the inputs are rounded to float64.
NIST_CEILINGS = {
    **{"Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15, "Filip": 7.6},
    **{"Longley": 14.6, "Wampler1": 15, "Wampler2": 13.2, "Wampler3": 15, "Wampler4": 15},
    "Wampler5": 15,
}


class Certified(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    fit_intercept: bool
    beta: np.ndarray
    stderr: np.ndarray
    sigma: float
    r2: float


def nist(name):
    """One of NIST's Statistical Reference Datasets for linear regression."""
    lines = (DATA / "nist" / f"{name}.dat").read_text().splitlines()
    header = "\n".join(lines[:60])
    powers, beta, stderr = np.array(re.findall(r"^\s*B(\d+) +(\S+) +(\S+)", header, re.M), float).T
    sigma, r2 = (
        float(re.findall(rf"{label} +([-\d]\S*)", header)[0])
        for label in ("Standard Deviation", "R-Squared")
    )
    table = np.loadtxt(lines[60:])
    X = table[:, 1:] if table.shape[1] > 2 else table[:, 1:] ** powers[powers > 0].astype(int)
    return Certified(X, table[:, 0], bool(powers[0] == 0), beta, stderr, sigma, r2)


def digits(values, certified):
    """The correct digits of the worst value, up to 15. Against 0, the error is absolute."""
    error = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return float(-np.log10(np.clip(np.nan_to_num(error, nan=1).max(), 1e-15, 1)))


def r_cases():
    """Models fitted by R's `lm`: each one's results, X, y, weights and table."""
    import pandas as pd

    for case in json.loads((DATA / "r" / "cases.json").read_text())["cases"]:
        table = pd.read_csv(DATA / "r" / Path(case["data"]).name)
        if subset := case.get("subset"):
            table = table[table[subset["column"]] == subset["equals"]]
        X, y = (table[case[role]].to_numpy(float) for role in ("predictors", "response"))
        w = table[case["weights"]].to_numpy(float) if case.get("weights") else None
        yield case, X, y, w, table
