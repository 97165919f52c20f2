"""transformers' side of the report, on the same checkpoint."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import device_peer
import numpy as np
import torch
import transformers
from device_peer import DEVICE
from PIL import Image

from report.workloads import Job, JobTime, Request, get_image_grid
from report.workspace import Workspace

_IMAGE_TOKEN = "<|image_pad|>"


class Peer:
    def __init__(self, workspace: Workspace, dtype: str) -> None:
        directory = workspace.checkpoint
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(
            directory, dtype=getattr(torch, dtype), device_map=DEVICE
        )
        self.model.generation_config = transformers.GenerationConfig(pad_token_id=0)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(directory, padding_side="left")
        self.tokenizer.pad_token = "<|endoftext|>"
        if (template := directory / "chat_template.json").exists():
            self.tokenizer.chat_template = json.loads(template.read_text())["chat_template"]
        # Its image processor is faster with torchvision, which is no dependency of ours.
        suffix = "" if transformers.utils.is_torchvision_available() else "Pil"
        processor_class = getattr(transformers, f"Qwen2VLImageProcessor{suffix}")
        self.image_processor = processor_class.from_pretrained(directory)

    def build_inputs(self, requests: list[Request]) -> dict[str, torch.Tensor]:
        with ThreadPoolExecutor() as pool:
            images = [*pool.map(lambda row: Image.open(row["image"]).convert("RGB"), requests)]
        inputs = dict(self.image_processor(images, return_tensors="pt", device=DEVICE))
        prompts = []
        for request, grid in zip(requests, inputs["image_grid_thw"], strict=True):
            content = [{"type": "image"}, {"type": "text", "text": request["question"]}]
            prompt = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
            )
            prompts.append(prompt.replace(_IMAGE_TOKEN, _IMAGE_TOKEN * (int(grid.prod()) // 4)))
        inputs |= self.tokenizer(prompts, padding=True, return_tensors="pt")
        # Without this, transformers silently uses 1-D positions.
        inputs["mm_token_type_ids"] = (
            inputs["input_ids"] == self.model.config.image_token_id
        ).int()
        return {name: value.to(DEVICE) for name, value in inputs.items()}

    @torch.no_grad()
    def compute_logprobs(
        self, request: Request, token_ids: list[int], flip_pixels: bool = False
    ) -> torch.Tensor:
        """Return the distribution before each of `token_ids`, from one pass with no cache."""
        inputs = self.build_inputs([request])
        answer = torch.tensor([token_ids[:-1]], dtype=torch.long, device=DEVICE)
        suffixes = {"input_ids": answer, "attention_mask": torch.ones_like(answer)}
        for name, suffix in (suffixes | {"mm_token_type_ids": torch.zeros_like(answer)}).items():
            inputs[name] = torch.cat([inputs[name], suffix], dim=1)
        if flip_pixels:
            inputs["pixel_values"] = inputs["pixel_values"].flip(0)
        logits = self.model(**inputs, logits_to_keep=len(token_ids)).logits
        return logits[0, :, : len(self.tokenizer)].float().log_softmax(-1)

    def time_batch(self, requests: list[Request], new_token_count: int) -> float:
        start_time = time.perf_counter()
        inputs = self.build_inputs(requests)
        token_ids = self.model.generate(**inputs, max_new_tokens=new_token_count)
        self.tokenizer.batch_decode(token_ids[:, -new_token_count:])
        return time.perf_counter() - start_time

    def time_job(self, job: Job) -> JobTime:
        """Time one batch of each size, and scale the best: batches share no work here."""
        self.time_batch(job.requests[:2], 2)
        times = []
        for size in sorted({min(size, len(job.requests)) for size in job.peer_batch_sizes}):
            try:
                seconds = self.time_batch(job.requests[:size], job.new_token_count)
            except torch.OutOfMemoryError:
                break
            times.append(JobTime(seconds * len(job.requests) / size, size))
        return min(times)


def score_answers(
    workspace: Workspace, requests: list[Request], answers: list[list[int]]
) -> dict[str, dict[str, np.ndarray]]:
    """Return, for each variant, the greedy token, entropy and answer's logprob at every step."""

    def summarize_steps(flip_pixels: bool = False) -> dict[str, np.ndarray]:
        pairs = zip(requests, answers, strict=True)
        logprobs = torch.cat([peer.compute_logprobs(*pair, flip_pixels) for pair in pairs])
        token_ids = np.concatenate(answers).tolist()
        columns = {
            "token": logprobs.argmax(-1),
            "entropy": torch.special.entr(logprobs.exp()).sum(-1),
            "model_logprob": logprobs[range(len(token_ids)), token_ids],
        }
        return {name: column.cpu().numpy() for name, column in columns.items()}

    torch.backends.cudnn.allow_tf32 = False  # the patch embedding is a convolution
    peer = Peer(workspace, "bfloat16")
    variants = {"bfloat16": summarize_steps()}
    del peer.model  # `.float()` would need both copies, and keep buffers rounded to bfloat16
    peer = Peer(workspace, "float32")
    return variants | {"float32": summarize_steps(), "control": summarize_steps(flip_pixels=True)}


def time_jobs(
    workspace: Workspace, jobs: list[Job], spawn_time: float
) -> tuple[float, list[JobTime]]:
    """Return the seconds from `spawn_time` to a loaded model, and each job's time."""
    peer = Peer(workspace, workspace.peer_dtype)
    return time.time() - spawn_time, [peer.time_job(job) for job in jobs]


@torch.no_grad()
def time_decoding(workspace: Workspace) -> dict[str, Any]:
    model, grid = Peer(workspace, workspace.peer_dtype).model, get_image_grid(workspace)
    device_peer.time_first_token(model, *(grid if DEVICE == "cuda" else (2, 2)))  # loads kernels
    return {
        "first_token_seconds": device_peer.time_first_token(model, *grid),
        "rates": {
            row_count: device_peer.measure_decode_rate(model, row_count, workspace.context_length)
            for row_count in (1, workspace.row_count)
        },
    }
