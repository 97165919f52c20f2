"""The `lead-jax` program."""

import ctypes
import gc
import os
import platform
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import lead_jax
from lead_jax.cli import calibrate
from lead_jax.cli.analyze import analyze
from lead_jax.cli.ask import ask
from lead_jax.cli.check import check
from lead_jax.cli.convert import convert
from lead_jax.cli.methods import methods
from lead_jax.cli.report import report
from lead_jax.cli.run import run
from lead_jax.cli.score import compare, score
from lead_jax.cli.sweep import sweep
from lead_jax.core.errors import InputError
from lead_jax.runs.showing import note

_EVAL_MODULES = {
    "inflect",
    "matplotlib",
    "openai",
    "optax",
    "math_verify",
    "latex2sympy2_extended",
    "sympy",
}

app = typer.Typer(
    help="Training-free decoding against hallucination in vision-language models.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (ask, run, check, score, compare, sweep, report, analyze, methods, convert):
    app.command()(command)
app.add_typer(calibrate.app, name="calibrate")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"lead-jax {lead_jax.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


def invoke(arguments: Sequence[str]) -> int:
    """Runs a command and returns its exit status. A user's mistake is one line, and status 2."""
    try:
        return app(list(arguments) or ["--help"], prog_name="lead-jax", standalone_mode=False) or 0
    except (InputError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if error.name not in _EVAL_MODULES:
            raise
        message = f"this needs {error.name}: install lead_jax's `eval` extra"
    except Exception as error:
        # A usage error. Some releases of typer take its class from click, and some have their own.
        if not hasattr(error, "format_message"):
            raise
        message = error.format_message()
    note(f"error: {' '.join(message.splitlines())}")
    return 2


def _keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and XLA then faults its scratch in on every call."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**30), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def _keep_torch_from_transformers() -> None:
    """It imports torch wherever it finds it, which takes seconds. It looks only once."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    import transformers

    transformers.utils.is_torch_available()
    del sys.modules["torch"]  # SciPy would take the entry for the module


def main() -> None:
    _keep_freed_memory()
    gc.set_threshold(50_000)  # at the default, it walks a large file's rows again and again
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # `inputs.pixels` bounds the decoder's memory. The filter is global, so only the CLI sets it.
    warnings.filterwarnings("ignore", ".* could be decompression bomb", RuntimeWarning)
    needs_a_model = sys.argv[2:] and sys.argv[1] not in ("score", "compare")
    if needs_a_model and not {"--help", "--perplexity"} & {*sys.argv}:
        _keep_torch_from_transformers()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(invoke(sys.argv[1:]))
