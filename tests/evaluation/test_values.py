"""A different value never matches, and the same one does however it is written."""

import random

import pytest
from tiny import SHARED, needs_shared

from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import read_answers
from lead_jax.evaluation.grading import grade
from lead_jax.evaluation.scoring import Scorer

# N is a number, S a sign, U a unit and W a word.
GOLDS = """SN | SN.N | 0.000000N | N000000N | SN U | NU | N.N \\mathrm{~U}^{2} | S\\frac{N}{101}
| N\\sqrt{101}SN | N\\pi U | x = SN | x = SN, y = SN | (SN, SN) | [SN, N00) | y = Nx^2 SN
| x^2 S Ny^2 = N | y \\leq SN | N:N0 | N-N0 | N/N/2020 | Area = N U | W = N | S.A. = N.N | W | W W
| W and W | Route N W | QN 20N0 | N W | N° W | W: (SN, N00] and W: [N, 999)"""
PARTS = {
    "N": [*map(str, range(1, 10))],
    "S": ["+", "-"],
    "U": ["m", "cm", "km", "g", "kg", "ft", "min", "%"],
    "W": ["red", "green", "north", "south", "domain", "range", "cups", "plates"],
}
REPLIES = ["{}", "Answer: {}", r"\boxed{{{}}}", "<answer>{}</answer>", "So the answer is **{}**."]


def verdict(text, gold, **fields):
    return grade(Answer.of(("0", 0), {"model_answer": text, "answer": gold, **fields}))[0]


@pytest.mark.parametrize("seed", range(6))
def test_a_gold_with_one_part_changed_never_matches(seed):
    rng = random.Random(seed)
    for form in map(str.strip, GOLDS.split("|")):
        form = form.replace("S.A.", "\0")
        parts = [rng.choice(PARTS.get(sign, [sign])) for sign in form]
        gold = "".join(parts).replace("\0", "S.A.")
        assert verdict(rng.choice(REPLIES).format(gold), gold) == "right", gold
        for at in (i for i, sign in enumerate(form) if sign in PARTS):
            other = rng.choice([x for x in PARTS[form[at]] if x != parts[at]])
            changed = "".join([*parts[:at], other, *parts[at + 1 :]]).replace("\0", "S.A.")
            assert verdict(rng.choice(REPLIES).format(changed), gold) != "right", (gold, changed)


@pytest.mark.parametrize(
    ("gold", "replies"),
    [
        ("-4", ["−4", "– 4", "negative four", "-4.0", r"-\frac{8}{2}", "x = -4", "-4 °C"]),
        (
            "21",
            ["twenty-one", "二十一", "about 21", "21 people", "$21", "21 (see above)", "20+1=21"],
        ),
        ("1200000", ["1,200,000", "1.2 million", r"1.2\times10^{6}", "1.2e6", "1{,}200{,}000"]),
        ("4.5 m/s^2", ["4.5", "4.5 m/s²", r"4.5\,\text{m/s}^2", "4.5 metres per second squared"]),
        (r"Area $=9\pi \mathrm{cm}^{2}$", ["9π", "A = 9 pi square centimeters", "9π ≈ 28.27"]),
        (r"\frac{1}{3}", ["0.3333333", "2/6", "⅓"]),
        ("25%", ["25", "25 percent", "0.25"]),
        ("x = 1, y = 5", ["y = 5 and x = 1", "1, 5"]),
        ("x = 2 or x = -3", ["x=-3 or x=2"]),
        ("y - 1 = 3(x + 2)", ["y = 3x + 7", "3x - y + 7 = 0"]),
        ("f(x) = (x+1)^2", ["y = x² + 2x + 1", "x^2+2x+1"]),
        (r"x \geq 3", ["x ≥ 3", "3 <= x", r"[3, \infty)"]),
        (r"\{1, 2\}", [r"\{2,1\}"]),
        ("1 < x < 2", ["2 > x > 1"]),
        ("(1, 2)", ["P(1,2)", "y = 2, x = 1"]),
        ("$2,500,000", [r"\$2{,}500{,}000", "$2.5 million", "2500000 dollars"]),
        ("3", ["共有三只猫。"]),
        ("8:05", ["08:05"]),
        ("9 AM", ["9 a.m.", "9am"]),
        ("St. Louis", ["st. louis.", "St. Louis"]),
        ("cat", ["A cat.", '"Cat"', "It is a cat"]),
        (["4", "four cups"], ["4", "four"]),
        ("['1/2', 'a half']", ["0.5", "half"]),
        ([3, 4], ["[3, 4]"]),
        (True, ["Yes", "True"]),
    ],
    ids=str,
)
def test_the_same_value(gold, replies):
    assert {x: verdict(f"Answer: {x}", gold) for x in replies} == dict.fromkeys(replies, "right")


