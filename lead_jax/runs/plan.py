"""Carrying out one run, or the several of a sweep as one batch."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lead_jax.core.errors import InputError
from lead_jax.engine import hosts
from lead_jax.engine.loading import Loader
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.request import Request
from lead_jax.runs import resume, writer
from lead_jax.runs.data import Data
from lead_jax.runs.folder import named, of_host
from lead_jax.runs.prompt_changes import PromptChanges
from lead_jax.runs.resume import Work

_LEAST_ROWS_TO_REFUSE = 10  # when none of their images is found


class Display(Protocol):
    """Where a plan says how it is getting on."""

    def note(self, text: str) -> None: ...

    def decoding(self, done: int, total: int) -> contextlib.AbstractContextManager[None]: ...

    def advance(self, tokens: int, rows: int) -> None: ...


@dataclasses.dataclass(frozen=True)
class Plan:
    """Runs of one model over the same rows.

    Attributes:
        runs: by folder.
        open_data: gives the rows of host I of N.
        notes: what `run.json` records beside the settings, such as where the data is.
    """

    runs: Mapping[Path, Decoding]
    loader: Loader
    open_data: Callable[[tuple[int, int]], Data]
    notes: Callable[[Data], Mapping[str, Any]]
    samples: int
    batch_size: int | None

    def carry_out(self, display: Display, in_cluster: bool = False) -> list[Work]:
        """What this host has written: nothing, if another host of its replica writes."""
        mesh = self.loader.choose_mesh()
        share = hosts.Share.of(mesh) if in_cluster else hosts.Share()
        if in_cluster and (mesh is None or not mesh.is_multi_process):
            hosts.part()
        data = self.open_data(share[:2])
        _mind_lacking_images(data, display)
        settings = self._settings(data)
        if not hosts.agree(mesh, json.dumps([settings, [*data.ids], self.samples]).encode()):
            raise InputError("the hosts of one replica have different models, settings or data")

        with contextlib.ExitStack() as stack:
            works, notes = [], self.notes(data)
            pending = np.zeros((len(self.runs), len(data.ids), self.samples), bool)
            for index, (folder, decoding) in enumerate(self.runs.items() if share.writes else ()):
                folder = of_host(folder, share.number if share.total > 1 else None)
                stack.enter_context(writer.locked(folder))
                changes = PromptChanges(self.loader.processor, decoding)
                works.append(Work(folder, data, self.samples, settings[index], notes, changes))
                pending[index] = works[-1].pending()
                _name_untraced(works[-1], "are decoded again", display)
            if pending.size and (pending := hosts.gather(mesh, pending)[0]).any():
                self._decode(data, pending, works, display)
        for work in works:
            outcome = "gave other tokens this time, so their answers stay without one"
            _name_untraced(work, outcome, display)
        warnings = (
            decoding.describe_inactivity(work.summary.counts)
            for work, decoding in zip(works, self.runs.values(), strict=False)
            if work.summary.tokens
        )
        for warning in dict.fromkeys(filter(None, warnings)):
            display.note(warning)
        return works

    def _settings(self, data: Data) -> list[dict[str, Any]]:
        model = self.loader.identity()
        shard = {"shard": "{}/{}".format(*data.shard)} if data.shard[1] > 1 else {}
        return [{**model, **self.loader.describe(x), **shard} for x in self.runs.values()]

    def _requests(
        self, data: Data, pending: np.ndarray, run_of: list[int]
    ) -> Iterator[tuple[Request, Decoding]]:
        """Runs that can share a batch go together, row by row, and so share their prefill."""
        decodings = [*self.runs.values()]
        for batch_key in dict.fromkeys(decoding.batch_key for decoding in decodings):
            chosen = np.array([decoding.batch_key == batch_key for decoding in decodings])
            for run, request in resume.requests(data, pending & chosen[:, None, None]):
                run_of.append(run)
                yield request, decodings[run]

    def _decode(
        self, data: Data, pending: np.ndarray, works: Sequence[Work], display: Display
    ) -> None:
        run_of: list[int] = []  # by the request's number
        requests = self._requests(data, pending, run_of)
        events = self.loader.load().progress(requests, None, self.batch_size)
        try:
            with (
                contextlib.ExitStack() as stack,
                display.decoding(int((~pending).sum()), pending.size),
                contextlib.closing(events),
            ):
                outs = [stack.enter_context(writer.appending(work.run)) for work in works]
                for number, tokens, result in events:
                    if result and works:
                        works[run_of[number]].keep(result, outs[run_of[number]])
                    display.advance(tokens, rows=int(result is not None))
        except OSError as error:
            raise InputError(
                f"{next(iter(self.runs))}: {error}; what has finished is kept, and the same "
                "command resumes"
            ) from error
        except KeyboardInterrupt, SystemExit:
            done = sum(work.summary.results for work in works)
            display.note(f"stopped at {done:,} rows; the same command resumes")
            raise


def _mind_lacking_images(data: Data, display: Display) -> None:
    lacking, rows = data.lacking_images, len(data.ids)
    text = f"the images of {lacking:,} of {rows:,} rows are not found; try --image-root FOLDER"
    if lacking == rows >= _LEAST_ROWS_TO_REFUSE:
        raise InputError(f"{data.source.name}: {text}")
    if lacking:
        display.note(text)


def _name_untraced(work: Work, outcome: str, display: Display) -> None:
    if lost := work.untraced:
        rows = f"{len(lost):,} rows (ids {named(lost)})"
        display.note(f"{work.run.folder}: {rows} have no intact trace, and {outcome}")
