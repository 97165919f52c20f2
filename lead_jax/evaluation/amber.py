"""AMBER's generative metrics: CHAIR, Cover, Hal and Cog (arXiv 2311.07397).

The counting rules are those of the authors' script. Noun extraction differs, and its word-vector
similarity step is omitted; `_DEVIATION_NOTE` tells the user.
"""

import functools
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import lemminflect

from lead_jax.core.errors import InputError
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.marks import FAILED, RIGHT, WRONG, Mark, has_caption, mark_empty_caption
from lead_jax.evaluation.objects import Mention
from lead_jax.inputs.cells import parsed
from lead_jax.runs.records import DataSource
lazy from lead_jax.claims.tokens import tokenize_range

ANNOTATION_FIELDS = ("truth", "hallu")  # the objects in the image, and plausible absent ones
_RELATION_FILE, _SAFE_WORDS_FILE = "relation.json", "safe_words.txt"
_DEVIATION_NOTE = (
    "the amber_ metrics may deviate from AMBER's official script: nouns come from LemmInflect's "
    "dictionary instead of NLTK's tagger and lemmatizer, and its spaCy similarity step is omitted, "
    "so only the synonyms in relation.json match"
)


def is_generative_row(row: Answer) -> bool:
    return all(name in row.fields for name in ANNOTATION_FIELDS)


def partition_rows(rows: Sequence[Answer]) -> tuple[list[Answer], list[Answer]]:
    """Return the generative rows, and the others."""
    return [*filter(is_generative_row, rows)], [*itertools.filterfalse(is_generative_row, rows)]


def build_notes(generative_count: int, other_count: int) -> list[str]:
    mixed_note = (
        f"the amber_ metrics cover the {generative_count:,} generative rows, and accuracy covers "
        f"the other {other_count:,}"
    )
    return [mixed_note, _DEVIATION_NOTE] if other_count else [_DEVIATION_NOTE]


class AmberScorer:
    """Scores captions with the word lists in the directory of `annotations_path`."""

    def __init__(self, annotations_path: Path | None) -> None:
        if annotations_path is None:
            raise InputError(
                "rows with `truth` and `hallu` are AMBER's generative task; give AMBER's "
                "annotations.json with --golds"
            )
        paths = [annotations_path.with_name(x) for x in (_RELATION_FILE, _SAFE_WORDS_FILE)]
        if missing := [path.name for path in paths if not path.is_file()]:
            raise InputError(
                f"AMBER's generative rows need {' and '.join(missing)} in the directory of "
                f"{annotations_path}; see data/ in github.com/junyangwang0410/AMBER"
            )
        self._relation_path, safe_words_path = paths
        self._synonyms = _read_synonyms(self._relation_path)
        self._vocabulary = {*self._synonyms}.union(*self._synonyms.values())
        self._safe_words = {*DataSource(str(safe_words_path)).read_text().split()}

    def validate_rows(self, rows: Sequence[Answer]) -> None:
        for row, field in itertools.product(rows, ANNOTATION_FIELDS):
            self._read_annotation(row, field)

    def merge_marks(self, rows: Sequence[Answer], other_marks: Sequence[Mark]) -> list[Mark]:
        """Return a mark for each of `rows`, given those of its non-generative rows in order."""
        others = iter(other_marks)
        return [self.mark_row(row) if is_generative_row(row) else next(others) for row in rows]

    def _read_annotation(self, row: Answer, field: str) -> list[str]:
        """Return the object names in `field`, one of `ANNOTATION_FIELDS`, with any duplicates."""
        if not _is_string_list(names := parsed(row.fields[field])):
            raise InputError(f"id {row.key[0]}: `{field}` is {names!r:.60}, not a list of strings")
        if unknown := [name for name in names if name not in self._synonyms]:
            raise InputError(
                f"id {row.key[0]}: `{field}` has {unknown[0]!r:.40}, which is not a key of "
                f"{self._relation_path}"
            )
        return names

    def mark_row(self, row: Answer) -> Mark:
        if row.failed:
            return Mark(FAILED)
        present, absent = (self._read_annotation(row, field) for field in ANNOTATION_FIELDS)
        if not has_caption(row):
            return mark_empty_caption(row, "amber_hal", {"amber_cover": (0, len(present))})
        present_indices, absent_indices = self._index_names(present), self._index_names(absent)
        nouns = [mention.name for mention in self._find_mentions(row.answer or "")]
        # A safe word is neither correct nor hallucinated, but is in CHAIR's denominator.
        checked = [noun for noun in nouns if noun not in self._safe_words]
        hallucinated = [noun for noun in checked if noun not in present_indices]
        covered = {present_indices[noun] for noun in checked if noun in present_indices}
        anticipated = {absent_indices[noun] for noun in hallucinated if noun in absent_indices}
        ratios = {
            "amber_chair": (len(hallucinated), len(nouns)),
            "amber_cover": (len(covered), len(present)),
            "amber_hal": (bool(hallucinated), 1),
            "amber_cog": (len(anticipated), len(absent)),
            "answered": (1, 1),
        }
        return Mark(WRONG if hallucinated else RIGHT, ", ".join(sorted({*hallucinated})), ratios)

    def find_recall_offsets(self, row: Answer) -> list[int]:
        """Return the end offset of the first mention of each object that Cover counts."""
        indices = self._index_names(self._read_annotation(row, "truth"))
        offsets = {
            indices[mention.name]: mention.end
            for mention in reversed(self._find_mentions(row.answer or ""))
            if mention.name in indices and mention.name not in self._safe_words
        }
        return [*offsets.values()]

    def _index_names(self, names: Sequence[str]) -> dict[str, int]:
        """Map each word to the index of the one object in `names` that it counts for.

        As in the official script, that is the first object with the word as a synonym, and only
        otherwise the first with it as its name.
        """
        pairs = [(word, index) for index, name in enumerate(names) for word in self._synonyms[name]]
        pairs += [(name, index) for index, name in enumerate(names)]
        return dict(reversed(pairs))

    def _find_mentions(self, text: str) -> list[Mention]:
        """Return the nouns in the vocabulary. As in the official script, case is significant."""
        mentions = []
        for token in tokenize_range(text, 0, len(text)):
            # Function words, such as the modal "can", have no entry.
            forms = _list_noun_forms(text[token.start : token.end]) if token.entry else ()
            if noun := next((form for form in forms if form in self._vocabulary), None):
                mentions.append(Mention(noun, token.start, token.end))
        return mentions


@functools.lru_cache(2**16)
def _list_noun_forms(word: str) -> tuple[str, ...]:
    """Return `word` and its possible singulars, or nothing for an adjective such as "hot"."""
    lemmas = lemminflect.getAllLemmas(word)
    if "NOUN" in lemmas:  # NLTK also takes the shortest lemma: "leaves" is "leaf", not "leave"
        return word, min(lemmas["NOUN"], key=len)
    # The dictionary lacks some nouns, and has others only as verbs, such as "pan".
    return () if "ADJ" in lemmas else (word, word.removesuffix("s"), word.removesuffix("es"))


def _read_synonyms(path: Path) -> dict[str, list[str]]:
    text = DataSource(str(path)).read_text()
    try:
        synonyms = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(synonyms, dict) or not all(map(_is_string_list, synonyms.values())):
        raise InputError(f"{path} must map each object name to a list of synonyms")
    return synonyms


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
