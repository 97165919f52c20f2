"""Runs controllers' coroutines, and turns what each accepts into its request's answer."""

import itertools
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import numpy as np

from lead_jax.core.errors import InputError
from lead_jax.engine.budget import Budget
from lead_jax.engine.checking import Query
from lead_jax.engine.scheduler import CHUNK
from lead_jax.engine.sequence import Chunk, Sequence
from lead_jax.engine.session import Session
from lead_jax.inputs.processor import ProcessedRequest

type AnswerAll = Callable[[list[Query]], list[Any]]


class Controllers:
    """An engine's requests that have a controller. Each begins when the batch has room for it."""

    def __init__(self) -> None:
        self._waiting, self._begun = dict[Sequence, None](), dict[Sequence, _Controlled]()

    def __iter__(self) -> Iterator[Sequence]:
        return iter([*self._begun, *self._waiting])

    def __len__(self) -> int:
        return len(self._begun) + len(self._waiting)

    def __contains__(self, answer: Sequence) -> bool:
        return answer in self._begun or answer in self._waiting

    @property
    def tokens(self) -> int:
        """The most that a step may give, for their sake."""
        awaited = (x.awaited for x in self._begun.values())
        return min((x for x in awaited if isinstance(x, int)), default=CHUNK)

    def add(self, answer: Sequence) -> None:
        self._waiting[answer] = None

    def remove(self, answer: Sequence) -> None:
        self._waiting.pop(answer, None)
        if controlled := self._begun.pop(answer, None):
            controlled.close()

    def wants_requests(self, budget: Budget) -> bool:
        return len(self._next_round(budget)) == len(self._waiting)

    def begin(
        self,
        budget: Budget,
        make_session: Callable[[ProcessedRequest], Session],
        answer_all: AnswerAll,
    ) -> None:
        """Runs the next few up to their first step."""
        for answer in self._next_round(budget):
            del self._waiting[answer]
            self._begun[answer] = _Controlled(make_session(answer.processed), answer)
            self._begun[answer].resume()
        self._answer_queries(answer_all)

    def after_step(self, answer_all: AnswerAll) -> list[Sequence]:
        """Runs each up to its next step. Returns the answers that have grown or ended."""
        for controlled in self._awaiting(int):
            controlled.resume()
        self._answer_queries(answer_all)
        news = [answer for answer, x in self._begun.items() if answer.finish_reason or x.show()]
        for answer in news:
            if answer.finish_reason:
                self.remove(answer)
        return news

    def _next_round(self, budget: Budget) -> list[Sequence]:
        """No more than have a row, and than one round of prefill holds."""
        chosen, keys = list[Sequence](), set[bytes]()
        room = max(budget.controlled_rows - len(self._begun), 0)
        for answer in itertools.islice(self._waiting, room):
            keys |= answer.block_keys
            if chosen and len(keys) > budget.prefill_blocks:
                break
            chosen.append(answer)
        return chosen

    def _answer_queries(self, answer_all: AnswerAll) -> None:
        while asking := self._awaiting(Query):
            for controlled, reply in zip(asking, answer_all([*asking.values()]), strict=True):
                controlled.resume(reply)

    def _awaiting[Kind](self, kind: type[Kind]) -> dict[_Controlled, Kind]:
        going = (x for answer, x in self._begun.items() if not answer.finish_reason)
        return {x: x.awaited for x in going if isinstance(x.awaited, kind)}


class _Controlled:
    """The answer is a sequence that never runs itself.

    Attributes:
        awaited: a step of at most so many tokens, or a check.
    """

    def __init__(self, session: Session, answer: Sequence) -> None:
        controller = answer.processed.decoding.method.controller
        assert controller is not None
        self._coroutine, self._session, self._answer = controller.control(session), session, answer
        if not isinstance(self._coroutine, Coroutine):
            name = type(controller).__name__
            raise InputError(f"{name}.control must be defined with `async def`")
        self.awaited: int | Query = 1
        self._shown = 0  # tokens

    def resume(self, reply: Any = None) -> None:
        """Until `control` waits again, or ends. A draft's error becomes the answer's."""
        if error := next(filter(None, (draft.error for draft in self._session.drafts)), None):
            self._answer.fail(error)
            return
        try:
            self.awaited = self._coroutine.send(reply)
            if not isinstance(self.awaited, int | Query):
                raise InputError("a controller may await only the methods of its session")
        except StopIteration:
            self._finish()
        except InputError as refusal:
            self._answer.fail(str(refusal))

    def show(self) -> bool:
        """Gives the answer one chunk of the newly accepted tokens, if there are any."""
        draft, count = self._accepted()
        if count <= self._shown:
            return False
        self._answer.chunks.append(Chunk(draft.trace(self._shown, count), time.perf_counter()))
        self._shown = count
        return True

    def close(self) -> None:
        self._coroutine.close()
        self._session.close()

    def _accepted(self) -> tuple[Sequence, int]:
        draft, tokens = self._session.accepted or (self._answer, 0)
        return draft, draft.generated if tokens is None else min(tokens, draft.generated)

    def _finish(self) -> None:
        """All chunks are taken from the draft anew, since it may have been written again."""
        draft, count = self._accepted()
        if not count:
            self._answer.fail("the controller ended, and had accepted no text")
            return
        times = [*(chunk.time for chunk in self._answer.chunks), time.perf_counter()]
        ends = [*itertools.accumulate(len(chunk.trace["token"]) for chunk in self._answer.chunks)]
        trace, parts = draft.trace(0, count), map(slice, [0, *ends], [*ends, count], strict=True)
        for name, steps in self._session.flags.items():
            trace[name] = np.isin(np.arange(count), steps)
        self._answer.chunks = [
            Chunk({name: x[part] for name, x in trace.items()}, when)
            for part, when in zip(parts, times, strict=True)
        ]
        hit_limit = count == draft.generated and draft.finish_reason == "length"
        self._answer.finish_reason = "length" if hit_limit else "stop"
