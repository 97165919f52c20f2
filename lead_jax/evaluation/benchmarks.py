"""A benchmark is a row of data over a few shared scorers."""

import dataclasses
import functools
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources

from lead_jax.core.errors import unknown
from lead_jax.evaluation.categories import deduplicate_categories
from lead_jax.inputs.cells import parsed
from lead_jax.inputs.columns import Columns
lazy from lead_jax.evaluation.answer import Answer


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str | None = None
    hub: str | None = None
    subset: str | None = None
    split: str = "test"
    file: str | None = None  # what to download, where the hub has no data set
    roles: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # see `ROLES`
    carried: Sequence[str] = ()  # columns that look like a part of the request, and are not
    needs: Sequence[str] = ("image", "answer")  # `answer` is the gold; `options`; or any column
    gold: str | None = None  # its own column, which wins over the usual ones in a file that has it
    question: str | None = None  # for rows that have none
    instruction: str = 'End with your final answer, after "Answer:".'
    scorer: str = "accuracy"
    grouping: str | None = None  # `pair` or `triplet`: rows that count only if all are right
    category: str = "category"
    splits: bool = False  # the category may list several, and the row counts once for each
    rounds: bool = False  # numbers, to the row's `precision` or else to the gold's decimals

    @property
    def gold_names(self) -> str:
        return f"`{self.gold}` or `answer`" if self.gold else "`answer` or `label`"

    def columns(self, mapping: Mapping[str, str], strict: bool = True) -> Columns:
        """With what the user's `--column` says."""
        mapping = {**dict.fromkeys(self.carried, "none"), **mapping}
        return Columns(mapping, self.roles, self.question, strict)

    def categories(self, row: Answer) -> list[str]:
        name = row.first(self.category, "subtopic")
        if name is None and isinstance(metadata := parsed(row.first("metadata")), Mapping):
            name = metadata.get(self.category) or metadata.get("task")
        if name is None:
            return []
        return deduplicate_categories(str(name).split(",") if self.splits else [str(name)])


@functools.cache
def benchmarks() -> Mapping[str, Benchmark]:
    text = resources.files(__package__).joinpath("benchmarks.toml").read_text(encoding="utf-8")
    return {name: Benchmark(name, **fields) for name, fields in tomllib.loads(text).items()}


def find_benchmark(name: str | None) -> Benchmark:
    """With no name, plain accuracy and no wording."""
    if name is None:
        return Benchmark(instruction="", needs=())
    by_letters = {_letters(known): benchmark for known, benchmark in benchmarks().items()}
    if _letters(name) not in by_letters:
        raise unknown("benchmark", name, benchmarks())
    return by_letters[_letters(name)]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
