"""Which column of a row holds what."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lead_jax.core.errors import InputError
from lead_jax.inputs.cells import is_empty, listed

# For each role, the names that it goes by. The first that a row has is used.
ROLES: Mapping[str, tuple[str, ...]] = {
    "id": ("id", "question_id", "index", "pid"),
    "question": ("question", "instruction", "text", "query", "problem"),
    "image": (
        "decoded_image",
        "images",
        "image",
        "image_path",
        "image_src",
        "path",
        "image_id",
        "image_url",
    ),
    "options": ("options", "choices"),
    "messages": ("messages",),
    "hint": ("hint",),
    "system_prompt": ("system_prompt",),
    "enable_thinking": ("enable_thinking",),
    "unit": (),  # of the answer; a benchmark may name a column
}
# Names that say "gold" come before `answer`, which is the model's in some files.
GOLDS = ("ground_truth", "gt_answer", "correct_answer", "answer", "label")
NUMBERED_IMAGE = re.compile(r"image_?(\d{1,4})")  # further images, in columns of their own
_KNOWN = {name for names in ROLES.values() for name in names}
_KNOWN |= {"answer", "label", "category", "subtopic", "video"}


@functools.lru_cache(4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip("\ufeff").strip().lower())


class Columns:
    """Finds each role's column in a row.

    Args:
        mapping: what `--column` gives: our name to the file's, to several joined by `+`, or to
            `none`. Any column that is mapped to `none` is only carried along.
        roles: a benchmark's names for some roles, in place of the usual ones.
        question: what is asked of a row that has no question.
        strict: refuse a column that looks like a part of the request and is not read.
    """

    def __init__(
        self,
        mapping: Mapping[str, str] = {},
        roles: Mapping[str, Sequence[str]] = {},
        question: str | None = None,
        strict: bool = True,
    ) -> None:
        self._roles, self.question, self.strict = {**ROLES, **roles}, question, strict
        self.mapping = {self.name(ours): theirs for ours, theirs in mapping.items()}
        self._ignored = {plain_name(x) for x, y in self.mapping.items() if y.lower() == "none"}
        self.sources = {
            ours: [plain_name(x) for x in theirs.split("+")]
            for ours, theirs in self.mapping.items()
            if not self.ignores(ours)
        }
        chosen = (*self.sources.values(), *roles.values(), map(plain_name, self.sources))
        self._settled = {name for names in chosen for name in names} | self._ignored | {*GOLDS}

    @staticmethod
    @functools.lru_cache(4096)
    def name(written: object) -> str:
        """A column's name: ours in any case or spacing, and others as they are written."""
        plain = plain_name(str(written))
        return (
            plain
            if plain in _KNOWN or NUMBERED_IMAGE.fullmatch(plain)
            else str(written).strip("\ufeff").strip()
        )

    def is_header(self, cells: Iterable[str]) -> bool:
        asked = self.sources.get("question") or [*self._roles["question"], *ROLES["messages"]]
        asked = [*asked, *ROLES["image"]] if self.question else asked
        return any(self.has(cell, asked) for cell in cells)

    def fields(self, record: Mapping[Any, Any], place: str) -> dict[str, Any]:
        """The record under tidy names, with each mapped column under its new name too."""
        fields: dict[str, Any] = {}
        names = [*map(self.name, record)]
        if {"A", "B"} <= {name.upper() for name in names}:  # options; a lone `a` is an answer
            names = [name.upper() if len(name) == 1 else name for name in names]
        for name, value in zip(names, record.values(), strict=True):
            if name in fields:
                raise InputError(f"{place} has two columns called {name!r}")
            fields[name] = value
        by_plain = {plain_name(name): value for name, value in fields.items() if self.sources}
        for ours, theirs in self.sources.items():
            if len(cells := [by_plain[name] for name in theirs if name in by_plain]) == 1:
                fields[ours] = cells[0]
            elif cells and ours in ("image", "options"):
                fields[ours] = [item for cell in cells for item in listed(cell)]
            elif cells:
                fields[ours] = "\n".join(str(cell) for cell in cells if not is_empty(cell))
        return fields

    @staticmethod
    def has(name: str, names: Iterable[str]) -> bool:
        return plain_name(name) in map(plain_name, names)

    def find(self, role: str, fields: Mapping[str, Any]) -> str | None:
        """The field that plays `role` in this row, if any has a value."""
        for name in (role,) if role in self.mapping else self._roles[role]:
            if name in fields and name not in self._ignored and not is_empty(fields[name]):
                return name
        return None

    def value(self, role: str, fields: Mapping[str, Any]) -> Any:
        name = self.find(role, fields)
        return None if name is None else fields[name]

    def ignores(self, name: str) -> bool:
        return plain_name(name) in self._ignored

    def accounts_for(self, name: str, fields: Mapping[str, Any]) -> bool:
        """Whether the column is read, or the user or a benchmark has said what it is."""
        if plain_name(name) in self._settled or NUMBERED_IMAGE.fullmatch(name):
            return True
        return name in _KNOWN and any(self.find(role, fields) == name for role in self._roles)
