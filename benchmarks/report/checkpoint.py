"""A checkpoint with seeded weights, written by transformers."""

import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from device_peer import build_empty_model
from shapes import LOGIT_SPREAD, count_ordinary_tokens, write_description

from report.workspace import Workspace

# With a gain of 1, attention is nearly uniform, and a wrong position or mask barely moves a logit.
_QUERY_KEY_GAIN = 1.5


def write_checkpoint(workspace: Workspace) -> None:
    workspace.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.directory, delete=False) as name:
        directory = Path(name)
        _write_model_files(workspace, directory)
        model = build_empty_model(transformers.AutoConfig.from_pretrained(directory), "bfloat16")
        _seed_weights(model)
        model.save_pretrained(directory, max_shard_size="4GB")
        _write_model_files(workspace, directory)  # `save_pretrained` rewrites the configs
    directory.rename(workspace.checkpoint)


def _write_model_files(workspace: Workspace, directory: Path) -> None:
    if workspace.generated_size:
        write_description(directory, workspace.generated_size)
    for file in workspace.model_files:
        shutil.copyfile(file, directory / file.name)


@torch.no_grad()
def _seed_weights(model: torch.nn.Module) -> None:
    torch.manual_seed(0)
    head = model.lm_head.weight
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.normal_(0 if name.endswith("bias") else 1, 0.1)
        elif "embed_tokens" in name:
            weight.normal_()
        else:
            gain = _QUERY_KEY_GAIN if name.endswith(("q_proj.weight", "k_proj.weight")) else 1
            weight.normal_(0, (LOGIT_SPREAD if weight is head else gain) / weight[0].numel() ** 0.5)
    # No special token is then drawn, so every answer reaches its token limit.
    head[count_ordinary_tokens(len(head)) :] = 0
