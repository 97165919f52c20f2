"""Pairs for `lead-jax calibrate flexac`, from COCO's labels.

    python examples/coco_pairs.py instances.json IMAGE_FOLDER > pairs.jsonl

The grounded caption lists objects that are labelled. The other swaps the last of them for the
absent class that most often goes with them, which is what a model tends to imagine.
"""

import collections
import itertools
import json
import sys
from pathlib import Path


def caption(names):
    return "The image shows a " + " and a ".join(names)


def pairs(coco, folder):
    names = {category["id"]: category["name"] for category in coco["categories"]}
    present = collections.defaultdict(set)
    for label in coco["annotations"]:
        present[label["image_id"]].add(names[label["category_id"]])
    together = collections.Counter(
        pair for classes in present.values() for pair in itertools.permutations(classes, 2)
    )
    for image in coco["images"]:
        there = sorted(present[image["id"]])
        if there and (absent := sorted({*names.values()} - {*there})):
            imagined = max(absent, key=lambda name: sum(together[name, x] for x in there))
            yield {
                "id": image["id"],
                "image": str(folder / image["file_name"]),
                "grounded": caption(there[:3]),
                "hallucinated": caption([*there[:3][:-1], imagined]),
            }


if __name__ == "__main__":
    for pair in pairs(json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]).absolute()):
        print(json.dumps(pair))
