"""Verified decoding: check each sentence against the image, and write a failed one again."""

import bisect
import collections
import itertools
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lead_jax.claims.words import forms
from lead_jax.core.control import MOST_BARS, Bar, Controller, Span
from lead_jax.core.errors import InputError
from lead_jax.core.settings import Number, number
from lead_jax.core.spans import CheckedSpans, select_unread_ranges
from lead_jax.core.unchecked import UncheckedRange
from lead_jax.core.verification_flags import ANSWER_CUT, LEFT_UNCHECKED, LEFT_UNSUPPORTED

# Imports upwards, for annotations alone.
lazy from lead_jax.engine.sequence import Sequence, Snapshot
lazy from lead_jax.engine.session import Session

_USUAL_SALIENCE = -1.0  # of the things that a caption names
_MOST_BIAS = 3.0  # more draws in things that only suit the scene
_STEP = 8  # tokens between two snapshots; a rewind writes about half of them again
_MOST_SNAPSHOTS = 4  # within a sentence; each may hold a block, or a recurrent state
_SENTENCE_END = re.compile(r"[.!?][\"”*)]*(?=\s)|\n")
_PROSE = re.compile(r"(?<![</\w])[^\W\d_]")  # the start of a word that is no tag
_UNSETTLED = re.compile(r"(?:\S+\s+)?\S*\Z")  # the last words, which the next may read otherwise
_FINAL_ANSWER = re.compile(r"(?<![</])\banswer\b|\\boxed", re.IGNORECASE)
_NOT_ENGLISH = "verified checks only English, and has left other text as the model wrote it"


class Verified(Controller):
    """Leans towards the things that the model sees, and rewrites a sentence that fails the check.

    Attributes:
        support: a claim with less fails.
        words: this many failures in a sentence bar their word; each further one, its opening too.
        tries: the most rewrites of a sentence. If it fails again, the answer ends before it.
        steer: a noun's logit gains this times (salience + 1), within ±3, until it is first used.
        opening: this many tokens are not steered. They set the answer's style and its length.
    """

    support: Number = number(default=0.5, high=1)
    words: Number = number(default=2, high=100, whole=True)
    tries: Number = number(default=6, high=100, whole=True)
    steer: Number = number(default=0.5, high=100)
    opening: Number = number(default=16, high=10**6, whole=True)

    needs_images = True

    @property
    def first_biased_step(self) -> Number:
        return self.opening

    async def control(self, session: Session) -> None:
        if session.is_constrained or session.request.options or not session.images:
            draft = session.start()
            session.accept(draft)
            while not draft.finish_reason:
                await session.step()
            window = _Window.from_answer(session, draft, 0, draft.generated)
            _set_flags(session, draft.generated, unchecked_steps=window.steps)
            return
        salience = np.nan_to_num(await session.salience() - _USUAL_SALIENCE)
        bias = np.clip(self.steer * salience, -_MOST_BIAS, _MOST_BIAS)
        await _Writer(self, session, session.start(bias=bias)).write()


def _set_flags(
    session: Session,
    token_count: int,
    unchecked_steps: Iterable[int],
    unsupported_steps: Iterable[int] = (),
    is_cut: bool = False,
) -> None:
    session.set_flag(ANSWER_CUT, [token_count - 1] if is_cut else [])
    session.set_flag(LEFT_UNSUPPORTED, unsupported_steps)
    session.set_flag(LEFT_UNCHECKED, unchecked_steps)


class _Sentence(NamedTuple):
    start: int  # in the window's text
    end: int
    step: int  # of its first token


class _Window(NamedTuple):
    """The draft from a sentence's start to its end. Steps count from the draft's start."""

    first: int
    tokens: list[int]
    text: str
    ends: list[int]  # of each token, in the text

    @classmethod
    def from_answer(cls, session: Session, draft: Sequence, start: int, stop: int) -> _Window:
        """Return the steps from `start` to `stop`, less those of the thinking."""
        trace = draft.trace(start, stop)
        thinking_steps = np.flatnonzero(trace.get("thinking", ()))
        skipped_count = int(thinking_steps[-1]) + 1 if thinking_steps.size else 0
        tokens = trace["token"][skipped_count:].tolist()
        pieces = session.pieces(tokens)
        ends = [*itertools.accumulate(map(len, pieces))]
        return cls(start + skipped_count, tokens, "".join(pieces), ends)

    @property
    def steps(self) -> range:
        """An answer that is all thinking is represented by its last step."""
        stop = self.first + len(self.tokens)
        return range(min(self.first, stop - 1), stop)

    def find_steps(self, ranges: Iterable[Span | UncheckedRange]) -> list[int]:
        """Return the steps whose tokens overlap any of the character `ranges`."""
        bounds = ((self.step_at(x.start), self.step_at(x.end - 1)) for x in ranges)
        return [step for first, last in bounds for step in range(first, last + 1)]

    def step_at(self, character: int) -> int:
        return self.first + bisect.bisect_right(self.ends, character)

    def bar(self, step: int) -> Bar:
        """The token of that step, for that step."""
        return Bar(self.tokens[step - self.first], step, step + 1)

    def sentences(self) -> list[_Sentence]:
        """The last may be unfinished or empty. A block of code is one sentence."""
        text, starts = self.text, [0]
        for end in (match.end() for match in _SENTENCE_END.finditer(text)):
            if _PROSE.search(text, starts[-1], end) and text.count("```", 0, end) % 2 == 0:
                starts.append(end)
        pairs = itertools.pairwise([*starts, len(text)])
        return [_Sentence(start, end, self.step_at(start)) for start, end in pairs]


