"""A sweep over LEAD's window and anchor weight as one compiled call: settings are pytree leaves."""

import jax
import jax.numpy as jnp
from own_model import generate, init_model, vocabulary

import lead_jax

WINDOWS, WEIGHTS = jnp.array([1.0, 2.0, 4.0, 8.0]), jnp.array([0.0, 0.4, 0.8])


@jax.jit
def sweep(params, vocab, key):
    def point(window, anchor_weight):
        method = lead_jax.Lead(window=window, anchor_weight=anchor_weight, max_switches=None)
        out, logits = generate(params, vocab, method, key)
        return out.info.latent.sum(), lead_jax.entropy(logits).mean()

    return jax.vmap(jax.vmap(point, (None, 0)), (0, None))(WINDOWS, WEIGHTS)


if __name__ == "__main__":
    params = init_model(jax.random.key(0))
    latent_steps, entropy = sweep(params, vocabulary(params), jax.random.key(1))
    print(f"windows {WINDOWS} down, anchor weights {WEIGHTS} across")
    print(f"latent steps\n{latent_steps}\nmean entropy\n{entropy.round(2)}")
