"""A loaded model: the Python face of the Flax module and of the engine."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from lead_jax.checkpoints_convert.params import like
from lead_jax.core.errors import InputError
from lead_jax.core.loop import RowState
from lead_jax.core.method import Method
from lead_jax.core.sampling import Sampling
from lead_jax.core.spans import CheckedSpans
from lead_jax.core.vocabulary import Vocabulary
from lead_jax.engine import compile_cache, hosts, own_loop
from lead_jax.engine.budget import Budget
from lead_jax.engine.checking import Checker
from lead_jax.engine.engine import Engine, serve
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.engine.probe import probe
from lead_jax.engine.replicas import Progress, Requests, spread
from lead_jax.engine.result import Result, TextStream
from lead_jax.engine.scheduler import CHUNK
from lead_jax.inputs.decoding import (
    Decoding,
    Options,
    PromptOptions,
    checked_method,
    whole_number,
)
from lead_jax.inputs.images import ImageLike
from lead_jax.inputs.processor import InputProcessor, ProcessedRequest, RequestLike
from lead_jax.inputs.request import Request
from lead_jax.inputs.teacher_forcing import Answer, answer_tokens, model_inputs
from lead_jax.models.buckets import bucket
from lead_jax.models.decoder import Attend, Hook
from lead_jax.models.layers import Params, apply
from lead_jax.models.step import Forward, StepCache, up_magnitudes
from lead_jax.models.vlm import ModelInputs, ModelOutput

_STREAMED_PASSES = 4  # of the model, between two pieces of text
_READ_ONLY_ATTRIBUTES = ("checkpoint", "module", "params", "processor", "is_tuned")

Images = Sequence[ImageLike] | ImageLike
Messages = Sequence[Mapping[str, Any]]


class Model:
    """Made by `load`.

    Attributes:
        module: the Flax module, from pixels and tokens to logits.
        params: its parameters.
        vocab: what methods need to know of its tokens; a pytree too.
        is_tuned: whether `params` come from `with_params`, and not from the checkpoint.
    """

    def __init__(self, processor: InputProcessor, params: Params) -> None:
        self.checkpoint = checkpoint = processor.checkpoint
        self.module, self.params = checkpoint.backbone.module, params
        with compile_cache.in_use():
            vocab = Vocabulary.from_tokenizer(
                checkpoint.tokenizer,
                params["embedding"],
                markers=checkpoint.profile.markers,
                end_tokens=checkpoint.end_tokens,
            )
        self.vocab = _with_tables(vocab, params)
        self.processor, self._spell = processor, processor.speller(vocab.detokenizer)
        self.is_tuned, self._logged_warnings = False, set[str]()

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse an assignment that the runners and their caches would ignore."""
        is_in_use = name == "vocab" and "_runners" in vars(self)
        if is_in_use or (name in _READ_ONLY_ATTRIBUTES and name in vars(self)):
            raise AttributeError(
                f"Model.{name} is read-only; model.with_params(params) returns a model with other "
                "parameters, and lead_jax.load one with another checkpoint or profile"
            )
        super().__setattr__(name, value)

    def ask(
        self,
        question: str | None = None,
        images: Images = (),
        *,
        messages: Messages = (),
        on_text: Callable[[str], object] | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Answers one request.

        Args:
            question: the user's next turn.
            images: paths, bytes, PIL images or arrays.
            messages: the turns before it. For a follow-up, give `result.messages`.
            on_text: called with the text as it comes.
            **options: the method, sampling and the prompt's wording.

        Returns:
            The answer and its trace. A bad request raises `InputError`.
        """
        decoding = Decoding.resolve(self.checkpoint, **options)
        request = self.processor.process(Request(question, images, messages), decoding)
        result = self.answer(request, on_text)
        if result.error:
            raise InputError(result.error)
        if result.warning:
            self._warn_once(result.warning)
        return result

    def generate(
        self,
        requests: Iterable[RequestLike],
        *,
        samples: int | None = None,
        batch_size: int | None = None,
        ordered: bool = True,
        on_tokens: Callable[[int], object] | None = None,
        threaded: bool | None = None,
        **options: Unpack[Options],
    ) -> Generator[Result]:
        """Answers any number of requests, in batches.

        Args:
            requests: each a `Request`, a dict or a question.
            samples: how many answers to draw for each request.
            batch_size: the most rows that a replica decodes together; by default, what fits.
            ordered: give results in the order of the requests, not as soon as each ends.
            on_tokens: called with the number of new tokens, for a progress display.
            threaded: read `requests` in a thread, so that it may wait for earlier answers. By
                default, only an iterable without a length is read so.
            **options: as for `ask`.

        Returns:
            One result for each request and sample. That of a bad request has an `error`.
        """
        if isinstance(requests, str | Mapping | Request):
            raise InputError("generate takes an iterable of requests; for one request, use ask")
        decoding = Decoding.resolve(self.checkpoint, **options)
        events = self.progress(
            ((request, decoding) for request in requests),
            whole_number("samples", samples),
            whole_number("batch_size", batch_size),
            may_wait=not isinstance(requests, Sized) if threaded is None else threaded,
        )
        return self._warn_if_inactive(_results(events, ordered, on_tokens))

    def check(
        self, text: str, images: Images = (), *, max_image_tokens: int | None = None
    ) -> CheckedSpans:
        """Asks the model whether the things that a text names are in the images.

        Args:
            text: in English, by this model or by anyone.
            images: as for `ask`.
            max_image_tokens: for each image.

        Returns:
            A list with a span for each mention of an object, in order. Its `status` is
            "supported", "unsupported" or "unchecked", and `unchecked` lists the ranges with no
            verdict.
        """
        (found,) = self.check_many([(text, images)], max_image_tokens=max_image_tokens)
        if isinstance(found, InputError):
            raise found
        return found

    def check_many(
        self, pairs: Iterable[tuple[str, Images]], *, max_image_tokens: int | None = None
    ) -> Iterator[CheckedSpans | InputError]:
        """`check`, in batches, for any number of texts, each with its images.

        Returns:
            Each pair's spans, in order. A bad pair gives its error in their place.
        """
        if not self.checkpoint.backbone.reads_images:
            raise InputError("check needs an image, and this model reads only text")
        decoding = Decoding.for_prompts(self.checkpoint, max_image_tokens=max_image_tokens)
        checker = self._checkers[self._runners[0]]
        return checker.check_all(checker.query(x, decoding.max_image_tokens) for x in pairs)

    def engine(self, *, batch_size: int | None = None, **options: Unpack[Options]) -> Engine:
        """An engine on the first replica, to drive step by step.

        Args:
            batch_size: the most rows that it decodes together; by default, what fits.
            **options: as for `ask`, for all of its requests.
        """
        decoding, runner = Decoding.resolve(self.checkpoint, **options), self._runners[0]
        return self._engine(runner, runner.budget(whole_number("batch_size", batch_size)), decoding)

    def release(self) -> None:
        """Frees the KV cache and the image embeddings that are kept between calls."""
        for runner in self._runners:
            runner.release()

    def prepare(
        self,
        question: str | list[RequestLike] | None = None,
        images: Images = (),
        *,
        messages: Messages = (),
        answer: Answer | Sequence[Answer] | None = None,
        length: int | None = None,
        **options: Unpack[PromptOptions],
    ) -> ModelInputs:
        """Makes the inputs of `apply` and `start`, on the host.

        Args:
            question: as for `ask`; or, for a batch, a list of requests as for `generate`.
            images: as for `ask`.
            messages: as for `ask`.
            answer: a text or token ids, to follow the prompt; for a batch, a list of them. No end
                token is added.
            length: to pad to, so that several batches share a compiled shape.
            **options: those of `ask` that word the prompt and size its images.

        Returns:
            A pytree of arrays with a leading batch axis, padded on the right.
        """
        requests: Sequence[RequestLike]
        answers: Any
        if not isinstance(question, list | tuple):
            requests, answers = [Request(question, images, messages)], [answer]
        elif Request(None, images).image_list or messages or not question:
            raise InputError("a batch is a list of requests, each with its own images and messages")
        else:
            requests, answers = question, [None] * len(question) if answer is None else answer
            if (
                isinstance(answers, str)
                or not isinstance(answers, Sized)
                or len(answers) != len(requests)
            ):
                raise InputError(f"a batch of {len(requests)} needs a list of as many answers")
        decoding = Decoding.for_prompts(self.checkpoint, **options)
        processed = [self.processor.process(request, decoding) for request in requests]
        tokens = [answer_tokens(self.processor, *x) for x in zip(processed, answers, strict=True)]
        return model_inputs(self.processor, processed, tokens, whole_number("length", length))

    def apply(
        self,
        params: Params,
        inputs: ModelInputs,
        *,
        hidden_states: bool = False,
        logits_at: Int[ArrayLike, "batch some"] | None = None,
        hook: Hook | None = None,
        attend: Attend | None = None,
    ) -> ModelOutput:
        """Teacher forcing, as a pure function for `jit`, `grad` and `vmap`.

        Args:
            params: `model.params`, or others of the same shapes.
            inputs: from `prepare`.
            hidden_states: whether to return them too.
            logits_at: the only positions whose logits are wanted.
            hook: gets each `Block`, with all rows and positions, and returns it, changed or not.
            attend: the same, for each block's `Attention`.

        Returns:
            The logits [batch, length, vocab], of which position i predicts token i + 1.
        """
        options = {"hidden_states": hidden_states, "logits_at": logits_at, "hook": hook}
        return apply(self.module, params, inputs, attend=attend, **options)

    def logprobs(
        self,
        question: str | None = None,
        images: Images = (),
        *,
        answer: Answer,
        messages: Messages = (),
        **options: Unpack[PromptOptions],
    ) -> Float[np.ndarray, " answer"]:
        """How likely the model finds a given answer. The arguments are those of `prepare`.

        Returns:
            The natural logarithm of the probability of each of the answer's tokens.
        """
        decoding = Decoding.for_prompts(self.checkpoint, **options)
        request = self.processor.process(Request(question, images, messages), decoding)
        tokens, runner = answer_tokens(self.processor, request, answer), self._runners[0]
        start, stop = len(request.prompt.tokens), len(request.prompt.tokens) + len(tokens)
        length = bucket(stop, least=64, per_octave=4)
        inputs = model_inputs(self.processor, [request], [tokens], length)
        with runner.in_use():
            return apply(
                self.module, runner.params, inputs, start, stop, method="log_probabilities"
            )

    def with_params(self, params: Params) -> Self:
        """The same model with other parameters. It works under `jit` and `grad` too.

        Args:
            params: a tree of the same paths and shapes. It is cast to this model's dtypes.

        Returns:
            A new model, which shares no cache with this one.
        """
        model = copy.copy(self)
        for name in ("_runners", "_checkers"):
            vars(model).pop(name, None)
        vars(model).update(params=like(self.params, params), is_tuned=True)
        model.vocab = _with_tables(self.vocab, model.params)
        return model

    @property
    def forward(self) -> Callable[..., tuple[Any, ...]]:
        """One decoding step, for `lead_jax.decode`. It is a pytree that holds the parameters."""
        taps = {"up_magnitudes": up_magnitudes(self.module.config, self.params)}
        return jax.tree_util.Partial(Forward(self.module), self.params | {"tower": None} | taps)

    def start(
        self,
        inputs: ModelInputs,
        method: Method | str,
        key: Array,
        max_new_tokens: int,
        sampling: Sampling | None = None,
        *,
        weak_inputs: ModelInputs | None = None,
        weak_pixels: Float[Array, "patches channels pixels"] | None = None,
    ) -> tuple[RowState, StepCache]:
        """Prefills a batch for `lead_jax.decode`, as a pure function for `jit`, `grad` and `vmap`.

        Args:
            inputs: from `prepare`. Decoding goes on after any answer in them.
            method: for all rows. Its settings may be traced.
            key: it is split among the rows.
            max_new_tokens: a static number, since it sizes the cache.
            sampling: by default, the method's and the profile's, as in `ask`.
            weak_inputs: the weak branch's own prompts, for a method with `weak_prompt`. They must
                end in the same tokens as `inputs`.
            weak_pixels: the weak branch's image. By default the method's `weaken` makes it on the
                host, and then `inputs.pixels` cannot be differentiated.

        Returns:
            The rows and the cache that `decode` takes beside `model.forward` and `model.vocab`.
        """
        method = checked_method(method, {}, self.checkpoint)
        build_sampling = self.checkpoint.profile.build_sampling
        options = [sampling or build_sampling(x, method.default_sampling) for x in (True, False)]
        samplings = jax.tree.map(functools.partial(jnp.where, inputs.is_thinking_on), *options)
        whole_number("max_new_tokens", max_new_tokens)
        model = self.module, self.params, self.vocab
        weak = weak_inputs, weak_pixels
        return own_loop.start(*model, inputs, method, key, max_new_tokens, samplings, *weak)

    def last_states(
        self, request: Request, **options: Unpack[Options]
    ) -> Float[np.ndarray, "layers hidden"]:
        """The residual stream that leaves each block at the last token of a request's prompt."""
        plain: Any = {**options, "method": "plain", "settings": {}}
        processed = self.processor.process(request, Decoding.resolve(self.checkpoint, **plain))
        with (runner := self._runners[0]).in_use():
            pool = runner.take_pool()
            states = probe(runner, pool, processed.prompt, "output")
        runner.leave_pool(pool)
        return states

    def answer(
        self, request: ProcessedRequest, on_text: Callable[[str], object] | None = None
    ) -> Result:
        """`ask`, for a request that is already processed."""
        stream, runner = TextStream(self._spell, request.build_stop_filter()), self._runners[0]
        # The first token comes alone, so that prefill is not timed with the others.
        passes = itertools.chain([1], itertools.repeat(_STREAMED_PASSES if on_text else CHUNK))
        with self._engine(runner, runner.budget(1), request.decoding) as engine:
            sequence = engine.add_request(request)
            while not sequence.finish_reason:
                if engine.step(passes=next(passes)) and on_text and not sequence.error:
                    tokens = sequence.chunks[-1].trace["token"]
                    on_text(stream.add(tokens, is_last=sequence.finish_reason is not None))
            return engine.result(sequence)

    def progress(
        self,
        requests: Iterable[tuple[RequestLike, Decoding]],
        samples: int | None,
        batch_size: int | None,
        may_wait: bool = False,
    ) -> Generator[Progress]:
        """`generate`, for requests whose options are already resolved."""
        budgets = [runner.budget(batch_size) for runner in self._runners]
        ahead = max(sum(budget.rows for budget in budgets) // 4, 4)
        may_wait &= not self._runners[0].spans_hosts  # no clock may decide their schedule
        processed = self.processor.stream(requests, samples, ahead, may_wait)
        engines = [
            functools.partial(self._serve, *x) for x in zip(self._runners, budgets, strict=True)
        ]
        with contextlib.closing(processed):
            yield from spread(engines, processed)

    @functools.cached_property
    def _runners(self) -> list[ModelRunner]:
        return ModelRunner(self.module, self.params, self.vocab).replicas()

    @functools.cached_property
    def _checkers(self) -> dict[ModelRunner, Checker]:
        return {runner: Checker(runner, self.processor.questions) for runner in self._runners}

    def _engine(self, runner: ModelRunner, budget: Budget, decoding: Decoding) -> Engine:
        process = functools.partial(self.processor.process, decoding=decoding)
        return Engine(runner, budget, process, self._spell, self._checkers[runner])

    def _serve(
        self, runner: ModelRunner, budget: Budget, requests: Requests
    ) -> Generator[Progress]:
        with self._engine(runner, budget, Decoding.for_prompts(self.checkpoint)) as engine:
            for sequence in serve(engine, hosts.in_step(runner.mesh, requests)):
                tokens = 0 if sequence.error else len(sequence.chunks[-1].trace["token"])
                result = engine.result(sequence) if sequence.finish_reason else None
                yield Progress(sequence.processed.number, tokens, result)

    def _warn_if_inactive(self, results: Generator[Result]) -> Generator[Result]:
        """Pass `results` through, and log their warnings at the end.

        A method that acted on any result is active, so the results without thinking then add none.
        """
        warnings: dict[bool, set[str | None]] = {}  # by whether the result has thinking steps
        with contextlib.closing(results):
            for result in results:
                warnings.setdefault(bool(result.counts.get("thinking")), set()).add(result.warning)
                yield result
        for warning in sorted(filter(None, warnings.get(True) or warnings.get(False) or ())):
            self._warn_once(warning)

    def _warn_once(self, warning: str) -> None:
        if warning not in self._logged_warnings:
            logging.getLogger("lead_jax").warning(warning)
        self._logged_warnings.add(warning)


def _with_tables(vocab: Vocabulary, params: Params) -> Vocabulary:
    head, scale = params.get("head"), params.get("head_scale")
    return dataclasses.replace(vocab, table=params["embedding"], head=head, head_scale=scale)


def _results(
    events: Generator[Progress], ordered: bool, on_tokens: Callable[[int], object] | None
) -> Generator[Result]:
    held: dict[int, Result] = {}
    given = 0
    with contextlib.closing(events):
        for number, tokens, result in events:
            if on_tokens and tokens:
                on_tokens(tokens)
            if result:
                held[number if ordered else given] = result
            while given in held:
                yield held.pop(given)
                given += 1
