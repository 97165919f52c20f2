import json
import shutil

import chex
import filelock
import numpy as np
import pytest
import safetensors.numpy
from tiny import picture, shown

import lead_jax
from lead_jax import InputError
from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.checkpoints_convert.convert import write_converted
from lead_jax.checkpoints_convert.families import FAMILIES


@pytest.mark.parametrize("name", FAMILIES)
def test_a_converted_folder_stands_alone_and_is_the_same_model(family, name, tmp_path):
    model, _ = family(name)
    source = shutil.copytree(model.checkpoint.source.folder, tmp_path / "source")
    write_converted(Checkpoint(source, "grit"), tmp_path / "converted", np.float32)
    original = lead_jax.load(source, dtype="float32", profile="grit")
    shutil.rmtree(source)

    converted = lead_jax.load(tmp_path / "converted", dtype="float32")
    chex.assert_trees_all_equal(converted.params, model.params)
    assert converted.checkpoint.profile.name == "grit"
    first, second = (
        m.prepare("Why?", shown(name, [picture(90, 300)])) for m in (original, converted)
    )
    chex.assert_trees_all_equal(first, second)
    assert (converted.module, converted.vocab.end_tokens) == (model.module, model.vocab.end_tokens)


def test_a_folder_of_format_version_1_opens(model, folder):
    """Laid out by hand from the documented format, as no weights are kept in the repository."""
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    head = np.arange(288 * 64).reshape(288, 64).astype(np.int8)
    tensors |= {"lm_head.weight": head, "lm_head.weight_scale": np.full(288, 0.01, np.float32)}
    safetensors.numpy.save_file(tensors, folder / "model-00001.safetensors")
    index = {"weight_map": dict.fromkeys(tensors, "model-00001.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    manifest = {"format_version": 1, "revision": "abc", "profile": "grit", "quantize": "int8"}
    (folder / "lead_jax.json").write_text(json.dumps(manifest))

    loaded = lead_jax.load(folder, dtype="float32")
    assert (loaded.checkpoint.revision, loaded.checkpoint.profile.name) == ("abc", "grit")
    np.testing.assert_array_equal(loaded.params["head"], head)
    np.testing.assert_allclose(loaded.params["head_scale"], 0.01)
    chex.assert_trees_all_equal(loaded.params["tower"], model.params["tower"])


def test_a_failure_leaves_nothing_behind(folder, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_converted(Checkpoint(folder), tmp_path / "converted", np.float32)
    assert list(tmp_path.iterdir()) == [folder]


def test_nothing_is_overwritten(folder):
    with pytest.raises(InputError, match="already exists"):
        write_converted(Checkpoint(folder), folder, np.float32)


def test_a_killed_conversions_draft_is_cleared_and_a_live_one_is_not(folder, tmp_path):
    dead, live = (tmp_path / f".converted.{name}.partial" for name in ("dead", "live"))
    for draft in (dead, live):
        (draft / "checkpoint").mkdir(parents=True)
    with filelock.FileLock(live / ".lock"):
        write_converted(Checkpoint(folder), tmp_path / "converted", np.float32)
    assert [*tmp_path.glob(".*")] == [live]
