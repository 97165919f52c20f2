"""A hash table from the last few tokens to the one that mostly follows them.

An entry packs its votes, some bits of its context's hash, and its token. Zero is empty.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

CONTEXT = 4  # tokens; the shorter contexts that end in them have entries too
MOST_TOKENS = 2**20  # in a vocabulary

_SLOTS, _CHECKS, _MOST_VOTES = 2**18, 2**9, 7

type Table = UInt32[Array, " slots"]
type Contexts = Int[Array, "... context"]


def empty() -> Table:
    return jnp.zeros(_SLOTS, jnp.uint32)


def predict(table: Table, contexts: Contexts) -> Int[Array, "..."]:
    """By the longest context that is known, or -1."""
    _, _, votes, tokens = _look_up(table, contexts)
    longest = jnp.where(votes > 0, jnp.arange(CONTEXT), -1).max(axis=-1, keepdims=True)
    return jnp.where(longest < 0, -1, jnp.take_along_axis(tokens, longest, axis=-1))[..., 0]


def learn(
    table: Table, contexts: Contexts, following: Int[Array, "..."], counts: Bool[Array, "..."]
) -> Table:
    """A majority vote: an entry's token gains or loses a vote, and is replaced when it has none."""
    slots, checks, votes, tokens = _look_up(table, contexts)
    following = following[..., None]
    votes = jnp.where(tokens == following, jnp.minimum(votes + 1, _MOST_VOTES), votes - 1)
    tokens = jnp.where(votes > 0, tokens, following)
    entries = (jnp.maximum(votes, 1).astype(jnp.uint32) * _CHECKS + checks) * MOST_TOKENS
    slots = jnp.where(counts[..., None], slots, _SLOTS)
    # With `max`, writes to one slot give the same table in any order, and so on every chip.
    cleared = table.at[slots].set(0, mode="drop")
    return cleared.at[slots].max(entries + tokens.astype(jnp.uint32), mode="drop")


def _look_up(table: Table, contexts: Contexts) -> tuple[Array, Array, Array, Array]:
    """The slot, check, votes and token of each length of context. An unknown one has no votes."""
    hashes = [jnp.uint32(1)]
    for token in jnp.unstack(contexts.astype(jnp.uint32), axis=-1)[::-1]:
        mixed = (hashes[-1] + token) * jnp.uint32(0x9E3779B1)
        hashes.append((mixed ^ (mixed >> 15)) * jnp.uint32(0x85EBCA6B))
    slots, checks = jnp.divmod(jnp.stack(hashes[1:], axis=-1) >> 5, _CHECKS)
    header, tokens = jnp.divmod(table[slots], MOST_TOKENS)
    votes = jnp.where(header % _CHECKS == checks, header // _CHECKS, 0)
    return slots, checks, votes.astype(jnp.int32), tokens.astype(jnp.int32)
