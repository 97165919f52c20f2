"""From requests to prompts. Images are read and resized in threads, while the device works."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.core.detokenizer import Detokenizer
from lead_jax.core.errors import InputError
from lead_jax.core.needs import Turn
from lead_jax.core.stopping import StopFilter
from lead_jax.inputs.chat import ChatEncoder
from lead_jax.inputs.conversation import conversation, rewritten
from lead_jax.inputs.decoding import Decoding, whole_number
from lead_jax.inputs.prompt import Attending, Prompt
from lead_jax.inputs.questions import Questions
from lead_jax.inputs.read_ahead import read_ahead, read_in_thread
from lead_jax.inputs.reasoning import get_inline_text
from lead_jax.inputs.request import Request
from lead_jax.inputs.rows import request_of
from lead_jax.methods.choices import Choices

type RequestLike = Request | Mapping[str, Any] | str
type Spell = Callable[[Iterable[int]], bytes]

_CONTAINER_FIELDS = ("images", "messages", "options", "fields")  # of a `Request`


@dataclasses.dataclass(eq=False)
class ProcessedRequest:
    """A request that is ready for the engine, or that has failed."""

    number: int  # in the order of the input
    request: Request
    decoding: Decoding
    turns: list[Turn] = dataclasses.field(default_factory=list)
    prompts: list[Prompt] = dataclasses.field(default_factory=list)  # one for each branch
    max_new_tokens: int = 0  # within the model's context
    error: str | None = None

    @property
    def prompt(self) -> Prompt:
        return self.prompts[0]

    @property
    def reply_prefix(self) -> str:
        """The reply's text in the prompt: a continued turn, and thinking that a template opens."""
        markers, last, opening = self.decoding.profile.markers, self.turns[-1], self.prompt.opening
        prefix = get_inline_text(last, markers) if last["role"] == "assistant" else ""
        if markers.opening in opening and markers.opening not in prefix:
            return opening[opening.index(markers.opening) :]
        return prefix

    @property
    def thinking_node(self) -> int:
        """The thinking automaton's node at the prompt's end."""
        return self.decoding.profile.markers.node_after(self.prompt.opening)

    @property
    def has_answer(self) -> bool:
        """Whether the prompt begins the visible answer. A choice is a whole answer."""
        is_constrained = any(isinstance(x, Choices) for x in self.decoding.method.methods)
        _, answer = self.decoding.profile.markers.split(self.reply_prefix)
        return bool(answer) and not is_constrained

    def build_stop_filter(self) -> StopFilter:
        stops, markers = self.decoding.stop, self.decoding.profile.markers
        if not stops or self.error:
            return StopFilter(())
        return StopFilter(stops, markers, self.thinking_node, self.has_answer)

    @property
    def key(self) -> np.ndarray:
        """The data of the row's random key, from its seed, id and sample and nothing else."""
        identity = json.dumps([self.decoding.seed, str(self.request.id), int(self.request.sample)])
        return np.frombuffer(hashlib.sha256(identity.encode()).digest()[:8], "<u4")

    @property
    def content(self) -> bytes:
        """All that decides its tokens."""
        settings = json.dumps(self.decoding.describe(), default=str).encode()
        return b"".join(
            [settings, self.key.tobytes(), *(p.digest(0, len(p.tokens)) for p in self.prompts)]
        )


