"""Report correctness and speed on whole jobs, at Qwen2.5-VL-7B's shapes with seeded weights.

It needs no network. Each part prints Markdown as it goes, and a part that fails does not stop the
others. The exit status is 1 if any part failed.
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from common import add_peer_dtype, build_cache_environment, print_setup
from report.inputs import add_input_arguments
from report.workspace import Workspace, run_in_subprocess

PARTS = ("parity", "jobs", "decoding", "profile")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    add_input_arguments(parser)
    parser.add_argument(
        "--generated",
        choices=("7b", "2b", "tiny"),
        help="use a generated config and tokenizer of this size in place of --model-files",
    )
    parser.add_argument(
        "--work-directory",
        type=Path,
        default=Path(tempfile.gettempdir(), "lead-jax-report"),
        help="holds the checkpoint (17 GB) and compiled executables for later calls",
    )
    parser.add_argument("--image-count", type=int, default=256, help="of the caption job")
    parser.add_argument("--new-tokens", type=int, default=256, help="of each caption")
    parser.add_argument("--rows", type=int, default=128, help="of the batch in steady decoding")
    parser.add_argument("--context", type=int, default=1024, help="tokens, in steady decoding")
    parser.add_argument("--image-tokens", type=int, default=1280, help="for the first token")
    add_peer_dtype(parser)
    return parser.parse_args(argv)


def run_parts(workspace: Workspace, parts: list[str]) -> list[str]:
    """Run each part in turn, and return the names of those that failed."""
    failed_parts = []
    for part in parts:
        print(f"\n## {part}\n")
        start_time = time.perf_counter()
        try:
            importlib.import_module(f"report.{part}").print_report(workspace)
        except Exception:
            traceback.print_exc(file=sys.stdout)
            failed_parts.append(part)
        outcome = "FAILED after" if part in failed_parts else "took"
        print(f"\nThe part {part} {outcome} {time.perf_counter() - start_time:.0f} s.")
    return failed_parts


def main(argv: list[str] | None = None) -> None:
    sys.stdout.reconfigure(line_buffering=True)
    arguments = parse_arguments(argv)
    workspace = Workspace.from_arguments(arguments)
    os.environ |= build_cache_environment(workspace.compilation_cache)
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    print_setup()
    if not workspace.checkpoint.exists():
        start_time = time.perf_counter()
        run_in_subprocess("report.checkpoint:write_checkpoint", workspace)
        print(f"Writing {workspace.checkpoint} took {time.perf_counter() - start_time:.0f} s.")
    if failed_parts := run_parts(workspace, arguments.parts):
        raise SystemExit(f"failed parts: {', '.join(failed_parts)}")


if __name__ == "__main__":
    main()
