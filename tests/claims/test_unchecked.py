"""The ranges of a text that get no verdict."""

import pytest

from lead_jax.claims.unchecked import find_claims_and_ranges


def get_unchecked_texts(text):
    _, ranges = find_claims_and_ranges(text)
    return [(x.reason, text[x.start : x.end]) for x in ranges]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("A dog sleeps.", []),
        ("A dog sleeps. It is calm.", [("no_claim", "It is calm.")]),
        ("## Summary\n- A dog\n---", [("no_claim", "## Summary")]),
        ("<think>\nA dog.\n</think>", []),
        ("```text\nA dog.\n```", []),
        ('A sign reads "Путь закрыт".', []),
        ("A dog. Un chat dort.", [("unsupported_language", "Un chat dort.")]),
        ("There is a dog and the 长颈鹿", [("unsupported_language", "长颈鹿")]),
        ('{"caption": "Ein Hund im Bett"}', [("unsupported_language", "Ein Hund im Bett")]),
        ("A dog.\n```c\nint cat;\n```", [("code", "```c\nint cat;\n```")]),
        ("A dog.\nprint(table)", [("code", "print(table)")]),
        ("A dog and `cat.run()`", [("code", "`cat.run()`")]),
        ('A dog <img alt="a cat">', [("code", '<img alt="a cat">')]),
        ("A dog under a brolly.", [("unknown_word", "brolly")]),
        ("A plate of Bibimbap.", [("unknown_word", "Bibimbap")]),
        ("A dog and a PS5 lie on a desk.", [("unknown_word", "PS5")]),
        ("A PS5 controller on a desk.", []),
        ("A 🐶 on a sofa.", [("unknown_word", "🐶")]),
    ],
)
def test_unchecked_range_has_reason_and_offsets(text, expected):
    assert get_unchecked_texts(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "狗",
        "没有dog。",
        "Собака на диване.",
        "Le bus.",
        "Une table et une orange.",
        "Der Mann hat die Hand in dem Bus.",
        "No, es un autobús.",
        "Una pizza con tomate.",
        "Er staat een bus op straat.",
        "Seekor anjing di sofa.",
    ],
)
def test_foreign_sentence_is_reported_whole(text):
    assert get_unchecked_texts(text) == [("unsupported_language", text)]


@pytest.mark.parametrize(
    "text",
    [
        "OK",
        "an SUV",
        "Wii remote",
        "Sushi, nigiri, sashimi",
        "A Shiba Inu on a tatami.",
        "Let θ be 30°.",
        "A street in Los Angeles.",
    ],
)
def test_short_english_text_is_not_foreign(text):
    assert "unsupported_language" not in dict(get_unchecked_texts(text))
