"""Objects are found in Markdown, JSON, fences and quotations, at their original offsets."""

import pytest
from claim_notation import format_claims


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("### Dog\nIt is brown.", "Dog"),
        ("## Summary\n**Setting**: outdoors\n**Color**: orange", ""),
        ("### People\nNone visible.", "no People"),
        ("- **Animals:** None\n- **Trees:** 3", "no Animals, Trees"),
        ("- **Sky**: No clouds.", "no clouds"),
        ("- Dog: not moving", "Dog"),
        ("- Dog: No\n- Cat: Yes", "no Dog, Cat"),
        ("Answer: No, it is a bus.", "bus"),
        ("Dog: No, it is a cat.", "no Dog, cat"),
        ("Not visible: dog, cat", "no dog, no cat"),
        (
            "The image does not contain:\n- a dog\n- a cat\nIt shows a horse.",
            "no dog, no cat, horse",
        ),
        (
            "| Object | Count | Color |\n|---|---|---|\n| cup | 2 | orange |\n| fork | 0 | - |",
            "cup, no fork",
        ),
        (
            "1. *Teddy bear*\n2. `laptop`\n3. [a vase](http://example.org/table)",
            "Teddy bear, laptop, vase",
        ),
        ("> A horse in a field.", "horse, field"),
        ("**People**\nNone", "no People"),
        ("### Chain of Thought", ""),
        ('The image displays a "teddy bear".', "teddy bear"),
        ("- **Color**: The bus is mostly red.", "bus"),
        ("### Colors\n- The van is blue.\n- The door is red.", "van, door"),
        ("<answer>A dog</answer>", "dog"),
        ('{"caption": "A dog on a bed.", "mood": "calm"}', "dog, bed"),
        (
            '{"dog": true, "cat": false, "people": [], "traffic_light": 2}',
            "dog, no cat, no people, traffic_light",
        ),
        ('[{"label": "cup", "box": [1, 2, 3, 4], "color": "orange"}]', "cup"),
        ('[{"name": "dog", "present": false}, {"name": "cat", "present": true}]', "no dog, cat"),
        ('{"present": ["cup"], "absent": ["fork"]}', "cup, no fork"),
        ("{'objects': ['kite', 'boat']}", "kite, boat"),
        ('{"objects": ["kite", "bo', "kite, bo"),
        ('```json\n{"image": "dog.jpg", "objects": ["sink"]}\n```', "sink"),
        ('Here it is: {"answer": "No, a bus"} and a tree.', "bus, tree"),
        ('{"text": "A sign reads \\"Fresh Fish\\" by a pi\\u00f1ata."}', "sign, pi\\u00f1ata"),
        ("```text\nA cow.\n```", "cow"),
        ("```A cow.```", "cow"),
        ("```python\ntable = 1\n```", ""),
        ('Caption: "A cow in a barn."', "cow, barn"),
        ("Here is a caption: “A cow. A barn.”", "cow, barn"),
        ("'A cow in a barn.'", "cow, barn"),
        ('The objects are "cup", "fork" and "orange".', "cup, fork, orange"),
        ('A sign reads "No dogs. Cats welcome." A man waits.', "sign, man"),
        ("A sign says no dogs allowed.", "sign"),
        ('The sign reads:\n"Fresh fish"', "sign"),
        ('The bus has "City Boat Tours" on its side.', "bus"),
        ('A "fresh fish" sign hangs on a wall.', "sign, wall"),
        ("A shirt with the word 'dog' on it.", "shirt"),
        ("A man reads a book.", "man, book"),
        ("A 6' ladder and a 2\" nail.", "ladder, nail"),
        ("Answer: no\nThere is a bus.", "bus"),
        ("People: not visible", "no People"),
        ("**Animals**: There are no animals in the image.", "no animals"),
        ("- **Sky**: Not visible.\n- **Road**: Wet", "no Sky, Road"),
        (
            '{\n  "objects": [\n    {"name": "traffic light"},\n    {"name": "remote"}\n  ]\n}',
            "traffic light, remote",
        ),
        ("<think>\nA cow.\n</think>\nA horse.", "cow, horse"),
        ('**Text**: "Fresh fish"', ""),
        ("# Overview\n## Main Elements\n**Key Features:**\n**Notes:**", ""),
        ('{"message": "", "category": "food", "tags": ["pot"], "bbox_2d": [1, 2]}', "food, pot"),
    ],
)
def test_find_claims_reads_structured_text(text, expected):
    assert format_claims(text) == expected
