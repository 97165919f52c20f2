"""Profiles: a known model's wording and thinking markers, and its publisher's decoding settings."""

import dataclasses
import functools
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from lead_jax.core.errors import unknown
from lead_jax.core.sampling import Sampling
from lead_jax.core.thinking import Markers


@dataclasses.dataclass(frozen=True)
class Profile:
    name: str
    models: Sequence[str] = ()  # the hub ids that select it
    system: str | None = None  # unless the request has its own
    instruction: str | None = None  # a line after the question
    opening: str = Markers().opening
    closing: Sequence[str] = Markers().closing
    processor: str | None = None  # a hub id to take the processor from, if the model has none
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # NAME or METHOD.NAME
    thinks: bool = False  # even where its chat template does not show it
    # `Sampling`'s fields and `max_new_tokens`, for a request with and without thinking.
    with_thinking: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    without_thinking: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def get_decoding_defaults(self, is_thinking_on: bool) -> Mapping[str, Any]:
        return self.with_thinking if is_thinking_on else self.without_thinking

    def build_sampling(self, is_thinking_on: bool, settings: Mapping[str, Any]) -> Sampling:
        """Fill in what `settings` lacks. Greedy decoding gets no penalty from the profile."""
        if settings.get("temperature") == 0:
            return Sampling(**settings)
        defaults = self.get_decoding_defaults(is_thinking_on)
        return Sampling(
            **{k: x for k, x in defaults.items() if k != "max_new_tokens"} | {**settings}
        )

    @property
    def markers(self) -> Markers:
        return Markers(self.opening, tuple(self.closing))


@functools.cache
def profiles() -> Mapping[str, Profile]:
    text = resources.files(__package__).joinpath("profiles.toml").read_text(encoding="utf-8")
    return {name: Profile(name, **fields) for name, fields in tomllib.loads(text).items()}


def find_profile(name: str | None, model: str, fallback: str = "none") -> Profile:
    """The profile called `name` (or by a hub id of its own); by default, the one for `model`."""
    by_model = {m.lower(): profile for profile in profiles().values() for m in profile.models}
    if name is None:
        return by_model.get(model.lower(), profiles()[fallback])
    if profile := profiles().get(name.lower()) or by_model.get(name.lower()):
        return profile
    raise unknown("profile", name, profiles())
