"""A gradient through latent steps: tuning the weight of LEAD's visual anchor with optax.

python examples/tune_anchor.py PICTURE "A true caption of it." [MODEL]
"""

import sys

import jax
import jax.numpy as jnp
import optax

import lead_jax

OPTIMISER = optax.adam(0.05)
QUESTION = "Describe this picture."


def loss(weight, forward, vocab, embedding, cache, caption):
    """The caption's surprisal while LEAD chooses what the model is fed."""
    method = lead_jax.Lead(window=1, max_switches=None, anchor_weight=weight)

    @jax.checkpoint
    def step(carry, token):
        state, embedding, cache = carry
        (logits,), cache = forward(embedding[None], cache)
        state, out = method.step(state, vocab, logits, token)
        return (state, out.embedding, cache), -jax.nn.log_softmax(logits)[token]

    return jax.lax.scan(step, (method.init(vocab), embedding, cache), caption)[1].mean()


@jax.jit
def update(weight, state, *fixed):
    """Switches have no gradient; the mixtures and the anchor do."""
    value, gradient = jax.value_and_grad(loss)(weight, *fixed)
    change, state = OPTIMISER.update(gradient, state)
    return optax.projections.projection_box(optax.apply_updates(weight, change), 0, 1), state, value


def main(picture, caption, name="HuggingFaceTB/SmolVLM-256M-Instruct"):
    model = lead_jax.load(name, dtype="float32")
    answered = model.prepare(QUESTION, picture, answer=caption, max_image_tokens=64)
    caption = answered.tokens[answered.answer_mask]
    prompt = model.prepare(QUESTION, picture, max_image_tokens=64)
    rows, cache = model.start(prompt, lead_jax.Lead(), jax.random.key(0), len(caption))
    fixed = model.forward, model.vocab, rows.embedding[0], cache, caption

    weight = jnp.float32(0.4)
    state = OPTIMISER.init(weight)
    for _ in range(8):
        before, (weight, state, value) = weight, update(weight, state, *fixed)
        print(f"anchor weight {before:.3f}, loss {value:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
