"""Which words of a text name a physical object."""

import json

import pytest
from claim_notation import format_claims
from tiny import SHARED, needs_shared

from lead_jax.claims.finding import find_claims
from lead_jax.claims.words import plain_noun
from lead_jax.evaluation.objects import Objects


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A dog on a red sofa.", "dog, sofa"),
        ("The image shows a large, white fire hydrant.", "fire hydrant"),
        ("A man rides a horse, and two children play in the sand.", "man, horse, children, sand"),
        ("The woman is wearing glasses and holding an orange.", "woman, glasses, orange"),
        ("The kite is orange and the sky appears clear.", "kite, sky"),
        ("It includes a stove, oven, and sink.", "stove, oven, sink"),
        ("The dog's collar is visible in the background.", "dog, collar"),
        ("A clock set against a wall of a kitchen area", "clock, wall, kitchen"),
        ("She eats a hot dog by a brick building.", "hot dog, brick building"),
        ("1. **Teddy bears**: they sit on SHELVES", "Teddy bears, SHELVES"),
        ('A sign reads "Burger Barn".', "sign"),
        ('A sign reads "Burger Barn and', "sign"),
        ("He faces the camera and holds a camera.", "camera"),
        ("There are no people or boats on the lake.", "no people, no boats, lake"),
        ("It doesn't show a cat, but a rabbit.", "no cat, rabbit"),
        ("The oven is not visible, and cats can't be seen.", "no oven, no cats"),
        ("The roof of the bus isn't shown. A van is not fully visible.", "no roof, bus, van"),
        ("No other cars are on the road, and there are no signs of activity.", "road"),
        ("```\nprint(table)\n```\nThe answer is \\boxed{42}.", ""),
        ("", ""),
        ("The dogs' bowls and the cats' toys.", "dogs, bowls, cats, toys"),
        ("A cup, an orange, and a remote.", "cup, orange, remote"),
        ("apple, orange, remote, banana", "apple, orange, remote, banana"),
        ("The kite is orange and white.", "kite"),
        ("A man holds a remote control and a cell phone.", "man, remote control, cell phone"),
        ("A woman waves and the dog drinks from a bowl.", "woman, dog, bowl"),
        ("Two dogs drink water.", "dogs, water"),
        ("The dog bowls are empty.", "dog bowls"),
        ("The tennis balls lie on the court.", "tennis balls, court"),
        ("Trees line the street.", "Trees, street"),
        ("A bird's-eye view of a harbor.", "harbor"),
        ("Natural light fills the room.", "room"),
        ("A brightly lit room with a parking meter.", "room, parking meter"),
        ("They wait at a bus stop.", "bus stop"),
        ("Pizza slices on a cutting board.", "Pizza, cutting board"),
        ("A quokka beside a samovar.", "quokka, samovar"),
        ("A bidet and an SUV.", "bidet, SUV"),
        ("A man plays a game of tennis on Monday.", "man"),
        ("The answer is \\boxed{42}.", ""),
        ("A café with a TV and an iPhone.", "café, TV, iPhone"),
        ("A hot-dog and a T-shirt.", "hot-dog, T-shirt"),
        ("A DOG ON A SOFA", "DOG, SOFA"),
        ("A man riding a wave on top of a surfboard.", "man, wave, surfboard"),
        ("Mr. Smith sits on a bench, e.g. a pew.", "bench, pew"),
        ("A trash can by a pan. The dog can see a can of soup.", "trash can, pan, dog, can, soup"),
        ("A bowl with cereal and chocolate.", "bowl, cereal, chocolate"),
        ("He looks at the camera. The camera is on a log.", "camera, log"),
        ("The photograph shows a wide street where there is no\ndog at all.", "street, no dog"),
        ("A dog, a cat and a brolly.", "dog, cat"),
        ("The sky is light and the lines are uniform.", "sky"),
        (
            "It evokes a sense of tranquility and timeless grace, with a focus on teamwork.",
            "",
        ),
        ("It costs $5 and the hat costs $10.", "hat"),
        ("A 3.5-inch disk lies on the desk.The lamp is on.", "disk, desk, lamp"),
        ("The lighter shades suit a man with a lighter.", "man, lighter"),
        ("The wall is beige or cream, and a cake has pink cream.", "wall, cake, cream"),
        ("A peach color.", ""),
        ("A two-door, rust-covered car.", "car"),
        ("Boys are playing football with a football.", "Boys, football"),
        ("A house and a tree stand on the grass.", "house, tree, grass"),
        ("There is a cart and a fruit stand on the road.", "cart, fruit stand, road"),
        ("The counter holding cups.", "counter, cups"),
        ("He wears a tank top, drawing attention.", "tank top"),
        ("A harbor lies in the middle ground.", "harbor"),
        ("Its charm, grandeur and nostalgia invite adventure.", ""),
    ],
)
def test_find_claims_returns_only_object_names(text, expected):
    assert format_claims(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Nobody is here.", "person"),
        ('["Traffic_Light"]', "traffic light"),
        ('["pi\\u00f1ata"]', "piñata"),
        ("A pin\u0303ata.", "piñata"),
    ],
)
def test_claim_name_is_normalized(text, expected):
    assert [claim.thing for claim in find_claims(text)] == [expected]


@pytest.mark.parametrize(
    ("word", "expected"),
    [("leaves", "leaf"), ("beauty", None), ("orange", None), ("stands", None), ("can", None)],
)
def test_plain_noun_accepts_only_unambiguous_objects(word, expected):
    assert plain_noun(word) == expected


@needs_shared
def test_find_claims_matches_labelled_cases():
    for row in read_jsonl(SHARED / "cases/claims.jsonl"):
        actual = {False: [], True: []}
        for claim in find_claims(row["text"]):
            actual[claim.negated].append(row["text"][claim.start : claim.end])
        assert actual == {False: row["asserted"], True: row["denied"]}


@needs_shared
def test_find_claims_covers_chair_mentions_in_model_captions():
    objects = Objects(SHARED / "data/coco/synonyms.txt")
    is_found = []
    for row in read_jsonl(SHARED / "data/amber/llava_replies.jsonl"):
        claims = find_claims(row["text"])
        is_found += [
            any(claim.start < mention.end and mention.start < claim.end for claim in claims)
            for mention in objects.mentions(row["text"])
        ]
    assert sum(is_found) >= 0.99 * len(is_found) > 5000
