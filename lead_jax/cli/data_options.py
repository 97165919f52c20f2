"""The options that say which rows to answer."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from lead_jax.cli.groups import fraction


def _option(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Data", **more)


BenchmarkName = Annotated[
    str | None,
    _option(
        "Word and score the rows as this benchmark does: pope, chair, mathvista, ...",
        metavar="NAME",
    ),
]
ImageRoot = Annotated[
    Path | None, _option("The folder that holds the images, if the rows' paths do not lead there.")
]
Column = Annotated[
    list[str] | None,
    _option("Read a role from your column, as in question=prompt.", metavar="OURS=YOURS"),
]
Encoding = Annotated[str, _option("The data file's encoding.")]


@dataclasses.dataclass(frozen=True)
class DataArguments:
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="DATA", help="A data file or a hub id. By default, the benchmark's."
        ),
    ] = None
    limit: Annotated[int | None, _option("Only the first rows.", min=1)] = None
    shard: Annotated[str | None, _option("Every Nth row, from row I.", metavar="I/N")] = None
    samples: Annotated[int, _option("Answers for each row.", min=1, max=10**6)] = 1
    batch_size: Annotated[
        int | None,
        _option(
            "How many rows each replica decodes at once.", min=1, show_default="from free memory"
        ),
    ] = None
    split: Annotated[str | None, _option("The split of a hub data set.")] = None
    subset: Annotated[str | None, _option("The subset of a hub data set.")] = None

    @property
    def options(self) -> dict[str, Any]:
        given = {name: x for name, x in vars(self).items() if name != "source"}
        return given | {"shard": fraction("--shard", self.shard or "0/1")}
