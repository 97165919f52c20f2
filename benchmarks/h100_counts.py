"""What the compiler makes of Qwen2.5-VL-7B's step, prefill and tower for an H100.

These are counts, not speeds. No GPU is needed: `make counts` installs the compiler and runs this.
"""

import argparse
import functools
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import hlo_counts
import jax
import numpy as np
import seven_billion
from common import print_row, print_setup
from jax.experimental import topologies
from seven_billion import BACKBONE, CONFIG, as_if_on
from shapes import FAMILIES

from lead_jax.engine.budget import SCRATCH_BYTES, Budget
from lead_jax.engine.scheduler import CHUNK
from lead_jax.engine.shapes import AcceleratorShapes
from lead_jax.models.kv_cache import BLOCK_SIZE, blocks_for

FREE_BYTES = 60e9  # beside the weights
BLOCK_BYTES = CONFIG.block_bytes("bfloat16")


class Counted(NamedTuple):
    needed: float
    moved: int
    kernels: int
    scratch: int
    seconds: float


def weight_bytes(tree: Any) -> int:
    return sum(2 * leaf.size for leaf in jax.tree.leaves(tree))


def matmul_bytes(block: Any, tokens: int) -> int:
    """A block's weights, and each matmul's input and output once in bfloat16."""
    matrices = [block["qkv"], block["out"], *block["mlp"].values()]
    widths = (x["weight"].shape[-1] + np.prod(x["weight"].shape[:-1]) for x in matrices)
    return weight_bytes(block) + 2 * tokens * sum(widths)


def one_pass(q: jax.Array, k: jax.Array, v: jax.Array, **_: Any) -> jax.Array:
    """cuDNN compiles only on a card, so one pass over its operands stands for its attention."""
    return jax.lax.optimization_barrier(sum(jax.lax.optimization_barrier((q, k, v))))


def counted(run: Any, arguments: Any, needed: float, loop: bool = False, **how: Any) -> Counted:
    """Of the whole executable, or of one trip of its `loop`."""
    target = Path(__file__).with_name("h100.txtpb").read_text()
    card = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    there = jax.NamedSharding(jax.sharding.Mesh(card.devices, "card"), jax.P())
    static, arguments = arguments[:loop], jax.eval_shape(lambda *x: x, *arguments[loop:])
    arguments = jax.tree.map(lambda x: x.update(sharding=there), arguments)
    started = time.process_time()
    compiled = run.lower(*static, *arguments).compile()
    seconds, text = time.process_time() - started, compiled.as_text()
    entry = text[text.index("\nENTRY") :]
    (name,) = re.findall(r" while\(.*body=%([^\s,]+)" if loop else r"ENTRY %(\S+)", entry)
    kernels, moved = hlo_counts.count(hlo_counts.parse(text), name, **how)
    return Counted(needed, moved, kernels, compiled.memory_analysis().temp_size_in_bytes, seconds)


