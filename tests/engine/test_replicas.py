import itertools
import threading
import types

import pytest

from lead_jax.engine.replicas import Progress, spread


def engine(requests):
    for request in filter(None, requests):
        yield Progress(request.number, 1, result="done")


def requests(count):
    for number in range(count):
        yield from [None] * (number % 3) + [types.SimpleNamespace(number=number)]


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_each_request_is_done_once(count):
    assert sorted(x.number for x in spread([engine] * 3, requests(count))) == [*range(count)]


@pytest.mark.parametrize("rest", [requests(10**9), itertools.repeat(None)], ids=["busy", "idle"])
def test_closing_early_ends_the_threads(rest):
    before = {*threading.enumerate()}
    events = spread([engine] * 3, itertools.chain(requests(1), rest))
    next(events)
    events.close()
    assert {*threading.enumerate()} <= before
