"""Which shapes the decoding loop is compiled for. Each new one costs seconds.

Every choice takes what is `needed`, what is `current`, and whether more requests are `queued`.
"""

import dataclasses

from lead_jax.engine.budget import Budget
from lead_jax.models.buckets import bucket


@dataclasses.dataclass(frozen=True)
class AcceleratorShapes:
    """The pool keeps its size for a whole job, and one loop reads as much of it as is held."""

    budget: Budget

    def rows(self, needed: int, current: int, queued: bool) -> int:
        tiers = (-(-self.budget.rows // share) for share in (32, 8, 2, 1))
        return max(next(tier for tier in tiers if tier >= needed), current if queued else 0)

    def pool(self, needed: int, current: int, queued: bool, rows: int, at_the_end: int) -> int:
        size = min(bucket(at_the_end, least=256, per_octave=2), self.budget.blocks)
        size = max(size, current)
        return size if needed <= size else bucket(needed, per_octave=4)

    def extents(self, pool: int, rows: int) -> tuple[int, ...]:
        """How many of the pool's first blocks a step may read.

        Each adds to the compilation, so they lie far apart where the weights cost more than they.
        """
        extents = [32]
        while extents[-1] < pool:
            extents.append(min(4 * extents[-1], extents[-1] * 3 // 2 + 512))
        return *(extent for extent in extents[:-1] if extent >= 2 * rows), pool

    def shared_extents(self, needed: int, current: int, queued: bool, rows: int) -> tuple[int, ...]:
        """How many gathered copies of shared blocks a step may read."""
        if self.budget.rows == 1 and not needed:
            return (0,)
        most = max(bucket(needed, least=min(32 * self.budget.rows, 2048)), current)
        return 0, *(most // share for share in (64, 16, 4, 2) if most // share > rows // 4), most

    def image_positions(self, needed: int, current: int) -> int:
        return max(needed, current)

    def columns(self, needed: int, current: int, queued: bool) -> int:
        """Of the block tables, where attention gathers all of them."""
        return _kept_if_near(bucket(needed, least=16), current, queued)


@dataclasses.dataclass(frozen=True)
class CpuShapes:
    """XLA's CPU back end would copy a part of the pool to read it, so the pool follows the rows."""

    budget: Budget

    def rows(self, needed: int, current: int, queued: bool) -> int:
        rows = bucket(needed, least=2 if needed <= 2 else 8)
        return min(_kept_if_near(rows, current, queued), self.budget.rows)

    def pool(self, needed: int, current: int, queued: bool, rows: int, at_the_end: int) -> int:
        # Two blocks cost little beside a row's matmuls, so short rows need no loop of their own.
        size = max(min(_blocks(max(needed, 2 * rows)), self.budget.blocks), needed)
        return _kept_if_near(size, current, queued)

    def extents(self, pool: int, rows: int) -> tuple[int, ...]:
        return (pool,)

    def shared_extents(self, needed: int, current: int, queued: bool, rows: int) -> tuple[int, ...]:
        least = max(rows // 2, 4)
        if not needed:
            return (current if current <= least else 0,)
        return (_kept_if_near(_blocks(needed, least), current, queued),)

    def image_positions(self, needed: int, current: int) -> int:
        return needed

    def columns(self, needed: int, current: int, queued: bool) -> int:
        return _kept_if_near(bucket(needed, least=4, per_octave=2), current, queued)


def _blocks(needed: int, least: int = 16) -> int:
    # Only among many blocks does a closer fit repay its compilation.
    return bucket(needed, least=least, per_octave=1 if needed <= 128 else 2)


def _kept_if_near(size: int, current: int, queued: bool) -> int:
    """While rows still come and go, what is half empty will soon fill again."""
    return current if queued and size <= current <= 2 * size else size