def step(rows: int, context: int, kernel: bool = True, backbone: Any = BACKBONE) -> Counted:
    """Lengths spread evenly from half of `context` to one and a half times it. No block is shared.

    Sampling is top-k, and LEAD's mixture is counted in every step of a batch.
    """
    config = backbone.decoder
    block_bytes = config.block_bytes("bfloat16")
    lengths = (context * (0.5 + (np.arange(rows) + 0.5) / rows)).astype(int)
    held, read = (sum(blocks_for(x + new) for x in lengths.tolist()) for new in (CHUNK, 1))
    budget = Budget.from_free_blocks(int(FREE_BYTES / block_bytes), rows, on_cpu=False)
    shapes = AcceleratorShapes(budget)
    pool = shapes.pool(held, 0, False, rows, budget.blocks if rows > 16 else held)
    extent = sum(x < held for x in shapes.extents(pool, rows))

    def taken(conditional: hlo_counts.Instruction, branches: list[hlo_counts.Count]) -> Any:
        if "DecoderBlock" in conditional.attributes:
            return branches[0 if 3 * branches[0].kernels < branches[-1].kernels else extent]
        least, *_, most = sorted(branches, key=lambda x: x.nbytes)
        if len(branches) == 3:  # greedy, top-k, or a whole sort
            return branches[1]
        return most if rows > 1 else least

    weights = weight_bytes([seven_billion.shapes(backbone)[name] for name in ("decoder", "head")])
    needed = weights + lengths.sum() * block_bytes / BLOCK_SIZE + 2 * rows * config.state_bytes
    attending = config.num_layers - len(config.recurrent_layers)
    how = {"taken": taken, "cache_bytes": read * block_bytes // attending}
    run = seven_billion.loop(rows, pool, kernel=kernel, backbone=backbone)
    return counted(*run, needed, loop=True, **how)


def family_step(name: str) -> Counted:
    """Its prefill and its tower are compiled too, so that a refusal would show."""
    backbone = seven_billion.backbone_of(name)
    kernel = backbone.decoder.head_dim <= 128
    counted(*seven_billion.prefill(kernel=kernel, backbone=backbone), needed=0)
    if backbone.reads_images:
        counted(*seven_billion.tower_of(backbone), needed=0)
    return step(16, 1024, kernel, backbone)


def prefill(blocks: int) -> Counted:
    tokens, cache = blocks * BLOCK_SIZE, blocks * BLOCK_BYTES // CONFIG.num_layers
    needed = matmul_bytes(seven_billion.shapes()["decoder"]["blocks_0"], tokens) + cache
    run = seven_billion.prefill(blocks, context=512, kernel=True)
    return counted(*run, needed, cache_bytes=cache)


def tower_block(rows: int, columns: int, tiles: int = 1, windowed: bool = True) -> Counted:
    patches = 4 * rows * columns * tiles
    needed = matmul_bytes(seven_billion.shapes()["tower"]["blocks_0"], patches)
    return counted(*seven_billion.tower_block(rows, columns, tiles, windowed), needed)


def visual_entropy() -> Counted:
    run, (states, head) = seven_billion.visual_entropy()
    return counted(run, (states, head), weight_bytes([states, head]))


class Case(NamedTuple):
    count: Callable[[], Counted]
    limits: tuple[float, int] | None = None  # bytes moved over needed, and kernels


CASES = {
    "step, 1 × 1k": Case(lambda: step(1, 1024)),
    "step, 128 × 1k": Case(lambda: step(128, 1024), limits=(1.3, 500)),
    "step, 64 × 8k": Case(lambda: step(64, 8192)),
    "step in XLA's attention, 1 × 1k": Case(lambda: step(1, 1024, kernel=False)),
    "step in XLA's attention, 128 × 1k": Case(lambda: step(128, 1024, kernel=False)),
    "step in XLA's attention, 64 × 8k": Case(lambda: step(64, 8192, kernel=False)),
    "a decoder block, 4,096 new tokens": Case(lambda: prefill(64), limits=(2.1, 17)),
    "a window block, 8 × 391 tokens": Case(lambda: tower_block(17, 23, 8), limits=(4.1, 15)),
    "a window block, 4,320 tokens": Case(lambda: tower_block(54, 80)),
    "a full block, 4,320 tokens": Case(lambda: tower_block(54, 80, windowed=False)),
    "a window block, 16,384 tokens": Case(lambda: tower_block(128, 128)),
    "visual entropy, 4,320 tokens": Case(visual_entropy),
    **{f"{x}, step, 16 × 1k": Case(functools.partial(family_step, x)) for x in FAMILIES},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="only the cases that have limits")
    short, over = parser.parse_args().short, []
    print_setup()
    columns = "needed, GB", "moved, GB", "over needed", "kernels", "scratch, MB", "compiling, CPU s"
    print_row(("", *columns), header=True)
    for name, (count, limits) in CASES.items():
        if short and not limits:
            continue
        with as_if_on("gpu"), mock.patch.object(jax.nn, "dot_product_attention", one_pass):
            needed, moved, kernels, scratch, seconds = count()
        sizes = f"{needed / 1e9:.1f}", f"{moved / 1e9:.1f}", f"{moved / needed:.2f}"
        print_row((name, *sizes, kernels, f"{scratch / 1e6:,.0f}", f"{seconds:.0f}"))
        is_over = limits and (moved > limits[0] * needed or kernels > limits[1])
        over += [name] if is_over or scratch > SCRATCH_BYTES else []
    if over:
        raise SystemExit(f"past its limits: {'; '.join(over)}")


if __name__ == "__main__":
    main()
