"""A model for lmms-eval: `--model lead_jax --model_args pretrained=ID,method=lead,window=64`."""

import collections
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lmms_eval.api.model import lmms

from lead_jax.core.errors import InputError
from lead_jax.core.sampling import Sampling
from lead_jax.engine.loading import load
from lead_jax.inputs.decoding import Decoding, Options
from lead_jax.inputs.image_marks import has_marks
from lead_jax.inputs.request import Request

_LOADING = ("dtype", "quantize", "profile", "mesh")
_FROM_THE_HARNESS = ("batch_size", "max_batch_size", "device")  # its batch size defaults to 1
_TASK_KEYS = {"until", "do_sample", "num_beams", "max_new_tokens", "enable_thinking"}
_logger = logging.getLogger("lead_jax")


class LeadJax(lmms):
    """Takes `load`'s and `generate`'s options and methods' settings, all by name.

    Sampling follows these arguments, then `--gen_kwargs`, then the task, and is otherwise greedy.
    A task's `max_new_tokens`, often 16, only raises the model's, unless `task_limits=true`.

    Attributes:
        unfinished_count: how many replies ended in their thinking, and so gave an empty answer.
    """

    def __init__(self, pretrained: str, task_limits: bool = False, **given: Any) -> None:
        super().__init__()
        given = {name: value for name, value in given.items() if name not in _FROM_THE_HARNESS}
        if "mesh" in given:  # the harness parts its arguments at commas
            given["mesh"] = given["mesh"].replace(";", ",")
        self._model = load(pretrained, **{x: given.pop(x) for x in _LOADING if x in given})
        self._options: Any = {x: given.pop(x) for x in Options.__annotations__ if x in given}
        self._options = {**self._options, "settings": given}
        self._decoding = Decoding.resolve(self._model.checkpoint, **self._options)
        self._task_limits, self.unfinished_count = task_limits, 0

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        """Each request's answer, in order. Tags stay, since the harness's scorers look for them."""
        texts, unfinished_count = [], 0
        keys = {key for request in requests for key in request.args[1]}
        if unused := sorted(keys - _TASK_KEYS - Sampling.fields().keys()):
            _logger.warning("these generation_kwargs are not used: %s", ", ".join(unused))
        results = self._model.generate(self._requests(requests), threaded=False, **self._options)
        for request, result in zip(requests, results, strict=True):
            if result.error:  # the harness would score it as a wrong answer
                raise InputError(f"{result.id}: {result.error}")
            unfinished_count += result.answer is None
            text, stops = result.answer or "", request.args[1].get("until") or []
            # The harness adds a blank line as a stop of its own accord, which would cut reasoning.
            stops = [x for x in ([stops] if isinstance(stops, str) else stops) if x.strip()]
            texts.append(re.split("|".join(map(re.escape, stops)), text)[0] if stops else text)
            self.cache_hook.add_partial("generate_until", request.args[:2], texts[-1])
        self.unfinished_count += unfinished_count
        if unfinished_count:
            _logger.warning(
                "%d of %d replies ended in their thinking, and are scored as empty answers; raise "
                "max_new_tokens, or pass thinking=false",
                unfinished_count,
                len(texts),
            )
        return texts

    def _requests(self, requests: Sequence[Any]) -> Iterator[Request]:
        draws: collections.Counter[str] = collections.Counter()  # --repeats sends a request again
        for context, settings, to_images, row, task, split in (x.args for x in requests):
            images = to_images(self.task_dict[task][split][row]) if to_images else ()
            own, images = f"{task}/{row}", Request(images=images).image_list
            draws[own] += 1
            thinking = None if "thinking" in self._options else settings.get("enable_thinking")
            decoding = self._decoding.for_request(
                Request(thinking=thinking), self._model.checkpoint
            )
            yield Request(
                context,
                images,
                id=own,
                sample=draws[own] - 1,
                thinking=thinking,
                sampling=self._sampling(settings, decoding),
                max_new_tokens=self._choose_token_limit(settings.get("max_new_tokens"), decoding),
                image_numbers=range(1, len(images) + 1)
                if has_marks(context, len(images))
                else None,
            )

    def _choose_token_limit(self, task_limit: int | None, decoding: Decoding) -> int | None:
        if self._task_limits:
            return task_limit
        return decoding.new_tokens or max(decoding.max_new_tokens, task_limit or 0)

    def _sampling(self, settings: Mapping[str, Any], decoding: Decoding) -> Sampling:
        """Tasks carry `do_sample: false`, and --gen_kwargs adds its temperature beside that."""
        if settings.get("num_beams", 1) != 1:
            raise InputError("beam search is not supported; add num_beams=1 to --gen_kwargs")
        asked = {x: settings[x] for x in Sampling.fields() if settings.get(x) is not None}
        asked = {name: x for name, x in asked.items() if (name, x) != ("top_p", 0)}  # means none
        greedy = {} if settings.get("do_sample") else {"temperature": 0}
        return decoding.build_sampling(**greedy | asked)

    def loglikelihood(self, requests: Sequence[Any]) -> Any:
        raise InputError("a decoding method does not change a likelihood; use a generation task")

    def generate_until_multi_round(self, requests: Sequence[Any]) -> Any:
        raise InputError("tasks of several rounds are not supported")
