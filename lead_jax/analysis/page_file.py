"""Writes a page, replacing only a page that the same command wrote for the same inputs."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError
from lead_jax.runs.writer import replace_file

_HEADER_LENGTH = 1024
# Pages up to release 0.8.0 have no origin marker, and start with these lines.
_UNMARKED_HEADER = (
    '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
)


@dataclasses.dataclass(frozen=True)
class PageFile:
    """The output file of a page. A comment after the doctype records the page's origin."""

    path: Path
    command: str
    input_digest: str
    replaces_unmarked: bool = False

    @classmethod
    def from_inputs(
        cls,
        path: str | os.PathLike[str],
        command: str,
        inputs: Iterable[str | Path],
        replaces_unmarked: bool = False,
    ) -> Self:
        """Validate `path` before any work is done. Nothing is written yet.

        Args:
            command: the subcommand that writes the page, such as "check".
            inputs: a `str` is literal text. A `Path` is identified relative to the page, so the
                working directory does not matter, and both can be moved together.
            replaces_unmarked: also replace a page from a release that recorded no origin.

        Raises:
            InputError: if `path` holds anything but a page of this `command` and `inputs`.
        """
        path = user_path(path)
        directory = path.resolve().parent
        identifiers = [
            item if isinstance(item, str) else os.path.relpath(user_path(item).resolve(), directory)
            for item in inputs
        ]
        digest = hashlib.sha256(json.dumps(identifiers).encode()).hexdigest()[:16]
        page_file = cls(path, command, digest, replaces_unmarked)
        page_file._validate_replaceable()
        return page_file

    def write_html(self, html: str) -> None:
        """Replace the file atomically with `html` and the origin marker."""
        self._validate_replaceable()  # the file may have appeared since `from_inputs`
        marked_html = html.replace("\n", f"\n{self._marker}\n", 1)
        target = self.path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        replace_file(target, [marked_html.encode(errors="replace")])

    @property
    def _marker(self) -> str:
        return f"<!-- lead-jax {self.command} {self.input_digest} -->"

    def _validate_replaceable(self) -> None:
        if self.path.exists() and not (self.path.is_file() and self._has_replaceable_header()):
            raise InputError(
                f"{self.path} exists and is not a page that `{self.command}` wrote for this "
                "input; delete it or choose another path"
            )

    def _has_replaceable_header(self) -> bool:
        with self.path.open(encoding="utf-8", errors="replace") as file:
            header = file.read(_HEADER_LENGTH)
        is_unmarked_page = self.replaces_unmarked and header.startswith(_UNMARKED_HEADER)
        return not header or self._marker in header or is_unmarked_page
