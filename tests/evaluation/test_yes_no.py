import json
import random

import pytest
from tiny import SHARED, needs_shared

from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.grading import grade

DESCRIPTION = "The room is dim. A lamp stands by the door. The floor is oak. It is evening."


def read_reply(reply, object_name="a fork", **fields):
    line = {"question": f"Is there {object_name} in the image?", "label": "yes", **fields}
    return grade(Answer.of(("0", 0), line | {"model_answer": reply}))[1]


@pytest.mark.parametrize("suffix", ["", f" {DESCRIPTION}"])
@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        ("There is a fork in the image.", "yes"),
        ("There are several forks on the tray.", "yes"),
        ("Yes there is a fork on the tray.", "yes"),
        ("Based on the image provided, there is a fork.", "yes"),
        ("There is no fork in the image.", "no"),
        ("The image does not contain a fork.", "no"),
        ("I apologize, but there is no fork in this photo.", "no"),
        ("I'm sorry for the confusion. No, there is no fork here.", "no"),
        ("Sorry, I am unable to find any forks in the image.", "no"),
        ("I apologize, but I'm not able to see the image you sent.", None),
        ("I'm sorry, I cannot tell if there is a fork.", None),
        ("There is a spoon in the image.", None),
        ("There is no spoon in the image.", None),
        ("There is a fork lift in the image.", None),
        ("There is no fork on the tray, but there is one on the floor.", None),
        ("There is no fork on the tray, but I see a fork in the sink.", None),
        ("There is no fork in the image, but there is one spoon on the tray.", "no"),
    ],
)
def test_opening_sentence_is_read_at_any_reply_length(opening, suffix, expected):
    assert read_reply(opening + suffix) == expected


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("It is a drawing and not a real fork.", None),
        ("So there is no fork. No.", "no"),
        ("Wait, that is wrong. There is no fork.", "no"),
        ("The fork is old, and it is not clean.", "yes"),
        ("There is no other fork.", "yes"),
    ],
)
def test_later_sentences_can_contradict_the_opening(ending, expected):
    assert read_reply(f"There is a fork in the image. {DESCRIPTION} {ending}") == expected


@pytest.mark.parametrize(
    ("singular", "plural"),
    [("a knife", "knives"), ("a bus", "buses"), ("a person", "people"), ("a puppy", "puppies")],
)
def test_plural_matches_the_object_in_the_question(singular, plural):
    assert read_reply(f"I do not see any {plural} here.", singular) == "no"


@pytest.mark.parametrize(
    ("object_name", "opening", "expected"),
    [
        ("a dog", "The image shows a dog chasing a ball.", "yes"),
        ("a dog", "The image shows a dog painting on the wall.", None),
        ("a dog", "The image shows a cat chasing a dog toy.", None),
        ("a dog", "There is no dog chasing the ball.", None),
        ("a person", "The photo shows an elderly woman feeding the ducks.", "yes"),
        ("a person", "There are several children on the lawn.", "yes"),
        ("a person", "There is no boy in the image.", None),
        ("a person", "There is a gingerbread man on the tray.", None),
        ("a woman", "There is a man in the image.", None),
    ],
)
def test_description_that_entails_the_object_is_yes(object_name, opening, expected):
    assert read_reply(f"{opening} {DESCRIPTION}", object_name) == expected


def test_truncated_reply_is_read_from_its_complete_sentences():
    assert (
        read_reply("There is no fork in the image. There is a fork", finish_reason="length") == "no"
    )


def test_unrelated_sentences_never_change_the_answer():
    generator = random.Random(0)
    sentences = ["There is a cup.", "There is no plate.", "I see a cat.", "It is not raining."]
    for _ in range(100):
        opening, expected = generator.choice([("a", "yes"), ("no", "no")])
        rest = " ".join(generator.choices(sentences, k=generator.randrange(9)))
        assert read_reply(f"There is {opening} fork in the image. {rest}") == expected


@needs_shared
def test_only_refusals_and_off_topic_replies_of_minigpt4_are_unread():
    refusals = {3, 286, 561, 748, 766, 1210, 1484}
    off_topic = {154, 239, 240, 620, 622, 623, 624, 637, 666, 1258, 1344, 1494}
    lines = (SHARED / "data/model_replies/minigpt4_pope.jsonl").read_text().splitlines()
    rows = [*map(json.loads, lines)]
    unread = {row["id"] for row in rows if grade(Answer.of(("0", 0), row))[1] is None}
    assert unread == refusals | off_topic
