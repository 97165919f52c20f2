"""Instruction Contrastive Decoding (arXiv 2403.18715)."""

from lead_jax.core.needs import Turn
from lead_jax.core.settings import static
from lead_jax.methods.contrast import Contrast


class ICD(Contrast):
    """Contrasts with the same request under a system prompt that invites hallucination.

    Attributes:
        disturbance: that prompt. It replaces the request's system prompt.
    """

    disturbance: str = static(
        default="You are a confused objects detector to provide a fuzzy overview or impression of "
        "the image."
    )

    def weak_prompt(self, messages: list[Turn]) -> list[Turn]:
        other_turns = [turn for turn in messages if turn["role"] != "system"]
        return [{"role": "system", "content": self.disturbance}, *other_turns]
