import json
import random

import pytest
from tiny import SHARED, needs_shared

from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.choices import parse_choices
from lead_jax.evaluation.golds import choices_of
from lead_jax.evaluation.grading import grade

COLOURS = ["red", "green", "blue", "light blue", "black"]


def graded(text, gold, rounds=False, **fields):
    return grade(Answer.of(("0", 0), {"model_answer": text, "answer": gold, **fields}), rounds)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("The answer is definitely B", "B"),
        ("Answer: Cannot be determined", None),
        ("Answer: Blue", "C"),
        ("<think>The answer is A? No.</think> Answer: B", "B"),
        (r"I need to answer a question. \boxed{C}", "C"),
        ("Answer: E", "E"),
        ("<think>It is so. Answer: B) right\n</think>", "B"),
        ("Looking closely at the shirt, which is dark.\n\n**C) blue**", "C"),
        ("<think>hm</think> <answer> Final Answer:D</answer>", "D"),
        ("<answer>(b)", "B"),
        (r"\boxed{\text{A}}", "A"),
        ("**Answer:**\n\nB. green", "B"),
        ("Answer: A. On reflection, the answer is C.", "C"),
        ("Answer: B. I hope this answer is helpful.", "B"),
        ("\\boxed{B}\nThe answer is based on the picture.", "B"),
        ("Answer: A\nNo, the answer is not clear.", None),
        ("The correct option is (D).", "D"),
        (" B.", "B"),
        ("B. It is green, as the leaves show. They are fresh.", "B"),
        ("The shirt is light blue.", "D"),
        ("It is not red but green.", "B"),
        ("It is red or green.", None),
        ("Answer: A or B", None),
        ("Answer: A dog is in the way.", None),
        ("A man stands there.", None),
        ("I cannot tell.", None),
        ("Answer: F", None),
        ("<think>The answer is A", None),
        ("<think>Answer: A</think> I do not know.", None),
        ("The options are:\nA. red\nB. green\nC. blue", None),
        ("", None),
        ('The answer is "B".', "B"),
        ('```json\n{"reasoning": "a black bag", "answer": "B"}\n```', "B"),
        ("**Answer**\nB\n\nExplanation: it is near a black bag.", "B"),
        ("Answer: B\n\nIf the picture were darker, the answer would be A.", "B"),
        ("So B is the correct answer.", "B"),
        ("I choose B.<|im_end|>", "B"),
        ("所以答案为：（B）。", "B"),
        ("The bottle is green. It stands next to a black bag.", "B"),
        ("I cannot tell whether it is green.", None),
        ("Answer: A (red) or C (blue)", None),
        ("Answer: B, or maybe C", None),
        ("Answer: A. green", None),
        ("Answer: A and C", "A, C"),
        ("The answer is B. A tempting answer is C.", "B"),
        ("\\boxed{B}\nOne could argue that the answer is C.", "B"),
        ("\\boxed{A}\nWait, I misread it. The answer is B.", "B"),
        ("<answer>A</answer> Actually, the answer is B.", "B"),
        ("\\boxed{A}. No, that is wrong.", None),
        ("\\boxed{B}\nWait, let me check. It holds.", "B"),
        ("Answer: A\nWait, the answer is not A.", None),
        ("因此选择B。", "B"),
        ("B is wrong.", None),
        ("B. green can be ruled out.", None),
        ("I doubt that it is green.", None),
        ("He wears green socks and a white shirt.", None),
        ("None of the options fits. Option B is about the hat.", None),
        ("The answer is not \\boxed{B}.", None),
        ("\\boxed{B} But that ignores the light, so the answer is C.", None),
        ('{"answer": "B", "confidence": 0.9}', "B"),
        ("C fits the pattern, I think. Option B has too many lines.", "C"),
    ],
)
def test_choices(text, read):
    verdict = {None: "no_answer", "B": "right"}.get(read, "wrong")
    assert graded(text, "B", options=COLOURS) == (verdict, read)


