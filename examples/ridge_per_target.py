"""Choose a ridge for each of thousands of targets, as an encoding model does for each voxel."""

import numpy as np

import normeq

ROWS, HELD_OUT, FEATURES, VOXELS = 400, 400, 100, 3000
rng = np.random.default_rng(0)

# The features are correlated, and the voxels range from nearly all noise to nearly all signal.
X = rng.normal(size=(ROWS + HELD_OUT, FEATURES)).cumsum(axis=1) / 7
strength = np.geomspace(0.003, 3, VOXELS)
Y = X @ rng.normal(size=(FEATURES, VOXELS)) * strength + rng.normal(size=(len(X), VOXELS))
train, test = (X[:ROWS], Y[:ROWS]), (X[ROWS:], Y[ROWS:])

candidates = np.logspace(-2, 5, 15)
own = normeq.fit(*train, ridge=normeq.LeaveOneOut(candidates)).check()
for name, voxels in {"weakest": np.s_[:300], "strongest": np.s_[-300:]}.items():
    print(f"median ridge of the {name} voxels: {np.median(own.ridge[voxels]):.3g}")

# A path fits every voxel with every candidate, which shows the best that one shared ridge can do.
shared = normeq.fit(*train, ridge=candidates).score(*test).mse.mean(axis=1).min()
held_out = own.score(*test).mse.mean()
print(f"held-out error: {held_out:.3f} with a ridge for each, {shared:.3f} with one for all")
print(f"leave-one-out estimate of it: {own.loo_mse.mean():.3f}")
assert held_out < shared
