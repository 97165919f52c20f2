"""A checkpoint's Jinja chat template, rendered by transformers."""

import datetime
import functools
from typing import Any

import jinja2

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.core.errors import InputError
from lead_jax.core.needs import Turn
from lead_jax.models.text_only import NO_IMAGES

# The date that Llama 3's templates print where they have no clock.
_FIXED_DATE = datetime.datetime(2024, 7, 26)
# transformers passes only plain data to a template, so a macro shadows its `strftime_now`.
_STRFTIME_MACRO = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for directive, value in date_directives.items() %}"
    "{% set date.text = date.text.replace(directive, value) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)
_REASONING_FIELDS = ("reasoning_content", ".thinking", "'thinking'", '"thinking"')


class ChatTemplate:
    """Renders turns as they are. `ChatEncoder` escapes their text first.

    Attributes:
        has_thinking_switch: whether the template reads `enable_thinking`.
        reads_reasoning: whether it reads a turn's thinking from a separate field.
        reads_date: whether it calls `strftime_now`, which returns a fixed date here.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self.source = checkpoint, checkpoint.chat_template
        self.has_thinking_switch = "enable_thinking" in self.source
        self.reads_reasoning = any(name in self.source for name in _REASONING_FIELDS)
        self.reads_date = "strftime_now" in self.source

    def render(self, turns: list[Turn], thinking: bool | None = None, reply: bool = True) -> str:
        """Return the prompt, with one token for each image.

        Args:
            turns: each with a list of parts as its content.
            thinking: the value of `enable_thinking`; None leaves it undefined.
            reply: continue the last turn if it is the assistant's, or else open a new one.
        """
        messages = [{**turn, "content": self._convert_parts(turn["content"])} for turn in turns]
        continues = reply and turns[-1]["role"] == "assistant"
        variables: dict[str, Any] = {} if thinking is None else {"enable_thinking": thinking}
        if self.reads_date:
            variables["date_directives"] = _format_date_directives()
        try:
            return self._checkpoint.tokenizer.apply_chat_template(
                messages,
                chat_template=_STRFTIME_MACRO * self.reads_date + self.source,
                tokenize=False,
                add_generation_prompt=reply and not continues,
                continue_final_message=continues,
                **variables,
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the chat template does not take this request: {error}") from None

    def render_probes(self) -> list[str]:
        """Return the prompts of those trivial conversations that the template accepts."""
        prompts = []
        for roles in (["user"], ["system", "user"], ["user", "assistant", "user"]):
            turns = [{"role": role, "content": [{"type": "text", "text": "a"}]} for role in roles]
            try:
                prompts.append(self.render(turns))
            except InputError:
                continue
        return prompts

    @functools.cached_property
    def can_think(self) -> bool:
        """Whether the template or the profile shows that the model thinks."""
        profile = self._checkpoint.profile
        if self.has_thinking_switch or profile.thinks:
            return True
        probes = self.render_probes() if profile.opening in self.source else []
        return any(prompt.rstrip().endswith(profile.opening) for prompt in probes)

    def _convert_parts(self, parts: list[dict[str, Any]]) -> list[dict[str, str]] | str:
        """A text model's template takes one string."""
        texts = [x["text"] if x["type"] == "text" else None for x in parts]
        if self._checkpoint.backbone.reads_images:
            return [{"type": "image"} if x is None else {"type": "text", "text": x} for x in texts]
        if None in texts:
            raise InputError(NO_IMAGES)
        return "".join(filter(None, texts))


@functools.cache
def _format_date_directives() -> dict[str, str]:
    values = {letter: _FIXED_DATE.strftime(f"%{letter}") for letter in "aAbBcdeFHIjmMpSTwxXyYzZ"}
    unpadded = {f"-{letter}": x.lstrip(" 0") or "0" for letter, x in values.items()}
    return {f"%{directive}": value for directive, value in (values | unpadded).items()}
