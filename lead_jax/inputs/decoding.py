"""The decoding options, defined once for Python and for the command line."""

import dataclasses
import functools
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import jax
import numpy as np

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.checkpoints_convert.profiles import Profile
from lead_jax.core.errors import InputError, checked_options, unknown
from lead_jax.core.guard import lacks
from lead_jax.core.method import DEFAULT_NEW_TOKENS, Method
from lead_jax.core.sampling import Sampling
from lead_jax.core.stopping import checked_stops
from lead_jax.inputs.chat_template import ChatTemplate
from lead_jax.inputs.method_code import current_code, source_digest
from lead_jax.inputs.method_text import name_of, parse_method, sampling_setting, with_setting
from lead_jax.inputs.request import Request
from lead_jax.methods.auto import Auto
from lead_jax.methods.chain import Chain, chain
from lead_jax.methods.choices import Choices
from lead_jax.methods.lead import Lead
from lead_jax.methods.recording import RECORDERS
from lead_jax.methods.registry import describe
from lead_jax.methods.soft_thinking import SoftThinking
from lead_jax.models.backbone import Backbone

# What each paper's scripts use. Options that are given win over these.
RECIPES: Mapping[str, Mapping[str, Any]] = {
    "lead-paper": {"options_heading": "Options:"},
    "visual-entropy-paper": {
        "temperature": 0,
        "max_new_tokens": 256,
        "instruction": "Think between <think> and </think>, then answer between <answer> and "
        "</answer>.",
    },
}

_IMAGE_METHODS_HINT = (
    "; to describe images with such a model, try the method verified, grounded or pai"
)
_THINKING_NOT_DISABLED = (
    "the model thought despite thinking=False: its chat template has no enable_thinking, and its "
    "profile does not say that it thinks; pass the profile that matches the model"
)


class PromptOptions(TypedDict, total=False):
    max_image_tokens: int | None  # for each image
    system: str | None  # a system prompt
    instruction: str | None  # a line after the question
    options_heading: str | None  # a line before a question's options
    recipe: str | None  # lead-paper or visual-entropy-paper
    thinking: bool | None  # whether the model thinks; by default it does, if it can


class Options(PromptOptions, total=False):
    method: Method | str  # an instance, or names such as "visual-entropy+lead"; default "auto"
    settings: Mapping[str, Any]  # the method's, by name: values, or texts as `--set` takes them
    greedy: bool  # take the likeliest token
    temperature: float  # this and the next five are `Sampling`'s; by default, the profile's
    top_k: int | None
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    seed: int  # of the random draws
    max_new_tokens: int | None  # by default, the method's or the profile's
    stop: Sequence[str] | str  # texts that end the visible answer, and are left out of it
    choices: Sequence[str]  # the only answers that are allowed
    record: Sequence[str] | str  # more for the trace: alternatives, attention, evidence, or all
    draft: bool  # verify several drafted tokens in a pass, where that pays; default True


