"""One request under a `Controller`, and what its coroutine may do."""

import types
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from lead_jax.core.control import Bar, bar_table
from lead_jax.core.errors import InputError
from lead_jax.core.spans import CheckedSpans
from lead_jax.engine.checking import Query, Subject
from lead_jax.engine.result import text_pieces
from lead_jax.engine.scheduler import CHUNK
from lead_jax.engine.sequence import Sequence, Snapshot
from lead_jax.inputs.chat import images_in
from lead_jax.inputs.decoding import whole_number
from lead_jax.inputs.processor import ProcessedRequest, Spell
from lead_jax.inputs.questions import Questions
from lead_jax.methods.choices import Choices
lazy from lead_jax.engine.engine import Engine


class Session:
    """What `Controller.control` gets. Its drafts are `Sequence`s, decoded in the engine's batch.

    All that it still holds is freed when `control` returns.

    Attributes:
        request: the one to answer.
        images: all of its images.
        is_constrained: whether the answer must be one of the call's `choices`.
        drafts: all that were started or forked.
        accepted: what `accept` was last given.
        flags: the steps of each flag that `set_flag` was given.
    """

    def __init__(
        self, engine: Engine, processed: ProcessedRequest, spell: Spell, questions: Questions
    ) -> None:
        self.request, self.images = processed.request, images_in(processed.turns)
        self.is_constrained = any(isinstance(x, Choices) for x in processed.decoding.method.methods)
        self.accepted: tuple[Sequence, int | None] | None = None
        self.flags: dict[str, list[int]] = {}
        self.drafts, self._snapshots = list[Sequence](), dict[Snapshot, None]()
        self._engine, self._processed, self._spell = engine, processed, spell
        self._questions = questions
        self._asked: Subject | None = None

    def start(self, sample: int | None = None, bias: ArrayLike | None = None) -> Sequence:
        """Queues a draft at the prompt's end.

        Args:
            sample: the number that its draws follow from.
            bias: added to each token's logit until that token is drawn, or the model thinks. It
                starts at the controller's `first_biased_step`.
        """
        draft = Sequence(self._processed, finish_reason="abort")
        if bias is not None:
            draft.bias = np.array(bias, np.float32)
            if draft.bias.shape != (size := self._questions.vocab_size,):
                raise InputError(f"a bias has a number for each of {size:,} tokens")
        self.drafts.append(draft)
        self._engine.rewind(draft, None, sample)
        return draft

    async def step(self, tokens: int = CHUNK) -> None:
        """Waits for the engine's next step, in which a running draft gains `tokens` at most."""
        whole_number("tokens", tokens)
        if all(draft.finish_reason for draft in self.drafts):
            raise InputError("the controller waits for a step, but none of its drafts is running")
        await _wait(tokens)

    async def check(self, text: str, up_to: int | None = None) -> CheckedSpans:
        """`Model.check`, against the request's images, in a batch with other requests' checks.

        Args:
            text: a part that is not English gets no span, and is listed in `unchecked`.
            up_to: only spans that end by this character are wanted, as of a text that goes on.
        """
        query = Query.of(self._subject(), text)
        claims = [claim for claim in query.claims if up_to is None or claim.end <= up_to]
        unchecked = [x for x in query.unchecked if up_to is None or x.start < up_to]
        return await _wait(query._replace(claims=claims, unchecked=unchecked))

    async def salience(self) -> Float[np.ndarray, " vocab"]:
        """How much likelier the images make each thing as the first of a list of what they show.

        Returns:
            In nats, for each token that is a whole noun; NaN for the others.
        """
        return await _wait(Query(self._subject(), "", [], wants_salience=True))

    def accept(self, draft: Sequence, tokens: int | None = None) -> None:
        """Makes a draft, or its first `tokens`, the answer so far. That much is streamed."""
        self.accepted = draft, whole_number("tokens", tokens, least=0)

    def set_flag(self, name: str, steps: Iterable[int]) -> None:
        """Add a boolean column to the final answer's trace, and so an entry to its `counts`.

        Args:
            name: of the column.
            steps: the indices of the tokens at which it is true.
        """
        self.flags[name] = list(steps)

    def snapshot(self, draft: Sequence) -> Snapshot:
        """`Engine.snapshot`. A draft that has ended, or that waits for room, has none."""
        self._snapshots[snapshot := self._engine.snapshot(draft)] = None
        return snapshot

    def discard(self, snapshot: Snapshot) -> None:
        """`Engine.discard`."""
        self._snapshots.pop(snapshot, None)
        self._engine.discard(snapshot)

    def fork(self, snapshot: Snapshot, sample: int | None = None) -> Sequence:
        """`Engine.fork`. The new draft has no bars."""
        self.drafts.append(draft := self._engine.fork(snapshot, sample))
        return draft

    def rewind(
        self,
        draft: Sequence,
        snapshot: Snapshot | None,
        sample: int | None = None,
        bars: Iterable[Bar] = (),
    ) -> None:
        """`Engine.rewind`, with `bars` in place of the draft's earlier ones."""
        table = bar_table([*bars])
        self._engine.rewind(draft, snapshot, sample)
        draft.bars = table

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        """What each token adds to the text. A character belongs to the token that completes it."""
        return text_pieces(self._spell, [*tokens], is_whole=False)

    def text(self, draft: Sequence) -> str:
        """All that a draft has written."""
        return self._engine.result(draft).text

    def close(self) -> None:
        """Aborts its drafts and frees its blocks. The engine calls this."""
        for draft in self.drafts:
            self._engine.abort(draft)
        for snapshot in self._snapshots:
            self._engine.discard(snapshot)
        if self._asked:
            self._asked.release()

    def _subject(self) -> Subject:
        if self._asked is None:
            most = self._processed.decoding.max_image_tokens
            self._asked = Subject(self._questions.prefix(self.images, most))
        return self._asked


@types.coroutine
def _wait(what: int | Query) -> Generator[int | Query, Any, Any]:
    return (yield what)
