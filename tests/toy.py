"""A made-up vocabulary and model for the core's tests."""

import jax
import jax.numpy as jnp
import numpy as np

import lead_jax

PIECES = [*"abcdefgh", "\n", "<think>", "</", "think", ">", ".</", "><", "\\n"]
PIECES += ["<start>", "<pad>", "<end>", "<eos>"]
ID = {piece: token for token, piece in enumerate(PIECES)}
ROWS = len(PIECES) + 2  # real tables have rows without a token
TABLE = np.random.default_rng(0).standard_normal((ROWS, 6)).astype(np.float32)
VOCAB = lead_jax.Vocabulary.from_pieces(
    PIECES, TABLE, image_markers=(16, 17, 18), end_tokens=(ID["<eos>"],)
)
HEAD = np.random.default_rng(1).standard_normal((ROWS, 6)).astype(np.float32) * 2


def forward(embeddings, hidden):
    """A recurrent model whose cache is its hidden state."""
    hidden = jnp.tanh(jnp.roll(hidden, 1, axis=-1) + embeddings)
    return hidden @ HEAD.T, hidden


@jax.jit
def run_scripted(method, vocab, logits, tokens, prefill=lead_jax.Prefill()):
    """The outputs of an input method on given logits and drawn tokens."""

    def step(state, drawn):
        return method.step(state, vocab, *drawn)

    return jax.lax.scan(step, method.init(vocab, prefill), (logits, tokens))[1]
