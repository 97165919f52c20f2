"""What there is to score: run folders, the folders of several shards, or a bare results file."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lead_jax.checkpoints_convert.profiles import profiles
from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError
from lead_jax.core.thinking import Markers
from lead_jax.evaluation.answer import Answer, with_golds
from lead_jax.evaluation.benchmarks import Benchmark, find_benchmark
from lead_jax.evaluation.gold_file import GoldFile, format_ids
from lead_jax.inputs.cells import is_empty, parse_integer, tidy, validate_depth
from lead_jax.inputs.columns import ROLES, Columns, plain_name
from lead_jax.inputs.request import Request
from lead_jax.runs import first_prompts
from lead_jax.runs.data import Data, request_digest
from lead_jax.runs.folder import RESULTS, ROWS, Key, Run, differing_settings, host_folders, key_of
from lead_jax.runs.records import DataSource
from lead_jax.runs.tables import CutShort, Flawed

# What other tools call the reply. The last group may also name a question or a gold.
_REPLY_COLUMNS = (
    ("model_answer",),
    ("response", "output", "prediction"),
    ("text", "caption", "answer"),
)
_REPLY_HINT = "`model_answer`; name the reply's column with --column model_answer=NAME"
_SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "average", "mean"}

type _Line = tuple[str, Key, dict[str, Any]]  # location, key and fields


@dataclasses.dataclass(frozen=True)
class Answers:
    """Made by `read_answers`."""

    name: str
    rows: Sequence[Answer]
    runs: Sequence[Run]
    notes: Sequence[str]
    all_rows: Sequence[Answer]  # that were read, whichever `rows` are kept
    expected: int  # results, if all of the data had been run
    mapping: Mapping[str, str]  # the run's `--column`, and the reader's
    gold_path: Path | None = None  # the `--golds` file that is joined to the rows

    @property
    def info(self) -> Mapping[str, Any]:
        return self.runs[0].info if self.runs else {"data": self.name}

    def with_golds_of(self, benchmark: Benchmark) -> Answers:
        return dataclasses.replace(self, rows=with_golds(self.rows, benchmark, self.mapping))

    @functools.cached_property
    def columns(self) -> Columns:
        """As the run read its data."""
        benchmark, mapping = (
            find_benchmark(self.info.get("benchmark")),
            self.info.get("columns", {}),
        )
        if self.runs and self.runs[0].prompt_version == 1:
            names = {name for row in self.all_rows for name in row.fields}
            mapping = first_prompts.unread_columns(names, benchmark.name) | mapping
        return benchmark.columns(mapping, strict=False)

    def requests(self, image_root: Path | None = None) -> Iterator[Request]:
        """Of its rows, read anew from the data, since a result's line holds no image.

        A row that is no longer what was asked, or whose image is not the one seen, is left out.
        """
        info, digests = self.info, {x.key[0]: x.fields.get("request_digest") for x in self.rows}
        encoding, root = info.get("encoding", "utf-8"), info.get("image_root")
        name, root = info["data"], image_root or (Path(root) if root else None)
        if info.get("relative_to") and not Path(name).exists():  # the run, or its sweep, has moved
            folder = self.runs[0].folder.absolute()
            moved = (x / ROWS / Path(name).name for x in (folder, folder.parent))
            name = str(next(filter(Path.exists, moved), name))
            root = root or Path(name).parent
        source = DataSource(name, encoding, *map(info.get, ("split", "subset", "relative_to")))
        for request in Data(source, self.columns, root, info.get("limit")).all_requests():
            if (own := str(request.id)) not in digests:
                continue
            digest, forms = digests.pop(own), [request]
            if self.runs and self.runs[0].prompt_version == 1:
                forms = first_prompts.forms_of(request, self.columns)
            asked = (x for x in forms if not self.runs or request_digest(x) == digest)
            yield from itertools.islice(asked, 1)


def read_answers(
    *paths: str | os.PathLike[str],
    encoding: str = "utf-8",
    mapping: Mapping[str, str] = {},
    golds: Path | None = None,
) -> Answers:
    """Several paths are the parts of one run. So are the folders of hosts within one folder.

    Args:
        mapping: what `--column` gives, such as `answer` to the column of the golds.
        golds: a data file with the golds, joined by id; by default, the one that the run recorded.
    """
    found = [user_path(path) for path in paths]
    runs = [Run(run) for path in found if path.is_dir() for run in host_folders(path) or [path]]
    notes, info = _check_shards(runs), runs[0].info if runs else {}
    lines: list[tuple[Path, Iterable[_Line]]] = [(x.folder, _run_lines(x, mapping)) for x in runs]
    for path in (path for path in found if not path.is_dir()):
        source = DataSource(str(path), encoding)
        file_lines, file_notes = _read_results_file(source, mapping, has_gold_file=bool(golds))
        lines.append((path, file_lines))
        notes += file_notes

    markers = _markers(info)
    places: dict[Key, str] = {}
    rows = []
    for path, numbered in lines:
        for place, key, line in numbered:
            if key in places:
                raise InputError(
                    f"the id {key[0]} stands at both {places[key]} and {place} of {path}"
                )
            places[key] = f"{place} of {path}"
            rows.append(Answer.of(key, line, markers))
    name = " ".join(os.fspath(path) for path in paths)
    if not rows:
        raise InputError(f"{name} has no results")
    # Rows end in any order, and a score's resamples must not depend on it.
    rows.sort(key=lambda row: (len(row.key[0]), row.key))
    expected, more = _expected(runs, rows) if runs else (len(rows), [])
    answers = Answers(name, rows, runs, notes + more, rows, expected, info.get("columns", {}))
    if golds:
        answers = _join_golds(answers, GoldFile(DataSource(str(golds), encoding), mapping))
    elif info.get("golds"):
        answers = _join_recorded_golds(answers, mapping)
    for ours, sources in Columns(mapping).sources.items():
        for column in () if golds and ours == "model_answer" else sources:
            if all(row.first(column, column.upper()) is None for row in answers.rows):
                searched = f"{name} joined with {golds}" if golds else name
                raise InputError(f"{searched} has no column {column!r} for {ours}")
    answers = dataclasses.replace(answers, mapping={**answers.mapping, **mapping})
    return answers.with_golds_of(find_benchmark(info.get("benchmark")))


def _join_golds(answers: Answers, gold_file: GoldFile) -> Answers:
    rows, unanswered = gold_file.join_results(answers.rows, answers.name)
    notes = [*answers.notes]
    if unanswered:
        notes.append(
            f"{len(unanswered):,} ids of {gold_file.source.name} have no result: "
            f"{format_ids(unanswered)}"
        )
    sample_count = len({row.key[1] for row in rows})
    # The run's own `--column answer=` was about its data file.
    mapping = {ours: theirs for ours, theirs in answers.mapping.items() if ours != "answer"}
    return dataclasses.replace(
        answers,
        rows=rows,
        all_rows=rows,
        notes=notes,
        expected=max(answers.expected, len(rows) + len(unanswered) * sample_count),
        mapping=mapping | {x: y for x, y in gold_file.mapping.items() if x == "answer"},
        gold_path=gold_file.path,
    )


def _join_recorded_golds(answers: Answers, mapping: Mapping[str, str]) -> Answers:
    """Join the run's `--golds`. If that file has moved, the run opens without any golds."""
    recorded = answers.info["golds"]
    if not Path(recorded["path"]).exists():
        notes = [*answers.notes, f"{recorded['path']} is not there; give --golds"]
        mapping = {**answers.mapping, "answer": "none"}
        return dataclasses.replace(answers, notes=notes, mapping=mapping)
    source = DataSource(recorded["path"], answers.info["encoding"])
    return _join_golds(answers, GoldFile(source, {**recorded["columns"], **mapping}))


