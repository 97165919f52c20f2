"""A request on its way through the engine."""

import dataclasses
import time
from typing import NamedTuple

import jax
import numpy as np

from lead_jax.core.loop import RowState, Trace
from lead_jax.engine.block_manager import BlockTable
from lead_jax.inputs.processor import ProcessedRequest


class Chunk(NamedTuple):
    """The steps between two visits to the host."""

    trace: dict[str, np.ndarray]
    time: float  # when they came


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """A sequence at one step: its tokens, its method's state, and a hold on its blocks."""

    processed: ProcessedRequest
    row: RowState
    tables: list[BlockTable]
    length: int
    chunks: tuple[Chunk, ...]


@dataclasses.dataclass(eq=False)
class Sequence:
    """One answer in the making.

    Attributes:
        tables: each branch's blocks, while it runs.
        length: how many tokens the first branch's hold.
        origin: where it starts, if not at its prompt's end.
        bars: the tokens that a controller has barred, from `bar_table`.
        bias: what a controller adds to the logits, from the prompt's end.
        is_controlled: it never runs itself, and gets the tokens that its controller accepts.
        finish_reason: `stop`, `length`, `abort` or `error`, once it has ended.
    """

    processed: ProcessedRequest
    tables: list[BlockTable] = dataclasses.field(default_factory=list, repr=False)
    length: int = 0
    chunks: list[Chunk] = dataclasses.field(default_factory=list, repr=False)
    origin: Snapshot | None = dataclasses.field(default=None, repr=False)
    finish_reason: str | None = None
    error: str | None = None
    bars: np.ndarray | None = dataclasses.field(default=None, repr=False)
    bias: np.ndarray | None = dataclasses.field(default=None, repr=False)
    is_controlled: bool = False

    @property
    def token_ids(self) -> list[int]:
        return [token for chunk in self.chunks for token in chunk.trace["token"].tolist()]

    @property
    def is_running(self) -> bool:
        """False while it waits for room in the batch, and once it has ended."""
        return bool(self.tables)

    @property
    def generated(self) -> int:
        """How many tokens it has written."""
        return max(self.length - len(self.processed.prompt.tokens) + 1, 0)

    def trace(self, start: int = 0, stop: int | None = None) -> dict[str, np.ndarray]:
        """Each quantity for those tokens. It is empty before the first step."""
        first, chunks = self.generated, []
        for chunk in reversed(self.chunks):  # so that reading a long answer's end is quick
            chunks.append(chunk.trace)
            if (first := first - len(chunk.trace["token"])) <= start:
                break
        part = slice(start - first, None if stop is None else stop - first)
        names = chunks[0] if chunks else ()
        return {name: np.concatenate([x[name] for x in chunks[::-1]])[part] for name in names}

    @property
    def lengths(self) -> list[int]:
        """Of each branch. A weak one may have a prompt of its own."""
        generated = self.length - self.processed.prompt.cached
        return [prompt.cached + generated for prompt in self.processed.prompts]

    @property
    def branches(self) -> list[tuple[BlockTable, int]]:
        """Each one's table and length, while it runs."""
        return [*zip(self.tables, self.lengths, strict=True)]

    @property
    def tokens_left(self) -> int:
        return len(self.processed.prompt.tokens) + self.processed.max_new_tokens - self.length

    @property
    def block_keys(self) -> set[bytes]:
        """Of the blocks that its prefill needs."""
        prompts = () if self.origin else self.processed.prompts
        return {key for prompt in prompts for key in prompt.block_keys}

    def last_tokens(self, count: int) -> np.ndarray:
        """Of the prompt and the answer, padded on the left with -1."""
        answer = (chunk.trace["token"] for chunk in self.chunks[-count:])
        tokens = np.concatenate(
            [np.full(count, -1), self.processed.prompt.tokens[-count:], *answer]
        )
        return tokens[-count:].astype(np.int32)

    def fail(self, error: str) -> None:
        self.finish_reason, self.error = "error", error

    def restart(self) -> None:
        """A latent step cannot be rebuilt from its token, so the row goes again from its start."""
        self.chunks = list(self.origin.chunks) if self.origin else []
        self.length = self.origin.length if self.origin else self.processed.prompt.cached

    def record(self, columns: dict[str, np.ndarray], row: int, valid: np.ndarray) -> None:
        trace = {name: column[valid, row] for name, column in columns.items()}
        self.chunks.append(Chunk(trace, time.perf_counter()))


def trace_columns(trace: Trace) -> dict[str, np.ndarray]:
    """A trace as arrays by name, the fields of the methods' infos among them."""
    columns: dict[str, np.ndarray] = {}
    for path, values in jax.tree.leaves_with_path(trace._replace(valid=None)):  # type: ignore[arg-type]
        name = jax.tree_util.keystr(path[-1:], simple=True)
        while name in columns:
            name += "_"
        columns[name] = values
    return columns
