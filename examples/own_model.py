"""LEAD's step functions in a hand-written loop, over a small recurrent model in plain JAX."""

import string

import jax
import jax.numpy as jnp

import lead_jax

PIECES = [*string.ascii_lowercase, " ", "<image>"]
WIDTH = 32


def init_model(key):
    shapes = {"table": (len(PIECES), WIDTH), "mix": (WIDTH, WIDTH), "head": (WIDTH, len(PIECES))}
    keys = jax.random.split(key, len(shapes))
    return {x: jax.random.normal(k, shapes[x]) / 2 for x, k in zip(shapes, keys, strict=True)}


def model(params, embedding, hidden):
    hidden = jnp.tanh(hidden @ params["mix"] / 2 + embedding)
    return hidden @ params["head"], hidden


def vocabulary(params):
    return lead_jax.Vocabulary.from_pieces(PIECES, params["table"], image_markers=[len(PIECES) - 1])


@jax.jit
def generate(params, vocab, method, key):
    def step(carry, key):
        state, embedding, hidden = carry
        logits, hidden = model(params, embedding, hidden)
        token = lead_jax.sample(key, logits, lead_jax.Sampling())
        state, out = method.step(state, vocab, logits, token)
        return (state, out.embedding, hidden), (out, logits)

    start = method.init(vocab), vocab.embed(PIECES.index(" ")), jnp.zeros(WIDTH)
    return jax.lax.scan(step, start, jax.random.split(key, 24))[1]


if __name__ == "__main__":
    params = init_model(jax.random.key(0))
    out, _ = generate(params, vocabulary(params), lead_jax.Lead(window=2), jax.random.key(1))
    print("text: ", "".join(PIECES[token] for token in out.token))
    print("modes:", "".join("DL"[latent] for latent in out.info.latent.tolist()))
