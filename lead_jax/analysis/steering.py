"""FlexAC's vectors, from pairs of a grounded and a hallucinated caption of one image."""

from collections.abc import Iterable
from typing import Unpack

import jax.numpy as jnp
import numpy as np

from lead_jax.core.errors import InputError
from lead_jax.engine.model import Model
from lead_jax.inputs.columns import plain_name
from lead_jax.inputs.conversation import conversation
from lead_jax.inputs.decoding import Decoding, Options
from lead_jax.inputs.request import Request
from lead_jax.methods.flexac import steering_vectors


def captions_of(pair: Request) -> tuple[str, str]:
    fields = {plain_name(name): value for name, value in pair.fields.items()}
    grounded, hallucinated = (
        str(fields.get(x) or "").strip() for x in ("grounded", "hallucinated")
    )
    if not grounded or not hallucinated or grounded == hallucinated:
        raise InputError(f"row {pair.id} needs two different texts, `grounded` and `hallucinated`")
    return grounded, hallucinated


def calibrate(model: Model, pairs: Iterable[Request], **options: Unpack[Options]) -> np.ndarray:
    """[depth, width], for `FlexAC(vectors=...)`. Each caption is read as the model's own answer."""
    decoding, states = Decoding.resolve(model.checkpoint, **options), []
    as_given: Options = {**options, "system": None, "instruction": None}
    for pair in pairs:
        turns = conversation(pair, decoding)
        for caption in captions_of(pair):
            answered = Request(messages=[*turns, {"role": "assistant", "content": caption}])
            states.append(model.last_states(answered, **as_given))
    return np.asarray(steering_vectors(jnp.stack(states[::2]), jnp.stack(states[1::2])))
