"""CHAIR: the objects that a caption names and its image lacks."""

import collections
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lead_jax.core.errors import InputError
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.marks import (
    FAILED,
    RIGHT,
    WRONG,
    Mark,
    Ratios,
    has_caption,
    mark_empty_caption,
)
from lead_jax.evaluation.objects import Mention, Objects
from lead_jax.inputs.cells import parsed
from lead_jax.runs.records import DataSource


class Chair:
    """`annotations` is a folder of COCO's instance and caption files, or a JSON map from image id
    to classes. Without it, each row needs `gt_object`."""

    def __init__(self, synonyms: Path, annotations: Path | None = None) -> None:
        self.objects, self._annotations = Objects(synonyms), annotations
        self._classes: dict[int, set[str]] = {}
        self._captions: dict[int, list[str]] | None = None
        try:
            if annotations and annotations.is_dir():
                self._read_coco(annotations)
            elif annotations:
                self._read_class_map(annotations)
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"{annotations} is neither a folder of COCO's annotations nor a map from image id "
                f"to classes ({error})"
            ) from None

    def _read_class_map(self, path: Path) -> None:
        for image, names in _read_json(path).items():
            if (image_id := _number_in(image)) in self._classes:
                raise InputError(f"{path} lists the image {image_id} twice, also as {image!r}")
            self._classes[image_id] = self._known(names)

    def _read_coco(self, folder: Path) -> None:
        self._captions = collections.defaultdict(list)
        for coco in map(_read_json, sorted(folder.glob("*instances*.json"))):
            names = {int(x["id"]): self._get_class(x["name"]) for x in coco["categories"]}
            for image in coco.get("images", ()):
                self._classes.setdefault(int(image["id"]), set())
            for one in coco["annotations"]:
                classes = self._classes.setdefault(int(one["image_id"]), set())
                classes.add(names[int(one["category_id"])])
        for coco in map(_read_json, sorted(folder.glob("*captions*.json"))):
            for one in coco["annotations"]:
                if not isinstance(one["caption"], str):
                    raise TypeError(f"a caption of image {one['image_id']} is not a text")
                self._captions[int(one["image_id"])].append(one["caption"])
        if not self._classes:
            raise ValueError("it has no instances*.json")

    def _get_class(self, category_name: Any) -> str:
        if not (name := self.objects.find_class(str(category_name))):
            raise InputError(
                f"{self._annotations}: the category {category_name!r:.40} is neither one of "
                "COCO's nor in the table of synonyms"
            )
        return name

    def _known(self, classes: Sequence[str]) -> set[str]:
        """A class that is passed over would make every true mention of it a false one."""
        if not isinstance(classes, list):
            raise TypeError(f"{classes!r:.40} is not a list")
        known: set[str] = set()
        for name in classes:
            if not (named := self._named([name])):
                raise InputError(f"the class {name!r:.40} is not in the table of synonyms")
            known |= named
        return known

    def _named(self, names: Sequence[str]) -> set[str]:
        return {mention.name for name in names for mention in self.objects.mentions(name)}

    def truth(self, row: Answer) -> set[str]:
        """The image's instance classes, and those that its human captions name."""
        if self._annotations is None:
            if not isinstance(names := parsed(row.fields.get("gt_object")), list):
                raise InputError("CHAIR needs --annotations PATH, or rows with `gt_object`")
            return self._known(names)
        if (image := coco_id(row)) not in self._classes:
            raise InputError(f"the image {image} of row {row.key[0]} is not in {self._annotations}")
        return self._classes[image] | self._named((self._captions or {}).get(image, []))

    def judged(self, row: Answer) -> list[tuple[Mention, bool]]:
        """Each mention in the whole text, and whether it is false."""
        truth = self.truth(row)
        return [(x, x.name not in truth) for x in self.objects.mentions(row.text)]

    def find_recall_offsets(self, row: Answer) -> list[int]:
        """Return the end offset of the first mention of each class that recall counts."""
        mentions, truth = self.objects.mentions(row.answer or ""), self.truth(row)
        return [*{x.name: x.end for x in reversed(mentions) if x.name in truth}.values()]

    def mark(self, row: Answer) -> Mark:
        if row.failed:
            return Mark(FAILED)
        truth, ratios = self.truth(row), {}
        if row.thinking:
            found = [mention.name for mention in self.objects.mentions(row.thinking)]
            ratios = {f"thinking_{name}": x for name, x in _ratios(found, truth).items()}
        if not has_caption(row):
            return mark_empty_caption(row, "chair_s", {"recall": (0, len(truth)), **ratios})
        found = [mention.name for mention in self.objects.mentions(row.answer or "")]
        false = ", ".join(sorted({*found} - truth))
        ratios = {**_ratios(found, truth), "answered": (1, 1), **ratios}
        return Mark(WRONG if false else RIGHT, false, ratios)

    def notes(self, rows: Sequence[Answer]) -> list[str]:
        if self._captions is None:
            return []
        images = {coco_id(row) for row in rows if not row.failed}
        lacking = len(images - self._captions.keys())
        text = f"{lacking:,} of {len(images):,} images have no human captions, which raises CHAIR"
        return [text] if lacking else []


def coco_id(row: Answer) -> int:
    """From the image's file name before any id: `id` is often only the row's number."""
    try:
        return _number_in(row.image_name or str(row.first("id", "question_id")))
    except ValueError:
        raise InputError(f"row {row.key[0]} has no COCO id in its image's name or its id") from None


def _number_in(name: str) -> int:
    return int((re.findall(r"\d+", Path(name).stem) or [name])[-1])


def _read_json(path: Path) -> Any:
    return json.loads(DataSource(str(path)).read_text())


def _ratios(found: Sequence[str], truth: set[str]) -> Ratios:
    false = sum(name not in truth for name in found)
    return {
        "chair_s": (false > 0, 1),
        "chair_i": (false, len(found)),
        "chair_i_once": (len({*found} - truth), len({*found})),
        "chair_i_per_caption": (false / max(len(found), 1), 1),
        "recall": (len(truth & {*found}), len(truth)),
    }
