"""The engine: requests go in, and each `step` decodes a chunk of tokens for those that run."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterable
from typing import Self

import jax

from lead_jax.core.errors import InputError
from lead_jax.engine.batch import Batch
from lead_jax.engine.budget import Budget, is_out_of_memory
from lead_jax.engine.checking import Checker
from lead_jax.engine.controlled import Controllers
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.engine.result import Result
from lead_jax.engine.scheduler import CHUNK, Scheduler
from lead_jax.engine.sequence import Sequence, Snapshot
from lead_jax.engine.session import Session
from lead_jax.engine.shapes import AcceleratorShapes, CpuShapes
from lead_jax.engine.starting import start
from lead_jax.inputs.decoding import whole_number
from lead_jax.inputs.processor import ProcessedRequest, RequestLike, Spell

_NOT_CONTROLLED = (
    "requires a sequence without a controller, whose state a snapshot cannot hold; "
    "rewind(sequence, None) restarts the controller"
)


class Engine:
    """Continuous batching on one replica, for one thread. `Model.engine` makes one.

    Close it, or use it in a `with` statement, to leave its cached prefixes to the next.
    """

    def __init__(
        self,
        runner: ModelRunner,
        budget: Budget,
        process: Callable[..., ProcessedRequest],
        spell: Spell,
        checker: Checker,
    ) -> None:
        self._runner, self._whole_budget, self._checker = runner, budget, checker
        self._controllers = Controllers()
        self._process, self._spell, self._numbers = process, spell, itertools.count()
        self._is_closed = False
        self._begin(budget)

    def _begin(self, budget: Budget) -> None:
        self._pool, self._snapshots = self._runner.take_pool(), dict[Snapshot, None]()
        self._scheduler = Scheduler(budget, self._pool.blocks)
        self._shapes = CpuShapes(budget) if budget.on_cpu else AcceleratorShapes(budget)
        self._batch = Batch(self._runner, self._pool, self._shapes)

    @property
    def has_unfinished(self) -> bool:
        return bool(self._scheduler.running or self._scheduler.waiting or self._controllers)

    @property
    def wants_requests(self) -> bool:
        """False once more are waiting than the next step can start."""
        scheduler = self._scheduler
        return scheduler.wants_requests and self._controllers.wants_requests(scheduler.budget)

    def add_request(self, request: RequestLike | ProcessedRequest) -> Sequence:
        """Queues a request.

        Args:
            request: as `Model.generate` takes them. A bad one raises `InputError`.

        Returns:
            Its sequence, whose `token_ids` grow with each step until it has a `finish_reason`.
        """
        self._check_open()
        if not isinstance(request, ProcessedRequest):
            request = self._process(request, number=next(self._numbers))
        sequence = Sequence(request)
        if request.error:
            sequence.fail(request.error)
        elif request.decoding.method.controller:
            sequence.is_controlled = True
            self._controllers.add(sequence)
        else:
            sequence.restart()
            self._scheduler.waiting.append(sequence)
        return sequence

    def step(self, tokens: int = CHUNK, passes: int = CHUNK) -> list[Sequence]:
        """Starts the waiting sequences that fit, and decodes one chunk on the device.

        Args:
            tokens: the most that a sequence gains, up to 32.
            passes: the most calls of the model. With drafts, one may give several tokens.

        Returns:
            The sequences that took part. One under a `Controller` counts when it has ended, or
            more of it was accepted.
        """
        self._check_open()
        whole_number("tokens", tokens)
        whole_number("passes", passes)
        if not self.has_unfinished:
            return []
        try:
            with self._runner.in_use():
                return self._step(tokens, passes)
        except BaseException as error:
            # Other hosts would not know that this one has started again.
            can_go_on = self._scheduler.running and not self._runner.spans_hosts
            kinds = jax.errors.JaxRuntimeError, MemoryError, ValueError
            if not (can_go_on and isinstance(error, kinds) and is_out_of_memory(error)):
                self._is_closed = True  # without leaving a pool that may be half written
                raise
        return self._go_on_with_less()

    def abort(self, sequence: Sequence) -> None:
        """Ends a sequence and frees its blocks. It keeps the tokens that it has."""
        if not sequence.finish_reason:
            sequence.finish_reason = "abort"
            self._retire(sequence)

    def result(self, sequence: Sequence) -> Result:
        """What a sequence has written so far."""
        return Result.of(sequence, self._spell)

    def snapshot(self, sequence: Sequence) -> Snapshot:
        """Marks where a running sequence is. The mark holds its blocks until `discard`.

        Returns:
            A point to `fork` from or to `rewind` to, any number of times.
        """
        self._check_open()
        if sequence.is_controlled:
            raise InputError(f"snapshot() {_NOT_CONTROLLED}")
        if sequence not in self._scheduler.running:
            raise InputError("only a running sequence has a snapshot; this one waits or has ended")
        with self._runner.in_use():
            row = self._batch.row_of(sequence)
        return self._held(
            Snapshot(sequence.processed, row, sequence.tables, sequence.length, (*sequence.chunks,))
        )

    def fork(self, snapshot: Snapshot, sample: int | None = None) -> Sequence:
        """Queues a new sequence that shares a snapshot's tokens, blocks and method state.

        Args:
            sample: the number that its draws follow from. By default they are the original's.
        """
        sequence = Sequence(snapshot.processed, finish_reason="abort")
        self.rewind(sequence, snapshot, sample)
        return sequence

    def rewind(
        self, sequence: Sequence, snapshot: Snapshot | None, sample: int | None = None
    ) -> None:
        """Takes a sequence back, even after its end.

        Args:
            snapshot: where to; None is its prompt's end. A sequence under a `Controller` takes
                only None, which restarts the controller.
            sample: as in `fork`.
        """
        self._check_open()
        if snapshot and sequence.is_controlled:
            raise InputError(f"rewind() to a snapshot {_NOT_CONTROLLED}")
        if snapshot and snapshot not in self._snapshots:
            raise InputError("this snapshot was discarded, or was lost when memory ran out")
        processed = (snapshot or sequence).processed
        if whole_number("sample", sample, least=0) is not None:
            request = dataclasses.replace(processed.request, sample=sample)  # type: ignore[arg-type]
            processed = dataclasses.replace(processed, request=request)
        is_new = not (snapshot or sequence.chunks)  # and so it waits its turn
        origin = snapshot and self._held(snapshot)
        self.abort(sequence)
        sequence.processed, sequence.origin = processed, origin
        sequence.finish_reason = sequence.error = None
        sequence.restart()
        if sequence.is_controlled:
            self._controllers.add(sequence)
        else:
            waiting = self._scheduler.waiting
            waiting.insert(len(waiting) if is_new else 0, sequence)

    def discard(self, snapshot: Snapshot) -> None:
        """Frees the blocks that a snapshot holds."""
        if snapshot in self._snapshots:
            del self._snapshots[snapshot]
            for table in snapshot.tables:
                self._pool.blocks.release(table)

    def close(self) -> None:
        """Aborts what is unfinished."""
        if self._is_closed:
            return
        for answer in self._controllers:
            self.abort(answer)
            self._controllers.remove(answer)  # one that has failed is not aborted
        for sequence in (*self._scheduler.running, *self._scheduler.waiting):
            self.abort(sequence)
        for snapshot in list(self._snapshots):
            self.discard(snapshot)
        self._is_closed = True
        self._runner.leave_pool(self._pool)
        del self._pool, self._batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _step(self, tokens: int, passes: int) -> list[Sequence]:
        scheduler, controllers = self._scheduler, self._controllers
        answer_all = functools.partial(self._checker.answer, self._pool)
        if scheduler.wants_requests:
            controllers.begin(scheduler.budget, self._session, answer_all)
        self._start_waiting()
        tokens = min(tokens, CHUNK, controllers.tokens)
        decoded = self._decode(tokens, passes) if scheduler.running else []
        return _without_drafts(decoded) + controllers.after_step(answer_all)

    def _session(self, request: ProcessedRequest) -> Session:
        return Session(self, request, self._spell, self._checker.questions)

    def _start_waiting(self) -> None:
        scheduler, blocks = self._scheduler, self._pool.blocks
        is_long = not scheduler.wants_requests
        if not (new := scheduler.admit()):
            return
        keys = (key for x in new for prompt in x.processed.prompts for key in prompt.block_keys)
        blocks.free(blocks.hold(filter(None, map(blocks.find, keys))))  # now the last to be evicted
        self._fit_pool(scheduler.budget.blocks if is_long else scheduler.blocks_at_the_end())
        self._batch.add(new, start(self._runner, self._pool, new), bool(scheduler.waiting))

    def _decode(self, tokens: int, passes: int) -> list[Sequence]:
        scheduler, pool = self._scheduler, self._pool
        while newest := scheduler.to_preempt():
            self._stop_running(newest)
            newest.restart()
            scheduler.waiting.appendleft(newest)
        self._fit_pool()
        running, (steps, pause_at) = list(scheduler.running), scheduler.pace()
        copies = (pool.blocks.append(*branch, CHUNK) for x in running for branch in x.branches)
        pool.move([*itertools.chain(*copies)])
        self._batch.run(tokens, min(steps, passes), pause_at, bool(scheduler.waiting))
        for sequence in running:
            if sequence.finish_reason:
                self._retire(sequence)
        return running

    def _fit_pool(self, at_the_end: int = 0) -> None:
        scheduler, pool = self._scheduler, self._pool
        needed, queued = scheduler.blocks_needed(), bool(scheduler.waiting)
        rows = self._shapes.rows(len(scheduler.running), 0, queued)
        pool.resize(self._shapes.pool(needed, pool.size, queued, rows, at_the_end))

    def _stop_running(self, sequence: Sequence) -> None:
        self._scheduler.running.remove(sequence)
        self._batch.remove(sequence)
        while sequence.tables:
            self._pool.blocks.release(sequence.tables.pop())

    def _retire(self, sequence: Sequence) -> None:
        if sequence in self._controllers:
            self._controllers.remove(sequence)
        elif sequence in self._scheduler.running:
            self._stop_running(sequence)
        else:
            self._scheduler.waiting.remove(sequence)
        if sequence.origin:
            self.discard(sequence.origin)
            sequence.origin = None

    def _held(self, snapshot: Snapshot) -> Snapshot:
        tables = [self._pool.blocks.share(table) for table in snapshot.tables]
        snapshot = dataclasses.replace(snapshot, tables=tables)
        self._snapshots[snapshot] = None
        return snapshot

    def _go_on_with_less(self) -> list[Sequence]:
        """Starts again on a new pool: the failed call may have consumed the old one's arrays."""
        old = self._scheduler
        budget, running, waiting = old.budget, old.running, old.waiting
        if len(running) == 1:
            running[0].fail("out of device memory, even with no other request")
        self._runner.release()
        # A lone row was itself the cause, so the batch may be whole again.
        self._begin(budget.halved(len(running)) if len(running) > 1 else self._whole_budget)
        for sequence in (*running, *waiting):
            sequence.tables = []
            if sequence.origin and not sequence.error:
                sequence.fail("out of device memory, and its snapshot was lost")
            if not sequence.error:
                sequence.restart()
                self._scheduler.waiting.append(sequence)
        return _without_drafts(x for x in (*running, *waiting) if x.error)

    def _check_open(self) -> None:
        if self._is_closed:
            raise InputError("this engine was closed, or one of its steps was interrupted")


def _without_drafts(sequences: Iterable[Sequence]) -> list[Sequence]:
    return [x for x in sequences if x.processed.decoding.method.controller is None]


def serve(engine: Engine, requests: Iterable[ProcessedRequest | None]) -> Generator[Sequence]:
    """Gives a sequence whenever it has new tokens or has ended. None is a pause in the input."""
    for request in requests:
        if request is None:
            yield from engine.step()
        elif (sequence := engine.add_request(request)).error:
            yield sequence
        while not engine.wants_requests:
            yield from engine.step()
    while engine.has_unfinished:
        yield from engine.step()
