"""Whether the rows of a run with an older prompt version would be asked in the same way now."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from lead_jax.checkpoints_convert.profiles import profiles
from lead_jax.core.needs import Turn
from lead_jax.inputs.conversation import conversation
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor, Spell
from lead_jax.inputs.reasoning import REASONING, remove_empty_section
from lead_jax.inputs.request import Request
from lead_jax.inputs.tokenizer import detokenizer_of
from lead_jax.methods.icd import ICD
from lead_jax.runs.folder import Run

_IMAGE_MARKS_VERSION, _THINKING_VERSION = 2, 3  # the prompt versions that introduced them


@dataclasses.dataclass(frozen=True)
class PromptChanges:
    """Compares an older run with what `decoding` would ask."""

    processor: InputProcessor
    decoding: Decoding

    def upgrade_settings(self, run: Run) -> Mapping[str, Any]:
        """Return the run's settings, without differences that `describe_change` judges by row."""
        settings, profile = dict(run.info["settings"]), self.decoding.profile
        if run.prompt_version >= _THINKING_VERSION:
            return settings
        if self.decoding.thinking is not None:
            settings["thinking"] = self.decoding.thinking
        # All else that a profile sets is a setting of its own.
        if (before := profiles().get(settings["profile"])) and before.markers == profile.markers:
            settings["profile"] = profile.name
        return settings

    def find_stopped_rows(self, run: Run) -> dict[str, list[list[int]]]:
        """Return, by id, the tokens of each answer that the older rule for stop strings ended."""
        tokens: dict[str, list[list[int]]] = {}
        if self.decoding.stop and run.prompt_version < _THINKING_VERSION:
            end_tokens = self.processor.checkpoint.end_tokens
            for line in run.results():
                if line["finish_reason"] == "stop" and line["token_ids"][-1] not in end_tokens:
                    tokens.setdefault(str(line["id"]), []).append(line["token_ids"])
        return tokens

    def describe_change(
        self, run: Run, request: Request, stopped_tokens: Sequence[list[int]]
    ) -> str | None:
        """Return what the run did with this request that is no longer done, or None."""
        if request.image_numbers and run.prompt_version < _IMAGE_MARKS_VERSION:
            return "its <image> marks stayed text"
        if run.prompt_version >= _THINKING_VERSION:
            return None
        decoding = self.decoding.for_request(request, self.processor.checkpoint)
        if change := self._describe_prompt_change(conversation(request, decoding), decoding):
            return change
        if request.thinking is not None and decoding.sampling != self.decoding.sampling:
            return "its enable_thinking did not choose its sampling"
        if not all(self._ends_in_stop_string(request, tokens) for tokens in stopped_tokens):
            return "a stop string ended it outside the visible answer"
        return None

    def _describe_prompt_change(self, turns: list[Turn], decoding: Decoding) -> str | None:
        chat, markers = self.processor.chat, decoding.profile.markers
        if chat.template.reads_date:
            return "its prompt held the date of that day"
        if turns[0]["role"] == "system" and any(type(x) is ICD for x in decoding.method.methods):
            return "icd kept its system prompt in the weak branch"
        texts = [part.get("text", "") for turn in turns for part in turn["content"]]
        if marker := next((x for x in chat.role_markers if any(x in y for y in texts)), None):
            return f"{marker} in its text became a role token"

        prompt = chat.render(turns, decoding.thinking)
        old_turns = [{key: x for key, x in turn.items() if key != REASONING} for turn in turns]
        if turns[-1]["role"] == "assistant" and chat.has_thinking(old_turns[-1]):
            start = chat.template.render(old_turns[:-1])  # the turn's text was appended to this
            is_same = prompt.startswith(start) and remove_empty_section(start, markers) == start
        else:
            is_same = prompt == chat.template.render(old_turns)
        if is_same:
            return None
        if prompt != chat.render(turns):
            return f"its thinking was {'off; try --no-thinking' if decoding.thinking else 'on'}"
        return "the thinking in its messages was rendered otherwise"

    def _ends_in_stop_string(self, request: Request, tokens: list[int]) -> bool:
        stop_filter = self.processor.process(request, self.decoding).build_stop_filter()
        stop_filter.add_bytes(self._spell(tokens), is_last=True)
        return stop_filter.is_found

    @functools.cached_property
    def _spell(self) -> Spell:
        return self.processor.speller(detokenizer_of(self.processor.checkpoint.tokenizer))