@dataclasses.dataclass(frozen=True)
class Decoding:
    """Options that are checked and complete."""

    method: Chain
    seed: int
    new_tokens: int | None  # None leaves it to the method and the profile
    max_image_tokens: int | None
    system: str | None
    instruction: str | None
    options_heading: str | None
    profile: Profile
    record: tuple[str, ...]
    given_sampling: Mapping[str, Any]  # what wins over any method's own defaults
    draft: bool
    stop: tuple[str, ...]
    choices: Choices | None
    code: str | None  # a digest of the user's own methods
    template: ChatTemplate
    thinking: bool | None  # None where it does not change the prompt
    requested_thinking: bool | None
    recipe: str | None
    request_sampling: Sampling | None = None  # replaces all other sampling settings

    @classmethod
    def resolve(cls, checkpoint: Checkpoint, **given: Unpack[Options]) -> Decoding:
        checked_options(given, Options)
        recipe, profile = given.get("recipe"), checkpoint.profile
        if recipe is not None and recipe not in RECIPES:
            raise unknown("recipe", recipe, RECIPES)
        if given.get("greedy") and given.get("temperature"):
            raise InputError("greedy decoding takes no temperature; give one or the other")
        options: dict[str, Any] = {"system": profile.system, "instruction": profile.instruction}
        options |= {**RECIPES.get(recipe or "", {}), **given}
        options |= {"temperature": 0} if options.get("greedy") else {}

        sampling = {name: options[name] for name in Sampling.fields().keys() & options}
        settings = {}
        for key, value in (options.get("settings") or {}).items():
            if own := sampling_setting(key):
                sampling[own] = getattr(with_setting(Sampling(), own, value), own)
            else:
                settings[key] = value

        least = checkpoint.backbone.least_image_tokens
        record = _recorded(options.get("record", ()), checkpoint.backbone)
        choices = None if options.get("choices") is None else Choices(texts=options["choices"])
        method = options.get("method", "auto")
        method = checked_method(method, settings, checkpoint, choices, record)
        Sampling(**sampling)  # validates them
        template, thinking = ChatTemplate(checkpoint), options.get("thinking")
        return cls(
            method=method,
            seed=whole_number("seed", options.get("seed"), least=0) or 0,
            new_tokens=whole_number("max_new_tokens", options.get("max_new_tokens")),
            max_image_tokens=whole_number(
                "max_image_tokens", options.get("max_image_tokens"), least
            ),
            system=options["system"],
            instruction=options["instruction"],
            options_heading=options.get("options_heading"),
            profile=profile,
            record=record,
            given_sampling=sampling,
            draft=bool(options.get("draft", True)),
            stop=checked_stops(options.get("stop") or ()),
            choices=choices,
            code=current_code(method),
            template=template,
            thinking=_resolve_thinking(thinking, template),
            requested_thinking=thinking if thinking is None else bool(thinking),
            recipe=recipe,
        )

    @classmethod
    def for_prompts(cls, checkpoint: Checkpoint, **given: Unpack[PromptOptions]) -> Decoding:
        """For calls that decode nothing."""
        checked_options(given, PromptOptions)
        return cls.resolve(checkpoint, method="plain", **given)

    @property
    def is_thinking_on(self) -> bool:
        return self.thinking is not False and self.template.can_think

    @property
    def max_new_tokens(self) -> int:
        limit = self.method.default_new_tokens
        if limit == DEFAULT_NEW_TOKENS:  # the method has no limit of its own
            limit = self.profile.get_decoding_defaults(self.is_thinking_on).get(
                "max_new_tokens", limit
            )
        return self.new_tokens or limit

    @functools.cached_property
    def sampling(self) -> Sampling:
        return self.request_sampling or self.build_sampling()

    def build_sampling(self, **overrides: Any) -> Sampling:
        """Merge the profile's, the method's, `overrides` and the given settings. Later ones win."""
        settings = {**self.method.default_sampling, **overrides, **self.given_sampling}
        if self.recipe:  # it reproduces its paper's sampling
            return Sampling(**settings)
        return self.profile.build_sampling(self.is_thinking_on, settings)

    def describe_inactivity(self, counts: Mapping[str, int]) -> str | None:
        """Return a warning if a latent method or `thinking=False` had no effect on a trace."""
        if self.requested_thinking is False and self.thinking is None and counts.get("thinking"):
            return _THINKING_NOT_DISABLED
        methods = [x for x in self.method.methods if type(x) not in RECORDERS.values()]
        latent = next((x for x in methods if isinstance(x, Lead | SoftThinking)), None)
        if latent is None or counts.get("thinking") or counts.get("latent"):
            return None
        outcome = f"{name_of(latent)} decoded as plain"
        if self.thinking is False:
            return f"thinking is off, so {outcome}"
        if not isinstance(latent, Auto):
            return f"no thinking section was open, so {outcome}"
        hint = _IMAGE_METHODS_HINT if len(methods) == 1 else ""
        return f"no thinking section opened, so {outcome}{hint}"

    @functools.cached_property
    def batch_key(self) -> Hashable:
        """Requests can share a batch when this is equal."""
        leaves, structure = jax.tree.flatten(self.method)
        return structure, tuple(map(np.shape, leaves)), self.stop, self.code

    def for_request(self, request: Request, checkpoint: Checkpoint) -> Decoding:
        """With the request's own method, sampling, token budget and thinking, where it has them."""
        if not isinstance(request.sampling, Sampling | None):
            raise InputError(f"a request's sampling is a Sampling, not {request.sampling!r:.80}")
        method, thinking, requested = self.method, self.thinking, self.requested_thinking
        if request.thinking is not None:
            thinking = _resolve_thinking(request.thinking, self.template)
            requested = bool(request.thinking)
        if isinstance(request.method, str) and ":" in request.method:
            raise InputError("a request may come from a file, so its method cannot name a module")
        if request.method:
            method = checked_method(request.method, {}, checkpoint, self.choices, self.record)
        return dataclasses.replace(
            self,
            method=method,
            code=current_code(method) if request.method else self.code,
            request_sampling=request.sampling,
            thinking=thinking,
            requested_thinking=requested,
            new_tokens=whole_number("max_new_tokens", request.max_new_tokens) or self.new_tokens,
        )

    def describe(self) -> dict[str, Any]:
        """Everything here that decides a result, as JSON data."""
        own = {"method_source": source_digest(self.method), "method_code": self.code}
        plain = ("seed", "max_new_tokens", "max_image_tokens", "system", "instruction")
        sampling = describe(self.sampling)
        if not sampling["presence_penalty"]:  # as in the runs from before it existed
            del sampling["presence_penalty"]
        return {
            "method": "+".join(type(method).__name__ for method in self.method.methods),
            **{name: digest for name, digest in own.items() if digest},
            **describe(self.method),
            **sampling,
            **{name: getattr(self, name) for name in (*plain, "options_heading")},
            **({"stop": [*self.stop]} if self.stop else {}),
            **({} if self.thinking is None else {"thinking": self.thinking}),
            "profile": self.profile.name,
        }


