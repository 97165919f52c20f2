"""Run by `test_devices.py`, in a process that has eight simulated devices."""

import collections
import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import seven_billion
import tiny
import toy
from jax._src import tpu_info
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import Mesh, PartitionSpec
from torch_reference import RecordLogits, Reference, assert_same_logits

import lead_jax
from lead_jax.checkpoints_convert.tensors import Tensor
from lead_jax.engine.batch import Batch
from lead_jax.models import sharding

REQUESTS = [{"question": "Why? " * n, "image": tiny.picture(84, 140, n)} for n in range(1, 7)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("qwen2_5_vl", "qwen3_vl")}
    for name, folder in folders.items():
        tiny.save(folder, name, text={"num_hidden_layers": 3})
    return folders


def tokens(model, method):
    options = {"method": method, "max_new_tokens": 12, "batch_size": 2}
    return [result.error or result.token_ids for result in model.generate(REQUESTS, **options)]


def test_tokens_equal_one_devices_and_every_replica_works(folders, monkeypatch):
    """Two key-value heads and a tower of inner width 42, on four chips."""
    method = lead_jax.chain(lead_jax.SID(), lead_jax.VisualEntropy(), lead_jax.Lead(window=2))
    alone = tokens(lead_jax.load(folders["qwen2_5_vl"], dtype="float32", mesh="data=1"), method)
    used, decode = set(), Batch.run

    def noting(*arguments):
        used.update(jax.sharding.get_mesh().devices.flat)
        return decode(*arguments)

    monkeypatch.setattr(Batch, "run", noting)
    model = lead_jax.load(folders["qwen2_5_vl"], dtype="float32", mesh="data=2,model=4")
    assert tokens(model, method) == alone
    assert used == {*jax.devices()}
    assert model.params["head"].addressable_shards[0].data.shape == (288 // 4, 64)


def test_int8_and_taps_on_a_mesh_of_the_users(folders):
    method = lead_jax.chain(lead_jax.MemVR(), lead_jax.DoLa(), lead_jax.SoftThinking())
    options = {"dtype": "float32", "quantize": "int8"}
    alone, split = (
        tokens(lead_jax.load(folders["qwen3_vl"], **options, mesh=mesh), method)
        for mesh in ({"model": 1}, Mesh(jax.devices(), ("model",)))
    )
    assert split == alone


@pytest.mark.parametrize("name", ["qwen3_5", "llava"])
def test_the_further_families_split_over_four_chips(name, tmp_path):
    """A text model is LLaVA's decoder."""
    reference = Reference(tmp_path, tiny.save(tmp_path, name))
    # The reference adds no system prompt, so the model gets no profile.
    model = lead_jax.load(tmp_path, dtype="float32", mesh="model=4", profile="none")
    images = [REQUESTS[0]["image"]]
    result = model.ask("Why?", images, method=RecordLogits(), greedy=True, max_new_tokens=4)
    assert_same_logits(result, reference, reference.inputs("Why?", images))


def test_the_default_uses_every_device_and_each_slice_is_read_once(folders, monkeypatch):
    whole = lead_jax.load(folders["qwen2_5_vl"]).params
    assert whole["head"].sharding.device_set == {*jax.devices()}
    reads, read = collections.defaultdict(list), Tensor.read

    def counted(self, *args):
        reads[self.name].append(values := read(self, *args))
        return values

    monkeypatch.setattr(Tensor, "read", counted)
    split = lead_jax.load(folders["qwen2_5_vl"], mesh="data=4,model=2").params
    assert [x.shape for x in reads["lm_head.weight"]] == [(144, 64)] * 2
    jax.tree.map(np.testing.assert_array_equal, *jax.device_get((whole, split)))


@pytest.mark.parametrize(
    ("mesh", "message"), [("model=16", "needs 16"), ("dp=2", "data=N,model=M")]
)
def test_a_wrong_mesh_is_named(folders, mesh, message):
    with pytest.raises(lead_jax.InputError, match=message):
        lead_jax.load(folders["qwen2_5_vl"], mesh=mesh)


def test_a_step_of_the_7b_has_two_reductions_a_block_and_gathers_no_table():
    with jax.set_mesh(sharding.make_mesh(np.array([jax.devices()]), kv_heads=4)):
        run, arguments = seven_billion.loop(rows=16)
        text = run.lower(*arguments).compile().as_text()
        for platform in ("tpu", "cuda"):
            assert jax.export.export(run, platforms=[platform])(*arguments).nr_devices == 8
    found = re.findall(r"= (.*?) (all-\w+|all-to-all|collective-permute|reduce-scatter)\(", text)
    counts = collections.Counter(kind for _, kind in found)
    assert counts.keys() == {"all-reduce", "all-gather"}
    assert 2 * 28 <= counts["all-reduce"] <= 2 * 28 + 24
    assert len(found) <= 2 * 28 + 32
    for shapes, kind in found:
        for shape in re.findall(r"\[([\d,]+)\]", shapes):
            most = 16 * (152064 if kind == "all-gather" else 3584)
            is_top_groups = shape == "16,64,64"  # which top-k gathers by a sum
            assert is_top_groups or math.prod(map(int, shape.split(","))) <= most


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_kernels_export_under_tensor_parallelism(platform, monkeypatch):
    v5e = functools.partial(pltpu.get_tpu_info_for_chip, pltpu.ChipVersion.TPU_V5E, 1)
    monkeypatch.setitem(tpu_info.registry, "cpu", v5e)  # what the mesh's devices stand for
    mesh = sharding.make_mesh(np.array([jax.devices()]), kv_heads=4)
    programs = [functools.partial(seven_billion.prefill, kernel=True)]
    programs += [seven_billion.tower] if platform == "tpu" else []
    with jax.set_mesh(mesh), seven_billion.as_if_on("tpu" if platform == "tpu" else "gpu"):
        for run, arguments in (program() for program in programs):
            text = run.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
            assert ("tpu_custom_call" if platform == "tpu" else "mosaic_gpu") in text


def test_the_core_holds_under_shard_map():
    logits = jax.random.normal(jax.random.key(0), (8, 9, toy.ROWS)) * 3
    method, rows = lead_jax.Lead(window=1), PartitionSpec("rows")

    def run(logits):
        return jax.vmap(lambda x: toy.run_scripted(method, toy.VOCAB, x, x[:, :8].argmax(-1)))(
            logits
        )

    mesh = Mesh(jax.devices(), ("rows",))
    split = jax.shard_map(run, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)(logits)
    assert jnp.any(split.info.switched)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), split, run(logits))

    def one_step(logits):
        state = method.init(toy.VOCAB)
        return method.step(state, toy.VOCAB, logits, logits[:8].argmax())[1].embedding

    checked = jax.shard_map(jax.vmap(one_step), mesh=mesh, in_specs=rows, out_specs=rows)
    np.testing.assert_allclose(checked(logits[:, 0]), split.embedding[:, 0], atol=1e-6)