class _Writer:
    """One request. It keeps a snapshot from before the unfinished sentence, and a few within it.

    What follows a snapshot is written again after a rewind, so only what precedes it is accepted.
    """

    def __init__(self, method: Verified, session: Session, draft: Sequence) -> None:
        self._method, self._session, self._draft = method, session, draft
        self._snapshots: dict[int, Snapshot | None] = {0: None}  # by step, in order
        self._first = 0  # the step at which the window starts
        self._answer_start = 0  # the step after the thinking
        self._bars: list[Bar] = []
        self._failures = collections.Counter[int]()  # by the sentence's step
        self._asked = {*re.findall(r"[^\W\d_]+", " ".join(session.request.texts).lower())}

    async def write(self) -> None:
        session, draft = self._session, self._draft
        while True:
            await session.step(_STEP)
            if not draft.is_running and not draft.finish_reason:  # it may have been preempted
                self._forget_after(draft.generated)
                continue
            window = self._window()
            sentences = window.sentences()
            failure = await self._first_failure(window, sentences)
            if failure and self._may_try_again(failure[0]):
                self._write_again(window, *failure)
            elif failure:
                return await self._finish(failure[0].step, is_cut=True)
            elif draft.finish_reason:
                return await self._finish(draft.generated, is_cut=False)
            else:
                self._pass(sentences)

    def _window(self) -> _Window:
        window = _Window.from_answer(self._session, self._draft, self._first, self._draft.generated)
        if window.first > self._first:
            self._first = self._answer_start = window.first
        return window

    async def _finish(self, token_count: int, is_cut: bool) -> None:
        """Accept `token_count` tokens, and flag the parts of them that `check` would not pass.

        The whole answer is checked again, since the loop exempts some sentences. The model's
        evidence is cached by object name, so this rarely runs the model.
        """
        session = self._session
        session.accept(self._draft, token_count)
        window = _Window.from_answer(session, self._draft, 0, token_count)
        try:
            spans = await session.check(window.text)
        except InputError:  # the text is over the length limit
            spans = CheckedSpans()
        unread = select_unread_ranges(spans.unchecked)
        if any(text_range.reason == "unsupported_language" for text_range in unread):
            warnings.warn(_NOT_ENGLISH, stacklevel=1)
        failing = (span for span in spans if not span.support >= self._method.support)
        unchecked_steps = window.find_steps(unread) if spans else window.steps
        _set_flags(session, token_count, unchecked_steps, window.find_steps(failing), is_cut)

    async def _first_failure(
        self, window: _Window, sentences: list[_Sentence]
    ) -> tuple[_Sentence, Span] | None:
        text, accepted = window.text, min(self._snapshots)
        settled = len(text)
        if not self._draft.finish_reason:
            settled = _UNSETTLED.search(text, sentences[-1].start).start()  # type: ignore[union-attr]
        try:
            spans = await self._session.check(text, settled)
        except InputError:  # over the length limit; `_finish` flags it
            return None
        for span in spans:
            if span.support >= self._method.support or window.step_at(span.start) < accepted:
                continue
            sentence = next(x for x in sentences if span.start < x.end)
            is_users = forms(span.text.split()[-1].lower()) & self._asked
            if not (is_users or self._is_final(text, sentence) or self._must_stand(sentence)):
                return sentence, span
        return None

    def _is_final(self, text: str, sentence: _Sentence) -> bool:
        """Whether it states an answer, as the first sentence after the thinking often does."""
        is_first = 0 < sentence.step == self._answer_start
        return is_first or bool(_FINAL_ANSWER.search(text, sentence.start, sentence.end))

    def _may_try_again(self, sentence: _Sentence) -> bool:
        return (
            self._failures[sentence.step] < self._method.tries and len(self._bars) + 2 <= MOST_BARS
        )

    def _must_stand(self, sentence: _Sentence) -> bool:
        """Ending before it would leave no answer, or lose a reasoning model's final one."""
        return not self._may_try_again(sentence) and (self._answer_start > 0 or not sentence.step)

    def _write_again(self, window: _Window, sentence: _Sentence, failed: Span) -> None:
        self._failures[sentence.step] += 1
        bars = [window.bar(step := window.step_at(failed.start))]
        if window.step_at(failed.end - 1) == step and not failed.negated:
            bars[0] = Bar(bars[0].token, step)  # a whole word, so it is barred for good
        if self._failures[sentence.step] > self._method.words:
            letters = (i for i in range(sentence.start, failed.end) if window.text[i].isalpha())
            bars.append(window.bar(step := window.step_at(next(letters))))
        # What was barred for one later step would now bar another word.
        self._bars = [
            bar._replace(start=min(bar.start, step))
            for bar in (*self._bars, *bars)
            if bar.start <= step or bar.stop > bar.start + 1
        ]
        self._forget_after(step)
        self._session.rewind(self._draft, [*self._snapshots.values()][-1], bars=self._bars)

    def _pass(self, sentences: list[_Sentence]) -> None:
        session, draft = self._session, self._draft
        self._snapshots[draft.generated] = session.snapshot(draft)
        oldest = max(step for step in self._snapshots if step <= sentences[-1].step)
        later = [step for step in self._snapshots if step > oldest]
        self._discard(
            [step for step in self._snapshots if step < oldest] + later[:-_MOST_SNAPSHOTS]
        )
        self._first = max((x.step for x in sentences if x.step <= oldest), default=self._first)
        session.accept(draft, oldest)

    def _forget_after(self, step: int) -> None:
        self._discard([x for x in self._snapshots if x > step])
        if not self._snapshots:
            self._snapshots, self._first, self._answer_start = {0: None}, 0, 0

    def _discard(self, steps: list[int]) -> None:
        for step in steps:
            if snapshot := self._snapshots.pop(step):
                self._session.discard(snapshot)