@pytest.mark.parametrize(
    ("text", "gold", "fields", "verdict"),
    [
        (r"\boxed{(a)}", "(a) Open", {"options": "Options: (a) Open (b) Closed"}, "right"),
        ("Answer: Closed", "(a) Open", {"options": "Options: (a) Open (b) Closed"}, "wrong"),
        (
            r"\boxed{72}",
            r"C. $72^{\circ}$",
            {"question": r"x?\n Options: A. 1, B. 2, C. 72°"},
            "right",
        ),
        ("Answer: D", "D", {"options": ["A", "B", "D", "F"]}, "right"),
        ("Answer: B", "quarter", {"choices": ["half", "quarter"]}, "right"),
        ("Answer: cat", "B", {"A": "dog", "B": "cat"}, "right"),
        ("Answer: C", "C", {}, "right"),
        ("Yes, there is a dog. No other animal is there.", "yes", {}, "right"),
        ("There is no dog in the image.", "no", {}, "right"),
        ("**No**", "Yes", {}, "wrong"),
        ("The picture shows a room.", "yes", {}, "no_answer"),
        ("I am not sure.", "no", {}, "no_answer"),
        ("Yes or no is hard to say.", "yes", {}, "no_answer"),
        ("The answer is 1,000.", "1000", {}, "right"),
        ("There are three cups.", "3", {}, "right"),
        ("There are 3 cups and 2 plates.", "3", {}, "no_answer"),
        (r"Answer: 12 cm^2", r"\boxed{12}", {}, "right"),
        ("Answer: -3", "3", {}, "wrong"),
        ("Answer: x = 2 + 2 = 4", "4", {}, "right"),
        (r"\boxed{\frac{1}{2}}", "0.5", {}, "right"),
        (r"\boxed{2\sqrt{3}}", "2", {}, "wrong"),
        (r"The answer is $\sqrt{12}$.", r"2 \sqrt { 3 }", {}, "right"),
        (r"\boxed{\frac{2}{3}}", r"\frac{1}{3}", {}, "wrong"),
        ("Answer: 1.23", "1.2", {}, "wrong"),
        ("Answer: 1.23", "1.2", {"rounds": True, "precision": 1}, "right"),
        ("Answer: 1.26", "1.2", {"rounds": True}, "wrong"),
        ("The road goes downhill.", "Downhill", {}, "right"),
        ("Uphill, not downhill.", "Downhill", {}, "wrong"),
        ("We add them, which gives 3", "3", {"finish_reason": "length"}, "cut_off"),
        (" No.", "no", {"finish_reason": "length"}, "right"),
        ("Yes, there is a", "no", {"finish_reason": "length"}, "wrong"),
        ("No", "no", {"finish_reason": "length"}, "cut_off"),
        ("Answer: 3", "3", {"answered": False, "finish_reason": "length"}, "cut_off"),
        (r"\boxed{\text{Yes}}", "yes", {}, "right"),
        ("Yes, there is one.\n- Cars: no", "yes", {}, "right"),
        ("Yes. Wait, it is a cat. No.", "yes", {}, "wrong"),
        ("There is a dog, but no leash.", "yes", {"question": "Is there a dog?"}, "right"),
        ("There is a dog bowl.", "yes", {"question": "Is there a dog?"}, "no_answer"),
        ("I cannot see any dogs.", "no", {"question": "Is there a dog?"}, "right"),
        ("There is no cat.", "no", {"question": "Is there a dog?"}, "no_answer"),
        ("There is no one in it.", "no", {"question": "Is the room empty?"}, "no_answer"),
        ("Yes, I can help with that. There is no dog.", "yes", {}, "wrong"),
        ("No, wait, there is a dog.", "no", {}, "no_answer"),
        ("<answer>3</answer>\nSorry, I meant 4.", "4", {}, "right"),
        ("Answer: E. faecalis", "E. coli", {}, "no_answer"),
        ("不是，那是猫。", "no", {}, "right"),
        ("No, it is 3 m long.", None, {"gt_answer": "0", "question": "Is it 2 m long?"}, "right"),
        ("Yes, there are 3.", "1", {"question": "How many dogs?"}, "wrong"),
        ("Answer: C and A", "AC", {"options": ["w", "x", "y"]}, "right"),
        ("Answer: A", "A, C", {"options": ["w", "x", "y"]}, "wrong"),
        ("Answer: 1", "1", {"finish_reason": "length"}, "cut_off"),
        (r"\boxed{3} or \boxed{4}", "4", {}, "no_answer"),
        (r"$\boxed{x=1}$ and $\boxed{y=2}$", "x=1, y=2", {}, "right"),
        (r"\boxed{x + y = 7}", "7", {"question": "Find x + y."}, "right"),
        ("There is a cat.", "yes", {"question": "Is there a dog in the image?"}, "no_answer"),
        ("There is not enough information to tell.", "no", {}, "no_answer"),
        ("Yes; there is no other way.", "A", {"options": ["No.", "Yes, at once"]}, "wrong"),
        ("### Step 1\nCount them.\nSo there are 5 squares.", "5", {}, "right"),
        ("### Step 1\nWe count the", "1", {"finish_reason": "length"}, "cut_off"),
        ("I'm sorry, I cannot solve this one.", "1", {}, "no_answer"),
        ("So the area is\n\\[\n54\n\\]", "54", {}, "right"),
        ("Answer: 27, because the whole = 54.", "54", {}, "wrong"),
        (r"Answer: The area of $\triangle CDE$ is $54$ square units.", "54", {}, "right"),
        (r"\boxed{20\pi \approx 62.8}", "62.8", {}, "right"),
        ("Answer: 4 + √2", r"4+\sqrt{2}", {}, "right"),
        ("Answer: 4 4/5", "4.8", {}, "right"),
        *((f"Answer: {x}", "1", {}, "wrong") for x in ("1 1/2", "1½", "1 / 2", "1e3", "1 - x")),
        (r"\boxed{\dfrac{5}{2}}", "A", {"options": ["5", r"$\frac{5}{2}$"]}, "wrong"),
        (r"\boxed{5\sqrt{2}}", "A", {"options": ["5", "6"]}, "no_answer"),
        (r"\boxed{40}", "B", {"options": ["30 m", r"$40 \mathrm{~m}$"]}, "right"),
        ("Answer: (A) C", "C", {"choices": ["C", "A", "B"], "answer_type": "text"}, "right"),
        (["B"], ["B"], {"error": "False"}, "right"),
        ("", "3", {"error": "out of memory"}, "failed"),
        (None, "3", {}, "failed"),
    ],
)
def test_verdicts(text, gold, fields, verdict):
    assert graded(text, gold, **fields)[0] == verdict