def whole_number(name: str, value: Any, least: int = 1) -> int | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**31:
        raise InputError(f"{name} must be a whole number from {least} to 2^31 - 1, not {value!r}")
    return int(value)


def _resolve_thinking(thinking: Any, template: ChatTemplate) -> bool | None:
    if not isinstance(thinking, bool | np.bool_ | None):
        raise InputError(f"thinking must be True or False, not {thinking!r:.80}")
    if thinking and not template.can_think:
        raise InputError(
            "thinking cannot be turned on: the chat template has no enable_thinking and opens no "
            "thinking section, and the profile does not say that the model thinks; leave it out"
        )
    if thinking is None or thinking:
        return True if template.has_thinking_switch else None
    return False if template.can_think else None


def _recorded(names: Sequence[str] | str, backbone: Backbone) -> tuple[str, ...]:
    """`all` is all that this model has."""
    text = names if isinstance(names, str) else ",".join(names)
    wanted = {name.strip() for name in text.lower().split(",")} - {""}
    for name in wanted - {*RECORDERS, "all"}:
        raise unknown("thing to record", name, [*RECORDERS, "all"])
    if "all" in wanted:
        wanted |= {name for name, kind in RECORDERS.items() if not _lack(kind(), backbone)}
    return tuple(name for name in RECORDERS if name in wanted)


def _lack(method: Method, backbone: Backbone) -> str | None:
    """Why a method cannot work on a model."""
    if method.needs_images and not backbone.reads_images:
        return "an image, and this model reads only text"
    if method.needs_attention and backbone.decoder.recurrent_layers:
        return "attention in every block, and this model has recurrent ones"
    return None


def checked_method(
    method: Method | str,
    settings: Mapping[str, Any],
    checkpoint: Checkpoint,
    choices: Choices | None = None,
    record: Sequence[str] = (),
) -> Chain:
    method = parse_method(method, settings, checkpoint.profile.settings)
    chained = chain(*filter(None, [choices]), method, *(RECORDERS[name]() for name in record))
    for part in chained.methods:
        if lack := _lack(part, checkpoint.backbone):
            raise lacks(part, lack)
    depth = checkpoint.backbone.decoder.num_layers
    for layer in chained.image_layers:
        if not -depth - 1 <= layer <= depth:
            raise InputError(
                f"layer must lie from {-depth - 1} to {depth} in this model, not {layer}"
            )
    chained.check(depth, checkpoint.backbone.decoder.hidden_size)
    return chained
