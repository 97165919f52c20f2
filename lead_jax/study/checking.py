"""Checking the texts of a run or of a file against their images."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Unpack

import lead_jax
from lead_jax.analysis import page
from lead_jax.analysis.page_file import PageFile
from lead_jax.checkpoints_convert.source import absolute, user_path
from lead_jax.core.errors import InputError, checked_options
from lead_jax.core.spans import CheckedSpans
from lead_jax.engine.loading import Loader
from lead_jax.engine.model import Model
from lead_jax.evaluation.answers import Answers, read_answers
from lead_jax.inputs.decoding import Decoding, whole_number
from lead_jax.runs.check_file import open_check_file
from lead_jax.runs.checks import CHECKS, Checked
from lead_jax.runs.folder import RUN, Key, host_folders
from lead_jax.runs.records import DataSource
from lead_jax.runs.showing import note
from lead_jax.runs.texts import Text, TextSource
from lead_jax.study.check_results import Checks
from lead_jax.study.options import Location, ScoreOptions, columns_of, only, path_of
from lead_jax.study.progress import LOG_SECONDS
from lead_jax.study.running import LoadOptions, loader_of

_MAX_PAGE_ROWS = 1000
_DIGEST_NAMES = ("model_fingerprint", "weights_digest")


class CheckOptions(LoadOptions, total=False):
    """Which texts are checked. For a run, the model's options default to the run's."""

    max_image_tokens: int | None  # for each image
    limit: int | None  # only the first rows
    image_root: Location | None  # where the images are now
    columns: Mapping[str, str]  # from our name to yours, such as {"text": "summary"}
    encoding: str  # of text with no byte-order mark


def check(
    data: Location,
    model: Model | Location | None = None,
    *,
    out: Location | None = None,
    report: Location | None = None,
    **options: Unpack[CheckOptions],
) -> Checks:
    """Checks every text of a run or a file against its images, as `lead-jax check` does.

    Args:
        data: a `Run` or its folder, or a data file with a column of texts.
        model: from `load`, or what `load` takes. For a run it defaults to the run's own, which is
            refused if the run was tuned or the weights have changed.
        out: a file of JSON lines, from which the same call resumes. For a whole run it is
            `checks.jsonl` there, for `report`. One of another input or model is refused.
        report: an HTML page of the first 1,000 texts, with their spans marked.
        **options: those of `CheckOptions`.
    """
    if not isinstance(data, str | os.PathLike):
        raise InputError("check takes a run or a file; for texts in Python, use model.check_many")
    limit = whole_number("limit", checked_options(options, CheckOptions).get("limit"))
    path, image_root = user_path(data), path_of(options.get("image_root"))
    if not ((path / RUN).exists() or host_folders(path)):
        file = DataSource(os.fspath(data), options.get("encoding", "utf-8"))
        columns = columns_of(only(options, ScoreOptions))
        source = TextSource.from_file(file, columns, image_root, limit)
        return CheckJob(source, model, out, report, options).run()

    answers = read_answers(path)
    for message in answers.notes:
        note(message)
    settings = answers.info["settings"]
    if model is None and "params_digest" in settings:
        raise InputError(
            f"{path} was run with tuned parameters, which it does not store; pass the tuned model "
            "to check(), or name the model that is to check it with --model"
        )
    # A model that is given sees the images at the run's size, and takes no other setting.
    inherited = ["max_image_tokens"] + ([] if model else ["dtype", "quantize", "profile"])
    defaults: Any = {name: settings.get(name) for name in inherited}
    job = CheckJob(
        TextSource([path], lambda: _read_run_texts(answers, image_root)),
        model or answers.info["model"],
        out or (None if limit else path / CHECKS),
        report,
        defaults | options,
    )
    if model is None:
        _validate_same_weights(path, settings, job.model_record)
    return job.run(
        replaces_stale=job.out_path is not None and _is_same_path(job.out_path, path / CHECKS)
    )


class CheckJob:
    """One model on one source of texts. The weights are loaded only if a text needs them.

    Attributes:
        model_record: the identity of the model, and every setting that decides a support.
    """

    def __init__(
        self,
        source: TextSource,
        model: Model | Location | None,
        out: Location | None,
        report: Location | None,
        options: CheckOptions,
    ) -> None:
        if model is None:
            raise InputError("give the model that is to do the checking with --model")
        self._source, self._limit = source, options.get("limit")
        self.out_path = user_path(out) if out else None
        self._page_file = PageFile.from_inputs(report, "check", source.inputs) if report else None
        if self.out_path and self._page_file and _is_same_path(self.out_path, self._page_file.path):
            raise InputError(f"--out and --report must be different files; both are {out}")
        self._loader = loader_of(model, only(options, LoadOptions))
        self.model_record = _describe_model(self._loader, options.get("max_image_tokens"))

    def run(self, replaces_stale: bool = False) -> Checks:
        """Check the texts that `out_path` lacks. `replaces_stale` is as for `CheckFile`."""
        opened_file = (
            open_check_file(self.out_path, self._source, self.model_record, replaces_stale)
            if self.out_path
            else contextlib.nullcontext()
        )
        rows, thumbnails, logged_at = list[Checked](), list[list[Any]](), time.monotonic()
        with opened_file as file:
            if finished_rows := file.finished_rows if file else {}:
                note(f"{self.out_path}: {len(finished_rows):,} finished texts are kept")
            for text, row in self._generate_rows(finished_rows):
                if file and row.key not in finished_rows:
                    file.append_row(row)
                rows.append(row)
                if self._page_file and len(thumbnails) < _MAX_PAGE_ROWS:
                    thumbnails.append([*map(page.thumbnail, text.images)])
                if time.monotonic() > logged_at + LOG_SECONDS:
                    logged_at = time.monotonic()
                    note(f"{len(rows):,} texts are checked")
            if file:
                file.commit_rows(rows)
        if self._page_file:
            self._page_file.write_html(page.of_checks(rows, thumbnails))
        return Checks(rows)

    def _generate_rows(
        self, finished_rows: Mapping[Key, Checked]
    ) -> Iterator[tuple[Text, Checked]]:
        texts, lookahead = itertools.tee(itertools.islice(self._source.read_all(), self._limit))
        results = self._check_texts(x for x in lookahead if not (x.fault or x.key in finished_rows))
        for text in texts:
            if text.key in finished_rows:
                yield text, finished_rows[text.key]
                continue
            row = Checked(text.id, text.sample, text.text, [], model=self.model_record)
            if isinstance(spans := text.fault or next(results), CheckedSpans):
                images = text.describe_images()
                yield text, row._replace(spans=spans, unchecked=spans.unchecked, images=images)
            else:
                yield text, row._replace(error=str(spans))

    def _check_texts(self, texts: Iterable[Text]) -> Iterator[CheckedSpans | InputError]:
        """As a generator, this loads the weights at the first `next`."""
        pairs = ((text.text, text.images) for text in texts)
        max_image_tokens = self.model_record["max_image_tokens"]
        yield from self._loader.load().check_many(pairs, max_image_tokens=max_image_tokens)


def _describe_model(loader: Loader, max_image_tokens: int | None) -> dict[str, Any]:
    checkpoint = loader.checkpoint
    settings = loader.describe(Decoding.for_prompts(checkpoint, max_image_tokens=max_image_tokens))
    return {
        "name": absolute(checkpoint.source.name),
        **loader.identity(),
        **{name: settings[name] for name in ("dtype", "quantize", "profile", "max_image_tokens")},
        "release": lead_jax.__version__,
    }


def _validate_same_weights(
    run_path: Path, settings: Mapping[str, Any], model_record: Mapping[str, Any]
) -> None:
    for name in _DIGEST_NAMES:  # the oldest runs have no `weights_digest`
        if name in settings and settings[name] != model_record[name]:
            raise InputError(
                f"{model_record['name']} is not the model that wrote {run_path}: {name} changed "
                f"from {settings[name]} to {model_record[name]}; to check with it anyway, name it "
                "with --model"
            )


def _read_run_texts(answers: Answers, image_root: Path | None) -> Iterator[Text]:
    groups = itertools.groupby(answers.rows, lambda row: row.key[0])
    rows_by_id = {row_id: [*rows] for row_id, rows in groups}
    for request in answers.requests(image_root):
        for row in rows_by_id.pop(str(request.id)):
            fault = "the row failed in the run" if row.failed else None
            yield Text(row.fields["id"], row.key[1], row.text, request.all_images, fault)
    fault = "its data has changed since the run, or its image is not found; try --image-root"
    for row in itertools.chain(*rows_by_id.values()):
        yield Text(row.fields["id"], row.key[1], row.text, [], fault)


def _is_same_path(first: Path, second: Path) -> bool:
    return first.resolve() == second.resolve()
