"""Grouping of rows by category, ignoring differences in whitespace, case and Unicode form."""

import collections
import functools
import statistics
import unicodedata
from collections.abc import Iterable, Sequence


@functools.lru_cache(4096)
def normalize_category(name: str) -> str:
    """Return the key that all spellings of one category share."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return " ".join("".join(x for x in folded if unicodedata.category(x) != "Cf").split()).rstrip(
        "."
    )


def deduplicate_categories(names: Iterable[str]) -> list[str]:
    """Return one trimmed spelling of each category in `names` that is not blank."""
    spellings = {normalize_category(name): " ".join(name.split()) for name in names}
    return [unicodedata.normalize("NFC", name) for key, name in spellings.items() if key]


def group_by_category(row_categories: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """Return the row indices of each category, under its most frequent spelling."""
    groups = collections.defaultdict(list)
    for index, names in enumerate(row_categories):
        for name in names:
            groups[normalize_category(name)].append((name, index))
    return {
        statistics.mode(name for name, _ in members): [index for _, index in members]
        for members in groups.values()
    }