@pytest.mark.parametrize(
    ("gold", "replies"),
    [
        ("4", ["at least 4", "4 or 5", "4 or more", "not 4", "between 4 and 6", "4 million", "4x"]),
        ("4", ["x > 4", "4!", "±4", "2x = 4", "4, 5", "half of 4", "4 and a half", "(4, 4)", "4+"]),
        ("4", ["4-5", "4 squared", "4 thirds", "4²", "4:00", "under 4", "twenty four", "4π", "4k"]),
        ("4", ["after 4", "4 at most", "4 (possibly 5)", "4 degrees below zero", "4abc", "负4"]),
        ("4", ["大于4", "4个以上", "4多"]),
        ("$4", ["€4", "4 cents"]),
        ("4 cm", ["4 (in metres)", "The length in metres is 4"]),
        ("(1, 2)", ["y = 1, x = 2"]),
        ("5", ["2(3)", "2 3"]),
        ("10000000", ["10000001", "10000000.5"]),
        ("3e-9", ["4e-9", r"4\times10^{-9}", "0"]),
        (r"\frac{1}{3}", ["0.333"]),
        ("2 h", ["2 min", "2 h 30 min"]),
        ("6 cm^2", ["6 cm", "6 cm^3"]),
        ("3 years", ["3 months", "It took 3 days in all"]),
        ("10-20", ["5-15", "-10"]),
        ("(1, 2)", ["(2, 1)", "[1, 2]", "(1, 2, 3)"]),
        ("1, 2, 3", ["3, 2, 1", "123"]),
        ("x < 1 or x > 2", ["x < 1 and x > 2", "x ≤ 1 or x > 2"]),
        ("R - r", ["r - R", "0"]),
        (r"2\pi r h", [r"2\pi r"]),
        ("Perimeter = 12", ["Area = 12"]),
        ("dog", ["hot dog", "not a dog", "a dog or a cat", "god", "It is next to the dog"]),
        ("Turn left. Then stop", ["Turn left. Then go", "Turn left"]),
    ],
    ids=str,
)
def test_another_value(gold, replies):
    forms = ("Answer: {}", r"\boxed{{{}}}")
    assert [x for x in replies for form in forms if verdict(form.format(x), gold) == "right"] == []


@needs_shared
@pytest.mark.parametrize(
    ("name", "benchmark", "least_right", "most_wrong"),
    [
        ("answers", None, 1, 0),
        ("mathverse_golds", None, 1, 0),
        ("mathvista_replies", "mathvista", 0.92, 0),
        ("mathvision_replies", None, 1, 2 / 150),  # two of the published verdicts are mistaken
    ],
)
def test_published_and_hard_replies(name, benchmark, least_right, most_wrong):
    score = Scorer(benchmark).score(read_answers(SHARED / f"cases/scoring/{name}.jsonl"))
    found = {True: [], False: []}
    for row, mark in zip(score.answers.rows, score.marks, strict=True):
        found[row.first("expect", "published") in ("right", True)].append(mark.verdict == "right")
    assert sum(found[True]) / len(found[True]) >= least_right
    assert sum(found[False]) / len(found[False]) <= most_wrong
