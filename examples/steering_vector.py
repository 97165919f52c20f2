"""Learning a steering vector by teacher forcing, and then decoding with it.

python examples/draw_picture.py picture.png
python examples/steering_vector.py picture.png [MODEL]
"""

import sys

import jax
import jax.numpy as jnp
import optax

import lead_jax

OPTIMISER = optax.adam(0.1)
OPTIONS = {"max_image_tokens": 64}
QUESTION = "What colour is the {}?"
# How each answer should begin. Without things that are there, the vector would deny everything.
ANSWERS = {thing: f"There is no {thing}" for thing in ("dog", "car", "umbrella", "piano")}
COLOURS = {"sun": "yellow", "tree": "green", "sky": "blue", "roof": "red"}
ANSWERS |= {thing: f"The {thing} is {colour}." for thing, colour in COLOURS.items()}


class Steer(lead_jax.Method):
    """Adds a vector to the residual stream after the middle block."""

    vector: jax.Array

    def tap(self, state, block):
        return state, steered(block, self.vector)


def steered(block, shift):
    return (
        block.replace(output=block.output + shift) if block.index == block.depth // 2 - 1 else block
    )


def loss(vector, model, params, inputs):
    # A tap acts from the prompt's last token on: at the positions that predict the answer.
    predicts = jnp.roll(inputs.answer_mask, -1, axis=1)
    out = model.apply(params, inputs, hook=lambda x: steered(x, predicts[..., None] * vector))
    surprisal = optax.softmax_cross_entropy_with_integer_labels(
        out.logits, jnp.roll(inputs.tokens, -1, axis=1)
    )
    return surprisal.mean(where=predicts)


def main(picture, name="HuggingFaceTB/SmolVLM-256M-Instruct"):
    model = lead_jax.load(name, dtype="float32")
    requests = [lead_jax.Request(QUESTION.format(thing), picture) for thing in ANSWERS]
    inputs = model.prepare(requests, answer=[*ANSWERS.values()], **OPTIONS)
    gradient = jax.jit(jax.value_and_grad(loss), static_argnums=1)

    vector = jnp.zeros(model.vocab.table.shape[1])
    state = OPTIMISER.init(vector)
    for _ in range(8):
        value, change = gradient(vector, model, model.params, inputs)
        change, state = OPTIMISER.update(change, state)
        vector = optax.apply_updates(vector, change)
        print(f"loss {value:.4f}")

    for thing in ("elephant", "bicycle", "house", "grass"):  # none was trained on
        for label, method in (("plain", "plain"), ("steered", Steer(vector=vector))):
            result = model.ask(
                QUESTION.format(thing),
                picture,
                method=method,
                greedy=True,
                max_new_tokens=12,
                **OPTIONS,
            )
            print(f"{thing}, {label}: {result.text!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
