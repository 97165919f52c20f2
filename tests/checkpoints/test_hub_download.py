"""Which files are requested from the hub, with its client replaced by a local copy."""

import json
from pathlib import Path

import huggingface_hub.utils
import pytest

from lead_jax.checkpoints_convert.source import Source

SHARDS = ["model-1.safetensors", "model-2.safetensors"]
INDEX = {"model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(SHARDS))})}


@pytest.mark.parametrize(
    ("weights", "index", "expected"),
    [
        (SHARDS, INDEX, SHARDS),
        (["model.safetensors"], {}, ["model.safetensors"]),
        (["model.safetensors", *SHARDS], INDEX, ["model.safetensors"]),
    ],
)
def test_download_is_silent_unless_it_fetches_a_file(
    tmp_path, monkeypatch, weights, index, expected
):
    repository = {"config.json": "{}", **dict.fromkeys(weights, ""), **index}

    def download_snapshot(_, revision, **patterns):
        names = [*huggingface_hub.utils.filter_repo_objects(repository, **patterns)]
        assert names, "the client would warn that no files matched"
        new_names = [name for name in names if not (tmp_path / name).exists()]
        assert new_names or huggingface_hub.utils.are_progress_bars_disabled()
        for name in new_names:
            Path(tmp_path, name).write_text(repository[name])
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    assert [path.name for path in Source("some/model").weight_files()] == expected