@pytest.mark.parametrize("seed", range(5))
def test_options_in_any_style_are_read_back(seed):
    rng = random.Random(seed)
    for _ in range(100):
        texts = rng.sample([*COLOURS, "1, 2 and 4", "5.5 m", "$f(x)$", "A cat"], rng.randint(2, 6))
        style = rng.choice(["({}) {}", "{}. {}", "{}: {}", "{}) {}"])
        listed = rng.choice(["\n", ", ", " "]).join(
            map(style.format, "ABCDEF", texts, strict=False)
        )
        assert [
            *parse_choices(rng.choice(["", "Which?\n", "Options: "]) + listed).values()
        ] == texts


@pytest.mark.parametrize("seed", range(3))
def test_any_text_gets_a_verdict(seed):
    rng = random.Random(seed)
    parts = [
        "Answer:",
        r"\boxed{",
        "}",
        "(",
        "A",
        "1",
        "/0",
        ".",
        "\n",
        "</think>",
        "$",
        "-",
        " ",
        "=",
        *("<answer>", "Wait, ", "**", ",", ")", "[", "cm", "x", "^", "%", " or ", "一", "≈", "2"),
    ]
    for _ in range(300):
        text = "".join(rng.choices(parts, k=rng.randint(0, 12)))
        for gold in ("A", "yes", "cat", "1", "(1, x)"):
            assert graded(text, gold)[0] in ("right", "wrong", "no_answer")


@needs_shared
def test_every_gold_of_leads_files_is_right_and_another_option_is_wrong():
    files = [*(SHARED / "data/lead_questions").iterdir(), *SHARED.glob("data/mathvision/*.jsonl")]
    for line in (json.loads(x) for file in files for x in file.read_text().splitlines()):
        gold = line.pop("answer")
        for text in (gold, f"Answer: {gold}", f"<think>Hm.</think><answer>{gold}</answer>"):
            verdict, read = graded(text, gold, **line)
            assert verdict == "right", (text, line)
        choices = choices_of(Answer.of(("0", 0), line))
        others = choices.keys() - {read} if read in choices else ["987"]
        for other in {"yes": ["no"], "no": ["yes"]}.get(read, others):
            assert graded(f"Answer: {other}", gold, **line)[0] == "wrong", (other, line)
