"""The self-check: how well an image supports each thing that a text names.

The model gives two kinds of evidence, in nats: its log-odds of yes when asked whether the thing is
there, and the thing's log-probability as the first item of a list of what it sees. Each is taken
relative to a blank image, so no labels are needed to place a model's scale.
"""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
lazy import scipy.special

from lead_jax.claims.finding import Claim
from lead_jax.claims.unchecked import find_claims_and_ranges
from lead_jax.core.control import Span
from lead_jax.core.errors import InputError
from lead_jax.core.spans import CheckedSpans
from lead_jax.core.unchecked import UncheckedRange
from lead_jax.engine.block_manager import BlockTable, CacheManager
from lead_jax.engine.continuations import Continuation, next_logprobs
from lead_jax.engine.kv_pool import KVPool
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.engine.prefill import prefill
from lead_jax.inputs.images import snapshot
from lead_jax.inputs.prompt import Prompt
from lead_jax.inputs.questions import Questions
from lead_jax.inputs.request import Request

MOST_CHARACTERS = 100_000  # of a text

_PROBES = ("lantern", "ladder", "trumpet", "pillow", "tree", "door", "window")  # any things do
_BLANK_WEIGHT = 0.75  # at 1, a word's rarity would count for nothing
_EVEN, _SCALE = 1.5, 3.0  # the evidence at a support of one half, and for each unit of its logit


@dataclasses.dataclass(eq=False)
class Subject:
    """One request's images, and what the model has said of them so far."""

    prefix: Prompt
    table: BlockTable = dataclasses.field(default_factory=BlockTable)
    blocks: CacheManager | None = None  # whose the table is; an engine may start a new pool
    listed: Float[np.ndarray, " vocab"] = dataclasses.field(default_factory=lambda: np.zeros(0))
    odds: dict[str, float] = dataclasses.field(default_factory=dict)  # by thing

    def release(self) -> None:
        if self.blocks:
            self.blocks.release(self.table)
        self.blocks = None


class Query(NamedTuple):
    subject: Subject
    text: str
    claims: list[Claim]
    unchecked: Sequence[UncheckedRange] = ()
    wants_salience: bool = False  # in place of spans

    @classmethod
    def of(cls, subject: Subject, text: str) -> Query:
        if not isinstance(text, str):
            raise InputError(f"what is checked is a text, not {text!r:.80}")
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"a text to check has {MOST_CHARACTERS:,} characters at most")
        return cls(subject, text, *find_claims_and_ranges(text))


class _Blank(NamedTuple):
    """What the model says of an image that shows nothing."""

    odds: float
    listed: Float[np.ndarray, " vocab"]


