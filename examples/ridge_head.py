"""Learn features by differentiating through a ridge head, on tasks of unequal sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import normeq

TASKS, ROWS, FEATURES = 64, 32, 6
rng = np.random.default_rng(0)

# Each task is a sine wave. Even rows fit its head, odd rows judge it, and the rest is padding.
x = rng.uniform(-3, 3, (TASKS, ROWS, 1))
y = rng.uniform(0.5, 2, (TASKS, 1)) * np.sin(2 * x[..., 0] + rng.uniform(0, np.pi, (TASKS, 1)))
is_real = np.arange(ROWS) < rng.integers(16, ROWS + 1, (TASKS, 1))
is_even = np.arange(ROWS) % 2 == 0
y[~is_real] = np.nan


def loss(params):
    features = jnp.tanh(x * params["slope"] + params["bias"]) @ params["mix"]
    head = normeq.fit(features, y, weights=is_real & is_even, ridge=jnp.exp(params["log_ridge"]))
    return head.score(features, y, weights=is_real & ~is_even).mse.mean()


@jax.jit
def step(params, state):
    value, gradient = jax.value_and_grad(loss)(params)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


params = {"slope": rng.normal(size=24), "bias": rng.normal(size=24), "log_ridge": np.array(0.0)}
params = jax.tree.map(jnp.asarray, params | {"mix": rng.normal(size=(24, FEATURES)) / 5})
optimiser = optax.adam(0.03)
state, losses = optimiser.init(params), []
for _ in range(200):
    params, state, value = step(params, state)
    losses.append(value)

print(f"held-out loss: {losses[0]:.4f} at first, {losses[-1]:.4f} after {len(losses)} steps")
assert losses[-1] < losses[0] / 10
