"""Answering a whole data set, into a folder that resumes."""

import functools
import itertools
import os
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any, TypedDict, Unpack

import jax
from jax.typing import DTypeLike

from lead_jax.checkpoints_convert.source import absolute
from lead_jax.core.errors import InputError, checked_options
from lead_jax.engine.loading import Loader
from lead_jax.engine.mesh import MeshLike
from lead_jax.engine.model import Model
from lead_jax.evaluation.benchmarks import find_benchmark
from lead_jax.evaluation.gold_file import GoldFile
from lead_jax.inputs.decoding import Decoding, Options, whole_number
from lead_jax.runs import given_rows
from lead_jax.runs.data import Data
from lead_jax.runs.folder import ROWS, Run
from lead_jax.runs.plan import Plan
from lead_jax.runs.records import DataSource
from lead_jax.runs.resume import Work
from lead_jax.runs.showing import note
from lead_jax.runs.writer import local_folder
from lead_jax.study.options import Location, ScoreOptions, columns_of, only, scorer_of
from lead_jax.study.progress import Progress

_DRY_RUN_PROMPTS = 3
_SCORING_TRIGGERS = ("benchmark", "golds", "synonyms", "rate_text", "perplexity")


class LoadOptions(TypedDict, total=False):
    """As `load` takes them, for a model that is given by name."""

    dtype: DTypeLike
    quantize: str | None
    profile: str | None
    mesh: MeshLike


class RunOptions(Options, ScoreOptions, LoadOptions, total=False):
    """Which rows are answered."""

    limit: int | None  # only the first rows
    shard: tuple[int, int]  # (i, n) is every nth row, from row i
    samples: int  # answers for each row
    batch_size: int | None  # rows at once in a replica; by default, what fits
    split: str | None  # of a hub data set
    subset: str | None  # of a hub data set


def run(data: Any, model: Model | Location, *, out: Location, **options: Unpack[RunOptions]) -> Run:
    """Answers a whole data set, as `lead-jax run` does. The same call resumes.

    Args:
        data: a file or a hub id; a list of dicts, questions or `Request`s; a table of pandas,
            Polars, pyarrow or datasets; or None for the benchmark's own. Rows that are in no file
            are saved in `out`, with any images that they hold.
        model: from `load`, or what `load` takes.
        out: the run's folder. One that holds other settings, rows or code is refused.
        **options: those of `RunOptions`.

    Returns:
        The run, for `score`, `compare` and `report`.
    """
    job = Job(data, model, local_folder(out), options)
    return job.carry_out({job.folder: job.decoding()})[0].run


