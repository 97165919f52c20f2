"""Words and clauses whose reading depends on their context."""

import pytest
from claim_notation import format_claims

from lead_jax.claims.finding import read_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A photo hangs above the bed.", "photo, bed"),
        ("A picture of a boat hangs there.", "picture, boat"),
        ("The photograph on the desk is old.", "photograph, desk"),
        ("A lamp, a vase and three pictures.", "lamp, vase, pictures"),
        ("A girl is holding a photo.", "girl, photo"),
        ("There are no pictures.", "no pictures"),
        ("I see a framed picture.", "picture"),
        ("A black and white photo of a horse.", "horse"),
        ("Black and white photo of a horse.", "horse"),
        ("Sure, a picture of a horse.", "horse"),
        ("A photo of a cup on the table.", "cup, table"),
        ("The photo on the left shows a horse.", "horse"),
        ("The clock in the picture hangs on a wall.", "clock, wall"),
        ("A girl poses for a picture on the beach.", "girl, beach"),
    ],
)
def test_picture_is_an_object_only_inside_the_image(text, expected):
    assert format_claims(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("An iron is on the bed.", ["iron"]),
        ("A young couple is on a boat.", ["couple"]),
        ("A couple of boats.", []),
        ("The gate is made of iron.", []),
        ("A bird is at the top.", []),
    ],
)
def test_counted_ambiguous_noun_is_unchecked(text, expected):
    assert [text[x.start : x.end] for x in read_text(text)[1]] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The animal is unlikely to be a wolf.", "animal, no wolf"),
        ("It is unlikely that there is a boat.", "no boat"),
        ("A boat is unlikely to be present.", "no boat"),
        ("I fail to see a boat.", "no boat"),
        ("An unlikely friend sits on a boat.", "friend, boat"),
        ("A boy fails to catch a ball.", "boy, ball"),
    ],
)
def test_implicit_negation(text, expected):
    assert format_claims(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A cow stands in a barn, doesn't it?", "cow, barn"),
        ("I see a cow, do you mean a horse?", "cow"),
        ("A cow, or a horse?", ""),
        ("In this barn, is there a cow?", ""),
        ("Can you see a cow, or a horse?", ""),
    ],
)
def test_statement_before_a_question_is_asserted(text, expected):
    assert format_claims(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A remote rests on the bed.", "remote, bed"),
        ("The orange lies in a bowl.", "orange, bowl"),
        ("An adult stands by a gate.", "adult, gate"),
        ("A key dangles from a hook.", "key, hook"),
        ("The traffic light leans over a road.", "traffic light, road"),
        ("A road with traffic light on a pole.", "road, traffic light, pole"),
        ("An orange sports car.", "sports car"),
    ],
)
def test_noun_with_an_adjective_sense_is_a_subject(text, expected):
    assert format_claims(text) == expected
