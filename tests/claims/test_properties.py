"""Seeded property tests of claim extraction."""

import itertools
import json
import random
import re

import pytest

from lead_jax.claims.finding import find_claims
from lead_jax.claims.unchecked import find_claims_and_ranges

FRAGMENTS = (
    r"""the a no not nobody dog dogs red İ ß 狗 rides sitting is of and or without visible sign
    reads , . ? : " ' “ ` ``` ```json * ** - # | n't 's 3 { } [ ] {" [" ": \ \n \u00f1 $ <b> ( )
    false none Hund der"""
    + " \u0301 \ud800"
)
OBJECTS = ["dog", "sofa", "kite", "fire hydrant", "piñata", "bicycle", "spoon", "teddy bear"]
# Each template's placeholders, with whether it denies them.
TEMPLATES = {
    "A {} is beside a {}.": (False, False),
    "No, it is a {} and a {}.": (False, False),
    "There is no {} or {}.": (True, True),
    "There is no {} on the {}.": (True, False),
    "The {} is not behind the {}.": (False, False),
    "I don't see a {}, only a {}.": (True, False),
    "It shows not only a {} but also a {}.": (False, False),
}
WRAPPERS = {
    "plain": " ".join,
    "quotation": lambda sentences: f'"{" ".join(sentences)}"',
    "fence": lambda sentences: f"```\n{'\n'.join(sentences)}\n```",
    "markdown": lambda sentences: "## Overview\r\n" + "".join(f"- **{x}**\r\n" for x in sentences),
    "json": lambda sentences: json.dumps({"description": "\n".join(sentences)}),
    "fenced_json": lambda sentences: f"```json\n{json.dumps({'items': sentences}, indent=2)}\n```",
}


def generate_noise(seed):
    rng = random.Random(seed)
    fragments = [*FRAGMENTS.split(), "\n", "\r\n"]
    for _ in range(1000):
        yield "".join(rng.choice(fragments) + rng.choice(["", " ", " "]) for _ in range(20))


def generate_caption(rng):
    """Return random sentences, and the name and negation of each object in them."""
    sentences, expected = [], []
    for template, negations in rng.choices(list(TEMPLATES.items()), k=3):
        names = rng.sample(OBJECTS, 2)
        sentences.append(template.format(*names))
        expected += zip(names, negations, strict=True)
    return sentences, expected


def test_claims_and_unchecked_ranges_are_disjoint_and_in_bounds():
    for text in generate_noise(0):
        claims, unchecked = find_claims_and_ranges(text)
        ranges = sorted((x.start, x.end) for x in (*claims, *unchecked))
        offsets = [0, *itertools.chain.from_iterable(ranges), len(text)]
        assert offsets == sorted(offsets), repr(text)


def test_claims_are_in_text_order():
    for text in generate_noise(1):
        claims = find_claims(text)
        assert claims == sorted(claims), repr(text)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_format_does_not_change_claims(wrapper):
    rng = random.Random(2)
    for _ in range(50):
        sentences, expected = generate_caption(rng)
        text = WRAPPERS[wrapper](sentences)
        actual = [(json.loads(f'"{text[x.start : x.end]}"'), x.negated) for x in find_claims(text)]
        assert actual == expected, text


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_truncation_keeps_claims_of_finished_sentences(wrapper):
    rng = random.Random(3)
    for _ in range(20):
        text = WRAPPERS[wrapper](generate_caption(rng)[0])
        claims = find_claims(text)
        for match in re.finditer(r"\.", text):
            prefix = text[: match.end() + rng.randrange(8)]
            actual = [x for x in find_claims(prefix) if x.end <= match.end()]
            assert actual == [x for x in claims if x.end <= match.end()], prefix
