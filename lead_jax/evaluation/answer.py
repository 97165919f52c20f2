"""One result line: its reply, its gold, and how it ended."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lead_jax.core.errors import InputError
from lead_jax.core.thinking import Markers
from lead_jax.evaluation.benchmarks import Benchmark
from lead_jax.inputs.cells import is_empty
from lead_jax.inputs.columns import GOLDS, ROLES, Columns, plain_name
from lead_jax.inputs.rows import read_row
from lead_jax.runs.folder import Key

_NO_ERROR = ("false", "0", "none", "null", "nan")  # as a table spells it


class Answer(NamedTuple):
    """A result line, read. Its fields' names are in lower case, with underscores for spaces."""

    key: Key
    fields: Mapping[str, Any]
    text: str
    thinking: str | None
    answer: str | None  # None if the thinking never closed
    failed: bool
    gold: Any

    @classmethod
    def of(cls, key: Key, line: Mapping[str, Any], markers: Markers = Markers()) -> Answer:
        fields = {name if len(name) == 1 else plain_name(name): x for name, x in line.items()}
        reply = _alone(fields.get("model_answer"))
        text = "" if reply is None else str(reply)
        thinking, answer = markers.split(text)
        if str(fields.get("answered")).lower() == "false":  # a template opened the thinking
            thinking, answer = thinking or answer, None
        failed = reply is None or _reports_failure(fields, text)
        return cls(key, fields, text, thinking, answer, failed, _gold(fields))

    def with_reply(self, text: str) -> Answer:
        """The same row, had this been its whole answer."""
        fields = {**self.fields, "finish_reason": "stop"}
        return self._replace(fields=fields, text=text, thinking=None, answer=text.strip())

    def first(self, *names: str) -> Any:
        """The value of the first of these fields that has one."""
        for name in names:
            if name in self.fields and not is_empty(self.fields[name]):
                return self.fields[name]
        return None

    @property
    def question(self) -> str:
        return str(self.first(*ROLES["question"], "question_for_eval", "query_cot") or "")

    def asked(self, columns: Columns = Columns(strict=False)) -> str:
        """The question with its hint and its options, as far as the line tells them."""
        try:
            request = read_row(self.fields, columns)
            return request.question_with_options(None) or "\n".join(request.texts) or self.question
        except InputError, TypeError:
            return self.question

    @property
    def hit_limit(self) -> bool:
        return self.fields.get("finish_reason") == "length"

    @property
    def thinking_cut(self) -> bool:
        return str(self.fields.get("thinking_cut")).lower() in ("true", "1")

    @property
    def image_name(self) -> str | None:
        return self.image_path and re.split(r"[/\\]", self.image_path)[-1]

    @property
    def image_path(self) -> str | None:
        """Of the first image, as far as the line tells it."""
        for name in (*ROLES["image"], "image_source", "file_name"):
            cell = self.fields.get(name)
            cell = cell[0] if isinstance(cell, list) and cell else cell
            cell = cell.get("path") if isinstance(cell, Mapping) else cell
            if cell not in (None, "", []):
                return str(cell)
        return None

    @property
    def tokens(self) -> list[int] | None:
        tokens = self.fields.get("token_ids")
        return tokens if isinstance(tokens, list) else None


def with_golds(
    rows: Sequence[Answer], benchmark: Benchmark, mapping: Mapping[str, str]
) -> list[Answer]:
    """From the one column that `--column answer=` or the benchmark names, if the rows have it."""
    columns = Columns(mapping)
    if columns.ignores("answer"):
        return [row._replace(gold=None) for row in rows]
    column = "answer" if "answer" in columns.sources else benchmark.gold
    if column and not columns.ignores(column) and any(x.first(column) is not None for x in rows):
        return [row._replace(gold=_alone(row.first(column))) for row in rows]
    if len(names := [name for name in GOLDS if not columns.ignores(name)]) < len(GOLDS):
        return [row._replace(gold=_gold(row.fields, names)) for row in rows]
    return [*rows]


def _alone(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _gold(fields: Mapping[str, Any], names: Sequence[str] = GOLDS) -> Any:
    # In POPE's own result files, `answer` is the model's.
    if str(label := fields.get("label")).lower() in ("yes", "no") and "label" in names:
        return label
    golds = (fields[name] for name in names if name in fields)
    return next((_alone(gold) for gold in golds if not is_empty(gold)), None)


def _reports_failure(fields: Mapping[str, Any], text: str) -> bool:
    """Beside a reply, a column such as `error_type` is the user's own analysis."""
    if reason := fields.get("finish_reason"):
        return reason == "error"
    errors = (fields.get(name) for name in ("error", "error_type", "error_message"))
    is_reply = text.strip() and not re.match(
        r"\W*(?:error|exception|failed)\b", text, re.IGNORECASE
    )
    return not is_reply and any(x and str(x).lower() not in _NO_ERROR for x in errors)
