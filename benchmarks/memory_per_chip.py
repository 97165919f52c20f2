"""Memory per TPU chip for Qwen2.5-VL's sizes, from the abstract shardings. Nothing is run."""

import jax
import transformers
from flax import traverse_util

from lead_jax.engine.budget import SCRATCH_BYTES, cache_share
from lead_jax.engine.mesh import weight_bytes
from lead_jax.models import sharding
from lead_jax.models.kv_cache import BLOCK_SIZE
from lead_jax.models.qwen2_vl import Qwen25VL

NAMES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
NAMES += ("num_key_value_heads", "vocab_size")
# The text's sizes, the tower's inner width, and the numbers of chips to show.
MODELS = {
    "3B": ((2048, 11008, 36, 16, 2, 151936), 3420, (1, 4)),
    "7B": ((3584, 18944, 28, 28, 4, 152064), 3420, (1, 2, 4, 8)),
    "32B": ((5120, 27648, 64, 40, 8, 152064), 3456, (4, 8)),
    "72B": ((8192, 29568, 80, 64, 8, 152064), 3456, (8, 16)),
}
CHIPS = {"v5e": 16e9, "v6e": 32e9}


def main():
    print(f"| model | `model=` | weights, GB (int8) | cache, KB a token | {' | '.join(CHIPS)} |")
    print("|---" * 6 + "|")
    for name, (text, inner, counts) in MODELS.items():
        vision = {"hidden_size": 1280, "intermediate_size": inner}
        text = dict(zip(NAMES, text, strict=True))
        backbone = Qwen25VL(
            transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision), {}
        )
        tree = jax.eval_shape(lambda b=backbone, tied=name == "3B": b.init(jax.random.key(0), tied))
        shapes = {path: x.shape for path, x in traverse_util.flatten_dict(tree, sep=".").items()}
        heads = backbone.decoder.num_kv_heads
        for chips in counts:
            weights, int8 = (
                weight_bytes(shapes, heads, chips, "bfloat16", x) for x in (False, True)
            )
            token = (
                backbone.decoder.block_bytes("bfloat16")
                / BLOCK_SIZE
                / sharding.grid(chips, heads)[0]
            )
            free = ((memory - weights) // token for memory in CHIPS.values())
            room = (cache_share(x, SCRATCH_BYTES // token) for x in free)
            cells = " | ".join(f"{x / 1e3:,.0f}k tokens" if x > 0 else "does not fit" for x in room)
            held = f"{weights / 1e9:.1f} ({int8 / 1e9:.1f})"
            print(f"| {name} | {chips} | {held} | {token / 1e3:.0f} | {cells} |")


if __name__ == "__main__":
    main()
