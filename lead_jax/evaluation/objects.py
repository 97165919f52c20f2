"""The COCO objects that a text names, by CHAIR's rules (arXiv 1809.02156)."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

lazy import inflect

from lead_jax.core.errors import InputError
from lead_jax.runs.records import DataSource

# As in the official scorer, "dog-friendly" is one word. Any sign but a space parts a name's words.
_WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*|\S|\n")
_ANIMALS = {"bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"}
_COCO_NAMES = """airplane, apple, backpack, banana, baseball bat, baseball glove, bear, bed, bench,
bicycle, bird, boat, book, bottle, bowl, broccoli, bus, cake, car, carrot, cat, cell phone, chair,
clock, couch, cow, cup, dining table, dog, donut, elephant, fire hydrant, fork, frisbee, giraffe,
hair drier, handbag, horse, hot dog, keyboard, kite, knife, laptop, microwave, motorcycle, mouse,
orange, oven, parking meter, person, pizza, potted plant, refrigerator, remote, sandwich, scissors,
sheep, sink, skateboard, skis, snowboard, spoon, sports ball, stop sign, suitcase, surfboard,
teddy bear, tennis racket, tie, toaster, toilet, toothbrush, traffic light, train, truck, tv,
umbrella, vase, wine glass, zebra"""
_COCO_CLASSES = frozenset(map(str.strip, _COCO_NAMES.split(",")))
_IGNORED_LINE = re.compile(r"\s*(?:#|```|sep=)")  # a comment, a code fence, or Excel's hint
_MARKUP = re.compile(r"[\x00-\x1f<>*=:\[\]{}]")
_PHRASES = {
    "home plate": None,
    "train track": None,
    "passenger train": "train",
    "passenger jet": "airplane",
    "bow tie": "tie",
    "toilet seat": "toilet",
}


class Mention(NamedTuple):
    name: str  # of the class
    start: int  # in the text
    end: int


class Objects:
    """From a table whose lines hold a class and then its synonyms."""

    def __init__(self, synonyms: Path) -> None:
        table = _read_synonym_table(synonyms)
        self._terms: dict[tuple[str, ...], str | None] = {
            term: " ".join(line[0]) for line in table for term in line
        }
        classes = {name for name in self._terms.values() if name}
        if "person" not in classes or len(classes) < 2:
            raise InputError(f"{synonyms} is not a table of COCO's classes and their synonyms")
        animals = {term: name for term, name in self._terms.items() if name in _ANIMALS}
        for term, name in {("animal",): None, ("cub",): None, **animals}.items():
            self._terms |= {(age, *term): name for age in ("baby", "adult")}
        self._terms |= {_words(phrase): name for phrase, name in _PHRASES.items()}
        self._longest = max(map(len, self._terms))

        # Plurals of known words are safer than singulars of any word: "bus", "ties", "glass".
        plural, known = inflect.engine().plural_noun, {x for term in self._terms for x in term}
        forms = {form: word for word in sorted(known) for form in (f"{word}s", plural(word))}
        self._singular = {form: word for form, word in forms.items() if form not in known}

    def find_class(self, name: str) -> str | None:
        """Return the class that has exactly this name or synonym, in the table or in COCO."""
        normalized = " ".join(words := _words(name))
        return self._terms.get(words) or (normalized if normalized in _COCO_CLASSES else None)

    def mentions(self, text: str) -> list[Mention]:
        """Left to right, the longest name first."""
        matches = [*_WORD.finditer(text)]
        words = [self._singular.get(word, word) for word in (x[0].lower() for x in matches)]
        found, at = [], 0
        while at < len(words):
            terms = (tuple(words[at : at + n]) for n in range(self._longest, 0, -1))
            term = next(filter(self._terms.__contains__, terms), ())
            name = self._terms.get(term)
            if name and not (term == ("seat",) and "toilet" in words):
                found.append(Mention(name, matches[at].start(), matches[at + len(term) - 1].end()))
            at += len(term) or 1
        return found


def _read_synonym_table(path: Path) -> list[list[tuple[str, ...]]]:
    """Return the terms of each line. A header would become a class, so it is refused."""
    table: list[list[tuple[str, ...]]] = []
    for number, line in enumerate(DataSource(str(path)).read_text().splitlines(), start=1):
        entries = re.split("[,;\t|]", line)
        if _IGNORED_LINE.match(line) or not (terms := [*filter(None, map(_words, entries))]):
            continue
        is_header = not table and " ".join(terms[0]) not in _COCO_CLASSES
        if is_header or any(map(_MARKUP.search, entries)):
            raise InputError(
                f"{path} is not a table of COCO's classes and their synonyms: line {number} is "
                f"{line!r:.60}; remove any title, header and markup"
            )
        table.append(terms)
    return table


def _words(entry: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", entry).strip(' "\ufeff').lower()))
