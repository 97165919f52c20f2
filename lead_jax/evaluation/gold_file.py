"""Joining results to a separate file of golds, by id."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath

from lead_jax.core.errors import InputError
from lead_jax.evaluation.amber import ANNOTATION_FIELDS, is_generative_row
from lead_jax.evaluation.answer import Answer
from lead_jax.inputs.cells import is_empty, normalize_id, tidy
from lead_jax.inputs.columns import GOLDS, ROLES, Columns
from lead_jax.inputs.image_cells import is_base64, without_bytes
from lead_jax.runs.folder import named
from lead_jax.runs.records import DataSource
from lead_jax.runs.tables import CutShort

# These describe one reply, so they are never taken from the file of golds.
_RESULT_FIELDS = ("model_answer", "finish_reason", "thinking_cut", "token_ids", "sample")
_ID_COLUMN = "an id column to join by; name yours with --column id=NAME"


@dataclasses.dataclass(frozen=True)
class GoldFile:
    """A data file whose rows give each id its gold, and optionally its question and category.

    Attributes:
        mapping: the `--column` assignments. Those that name a column of this file apply to it.
    """

    source: DataSource
    mapping: Mapping[str, str]

    @property
    def path(self) -> Path:
        return Path(self.source.name)

    def join_results(
        self, results: Sequence[Answer], results_name: str
    ) -> tuple[list[Answer], list[str]]:
        """Return `results` with their golds and fields, and the ids here that have no result.

        Raises:
            InputError: an id is missing or duplicated, or means another request in each file.
        """
        result_column, gold_column = self._choose_id_columns(results, results_name)
        golds = self._index_by_id(gold_column)
        ids = [normalize_id(row.first(result_column)) for row in results]
        if "" in ids:
            raise InputError(f"{results_name}: {ids.count(''):,} rows have no `{result_column}`")
        if missing := [x for x in dict.fromkeys(ids) if x not in golds]:
            raise InputError(
                f"{self.source.name} has no row for {len(missing):,} ids of {results_name}: "
                f"{format_ids(missing)}"
            )
        joined = [self._merge_gold(row, golds[x]) for row, x in zip(results, ids, strict=True)]
        answered = {*ids}
        return joined, [x for x in golds if x not in answered]

    @functools.cached_property
    def _rows(self) -> list[tuple[str, Answer]]:
        """Each row with its location in the file, without embedded images."""
        columns, rows = Columns(self.mapping), []
        id_names = (*columns.sources.get("id", ()), *ROLES["id"])
        for location, record in self.source.records(
            lambda cells: any(Columns.has(cell, id_names) for cell in cells), _ID_COLUMN
        ):
            if isinstance(record, CutShort):
                raise InputError(f"{self.source.name}: {location} has {record.reason}")
            fields = columns.fields(without_bytes(tidy(record)), f"{self.source.name}: {location}")
            fields = {
                name: value
                for name, value in fields.items()
                if name not in _RESULT_FIELDS and not (name in ROLES["image"] and is_base64(value))
            }
            rows.append((location, _apply_amber_names(Answer.of(("", 0), fields))))
        if not rows:
            raise InputError(f"{self.source.name} has no rows")
        return rows

    def _choose_id_columns(self, results: Sequence[Answer], results_name: str) -> tuple[str, str]:
        """Prefer one name for both files: beside `question_id`, `id` is often a row number."""
        result_names = _find_id_columns(results, results_name)
        gold_names = _find_id_columns([row for _, row in self._rows], self.source.name)
        for name in (result_names[0], gold_names[0]):
            if name in result_names and name in gold_names:
                return name, name
        return result_names[0], gold_names[0]

    def _index_by_id(self, column: str) -> dict[str, Answer]:
        golds, locations = {}, dict[str, str]()
        for location, row in self._rows:
            if not (row_id := normalize_id(row.first(column))):
                raise InputError(f"{self.source.name}: {location} has no `{column}`")
            if row_id in golds:
                raise InputError(
                    f"{self.source.name}: duplicate id {row_id}, at {locations[row_id]} and "
                    f"{location}"
                )
            golds[row_id], locations[row_id] = row, location
        return golds

    def _merge_gold(self, result: Answer, gold: Answer) -> Answer:
        # POPE's splits reuse their ids, so the wrong split would otherwise be scored.
        for role, read in (("question", _read_question), ("image", _read_image_stem)):
            actual, expected = read(result), read(gold)
            is_same = actual in expected or expected in actual  # a prompt may add an instruction
            if not is_same and not Columns(self.mapping).ignores(role):
                raise InputError(
                    f"id {result.key[0]} has the {role} {actual!r:.80} in the results and "
                    f"{expected!r:.80} in {self.source.name}; to join them anyway, give "
                    f"--column {role}=none"
                )
        replaced = (*GOLDS, *ANNOTATION_FIELDS) if is_generative_row(gold) else GOLDS
        fields = {x: y for x, y in result.fields.items() if x not in replaced and not is_empty(y)}
        return result._replace(fields={**gold.fields, **fields}, gold=gold.gold)


def format_ids(ids: Iterable[str]) -> str:
    return named((row_id, 0) for row_id in ids)


def _find_id_columns(rows: Sequence[Answer], file_name: str) -> list[str]:
    names = [x for x in ROLES["id"] if any(row.first(x) is not None for row in rows)]
    if not names:
        raise InputError(f"{file_name} lacks {_ID_COLUMN}")
    return names


def _apply_amber_names(row: Answer) -> Answer:
    """AMBER's annotations call the gold `truth` and the category `type`."""
    if row.gold is not None or "truth" not in row.fields:
        return row
    fields = {"category": row.first("type"), **row.fields, "answer": row.first("truth")}
    return Answer.of(row.key, fields)


def _read_question(row: Answer) -> str:
    """Return only its words, which editors and spreadsheets leave unchanged."""
    text = unicodedata.normalize("NFKC", row.question or str(row.first("prompt") or ""))
    return " ".join(re.findall(r"\w+", re.sub(r"<image ?\d*>", " ", text).casefold()))


def _read_image_stem(row: Answer) -> str:
    """Return "" unless the cell is a file name; it may also be an id or a row's index."""
    path = PurePath(row.image_name or "")
    return path.stem if path.suffix[1:].isalpha() else ""
