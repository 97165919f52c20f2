"""From a conversation to token ids, rotary positions and pictures. No weights are needed."""

import copy
import dataclasses
import functools
import itertools
import re
import uuid
from typing import Any

import numpy as np
from tokenizers import AddedToken

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.core.errors import InputError
from lead_jax.core.needs import Turn
from lead_jax.inputs.chat_template import ChatTemplate
from lead_jax.inputs.pictures import Picture, Pictures, Weaken
from lead_jax.inputs.prompt import Prompt
from lead_jax.inputs.reasoning import (
    REASONING,
    format_section,
    get_inline_text,
    remove_empty_section,
    separate_reasoning,
)
from lead_jax.inputs.tokenizer import Encode, continuing

_BREAK = uuid.uuid4().hex  # put inside a control token in a user's text, until it is tokenised
_MOST_CHARACTERS_A_TOKEN = 32  # on average; a longer text is refused without being tokenised
_TAG = re.compile(r"<.+>|\[.+\]")
_BARRED_TAG = re.compile("<[|\uff5c].+>")


class ChatEncoder:
    """Safe to call from many threads. `thinking=None` is the template's own default."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._tokenizer, self.template = checkpoint.tokenizer, ChatTemplate(checkpoint)
        self._backbone = checkpoint.backbone
        self._pictures = Pictures(self._backbone)
        self._encoder = self._tokenizer.backend_tokenizer
        self._encoder.no_truncation()
        self._encoder.no_padding()

        self._markers = markers = checkpoint.profile.markers
        self._added_tokens = {
            number: token
            for number, token in self._encoder.get_added_tokens_decoder().items()
            if token.content not in (markers.opening, *markers.closing)
        }
        self.control_tokens = {x.content: i for i, x in self._added_tokens.items() if x.special}
        if self._backbone.reads_images and self._backbone.image_token not in self.control_tokens:
            raise InputError(f"the tokenizer has no special token {self._backbone.image_token}")

    @functools.cached_property
    def role_markers(self) -> list[str]:
        """The added tokens that delimit turns and are not `special`, as in DeepSeek-R1."""
        tokens = self._added_tokens.values()
        tags = [x.content for x in tokens if not x.special and _TAG.fullmatch(x.content)]
        probes = "".join(self.template.render_probes()) if tags else ""
        source = self.template.source
        return [x for x in tags if x in probes or (x in source and _BARRED_TAG.fullmatch(x))]

    @functools.cached_property
    def _control(self) -> re.Pattern[str]:
        names = sorted([*self.control_tokens, *self.role_markers], key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def render(self, turns: list[Turn], thinking: bool | None = None) -> str:
        """The prompt as text, with one token standing for each image."""
        return self._render(turns, thinking).replace(_BREAK, "")

    def build(
        self,
        turns: list[Turn],
        max_image_tokens: int | None,
        fed: int = 1,
        thinking: bool | None = None,
    ) -> Prompt:
        rendered = self._render(turns, thinking)
        self._check_length(len(rendered) // _MOST_CHARACTERS_A_TOKEN, "over ")
        text, pictures = self._with_images(rendered, images_in(turns), max_image_tokens)
        tokens = np.array(self.encode(text, is_prompt=True), np.int32)
        self._check_length(len(tokens))

        placed = self._placed(pictures, tokens) if pictures else []
        earlier = turns[:-1] if turns[-1]["role"] == "assistant" else turns
        pairs = zip(rendered, self._render(earlier, thinking, reply=False), strict=False)
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        opening = rendered[shared:].replace(_BREAK, "")
        return Prompt(tokens, rotary_positions(len(tokens), placed), placed, opening, fed)

    def weakened(self, prompt: Prompt, weaken: Weaken, rng: np.random.Generator) -> Prompt:
        """The prompt with its pixels changed."""
        pictures = [(self._pictures.weakened(x, weaken, rng), at) for x, at in prompt.pictures]
        return dataclasses.replace(prompt, pictures=pictures)

    def answer_tokens(
        self, turns: list[Turn], text: str, thinking: bool | None = None
    ) -> list[int]:
        """Of `text` as the reply to `turns`."""
        if turns[-1]["role"] == "assistant":
            return self.encode(self._escape_text(text))
        return self.encode(self._format_reply(turns, thinking, self._render(turns, thinking), text))

    def _format_reply(
        self, turns: list[Turn], thinking: bool | None, prompt: str, text: str
    ) -> str:
        """Add the template's space before a reply, or remove a marker that `prompt` ends in."""
        opening, text = self._markers.opening, self._escape_text(text)
        if prompt.rstrip().endswith(opening) and text.lstrip().startswith(opening):
            return text.lstrip().removeprefix(opening).removeprefix(prompt.rpartition(opening)[2])
        if not text or text[0].isspace():
            return text
        reply = {"role": "assistant", "content": [{"type": "text", "text": _BREAK}]}
        gap = self._render([*turns, reply], thinking).removeprefix(prompt).split(_BREAK)[0]
        return gap + text if gap.isspace() else text

    def _with_images(
        self, rendered: str, images: list[Any], max_tokens: int | None
    ) -> tuple[str, list[Picture]]:
        """The text with as many image tokens as each image takes."""
        if not self._backbone.reads_images:
            return rendered, []
        text, *following = rendered.split(self._backbone.image_token)
        if len(following) != len(images):
            raise InputError(
                f"the chat template placed {len(following)} of {len(images)} images; "
                "it may be a template for text only"
            )
        pictures: list[Picture] = []
        for image, after in zip(images, following, strict=True):
            pictures.append(self._pictures.get(image, max_tokens))
            text += pictures[-1].prepared.text + after
            self._check_length(sum(picture.prepared.tokens for picture in pictures), "over ")
        return text, pictures

    def _placed(
        self, pictures: list[Picture], tokens: np.ndarray
    ) -> list[tuple[Picture, np.ndarray]]:
        slots = np.flatnonzero(tokens == self.control_tokens[self._backbone.image_token])
        ends = np.cumsum([picture.prepared.tokens for picture in pictures])
        return list(zip(pictures, np.split(slots, ends), strict=False))

    def _check_length(self, tokens: int, qualifier: str = "") -> None:
        if tokens >= (context := self._backbone.decoder.context_length):
            raise InputError(
                f"the prompt has {qualifier}{tokens:,} tokens, and the model's context is "
                f"{context:,}; shorten it, or lower max_image_tokens"
            )

    def _escape_text(self, text: str) -> str:
        return self._control.sub(lambda match: match[0][0] + _BREAK + match[0][1:], text)

    def _escape_turn(self, turn: Turn) -> Turn:
        parts = [
            {**x, "text": self._escape_text(x["text"])} if "text" in x else x
            for x in turn["content"]
        ]
        reasoning = {REASONING: self._escape_text(turn[REASONING])} if REASONING in turn else {}
        return {**turn, "content": parts, **reasoning}

    def _render(self, turns: list[Turn], thinking: bool | None, reply: bool = True) -> str:
        markers, continues = self._markers, reply and turns[-1]["role"] == "assistant"
        if continues and self.has_thinking(turns[-1]):
            # Templates drop a reply's thinking, or put an empty section before it.
            prompt = self._render(turns[:-1], thinking)
            if (unopened := remove_empty_section(prompt, markers)) != prompt:
                prompt = f"{unopened}{markers.opening}\n"
            text = get_inline_text(turns[-1], markers)
            return prompt + self._format_reply(turns[:-1], thinking, prompt, text)
        if self.template.reads_reasoning:
            turns = [separate_reasoning(turn, markers) for turn in turns]
        prompt = self.template.render([*map(self._escape_turn, turns)], thinking, reply)
        if thinking is False and reply and not continues:
            return self._close_thinking(prompt)
        return prompt

    def _close_thinking(self, prompt: str) -> str:
        """End the prompt in an empty section, if the template has no switch to do that."""
        if self.template.has_thinking_switch or not self.template.can_think:
            return prompt
        if prompt.rstrip().endswith(self._markers.opening):
            prompt = prompt.rpartition(self._markers.opening)[0]
        return prompt + format_section("", self._markers)

    def has_thinking(self, turn: Turn) -> bool:
        """Whether the turn has thinking in it, and no image."""
        text = get_inline_text(turn, self._markers)
        return not images_in([turn]) and self._markers.split(text)[0] is not None

    def encode(self, text: str, is_prompt: bool = False) -> list[int]:
        """By default, of a text that goes on from another."""
        tokens: list[int] = []
        pieces = filter(None, self._control.split(text))
        for is_literal, run in itertools.groupby(pieces, lambda piece: _BREAK in piece):
            encoder = self._literal_encoder if is_literal else self._encoder
            encode: Encode = functools.partial(_ids, encoder)
            encode = encode if is_prompt and not tokens else continuing(self._tokenizer, encode)
            tokens += encode("".join(run).replace(_BREAK, ""))
        if is_prompt and tokens[: len(self._start)] != self._start:
            return self._start + tokens
        return tokens

    @functools.cached_property
    def _start(self) -> list[int]:
        """The start token, if the template leaves it to the tokenizer, as LLaVA's does."""
        added = self._encoder.encode("").ids if self._backbone.reads_images else []
        return [token for token in added if token == self._tokenizer.bos_token_id]

    @functools.cached_property
    def _literal_encoder(self) -> Any:
        encoder = copy.deepcopy(self._encoder)
        encoder.add_special_tokens([AddedToken(x, special=True) for x in self.role_markers])
        encoder.encode_special_tokens = True
        return encoder


def _ids(encoder: Any, text: str) -> list[int]:
    try:
        return encoder.encode(text, add_special_tokens=False).ids
    except TypeError:
        raise InputError("the request's text is not valid Unicode") from None


def images_in(turns: list[Turn]) -> list[Any]:
    return [part["image"] for turn in turns for part in turn["content"] if part["type"] == "image"]


def rotary_positions(length: int, pictures: list[tuple[Picture, np.ndarray]]) -> np.ndarray:
    """M-RoPE: an image's tokens share a time and count rows and columns from it.

    The text after an image goes on from its largest position, not from its number of tokens.
    """
    positions = np.tile(np.arange(length, dtype=np.int32)[:, None], 3)
    for picture, slots in pictures:
        if grid := picture.prepared.grid:
            positions[slots] = positions[slots[0]] + np.indices((1, *grid)).reshape(3, -1).T
            positions[slots[-1] + 1 :] -= len(slots) - max(grid)
    return positions
