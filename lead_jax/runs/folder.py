"""Reading a run's folder."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy import pyarrow

from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError
from lead_jax.runs import traces
from lead_jax.runs.showing import Part, Shown
from lead_jax.runs.summary import Summary

FORMAT_VERSION = 1
PROMPT_VERSION = 3  # of the way from a row to its prompt
RUN, RESULTS, TRACES = "run.json", "results.jsonl", "traces.bin"
ROWS = "rows"  # the folder of those that were given in Python
_LATER_DIGESTS = ("weights_digest", "method_code")
_SHOWN_ANSWERS, _SHOWN_CHARACTERS = 5, 80

Key = tuple[str, int]  # a result's id, as text, and its sample


def key_of(line: dict[str, Any]) -> Key:
    return str(line["id"]), line["sample"]


def named(keys: Iterable[Key], most: int = 5) -> str:
    """Their ids, for a message."""
    ids = [own + f" #{sample}" * bool(sample) for own, sample in keys]
    return ", ".join(ids[:most] + ["…"] * (len(ids) > most))


def differing_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """A digest that an older release did not record cannot differ."""
    names = [name for name in {**first, **second} if first.get(name) != second.get(name)]
    return [x for x in names if x not in _LATER_DIGESTS or (x in first and x in second)]


class Run(Shown):
    """A run's folder, whole or still being written. `info` is its `run.json`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = user_path(folder)
        try:
            self.info: dict[str, Any] = json.loads((self.folder / RUN).read_bytes())
            version = self.info["format_version"]
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"{self.folder} has no readable {RUN}: {error}") from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has format version {version}, and this release reads version "
                f"{FORMAT_VERSION}; upgrade lead_jax"
            )

    def __fspath__(self) -> str:
        return str(self.folder)

    def parts(self) -> list[Part]:
        summary, rows = Summary(), [["id", "answer"]]
        for line in self.results():
            summary.add(line)
            if summary.results <= _SHOWN_ANSWERS:
                text = f"error: {line['error']}" if line["error"] else line["model_answer"]
                shortened = textwrap.fill(text, _SHOWN_CHARACTERS, max_lines=1)
                rows.append([named([key_of(line)]), shortened])
        return [*summary.lines(self.folder), rows]

    @property
    def prompt_version(self) -> int:
        return self.info.get("prompt_version", 1)

    def results(self) -> Iterator[dict[str, Any]]:
        """The result lines, in the order in which their rows ended."""
        return (line for line, _ in self.lines())

    def lines(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Each result with its text. A half-written last line is left out."""
        path = self.folder / RESULTS
        if not path.exists():
            return
        with path.open("rb") as file:
            for number, text in enumerate(file, start=1):
                try:
                    line = json.loads(text)
                    key_of(line)
                except ValueError, TypeError, KeyError, RecursionError:
                    if text.strip() and file.peek(1):
                        raise InputError(
                            f"line {number} of {path} is damaged; delete the line to redo its row"
                        ) from None
                    continue
                yield line, text

    def traces(self) -> Iterator[tuple[Any, int, dict[str, np.ndarray]]]:
        """Each result's id, sample and trace, unless that is damaged."""
        done = {key_of(line) for line in self.results() if not line["error"]}
        if not (self.folder / TRACES).exists():
            return
        with (self.folder / TRACES).open("rb") as file:
            latest = {(str(entry.id), entry.sample): entry for entry in traces.entries(file)}
            for key, entry in latest.items():
                if key in done:
                    yield entry.id, entry.sample, entry.read(file)

    def untraced(self) -> dict[Key, list[int]]:
        """The tokens of each result whose trace is lost or damaged."""
        tokens = {key_of(x): x["token_ids"] for x in self.results() if not x["error"]}
        for own, sample, trace in self.traces():
            if trace["token"].tolist() == tokens[str(own), sample]:
                del tokens[str(own), sample]
        return tokens

    def table(self) -> Any:
        """The traces as one pyarrow table, with a row for each token."""
        parts = []
        for own, sample, trace in self.traces():
            steps = len(trace["token"])
            keys = {"id": [str(own)] * steps, "sample": [sample] * steps, "step": np.arange(steps)}
            columns = {name: x if x.ndim == 1 else x.tolist() for name, x in trace.items()}
            parts.append(pyarrow.table(keys | columns))
        return (
            pyarrow.concat_tables(parts, promote_options="default") if parts else pyarrow.table({})
        )


def host_folders(folder: Path) -> list[Path]:
    return sorted(found.parent for found in folder.glob(f"host-*/{RUN}"))


def of_host(folder: Path, host: int | None) -> Path:
    """Where one of several hosts writes, or a lone one. A folder holds one kind or the other."""
    if host is None and host_folders(folder):
        raise InputError(
            f"{folder} holds a run of several hosts; use --coordinator, or change --out"
        )
    if host is not None and (folder / RUN).exists():
        raise InputError(f"{folder} holds a run of one host; drop --coordinator, or change --out")
    return folder if host is None else folder / f"host-{host}"
