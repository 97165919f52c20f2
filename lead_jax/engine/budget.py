"""How much of the device an engine may take."""

from typing import NamedTuple, Self

from lead_jax.models.buckets import bucket_below
from lead_jax.models.kv_cache import BLOCK_SIZE

_TYPICAL_ROW = 2048  # tokens; only the default batch size assumes it
# For the executables' temporaries, by the 7B's largest (`benchmarks/h100_counts.py`), and for what
# cuDNN, NCCL and CUDA graphs allocate themselves.
SCRATCH_BYTES = 4 * 10**9
_STATES_A_ROW = 4  # its own, the loop's copy, and two of its prompt's while that is prefilled
_MOST_BLOCKS = 2**16  # a tiny model on a large card would get millions, each with its bookkeeping


class Budget(NamedTuple):
    rows: int  # decoded together
    blocks: int  # of the KV cache
    prefill_blocks: int  # between two chunks of decoding, unless one prompt has more
    on_cpu: bool
    has_states: bool = False  # of recurrent layers

    @classmethod
    def from_free_blocks(
        cls, free: int, batch_size: int | None, on_cpu: bool, scratch: int = 0, state: int = 0
    ) -> Self:
        """`scratch` and a row's recurrent `state` are measured in blocks too."""
        share, states = free // 2 if on_cpu else cache_share(free, scratch), state * _STATES_A_ROW
        # Past these, a step is bound by arithmetic and a larger batch gains little.
        most_rows, prefill_blocks = (64, 128) if on_cpu else (256, 1024)
        fitting = share // (_TYPICAL_ROW // BLOCK_SIZE + states)
        rows = batch_size or min(bucket_below(fitting), most_rows)
        share = max(share - rows * states, share // 8)
        blocks = bucket_below(min(share, _MOST_BLOCKS), per_octave=4)
        return cls(rows, blocks, prefill_blocks, on_cpu, has_states=state > 0)

    @property
    def controlled_rows(self) -> int:
        """Each of a controller's snapshots holds a recurrent state of its own."""
        return max(self.rows // 3, 1) if self.has_states else self.rows

    def halved(self, rows: int) -> Budget:
        """After memory ran out with this many rows."""
        rows, blocks, prefill = (max(x // 2, 1) for x in (rows, self.blocks, self.prefill_blocks))
        return self._replace(rows=rows, blocks=blocks, prefill_blocks=prefill)


def cache_share(free: int, scratch: int) -> int:
    """Of an accelerator's free memory. One too full for all of `scratch` still gets a batch."""
    return min(max(free - scratch, free // 3), free * 2 // 3)


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text