class Checker:
    """It belongs to one replica, whose answers about the blank image it keeps."""

    def __init__(self, runner: ModelRunner, questions: Questions) -> None:
        self._runner, self.questions = runner, questions
        self._blank: _Blank | None = None

    def query(self, pair: Any, max_image_tokens: int | None) -> Query | InputError:
        """Of a text and its images, as a user gives them."""
        try:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"each item is a text and its images, not {pair!r:.80}")
            images = [*map(snapshot, Request(None, pair[1]).image_list)]
            query = Query.of(Subject(self.questions.prefix(images, max_image_tokens)), pair[0])
        except InputError as error:
            return error
        reasons = {text_range.reason for text_range in query.unchecked}
        if not query.claims and reasons == {"unsupported_language"}:
            return InputError(f"only English can be checked, and this is not: {query.text!r:.60}")
        return query

    def answer(self, pool: KVPool, queries: Sequence[Query]) -> list[Any]:
        """Each one's spans, or salience. All of their questions go through the model together."""
        asked = [(query.subject, claim.thing) for query in queries for claim in query.claims]
        listed = [(x.subject, None) for x in queries if x.claims or x.wants_salience]
        self._ask(pool, [*asked, *listed])
        blank = self._blank = self._blank or self._ask_about_blank(pool)
        return [
            self._salience(query.subject, blank)
            if query.wants_salience
            else CheckedSpans((self._span(query, x, blank) for x in query.claims), query.unchecked)
            for query in queries
        ]

    def check_all(
        self, queries: Iterable[Query | InputError]
    ) -> Iterator[CheckedSpans | InputError]:
        """Outside an engine, in order, and a few at a time. An error stands for itself."""
        runner, most = self._runner, self._runner.budget(None).prefill_blocks
        for group in _groups(queries, most):
            good = [query for query in group if isinstance(query, Query)]
            with runner.in_use():
                pool = runner.take_pool()
                found = map(_if_finite, self.answer(pool, good) if good else ())
            for query in good:
                query.subject.release()
            runner.leave_pool(pool)
            yield from (next(found) if isinstance(x, Query) else x for x in group)

    def _ask_about_blank(self, pool: KVPool) -> _Blank:
        blank = Subject(self.questions.blank_prefix)
        self._ask(pool, [(blank, thing) for thing in (None, *_PROBES)])
        blank.release()
        return _Blank(statistics.fmean(blank.odds.values()), blank.listed)

    def _ask(self, pool: KVPool, asked: Iterable[tuple[Subject, str | None]]) -> None:
        """A thing of None stands for the listing."""
        new = [
            (subject, thing)
            for subject, thing in dict.fromkeys(asked)
            if (not subject.listed.size if thing is None else thing not in subject.odds)
        ]
        questions = self.questions
        subjects = dict.fromkeys(subject for subject, _ in new)
        if unread := [subject for subject in subjects if subject.blocks is not pool.blocks]:
            tables = prefill(self._runner, pool, [subject.prefix for subject in unread])
            for subject, table in zip(unread, tables, strict=True):
                subject.table, subject.blocks = table, pool.blocks
        rows = [
            Continuation(x.prefix, x.table, questions.presence(y) if y else questions.listing)
            for x, y in new
        ]
        for index, logprobs in next_logprobs(self._runner, pool, rows):
            subject, thing = new[index]
            if thing is None:
                subject.listed = logprobs.copy()  # a view would keep its whole batch
            else:
                yes, no = (_total(logprobs, tokens) for tokens in (questions.yes, questions.no))
                subject.odds[thing] = yes - no

    def _salience(self, subject: Subject, blank: _Blank) -> Float[np.ndarray, " vocab"]:
        tokens, nouns = self.questions.nouns
        own, anyway = (
            np.log(np.bincount(nouns, np.exp(x.listed[tokens], dtype=float)))[nouns]
            for x in (subject, blank)
        )
        salience = np.full(self.questions.vocab_size, np.nan, np.float32)
        salience[tokens] = own - _BLANK_WEIGHT * anyway
        return salience

    def _span(self, query: Query, claim: Claim, blank: _Blank) -> Span:
        subject, spellings = query.subject, self.questions.spellings(claim.thing)
        listed, anyway = (
            np.mean([_total(x.listed, tokens) for tokens in spellings]) for x in (subject, blank)
        )
        odds = subject.odds[claim.thing] - blank.odds
        logit = (odds + listed - _BLANK_WEIGHT * anyway - _EVEN) / _SCALE
        support = float(scipy.special.expit(-logit if claim.negated else logit))
        start, end = claim.start, claim.end
        return Span(query.text[start:end], start, end, support, claim.negated)


def _groups(
    queries: Iterable[Query | InputError], most_blocks: int
) -> Iterator[list[Query | InputError]]:
    group, blocks = list[Query | InputError](), 0
    for query in queries:
        group.append(query)
        blocks += len(query.subject.prefix.block_keys) if isinstance(query, Query) else 1
        if blocks >= most_blocks // 2:
            yield group
            group, blocks = [], 0
    if group:
        yield group


def _if_finite(spans: CheckedSpans) -> CheckedSpans | InputError:
    is_finite = all(math.isfinite(span.support) for span in spans)
    return spans if is_finite else InputError("the model's logits are not finite")


def _total(logprobs: np.ndarray, tokens: list[int]) -> float:
    return float(np.logaddexp.reduce(logprobs[tokens]))