def _markers(info: Mapping[str, Any]) -> Markers:
    return profiles().get(info.get("settings", {}).get("profile"), profiles()["none"]).markers


def _run_lines(run: Run, mapping: Mapping[str, str]) -> Iterator[_Line]:
    columns = Columns(mapping)
    for number, line in enumerate(run.results(), start=1):
        validate_depth(line, f"{run.folder / RESULTS}: line {number}")
        yield f"line {number}", key_of(line), columns.fields(line, "") if mapping else line


def _read_results_file(
    source: DataSource, mapping: Mapping[str, str], has_gold_file: bool
) -> tuple[list[_Line], list[str]]:
    """Return the lines of a bare results file, and notes on the rows that are not results."""
    if has_gold_file and "model_answer" not in mapping:
        mapping = {**mapping, "model_answer": _find_reply_column(source)}
    columns, lines, notes, has_replies = Columns(mapping), [], [], False
    has_reply = Columns({"question": mapping.get("model_answer", "model_answer")}).is_header
    for number, (location, record) in enumerate(source.records(has_reply, _REPLY_HINT)):
        line = columns.fields(tidy(record), f"{source.name}: {location}")
        if has_gold_file:
            line = _drop_reply_source(line, columns)
        cells = {plain_name(name): value for name, value in line.items()}
        has_replies = has_replies or "model_answer" in cells
        if isinstance(record, Flawed) and (
            isinstance(record, CutShort) or has_reply(record.columns)
        ):
            line |= {"finish_reason": "error", "error": f"{location} has {record.reason}"}
        elif source.is_table and _is_summary_row(cells):
            notes.append(f"{location} of {source.name} is skipped: it is not a result")
            continue
        row_id = columns.value("id", line)
        key = str(number if row_id is None else row_id), parse_integer(cells.get("sample")) or 0
        lines.append((location, key, line))
    if not has_replies:
        raise InputError(f"{source.name} has no {_REPLY_HINT}")
    return lines, notes


