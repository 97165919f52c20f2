"""Continuous batching: which sequences run in the next chunk. It never touches the device."""

import collections
from collections.abc import Iterable

from lead_jax.engine.block_manager import BlockManager
from lead_jax.engine.budget import Budget
from lead_jax.engine.sequence import Sequence
from lead_jax.models.kv_cache import BLOCK_SIZE, blocks_for

CHUNK = 32  # the most steps between two visits to the host

_ADMIT_UP_TO = 0.8  # of the budget's blocks; the rest is for rows to grow into


class Scheduler:
    def __init__(self, budget: Budget, blocks: BlockManager) -> None:
        self.budget, self.blocks = budget, blocks
        self.waiting = collections.deque[Sequence]()
        self.running: list[Sequence] = []

    @property
    def wants_requests(self) -> bool:
        """False once more are waiting than the next round can start."""
        if len(self.waiting) < 2:
            return True
        first, *others = (sequence.block_keys for sequence in self.waiting)
        keys = first.union(*others)
        has_rows = len(self.running) + len(self.waiting) <= self.budget.rows
        return has_rows and len(keys) <= max(self.budget.prefill_blocks, len(first))

    def admit(self) -> list[Sequence]:
        """Starts as many waiting sequences as fit, and as one round of prefill holds."""
        new: list[Sequence] = []
        counted: set[bytes] = set()
        needed, to_prefill = self.blocks_needed(), set[bytes]()
        while self.waiting and len(self.running) < self.budget.rows:
            sequence = self.waiting[0]
            needed += self._blocks_to_start(sequence, CHUNK, counted)
            uncached = {key for key in sequence.block_keys if not self.blocks.find(key)}
            if self.running and (
                sequence.processed.decoding.batch_key
                != self.running[0].processed.decoding.batch_key
                or needed > _ADMIT_UP_TO * self.budget.blocks
            ):
                break
            if new and len(to_prefill | uncached) > max(
                self.budget.prefill_blocks, len(to_prefill)
            ):
                break
            to_prefill |= uncached
            new.append(self.waiting.popleft())
            self.running.append(sequence)
        return new

    def to_preempt(self) -> Sequence | None:
        """The newest sequence, if the running ones have outgrown the budget."""
        is_over = len(self.running) > 1 and self.blocks_needed() > self.budget.blocks
        return self.running[-1] if is_over else None

    def blocks_needed(self) -> int:
        """To run one more chunk."""
        return self._blocks_needed((sequence, CHUNK) for sequence in self.running)

    def blocks_at_the_end(self) -> int:
        """If every known sequence ran to its token limit, and all at once."""
        return self._blocks_needed(
            (sequence, sequence.tokens_left + CHUNK) for sequence in (*self.running, *self.waiting)
        )

    def pace(self) -> tuple[int, int]:
        """The next chunk's most steps, and the number of running rows at which it pauses."""
        rows = len(self.running)
        if not self.waiting:
            return CHUNK, 0
        return (CHUNK, rows - max(rows // 8, 1)) if rows == self.budget.rows else (CHUNK // 2, 0)

    def _blocks_needed(self, growing: Iterable[tuple[Sequence, int]]) -> int:
        needed, appends, counted = self.blocks.held, [], set[bytes]()
        for sequence, new in growing:
            if sequence.tables:
                appends += [(*branch, new) for branch in sequence.branches]
            else:
                needed += self._blocks_to_start(sequence, new, counted)
        return needed + self.blocks.blocks_to_append(appends)

    def _blocks_to_start(self, sequence: Sequence, new: int, counted: set[bytes]) -> int:
        """Whole blocks of a prompt are shared, so each counts once."""
        processed, whole = sequence.processed, [x // BLOCK_SIZE for x in sequence.lengths]
        own = sum(blocks_for(length + new) for length in sequence.lengths) - sum(whole)
        if sequence.origin:
            return own
        prompts = zip(processed.prompts, whole, strict=True)
        keys = {key for prompt, count in prompts for key in prompt.block_keys[:count]} - counted
        counted |= keys
        unheld = sum(not (block and block.holders) for block in map(self.blocks.find, keys))
        # What `tap_weak` hides is not known before prefill, and neither are those blocks' keys.
        return own + unheld + whole[-1] * processed.decoding.method.uses("tap_weak")
