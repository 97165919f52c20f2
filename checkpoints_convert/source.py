"""Where a checkpoint's files are: a local folder, or a repository on the Hugging Face hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

import huggingface_hub
import huggingface_hub.constants
import huggingface_hub.errors
import huggingface_hub.utils

from lead_jax.core.errors import InputError

# Everything but the weights. No Python file is ever fetched, and no pickle.
DESCRIPTION_FILES = ("*.json", "*.jinja", "merges.txt", "tokenizer.model")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"

# Some set this to years, to mean no limit. httpcore2 2.19 crashes on one of over 24 days.
huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT = min(
    huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT, 24 * 60 * 60
)


def user_path(name: str | os.PathLike[str]) -> Path:
    """With ~ expanded. `Path.expanduser` would raise on a file called `~1.png`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def absolute(name: str | os.PathLike[str]) -> str:
    """A path that holds in any folder; a hub id as it is."""
    return str(user_path(name).absolute() if user_path(name).exists() else name)


class Source:
    """A hub repository's small files are fetched at once, and its weights only when asked for."""

    def __init__(self, name: str | Path, revision: str | None = None) -> None:
        self.name, self.folder = str(name), user_path(name)
        self.revision: str | None = None  # the commit, for a hub repository
        if self.folder.is_dir():
            return
        if isinstance(name, Path) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
            raise InputError(f"the model {self.name!r} is neither a folder nor a hub id")
        with huggingface_hub.utils.disable_progress_bars():
            self.folder = self._download(DESCRIPTION_FILES, revision)
        self.revision = self.folder.name

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def read_json(self, file: str) -> dict[str, Any]:
        """The object in a JSON file; empty if there is no such file."""
        try:
            value = json.loads((self.folder / file).read_bytes()) if self.has(file) else {}
        except ValueError as error:
            raise InputError(f"{self.folder / file} is not valid JSON: {error}") from None
        if not isinstance(value, dict):
            raise InputError(f"{self.folder / file} does not hold a JSON object")
        return value

    def weight_files(self, stem: str = "model") -> list[Path]:
        """As in transformers, a single file wins over an index and its shards."""
        single_file, index_file = f"{stem}.safetensors", f"{stem}.safetensors.index.json"
        if self.has(index_file):
            # The hub client warns if no pattern matches, so the cached index is requested too.
            with huggingface_hub.utils.disable_progress_bars():
                self._lacking([single_file, index_file])
        index = {} if self.has(single_file) else self.read_json(index_file).get("weight_map", {})
        files = sorted(set(index.values())) or [single_file]
        if missing := self._lacking(files):
            note = "" if index else " (only safetensors weights are read; pickles are unsafe)"
            raise InputError(f"{self.name} lacks the weights file {', '.join(missing)}{note}")
        return [self.folder / file for file in files]

    def _lacking(self, files: list[str]) -> list[str]:
        """Those that are not here once the hub has been asked for them."""
        if self.revision and not all(map(self.has, files)):
            self._download(tuple(files), self.revision)
        return [file for file in files if not self.has(file)]

    def _download(self, patterns: tuple[str, ...], revision: str | None) -> Path:
        try:
            return Path(
                huggingface_hub.snapshot_download(
                    self.name,
                    revision=revision,
                    allow_patterns=list(patterns),
                    ignore_patterns=["*/*"],
                )
            )
        except (OSError, ValueError) as error:
            if isinstance(error, huggingface_hub.errors.GatedRepoError):
                raise InputError(
                    f"{self.name} is gated: accept its terms at "
                    f"https://huggingface.co/{self.name}, then {_LOG_IN}"
                ) from error
            reason = str(error).strip().splitlines()[0]
            if getattr(getattr(error, "response", None), "status_code", None) in (401, 404):
                reason = f"it shows no such model; if it is private or gated, {_LOG_IN}"
            raise InputError(
                f"{self.name!r} is not a folder, and the hub did not give it: {reason}"
            ) from error
