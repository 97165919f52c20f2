"""The engine's executables at Qwen2.5-VL-7B's shapes or another's, with no weights or device."""

import contextlib
import dataclasses
import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import transformers
from flax import traverse_util
from jax import ShapeDtypeStruct as Shape
from jax.sharding import NamedSharding, PartitionSpec
from PIL import Image
from shapes import PREPROCESSING_OF, config_of

import lead_jax
from lead_jax.checkpoints_convert import families
from lead_jax.core import ngrams
from lead_jax.core.drafting import DRAFTED, DraftState
from lead_jax.engine.batch import Limits, run_chunk
from lead_jax.engine.budget import Budget
from lead_jax.engine.shapes import AcceleratorShapes
from lead_jax.methods.visual_entropy import visual_entropies
from lead_jax.models import attention, layers, sharding
from lead_jax.models.kv_cache import BLOCK_SIZE, AttentionMetadata, KVCache, Reads, StateSlots
from lead_jax.models.qwen2_vl import Qwen25VL
from lead_jax.models.step import StepCache
from lead_jax.models.vision import VisionBlock

TEXT = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}
TEXT |= {"num_attention_heads": 28, "num_key_value_heads": 4}
BACKBONE = Qwen25VL(
    transformers.Qwen2_5_VLConfig(text_config=TEXT, vision_config={"hidden_size": 1280}), {}
)
CONFIG = BACKBONE.decoder
PIECES = [bytes([byte]) for byte in range(256)]


@contextlib.contextmanager
def as_if_on(backend):
    """Traces as on that kind of device, with kernels that have passed their checks."""
    jax.clear_caches()  # traces are not keyed on the back end
    try:
        with (
            mock.patch.object(jax, "default_backend", return_value=backend),
            mock.patch.object(attention, "kernel_works", return_value=True),
        ):
            yield
    finally:
        jax.clear_caches()


def ints(*shape):
    return Shape(shape, jnp.int32)


@functools.cache
def backbone_of(name):
    """Of one of `FAMILIES`."""
    config = config_of(name)
    return families.FAMILIES[config.model_type].backbone(config, PREPROCESSING_OF.get(name, {}))


@functools.cache
def shapes(backbone=BACKBONE):
    return jax.eval_shape(lambda: backbone.init(jax.random.key(0)))


def params(backbone=BACKBONE):
    """Split over the mesh that is in use, if there is one."""
    mesh = jax.sharding.get_mesh()

    def placed(path, leaf):
        layout = None if mesh.empty else sharding.of_parameter(".".join(path), leaf.shape, mesh)
        return Shape(leaf.shape, jnp.bfloat16, sharding=layout)

    return traverse_util.path_aware_map(placed, shapes(backbone))


def pool(blocks, kernel=False, backbone=BACKBONE, states=1):
    mesh, heads = jax.sharding.get_mesh(), PartitionSpec(*[None] * (1 + kernel), "model")
    layout = None if mesh.empty else NamedSharding(mesh, heads)
    empty = jax.eval_shape(
        lambda: backbone.decoder.empty_cache(blocks, jnp.bfloat16, kernel, states)
    )
    return jax.tree.map(lambda leaf: Shape(leaf.shape, leaf.dtype, sharding=layout), empty)


def loop(
    rows=16,
    blocks=1024,
    extents=None,
    shared_extents=None,
    kernel=False,
    draft=False,
    backbone=BACKBONE,
):
    weights = params(backbone)
    method = lead_jax.chain(lead_jax.VisualEntropy(), lead_jax.Lead())

    def start(table):
        vocab = lead_jax.Vocabulary.from_pieces(PIECES, table, image_markers=(1, 2, 3))
        state = method.init(vocab, lead_jax.Prefill(image_states=table[:2], head=table))
        row = lead_jax.start_row(method, state, vocab, jnp.int32([1]), jax.random.key(0), 9)
        return vocab, jax.vmap(lambda: row, axis_size=rows)()

    vocab, batch = jax.eval_shape(start, weights["embedding"])
    vocab = dataclasses.replace(vocab, table=weights["embedding"])
    shapes = AcceleratorShapes(Budget(rows, blocks, 1024, on_cpu=False))
    tables = np.full((rows, min(blocks, 513)), blocks, np.int32)
    first, further = Reads.of(tables, blocks)
    reads = (
        first.compiled_for(extents or shapes.extents(blocks, rows)),
        further.compiled_for(shared_extents or shapes.shared_extents(0, 0, False, rows)),
    )
    reads = () if kernel else reads
    cache = StepCache(KVCache((), AttentionMetadata(tables, ints(rows), reads)), ints(rows))
    state = DraftState(
        jax.eval_shape(ngrams.empty), ints(rows, ngrams.CONTEXT), ints(rows, DRAFTED)
    )
    drafts = state if draft else None
    model = backbone.module, weights | {"tower": None}, vocab
    return run_chunk, (
        *model,
        batch,
        pool(blocks, kernel, backbone, rows),
        cache,
        np.zeros(rows, bool),
        Limits(32, 32, 0),
        drafts,
    )


def prefill(rows=16, context=128, kernel=False, backbone=BACKBONE):
    """Of one block of each kind, which is what the engine compiles and then runs for all."""
    run, config = (
        functools.partial(layers.apply, backbone.module, method="decode"),
        backbone.decoder,
    )
    depth = next(i for i in range(config.num_layers) if i not in config.recurrent_layers) + 1
    slots = StateSlots(*[ints(rows)] * 3) if config.recurrent_layers else None
    metadata = AttentionMetadata(ints(rows, context), ints(rows), slots=slots)
    cache = KVCache(pool(4096, kernel, backbone, rows)[:depth], metadata)
    x = Shape((rows, BLOCK_SIZE, config.hidden_size), jnp.float32)
    return jax.jit(run, donate_argnums=3), (params(backbone), x, ints(rows, BLOCK_SIZE, 3), cache)


def tower_of(backbone):
    """On a photograph's first tile."""
    image = backbone.prepare(Image.new("RGB", (640, 480)), None)
    run = jax.jit(functools.partial(layers.apply, backbone.tower))
    return run, (params(backbone)["tower"], image.pixels[:1], image.layout)


def tower(rows=54, columns=80):
    image = BACKBONE.tower.lay_out(np.zeros((rows * 28, columns * 28, 3), np.uint8))
    return jax.jit(functools.partial(layers.apply, BACKBONE.tower)), (params()["tower"], *image)


def tower_block(rows, columns, tiles=1, windowed=True):
    _, (weights, _, layout) = tower(rows, columns)
    layout = jax.tree.map(lambda x: ints(tiles, *x.shape[1:]), layout)
    x, turn = (Shape((layout.positions.size // 2, n), jnp.float32) for n in (1280, 40))
    run = jax.jit(functools.partial(layers.apply, VisionBlock(BACKBONE.tower.config, tiles)))
    windows = layout.windows if windowed else None
    return run, (weights["blocks_0"], x, (turn, turn), layout.valid, windows)


def visual_entropy():
    return jax.jit(visual_entropies), (Shape((4320, 3584), jnp.bfloat16), params()["head"])
