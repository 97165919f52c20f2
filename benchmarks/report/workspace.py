"""The report's files and job sizes, and the subprocesses in which it uses the device."""

import argparse
import dataclasses
import hashlib
import multiprocessing
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Self

from report.inputs import list_model_files, list_photographs


@dataclasses.dataclass(frozen=True)
class Workspace:
    directory: Path
    photographs: list[Path]
    model_files: list[Path]
    generated_size: str | None
    new_token_count: int
    row_count: int
    context_length: int
    image_token_count: int
    peer_dtype: str

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        return cls(
            arguments.work_directory.resolve(),
            list_photographs(arguments.photographs, arguments.image_count),
            [] if arguments.generated else list_model_files(arguments.model_files),
            arguments.generated,
            arguments.new_tokens,
            arguments.rows,
            arguments.context,
            arguments.image_tokens,
            arguments.peer_dtype,
        )

    @property
    def checkpoint(self) -> Path:
        """Its name depends on the model files, so other files never reuse its weights."""
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in self.model_files))
        return self.directory / f"checkpoint-{self.generated_size or digest.hexdigest()[:8]}"

    @property
    def compilation_cache(self) -> Path:
        return self.directory / "compilation-cache"


def run_in_subprocess(function_name: str, workspace: Workspace, *arguments: Any) -> Any:
    """Call `module:function` in a new process, since JAX and torch hold device memory to exit."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_function, function_name, workspace, *arguments).result()


def _call_function(function_name: str, workspace: Workspace, *arguments: Any) -> Any:
    sys.stdout.reconfigure(line_buffering=True)
    return pkgutil.resolve_name(function_name)(workspace, *arguments)
