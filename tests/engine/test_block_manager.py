"""Random histories, against rows that each keep a plain list of their tokens."""

import collections
import random

import numpy as np
import pytest

from lead_jax.engine.block_manager import BlockManager
from lead_jax.models.kv_cache import BLOCK_SIZE, Reads, blocks_for


class Simulation:
    def __init__(self):
        self.manager, self.pool, self.rows = BlockManager(), np.zeros((0, BLOCK_SIZE), int), []

    def resize(self, size):
        sources = self.manager.resize(size)
        self.pool = np.vstack(
            [self.pool[sources], np.zeros((size - len(sources), BLOCK_SIZE), int)]
        )

    def reserve(self, blocks):
        self.resize(max(self.manager.size, self.manager.held + blocks))

    def move(self, moves):
        self.pool[[target for _, target in moves]] = self.pool[[source for source, _ in moves]]

    def prefill(self, tokens):
        self.reserve(blocks_for(len(tokens)))
        table = []
        for start in range(0, len(tokens), BLOCK_SIZE):
            key, own = bytes(tokens[: start + BLOCK_SIZE]), tokens[start : start + BLOCK_SIZE]
            if block := self.manager.find(key):
                table += self.manager.hold([block])
            else:
                table.append(self.manager.allocate(key))
                self.pool[table[-1].index, : len(own)] = own
        self.rows.append((table, tokens))

    def append(self, rows, count, rng):
        wanted = [(table, len(tokens), count) for table, tokens in rows]
        foreseen, before = self.manager.blocks_to_append(wanted), self.manager.held
        self.reserve(foreseen)
        self.move([move for row in wanted for move in self.manager.append(*row)])
        assert self.manager.held == before + foreseen
        for table, tokens in rows:
            for token in rng.choices(range(100, 200), k=count):
                self.pool[table[len(tokens) // BLOCK_SIZE].index, len(tokens) % BLOCK_SIZE] = token
                tokens.append(token)

    def check(self):
        holders = collections.Counter(block for table, _ in self.rows for block in table)
        assert len({block.index for block in holders}) == len(holders) == self.manager.held
        assert all(block.holders == count for block, count in holders.items())
        for table, tokens in self.rows:
            assert self.pool[[x.index for x in table]].ravel()[: len(tokens)].tolist() == tokens


@pytest.mark.parametrize("seed", range(20))
def test_every_row_reads_its_own_tokens(seed):
    rng, world = random.Random(seed), Simulation()
    manager, rows = world.manager, world.rows
    for action in rng.choices("ppaaffxxxrck", k=300):
        if action == "p" or not rows:
            world.prefill(
                [rng.randrange(1, 3)] * 70 + [rng.randrange(3, 5)] * rng.choice([1, 58, 90])
            )
        elif action == "a":
            world.append(rng.sample(rows, rng.randint(1, len(rows))), rng.choice([1, 32, 70]), rng)
        elif action == "f":
            table, tokens = rng.choice(rows)
            rows.append((manager.hold(table), list(tokens)))
        elif action == "x":
            manager.free(rows.pop(rng.randrange(len(rows)))[0])
        elif action == "r":
            world.resize(manager.held + rng.randrange(8))
        elif action == "c":
            world.move(manager.compact(manager.held))
            assert all(block.index < manager.held for table, _ in rows for block in table)
        elif rng.random() < 0.2:
            manager.forget_keys()
        world.check()


def test_a_snapshot_costs_a_copy_only_when_it_is_gone_on_from():
    manager, table = BlockManager(), []
    manager.resize(2)
    manager.append(table, 0, 8)
    snapshot = manager.hold(table)
    assert (manager.append(table, 8, 8), manager.held) == ([], 1)
    assert (len(manager.append(snapshot, 8, 8)), manager.held) == (1, 2)


def test_empty_blocks_go_first_and_a_prefix_outlives_what_follows_it():
    manager = BlockManager()
    manager.resize(3)
    manager.free([manager.allocate(b"first"), manager.allocate(b"second"), manager.allocate()])
    left = []
    for _ in range(3):
        manager.allocate()
        left.append([key for key in (b"first", b"second") if manager.find(key)])
    assert left == [[b"first", b"second"], [b"first"], []]


@pytest.mark.parametrize("seed", range(10))
def test_reads_list_each_pair_of_a_row_and_a_block_once(seed):
    rng, pool = np.random.default_rng(seed), 40
    tables = np.minimum(rng.integers(0, 3, (20, 9)) ** 2 * 12 + np.arange(9), pool)
    found = []
    for reads in Reads.of(tables, pool):
        reads = reads.compiled_for((64,))
        for entry, place in np.argwhere(reads.readers < len(tables)):
            assert entry < reads.live
            block = entry if reads.blocks is None else reads.blocks[entry]
            found.append((reads.readers[entry, place], reads.start[entry] // BLOCK_SIZE, block))
    assert sorted(found) == [(*at, tables[*at]) for at in np.argwhere(tables < pool)]
