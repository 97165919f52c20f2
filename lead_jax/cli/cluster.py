"""The options that make one job of several hosts."""

import contextlib
import dataclasses
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Annotated

import typer
lazy import jax

from lead_jax.cli.groups import fraction
from lead_jax.core.errors import InputError
from lead_jax.runs.showing import note
lazy from lead_jax.engine import hosts


@dataclasses.dataclass(frozen=True)
class ClusterArguments:
    coordinator: Annotated[
        str | None,
        typer.Option(
            help="Join other hosts: host 0's ADDRESS:PORT, or auto on a TPU slice or under Slurm.",
            rich_help_panel="Hosts",
        ),
    ] = None
    host: Annotated[
        str | None,
        typer.Option(
            metavar="I/N",
            help="This host's number, from 0, and how many there are.",
            rich_help_panel="Hosts",
        ),
    ] = None

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:

        if self.coordinator:
            hosts.join(self.coordinator, fraction("--host", self.host) if self.host else None)
        elif self.host:
            raise InputError("--host needs --coordinator; for a job array, use --shard I/N")
        try:
            yield
        except BaseException as error:
            if not (self.coordinator and jax.distributed.is_initialized()):
                raise
            status = _explain(error)
            sys.stdout.flush()
            os._exit(status)  # an orderly exit would wait for the others, which wait for this one


def _explain(error: BaseException) -> int:
    """Prints the cause, and returns the exit status."""
    cause = " ".join(str(error).split())
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return getattr(error, "code", 128 + signal.SIGINT)
    if isinstance(error, InputError):
        note(f"error: {cause}")
    elif isinstance(error, jax.errors.JaxRuntimeError | ValueError):  # a failed collective
        note(
            f"error: a host was lost or has failed ({cause:.200}); the same command on every host "
            "resumes the run"
        )
    else:
        traceback.print_exception(error)
    return 2