def _is_summary_row(cells: Mapping[str, Any]) -> bool:
    """Detect a spreadsheet's row of totals or units: it has no reply, and identifies no request."""
    if cells.get("model_answer"):
        return False
    names = [x for role in ("id", "question", "image") for x in ROLES[role] if x in cells]
    identifiers = {str(cells[name]).lower().rstrip(":") for name in names}
    first_cell = str(next(iter(cells.values()))).lower().rstrip(":")
    return identifiers <= _SUMMARY_LABELS | {"", "-"} if names else first_cell in _SUMMARY_LABELS


def _find_reply_column(source: DataSource) -> str:
    """Return the reply's column in a results file whose questions and golds are elsewhere."""
    known = [*itertools.chain(*_REPLY_COLUMNS)]
    records = source.records(lambda cells: any(Columns.has(x, known) for x in cells), _REPLY_HINT)
    filled = {plain_name(x) for _, record in records for x in record if not is_empty(record[x])}
    for group in _REPLY_COLUMNS:
        match [name for name in group if name in filled]:
            case [name]:
                return name
            case [first, second, *_]:
                raise InputError(
                    f"{source.name} has both {first!r} and {second!r}; name the reply's column "
                    "with --column model_answer=NAME"
                )
    return "model_answer"


def _drop_reply_source(line: Mapping[str, Any], columns: Columns) -> dict[str, Any]:
    """Keep a reply only as `model_answer`: under `text`, it would be read as the question."""
    names = columns.sources.get("model_answer", ())
    dropped = {*names, *(x for x, sources in columns.sources.items() if sources == names)}
    return {x: y for x, y in line.items() if x == "model_answer" or plain_name(x) not in dropped}


def _check_shards(runs: Sequence[Run]) -> list[str]:
    settings = [run.info["settings"] for run in runs]
    for run, own in zip(runs, settings, strict=True):
        if differing := {*differing_settings(own, settings[0])} - {"shard"}:
            raise InputError(
                f"{runs[0].folder} and {run.folder} differ in {', '.join(sorted(differing)[:4])}, "
                "so they are not parts of one run; use compare"
            )
    if len({run.prompt_version for run in runs}) > 1:
        older = min(runs, key=lambda run: run.prompt_version)
        raise InputError(
            f"{older.folder} is from a release that built some prompts otherwise; repeat its `run` "
            "command, which checks them, before it is joined to the others"
        )
    shards = {own["shard"] for own in settings if own.get("shard")}
    count = max((int(shard.split("/")[1]) for shard in shards), default=0)
    return [f"only {len(shards)} of {count} shards are here"] if len(shards) < count else []


def _expected(runs: Sequence[Run], rows: Sequence[Answer]) -> tuple[int, list[str]]:
    """How many results all of the data would give, and notes on why there are fewer."""
    info, notes = runs[0].info, []
    asked = sum(run.info.get("expected_results", 0) for run in runs)
    if len(rows) < asked:
        notes.append(f"the run is unfinished: it has {len(rows):,} of {asked:,} results")
    whole, questions = info.get("rows_in_data"), len({row.key[0] for row in rows})
    # Before 0.4.0, run.json told only of the last start, and often not of the data's size.
    limit = info.get("limit") and max(info["limit"], questions)
    if limit and not (whole and whole <= limit):
        share = f" of {whole:,} ({limit / whole:.0%})" if whole else ""
        notes.append(
            f"only the first {limit:,} rows{share} were run, and files are often sorted by category"
        )
    samples = max(info.get("samples", 1), *(row.key[1] + 1 for row in rows))
    return max((whole or 0) * samples, asked, len(rows)), notes
