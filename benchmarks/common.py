"""What the benchmarks share: whole commands, timed, and a table."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub.constants

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION, TOKENS = "Please describe this image in detail.", 96
LEAD_JAX = (sys.executable, "-m", "lead_jax")
PEER = (sys.executable, Path(__file__).with_name("peer.py"))


class Timed(NamedTuple):
    started: float
    first_output: float  # seconds after the start
    seconds: float
    megabytes: float  # peak resident memory
    output: str


def build_cache_environment(cache: Path) -> dict[str, str]:
    """Return the variables that move lead-jax's compilation cache, and keep its settings."""
    return {"XDG_CACHE_HOME": str(cache), "HF_HOME": huggingface_hub.constants.HF_HOME}


def timed(*command: object, cache: Path | None = None) -> Timed:
    """Runs a command. `cache` is where lead-jax keeps its compiled executables."""
    environment = os.environ | (build_cache_environment(cache) if cache else {})
    started = time.time()
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
        subprocess.Popen(
            [*map(str, command)], env=environment, stdout=subprocess.PIPE, stderr=stderr
        ) as process,
    ):
        output = process.stdout.read(1)
        first = time.time() - started
        output += process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            stderr.seek(0)
            raise RuntimeError(f"failed: {' '.join(map(str, command))}\n{stderr.read()[-4000:]}")
    return Timed(started, first, time.time() - started, usage.ru_maxrss / 1000, output.decode())


def photo_parser(description: str, repeats: int) -> argparse.ArgumentParser:
    """For a benchmark that asks about one photograph several times."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("image", type=Path)
    parser.add_argument("--repeats", type=int, default=repeats)
    return parser


def add_peer_dtype(parser: argparse.ArgumentParser) -> None:
    why = "transformers' dtype; float32 is quicker for a batch on a CPU without bfloat16"
    parser.add_argument(
        "--peer-dtype", choices=("bfloat16", "float32"), default="bfloat16", help=why
    )


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def print_setup() -> None:
    installed = filter(importlib.util.find_spec, ("jax", "transformers", "torch"))
    versions = (f"{x} {importlib.metadata.version(x)}" for x in installed)
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {', '.join(versions)}\n")


def print_row(cells: Sequence[object], header: bool = False) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")
