import itertools

import numpy as np
import pytest

from lead_jax import Markers
from lead_jax.core.thinking import CLOSED, OPEN, UNOPENED, Automaton

FRAGMENTS = ["<think>", "</think>", "</", "<", "think", ">", "</answer>", "</rethink>", "é", " "]


@pytest.mark.parametrize("markers", [Markers(), Markers("<think>", ("</rethink>", "é<"))])
@pytest.mark.parametrize("seed", range(20))
def test_any_tokenisation_finds_what_a_text_search_finds(markers, seed):
    rng = np.random.default_rng(seed)
    text = "".join(rng.choice(FRAGMENTS, 12)).encode()
    cuts = [0, *sorted(rng.integers(0, len(text), 12)), len(text)]
    pieces = [text[start:stop] for start, stop in itertools.pairwise(cuts)]
    transitions, phases = map(np.asarray, Automaton.build(pieces, markers))
    node = UNOPENED
    for token, stop in enumerate(cuts[1:]):
        node = transitions[node, token]
        closed = any(marker.encode() in text[:stop] for marker in markers.closing)
        assert phases[node] == (CLOSED if closed else OPEN if b"<think>" in text[:stop] else 0)
    assert node == markers.node_after(text.decode())


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" Two.", (None, "Two.")),
        ("<think>Hm.</think>\n\nTwo.</think>", ("Hm.", "Two.</think>")),
        ("<think>Hm.</answer></rethink>", ("Hm.</answer></rethink>", None)),
        ("Hm.</think>Two.", ("Hm.", "Two.")),
    ],
)
def test_split(text, parts):
    assert Markers().split(text) == parts
