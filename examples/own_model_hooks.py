"""A tap, attention scores and a contrastive branch, on a small transformer in plain JAX.

Its "image" is a few vectors before the text. PAI's weak branch is the same row without them.
"""

import string

import jax
import jax.numpy as jnp

import lead_jax

PIECES = [*string.ascii_lowercase, " "]
WIDTH, HEADS, DEPTH, IMAGE, STEPS = 32, 2, 4, 6, 24
SLOTS = IMAGE + STEPS


def init_model(key):
    shapes = {"table": (len(PIECES), WIDTH), "head": (WIDTH, len(PIECES))}
    shapes["qkv"] = DEPTH, 3, HEADS, WIDTH // HEADS, WIDTH
    keys = jax.random.split(key, len(shapes))
    return {x: jax.random.normal(k, shapes[x]) / 4 for x, k in zip(shapes, keys, strict=True)}


def forward(params, x, cache, taps):
    """One step. The cache holds each block's inputs, and how many of the first are the image."""
    inputs, image_length, length = cache
    rows, slots = jnp.arange(len(x)), jnp.arange(SLOTS)
    for index, (to_query, to_key, to_value) in enumerate(params["qkv"]):
        inputs = inputs.at[index, rows, length].set(x)
        scores = jnp.einsum("hdw,rw,hdv,rkv->rhk", to_query, x, to_key, inputs[index]) / 4
        is_image = slots < image_length[:, None]
        taps, attention = taps.attend(
            lead_jax.Attention(scores, is_image, index=index, depth=DEPTH)
        )
        weights = jax.nn.softmax(attention.scores, where=slots <= length[:, None, None])
        seen = jnp.einsum("rhk,hdw,rkw->rhd", weights, to_value, inputs[index])

        output = jnp.tanh(x + seen.reshape(x.shape))
        exits = {"norm": lambda states: states, "head": lambda states: states @ params["head"]}
        taps, block = taps.after(lead_jax.Block(output, x, index=index, depth=DEPTH, **exits))
        x = block.output
    return x @ params["head"], (inputs, image_length, length + 1), taps


@jax.jit
def generate(params, vocab, method, image):
    prompt, greedy = jnp.array([PIECES.index(" ")]), lead_jax.Sampling(temperature=0)
    state, key = method.init(vocab), jax.random.key(0)
    row = lead_jax.start_row(method, state, vocab, prompt, key, STEPS, greedy)
    rows = jax.tree.map(lambda leaf: leaf[None], row)

    lengths = jnp.array([IMAGE, 0] if method.has_weak_branch else [IMAGE])
    inputs = jnp.zeros((DEPTH, len(lengths), SLOTS, WIDTH)).at[:, 0, :IMAGE].set(image)
    step = jax.tree_util.Partial(forward, params)
    return lead_jax.decode(step, vocab, rows, (inputs, lengths, lengths), STEPS)[2]


if __name__ == "__main__":
    params = init_model(jax.random.key(0))
    vocab = lead_jax.Vocabulary.from_pieces(PIECES, params["table"])
    image = jax.random.normal(jax.random.key(1), (IMAGE, WIDTH))
    methods = {
        "pai, turned off": lead_jax.PAI(attention=0, alpha=0),
        "pai": lead_jax.PAI(attention=0.5, alpha=1),
        "deco": lead_jax.DeCo(alpha=20),
        "deco+pai": lead_jax.chain(lead_jax.DeCo(alpha=20), lead_jax.PAI(attention=0.5, alpha=1)),
    }
    for name, method in methods.items():
        tokens = generate(params, vocab, method, image).token[:, 0]
        print(f"{name}: {''.join(PIECES[token] for token in tokens)!r}")
