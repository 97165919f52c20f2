"""Starting a run, or taking one up where it stopped."""

import dataclasses
import importlib.metadata
import itertools
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import lead_jax
from lead_jax.core.errors import InputError
from lead_jax.engine.result import Result
from lead_jax.inputs.columns import Columns
from lead_jax.inputs.request import Request
from lead_jax.runs import writer
from lead_jax.runs.data import Data, request_digest
from lead_jax.runs.folder import PROMPT_VERSION, Key, Run, differing_settings, key_of
from lead_jax.runs.prompt_changes import PromptChanges
from lead_jax.runs.summary import Summary

_PACKAGES = ("jax", "jaxlib", "flax", "transformers", "tokenizers", "pillow")
_KEPT_UNLESS_GIVEN = ("benchmark", "annotations", "synonyms", "golds")


class Work:
    """What remains to be done in a folder, whose lock the caller holds.

    Args:
        settings: all that decides the results. A folder with other ones is refused.
        notes: what is recorded and may differ, such as where the model and the data were.
        changes: compares a run from an older release with what would be asked now.

    Attributes:
        summary: of the results that are kept.
        untraced: the tokens of each result whose trace is lost. Its row is decoded again.
    """

    def __init__(
        self,
        folder: Path,
        data: Data,
        samples: int,
        settings: Mapping[str, Any],
        notes: Mapping[str, Any],
        changes: PromptChanges,
    ) -> None:
        self._data, self._samples = data, samples
        self.summary = Summary()
        self._done: set[Key] = set()
        if run := writer.existing_run(folder):
            _check_settings(run, changes.upgrade_settings(run), settings)
            _check_thinking_column(run, data)
            _check_data(run, data, changes)
            if all(line["error"] for line in run.results()):  # nothing ties it to its data yet
                writer.mend(run, lambda _: False)
                run = None
        info = {**notes, "samples": samples, "expected_results": len(data.ids) * samples}
        info |= {"prompt_version": PROMPT_VERSION, "settings": settings, **_platform()}
        self.run = writer.create_run(folder, _continued(run.info, info) if run else info)

        writer.mend(self.run, lambda line: not (line["error"] and self._is_wanted(key_of(line))))
        for line in self.run.results():
            if self._is_wanted(key_of(line)):
                self._done.add(key_of(line))
                self.summary.add(line)
        self.untraced = {key: x for key, x in self.run.untraced().items() if key in self._done}

    def _is_wanted(self, key: Key) -> bool:
        return key[0] in self._data.ids and key[1] < self._samples

    def pending(self) -> np.ndarray:
        """[rows, samples]: what has no result yet, or no trace."""
        whole = self._done - self.untraced.keys()
        wanted = itertools.product(self._data.ids, range(self._samples))
        return np.array([key not in whole for key in wanted], bool).reshape(-1, self._samples)

    def keep(self, result: Result, out: writer.Appender) -> None:
        """An answer that is there already stays, and takes the new trace if that is its own."""
        if (key := (str(result.id), result.sample)) not in self.untraced:
            out.trace(result)  # first, so that no result is ever without its trace
            self.summary.add(out.line(result))
        elif result.token_ids == self.untraced[key]:
            out.trace(result)
            del self.untraced[key]


def requests(data: Data, pending: np.ndarray) -> Iterator[tuple[int, Request]]:
    """Of pending [runs, rows, samples], each run's index and request, a row at a time."""
    for request, own in zip(data, pending.swapaxes(0, 1), strict=False):
        if own.any():
            fields = {**request.fields, "request_digest": request_digest(request)}
            for run, sample in np.argwhere(own).tolist():
                yield run, dataclasses.replace(request, sample=sample, fields=fields)


def _continued(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """A later start that asks for less does not make the run a smaller one."""
    info = {**now, **{name: before[name] for name in _platform()}}
    info |= {name: now.get(name) or before.get(name) for name in _KEPT_UNLESS_GIVEN}
    info |= {name: max(now[name], before.get(name, 0)) for name in ("samples", "expected_results")}
    limits = now["limit"], before.get("limit")
    return info | {"limit": max(limits) if all(limits) else None}


def _check_settings(run: Run, before: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    names = differing_settings(before, settings)
    changes = [
        f"{name} was {before.get(name)!r} and is now {settings.get(name)!r}"
        for name in (["method"] if "method" in names else names)
    ]
    if changes:
        changes += ["your method's code, or a value that it reads, is another"] * (
            "method_code" in names
        )
        way_out = "name the run's --method, or " * ("method" in names)
        raise InputError(
            f"{run.folder} holds a run with other settings: {'; '.join(changes)}; "
            f"{way_out}choose another --out"
        )


def _check_thinking_column(run: Run, data: Data) -> None:
    """A row's digest holds the column's value, but not whether it was read."""
    was_ignored = Columns(run.info.get("columns") or {}).ignores("enable_thinking")
    is_ignored = data.columns.ignores("enable_thinking")
    if was_ignored != is_ignored and run.prompt_version == PROMPT_VERSION:
        raise InputError(
            f"{run.folder} was started {'with' if was_ignored else 'without'} --column "
            "enable_thinking=none; do the same, or choose another --out"
        )


def _check_data(run: Run, data: Data, changes: PromptChanges) -> None:
    """Every row that has an answer must still be in the data, and be asked as it was."""
    digests = {str(x["id"]): x["request_digest"] for x in run.results() if not x["error"]}
    stopped_tokens = changes.find_stopped_rows(run)
    release, source = run.info["versions"]["lead_jax"], data.source.name
    refusal = f"{run.folder} holds a run on other data: the row with id"
    requests = data.all_requests()
    while digests:
        if (request := next(requests, None)) is None:
            raise InputError(f"{refusal} {next(iter(digests))} is not in {source}")
        if (before := digests.pop(str(request.id), None)) is None:
            continue
        if before != request_digest(request):
            older = f", or release {release} read it otherwise" * (release != lead_jax.__version__)
            raise InputError(
                f"{refusal} {request.id} has another question, image or field in {source}, or its "
                f"image is not found{older}; choose another --out"
            )
        stopped = stopped_tokens.get(str(request.id), ())
        if change := request.fault or changes.describe_change(run, request, stopped):
            raise InputError(
                f"{run.folder} holds prompts that are not made any more: release {release} asked "
                f"the row with id {request.id}, though {change}; choose another --out"
            )


def _platform() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "versions": {"lead_jax": lead_jax.__version__, "python": platform.python_version()}
        | versions,
        "device": {"kind": jax.devices()[0].device_kind, "count": jax.device_count()},
    }
