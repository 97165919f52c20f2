"""`lead-jax convert`."""

from typing import Annotated

import typer

from lead_jax.cli.options import Dtype, Profile, Quantize
from lead_jax.runs.showing import note
lazy from lead_jax.checkpoints_convert.checkpoint import Checkpoint
lazy from lead_jax.checkpoints_convert.convert import write_converted
lazy from lead_jax.checkpoints_convert.params import weight_dtype


def convert(
    source: Annotated[str, typer.Argument(metavar="SRC", help="A hub id, a folder or an adapter.")],
    destination: Annotated[str, typer.Argument(metavar="DST", help="A folder to make.")],
    dtype: Dtype = "bfloat16",
    quantize: Quantize = None,
    profile: Profile = None,
) -> None:
    """Write a verified, self-contained copy of a checkpoint, with any LoRA merged."""
    write_converted(Checkpoint(source, profile), destination, weight_dtype(dtype), quantize)
    note(f"wrote {destination}")
