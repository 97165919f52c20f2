"""What a model is asked about its own images, as tokens."""

import functools
import re
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.claims.words import forms, plain_noun
from lead_jax.core.errors import InputError
from lead_jax.core.needs import Turn
from lead_jax.inputs.chat import ChatEncoder
from lead_jax.inputs.images import ImageLike
from lead_jax.inputs.pictures import Uncropped
from lead_jax.inputs.prompt import Prompt
from lead_jax.inputs.tokenizer import detokenizer_of

PRESENCE = "Is there any {} in the image? Answer yes or no."
LISTING, FIRST_ITEM = "List the objects in the image.", "1."
_BLANK_SIDE, _BLANK_TOKENS = 224, 64
_WORD = re.compile(rb" [A-Za-z]{3,}")
_CASES = str.lower, str.capitalize


class Questions:
    """Each question is a `prefix`, which ends with the images, and then a tail of tokens."""

    def __init__(self, checkpoint: Checkpoint, chat: ChatEncoder) -> None:
        self._chat, self._markers = chat, checkpoint.profile.markers
        system = checkpoint.profile.system
        # The first token of the reply is scored, so a prompt that asks for thinking is omitted.
        self._system = None if self._markers.opening in (system or "") else system
        self.vocab_size, self._tokenizer = (
            checkpoint.backbone.decoder.vocab_size,
            checkpoint.tokenizer,
        )
        self._blank = Image.new("RGB", (_BLANK_SIDE, _BLANK_SIDE), "grey")
        self._blank_tokens = max(_BLANK_TOKENS, checkpoint.backbone.least_image_tokens)
        self.presence = functools.lru_cache(2**14)(self._presence)
        self.spellings = functools.lru_cache(2**14)(self._spellings)
        self.yes, self.no = (
            self._first_tokens(gap + case(word) for gap in ("", " ") for case in _CASES)
            for word in ("yes", "no")
        )

    def prefix(self, images: Sequence[ImageLike], max_image_tokens: int | None) -> Prompt:
        if not images:
            raise InputError("a text is checked against an image, and none was given")
        prompt = self._chat.build(self._build_turns(images, PRESENCE), max_image_tokens)
        end = prompt.image_indices[-1] + 1
        return Prompt(prompt.tokens[:end], prompt.positions[:end], prompt.pictures, "", fed=0)

    @functools.cached_property
    def blank_prefix(self) -> Prompt:
        return self.prefix([self._blank], self._blank_tokens)

    @functools.cached_property
    def listing(self) -> list[int]:
        """After this tail, the model names a thing that it sees."""
        return self._tail(LISTING, FIRST_ITEM)

    @functools.cached_property
    def nouns(self) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that are whole nouns, and a number for each that all of its forms share."""
        pieces = enumerate(detokenizer_of(self._tokenizer).pieces[: self.vocab_size])
        spelled = {token: x[1:].decode().lower() for token, x in pieces if _WORD.fullmatch(x)}
        singulars = {token: noun for token, x in spelled.items() if (noun := plain_noun(x))}
        return np.array([*singulars], int), np.unique([*singulars.values()], return_inverse=True)[1]

    def _presence(self, thing: str) -> list[int]:
        """After this tail, the model says yes or no."""
        return self._tail(PRESENCE.format(thing))

    def _spellings(self, thing: str) -> list[list[int]]:
        """The tokens that start a list's item for this thing: in lower case, and with a capital."""
        names = {thing, *forms(thing.split()[-1])}
        return [self._first_tokens(f" {case(x)}" for x in names) for case in _CASES]

    def _tail(self, question: str, reply: str = "") -> list[int]:
        turns = self._build_turns([self._blank], question)
        prompt = self._chat.build(turns, self._blank_tokens)
        tail = prompt.tokens[prompt.image_indices[-1] + 1 :].tolist()
        if self._markers.split(prompt.opening)[1] is None:  # the template opened the thinking
            closing = f"\n{self._markers.closing[0]}\n\n"  # its new line merges with the template's
            return self._chat.encode(self._tokenizer.decode(tail) + closing + reply)
        return tail + self._chat.answer_tokens(turns, reply)

    def _first_tokens(self, texts: Iterable[str]) -> list[int]:
        return sorted({self._chat.encode(text)[0] for text in texts})

    def _build_turns(self, images: Sequence[ImageLike], question: str) -> list[Turn]:
        parts = [{"type": "image", "image": Uncropped(image)} for image in images]
        user_turn = {"role": "user", "content": [*parts, {"type": "text", "text": question}]}
        system_turn = {"role": "system", "content": [{"type": "text", "text": self._system}]}
        return [system_turn, user_turn] if self._system else [user_turn]