class InputProcessor:
    """Everything that can be done, and can go wrong, before a model's weights are needed."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.chat = checkpoint, ChatEncoder(checkpoint)
        self.questions = Questions(checkpoint, self.chat)

    def speller(self, detokenizer: Detokenizer) -> Spell:
        """From tokens to what they add to an answer's text, to which control tokens add nothing."""
        unspoken = {*self.chat.control_tokens.values(), *self.checkpoint.end_tokens}
        # The table has rows without a token, which a list of alternatives may reach.
        unspoken |= {*range(len(detokenizer.pieces), self.checkpoint.backbone.decoder.vocab_size)}
        return lambda tokens: b"".join(detokenizer.pieces[x] for x in tokens if x not in unspoken)

    def render(self, request: Request, decoding: Decoding) -> str:
        """Return the prompt as text, with one token for each image. No image is decoded."""
        decoding = decoding.for_request(request, self.checkpoint)
        return self.chat.render(conversation(request, decoding), decoding.thinking)

    def process(
        self, request: RequestLike, decoding: Decoding, number: int = 0
    ) -> ProcessedRequest:
        """One request. A bad one raises."""
        processed = self._with_prompts(self._with_turns(number, number, request, None, decoding))
        if processed.error:
            raise InputError(processed.error)
        return processed

    def stream(
        self,
        requests: Iterable[tuple[RequestLike, Decoding]],
        samples: int | None,
        ahead: int,
        may_wait: bool,
    ) -> Generator[ProcessedRequest | None]:
        """Requests in order, `ahead` of them under way. A bad one comes with its error.

        If the source `may_wait` for answers, None comes whenever it has nothing to give.
        """
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        drawn = (
            (row, request, sample, decoding)
            for row, (request, decoding) in enumerate(requests)
            for sample in (range(samples) if samples else [None])
        )
        submitted = (
            pool.submit(self._with_prompts, self._with_turns(number, *one))
            for number, one in enumerate(drawn)
        )
        futures = read_in_thread(submitted, ahead) if may_wait else read_ahead(submitted, ahead)
        try:
            with contextlib.closing(futures):
                yield from (future.result() if future else None for future in futures)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _with_turns(
        self, number: int, row: int, value: RequestLike, sample: int | None, decoding: Decoding
    ) -> ProcessedRequest:
        """Copy the request and read its files. This runs before the source can modify them."""
        processed = ProcessedRequest(number, Request(id=row, sample=sample or 0), decoding)
        try:
            request = request_of(value)
            processed.request = request = dataclasses.replace(
                request,
                id=row if request.id is None else request.id,
                sample=request.sample if sample is None else sample,
                **{name: _copy_containers(getattr(request, name)) for name in _CONTAINER_FIELDS},
            )
            whole_number("sample", request.sample, least=0)
            processed.decoding = decoding.for_request(request, self.checkpoint)
            processed.turns = conversation(request, processed.decoding)
        except InputError as error:
            processed.error = str(error)
        return processed

    def _with_prompts(self, processed: ProcessedRequest) -> ProcessedRequest:
        try:
            if not processed.error:
                processed.prompts = self._prompts(processed)
                longest = max(len(prompt.tokens) for prompt in processed.prompts)
                room = self.checkpoint.backbone.decoder.context_length - longest
                processed.max_new_tokens = min(processed.decoding.max_new_tokens, room)
        except InputError as error:
            processed.error = str(error)
        return processed

    def _prompts(self, processed: ProcessedRequest) -> list[Prompt]:
        decoding, method = processed.decoding, processed.decoding.method
        prompts = [
            self.chat.build(
                processed.turns, decoding.max_image_tokens, method.prompt_steps, decoding.thinking
            )
        ]
        if method.has_weak_branch:
            prompts.append(self._weak_prompt(processed, prompts[0]))
        if not (methods := method.prompt_attenders):
            return prompts
        return [
            dataclasses.replace(prompt, attending=Attending(methods, decoding.code, bool(branch)))
            for branch, prompt in enumerate(prompts)
        ]

    def _weak_prompt(self, processed: ProcessedRequest, main: Prompt) -> Prompt:
        decoding, method, prompt = processed.decoding, processed.decoding.method, main
        if method.uses("weak_prompt"):
            turns = rewritten(processed.turns, method.weak_prompt)
            prompt = self.chat.build(turns, decoding.max_image_tokens, main.fed, decoding.thinking)
            if not np.array_equal(prompt.tokens[-main.fed :], main.tokens[-main.fed :]):
                raise InputError(
                    "weak_prompt must leave the prompt's end as it is: both branches are fed it"
                )
        if not method.uses("weaken"):
            return prompt
        # Not from the id: questions about one image then share its weak copy, and its prefill.
        content = b"".join(picture.key for picture, _ in prompt.pictures)
        rng = np.random.default_rng([decoding.seed, processed.request.sample, *content])
        return self.chat.weakened(prompt, method.weaken, rng)


def _copy_containers(value: Any) -> Any:
    """Copy nested dicts and lists, which a source may refill for its next request."""
    if isinstance(value, Mapping):
        return {key: _copy_containers(item) for key, item in value.items()}
    return [*map(_copy_containers, value)] if isinstance(value, list) else value