class Job:
    """One model on one set of rows. All is checked before any weights are read."""

    def __init__(
        self, data: Any, model: Model | Location, folder: Path, options: RunOptions
    ) -> None:
        self.folder, self._options = folder, checked_options(options, RunOptions)
        self.scorer, self.benchmark = scorer_of(options), find_benchmark(options.get("benchmark"))
        self.is_scored = any(map(options.get, _SCORING_TRIGGERS))
        self._columns, self._gold_file = columns_of(options), None
        if golds := options.get("golds"):
            source = DataSource(absolute(golds), options.get("encoding", "utf-8"))
            self._gold_file = GoldFile(source, columns_of(options))
            self._columns.pop("answer", None)  # it names a column of that file
        self._data, self._loader = data, loader_of(model, only(options, LoadOptions))
        self._samples = whole_number("samples", options.get("samples")) or 1
        self._limit = whole_number("limit", options.get("limit"))
        self._batch_size = whole_number("batch_size", options.get("batch_size"))

    def decoding(self, **changes: Unpack[Options]) -> Decoding:
        """With the benchmark's wording before the profile's, unless the user gave their own."""
        options = only(self._options, Options) | changes
        resolve = functools.partial(Decoding.resolve, self._loader.checkpoint)
        if self.benchmark.instruction and options.get("instruction") is None:
            usual = resolve(**options | {"method": "plain", "settings": {}}).instruction
            options["instruction"] = "\n".join(filter(None, [self.benchmark.instruction, usual]))
        return resolve(**options)

    def preview(self, decoding: Decoding) -> tuple[dict[str, Any], list[str]]:
        """The settings, with facts about the rows, and the first prompts."""
        data, prompts = self._open_data((0, 1)), []
        for request in itertools.islice(data, _DRY_RUN_PROMPTS):
            try:
                prompts.append(self._loader.processor.render(request, decoding))
            except InputError as error:
                raise InputError(f"{data.describe_row(request.id)}: {error}") from None
        _print_notes(data)
        facts = {"rows": len(data.ids), "rows_lacking_images": data.lacking_images}
        facts["rows_without_images"] = data.without_images
        settings = {"model": self._loader.checkpoint.source.name, **self._loader.describe(decoding)}
        return settings | facts, prompts

    def carry_out(self, runs: Mapping[Path, Decoding], in_cluster: bool = False) -> list[Work]:
        if not in_cluster and jax.process_count() > 1:
            raise InputError("a run on several hosts is started with lead-jax run --coordinator")

        def open_data(host: tuple[int, int]) -> Data:
            _print_notes(data := self._open_data(host))
            return data

        plan = Plan(runs, self._loader, open_data, self._notes, self._samples, self._batch_size)
        works = plan.carry_out(Progress(), in_cluster)
        for summary in (work.summary for work in works if work.summary.errors):
            note(f"{summary.errors:,} rows failed; first error: {summary.first_error}")
        return works

    @functools.cached_property
    def _source(self) -> DataSource:
        options, benchmark = self._options, self.benchmark
        encoding, split, subset = (
            options.get("encoding", "utf-8"),
            *map(options.get, ("split", "subset")),
        )
        if isinstance(self._data, str | os.PathLike):
            return DataSource(os.fspath(self._data), encoding, split, subset)
        if self._data is not None:
            columns, root = benchmark.columns(self._columns), self.scorer.image_root
            return given_rows.saved(self._data, self.folder / ROWS, self._limit, columns, root)
        if benchmark.hub is None:
            raise InputError(f"give DATA: {benchmark.file or 'a file or a hub id, or --benchmark'}")
        return DataSource(
            benchmark.hub, encoding, split or benchmark.split, subset or benchmark.subset
        )

    def _open_data(self, host: tuple[int, int]) -> Data:
        """The rows of this shard that fall to this host."""
        options = self._options
        match options.get("shard", (0, 1)):
            case int(index), int(count) if 0 <= index < count:
                shard = index + count * host[0], count * host[1]
            case given:
                raise InputError(f"shard is (i, n), with i from 0 to n - 1, not {given!r}")
        columns, root = self.benchmark.columns(self._columns), self.scorer.image_root
        data = Data(self._source, columns, root, self._limit, shard)
        self.scorer.check(data, self.is_scored, self._gold_file)
        return data

    def _rows_in(self, data: Data) -> int | None:
        """Rows that are given in Python are not read past the limit."""
        if data.source.relative_to and data.limit and data.total >= data.limit:
            return len(self._data) if isinstance(self._data, Sized) else None
        return data.total

    def _notes(self, data: Data) -> dict[str, Any]:
        """What `run.json` records, so that the model, rows and images can be found again."""
        source, checkpoint, mesh = data.source, self._loader.checkpoint, self._loader.mesh
        gold_file = self._gold_file
        paths = {x: getattr(self.scorer, x) for x in ("image_root", "annotations", "synonyms")}
        return {
            "model": absolute(checkpoint.source.name),
            "revision": checkpoint.revision,
            "data": absolute(source.name),
            **{x: getattr(source, x) for x in ("split", "subset", "encoding", "relative_to")},
            "columns": self._columns,
            "golds": gold_file and {"path": gold_file.source.name, "columns": gold_file.mapping},
            "benchmark": self.benchmark.name,
            "limit": data.limit,
            "rows_in_data": self._rows_in(data),
            **{name: path and absolute(path) for name, path in paths.items()},
            "recipe": self._options.get("recipe"),
            "mesh": dict(mesh.shape) if isinstance(mesh, jax.sharding.Mesh) else mesh,
        }


def _print_notes(data: Data) -> None:
    for text in data.notes:
        note(text)


def loader_of(model: Model | Location, options: LoadOptions) -> Loader:
    if isinstance(model, Model):
        if options:
            raise InputError(f"this model is loaded already; give {', '.join(options)} to load")
        return Loader.of(model)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a model is a hub id, a folder or what load gives, not {model!r:.80}")
    return Loader.open(model if isinstance(model, str) else Path(model), **options)
