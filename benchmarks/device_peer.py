"""transformers' timings, for a process of their own, which frees the device at its exit."""

import json
import sys
import time

import torch
import transformers
from peer import Clock
from shapes import config_of
from transformers.initialization import no_init_weights

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS = 12


def build_empty_model(config: transformers.PreTrainedConfig, dtype: str) -> torch.nn.Module:
    auto = transformers.AutoModelForCausalLM
    if hasattr(config, "vision_config"):
        auto = transformers.AutoModelForImageTextToText
    with no_init_weights(), torch.device(DEVICE):
        return auto.from_config(config, dtype=getattr(torch, dtype)).eval()


def generate(model: torch.nn.Module, ids: torch.Tensor, tokens: int, **more: object) -> list[float]:
    """When the call began, and when each token came."""
    clock, started = Clock(), time.time()
    limits = {"max_new_tokens": tokens, "min_new_tokens": tokens, "pad_token_id": 0}
    model.generate(ids, attention_mask=torch.ones_like(ids), streamer=clock, **limits, **more)
    return [started, *clock.times[1:]]


def measure_decode_rate(model: torch.nn.Module, rows: int, context: int) -> float | None:
    """Attention reads a made-up cache. A model with recurrent layers has to read its prompt."""
    text, cache = model.config.get_text_config(), None
    shape = (rows, text.num_key_value_heads, context, text.hidden_size // text.num_attention_heads)
    try:
        if "linear_attention" not in (getattr(text, "layer_types", None) or ()):
            cache = transformers.DynamicCache()
            for layer in range(text.num_hidden_layers):
                cache.update(*torch.randn(2, *shape, dtype=model.dtype, device=DEVICE), layer)
        ids = torch.ones(rows, context + 1, dtype=torch.long, device=DEVICE)
        times = generate(model, ids, STEPS + 2, past_key_values=cache)
    except torch.OutOfMemoryError:
        return None
    return rows * STEPS / (times[-1] - times[-1 - STEPS])


def time_first_token(model: torch.nn.Module, rows: int, columns: int) -> float:
    config, image = model.config, model.config.image_token_id
    ids = [config.vision_start_token_id, *[image] * rows * columns, config.vision_end_token_id]
    ids = torch.tensor([ids + [1] * 8], device=DEVICE)
    inputs = {
        "pixel_values": torch.randn(4 * rows * columns, 1176, dtype=model.dtype, device=DEVICE),
        "image_grid_thw": torch.tensor([[1, 2 * rows, 2 * columns]], device=DEVICE),
        "mm_token_type_ids": (ids == image).int(),
    }
    times = generate(model, ids, 1, **inputs)
    return times[1] - times[0]


def time_mixed_job(model: torch.nn.Module, job: list[list[int]], batch: int) -> float:
    started = time.time()
    for start in range(0, len(job), batch):
        prompts, answers = zip(*job[start : start + batch], strict=True)
        ids = torch.ones(len(prompts), max(prompts), dtype=torch.long, device=DEVICE)
        generate(model, ids, max(answers))
    return time.time() - started


@torch.no_grad()
def main() -> None:
    plan = json.loads(sys.argv[1])
    model = build_empty_model(config_of(plan["size"]), plan["dtype"])
    for weight in model.parameters():
        weight.uniform_(-0.02, 0.02)
    if "decode" in plan:
        print(json.dumps(measure_decode_rate(model, *plan["decode"])))
    else:
        print(json.dumps(time_mixed_job(model, *plan["mixed"])))


if __name__ == "__main__":
    main()
