"""One stream of requests over several replicas, each an independent engine in its own thread."""

import collections
import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from lead_jax.engine.result import Result
from lead_jax.inputs.processor import ProcessedRequest

_EVENTS_AHEAD = 256  # of the reader; past this, the replicas wait

type Requests = Iterator[ProcessedRequest | None]  # None is a pause in the input


class Progress(NamedTuple):
    number: int  # of the request
    tokens: int  # that are new
    result: Result | None  # once it has ended


class _Dealer:
    """Gives each request to the replica that has the fewest unfinished."""

    def __init__(self, requests: Requests, replicas: int) -> None:
        self._requests, self._lock = requests, threading.Lock()
        self._dealt = [collections.deque[ProcessedRequest]() for _ in range(replicas)]
        self._given, self.finished = [0] * replicas, [0] * replicas

    def hand(self, replica: int, is_wanted: Callable[[], bool]) -> Requests:
        own = self._dealt[replica]
        while is_wanted():
            with self._lock:
                has_ended = not own and not self._deal(replica)
            if has_ended:
                return
            yield own.popleft() if own else None

    def _deal(self, replica: int) -> bool:
        """Until this replica has a request, or the input pauses. False at the input's end."""
        for request in self._requests:
            if request is None:
                return True
            loads = enumerate(zip(self._given, self.finished, strict=True))
            *_, chosen = min((given - done, i != replica, i) for i, (given, done) in loads)
            self._dealt[chosen].append(request)
            self._given[chosen] += 1
            if chosen == replica:
                return True
        return False


def spread(
    engines: Sequence[Callable[[Requests], Generator[Progress]]], requests: Requests
) -> Generator[Progress]:
    """What the engines give, as it comes. An error in one stops them all."""
    if len(engines) == 1:
        yield from engines[0](requests)
        return
    events, room = queue.SimpleQueue[Progress | Future[None]](), threading.Semaphore(_EVENTS_AHEAD)
    dealer, stopped = _Dealer(requests, len(engines)), threading.Event()

    def is_wanted() -> bool:
        # The reader may have been dropped unfinished, and Python waits for us at exit.
        return not stopped.is_set() and threading.main_thread().is_alive()

    def work(replica: int) -> None:
        with contextlib.closing(engines[replica](dealer.hand(replica, is_wanted))) as own:
            for event in own:
                dealer.finished[replica] += event.result is not None
                while is_wanted() and not room.acquire(timeout=1):
                    pass
                if not is_wanted():
                    return
                events.put(event)

    with ThreadPoolExecutor(len(engines)) as pool:
        try:
            for replica in range(len(engines)):
                pool.submit(work, replica).add_done_callback(events.put)
            for _ in engines:
                while not isinstance(event := events.get(), Future):
                    room.release()
                    yield event
                event.result()
        finally:
            stopped.set()
            room.release(len(engines))
