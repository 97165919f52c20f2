"""Reading an iterable before its items are wanted."""

import collections
import contextvars
import queue
import threading
from collections.abc import Generator, Iterable

# Seconds. A source that has never stalled is waited for, so that its batches are full and repeat.
_FIRST_PATIENCE, _LATER_PATIENCE = 0.25, 0.005


def read_ahead[Item](items: Iterable[Item], count: int) -> Generator[Item]:
    """For a source that never waits for an answer."""
    ready: collections.deque[Item] = collections.deque()
    for item in items:
        ready.append(item)
        if len(ready) > count:
            yield ready.popleft()
    yield from ready


def read_in_thread[Item](items: Iterable[Item], count: int) -> Generator[Item | None]:
    """For a source that may wait. It gives None whenever no item is ready."""
    ready = queue.SimpleQueue[Item | BaseException]()
    room, closed = threading.Semaphore(count), threading.Event()

    def read() -> None:
        try:
            source = iter(items)
            while room.acquire() and not closed.is_set():
                ready.put(next(source))
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=contextvars.copy_context().run, args=[read], daemon=True).start()
    patience = _FIRST_PATIENCE
    try:
        while True:
            try:
                item = ready.get(timeout=patience)
            except queue.Empty:
                patience = _LATER_PATIENCE
                yield None
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item
    finally:
        closed.set()
        room.release()
