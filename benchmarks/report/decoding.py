"""Steady decoding for one request and for a batch, the first token, drafts and int8."""

from typing import Any

from common import print_row
lazy import device_parts

from report.workloads import get_image_grid
from report.workspace import Workspace, run_in_subprocess
lazy import lead_jax
lazy from report import floors

MAIN_METHOD = "visual-entropy+lead"
BATCH_METHODS = ("plain", MAIN_METHOD, "vcd", "pai")


def print_first_token(
    workspace: Workspace, model: lead_jax.Model, limits: floors.DeviceLimits, peer_seconds: float
) -> None:
    token_count = workspace.image_token_count
    total, prefill = device_parts.time_first_token(model, *get_image_grid(workspace))
    tower_flops = floors.count_tower_flops(model, token_count)
    prefill_flops = floors.count_prefill_flops(model, token_count)
    print_row((f"a {token_count:,}-token image", "ms", "floor", "transformers"), header=True)
    for name, seconds, flop_count, peer in (
        ("encoding", total - prefill, tower_flops, ""),
        ("prefill", prefill, prefill_flops, ""),
        ("to the first token", total, tower_flops + prefill_flops, f"{1e3 * peer_seconds:.0f}"),
    ):
        floor = flop_count / limits.flops_per_second
        print_row((name, f"{1e3 * seconds:.0f}", f"{1e3 * floor:.0f}", peer))


def print_decoding(workspace: Workspace, quantize: str | None, peer: dict[str, Any]) -> None:
    limits, context = floors.DeviceLimits.from_measurement(), workspace.context_length
    model = lead_jax.load(workspace.checkpoint, quantize=quantize)
    if not quantize:
        print(f"{limits}\n")
        print_first_token(workspace, model, limits, peer["first_token_seconds"])

    print()
    title = f"{quantize or 'bfloat16'}, {context:,} tokens of context"
    header = ("rows", "tokens/s", "of the floor's rate", "transformers", "speed over it")
    print_row((title, *header), header=True)
    cases = [(method, 1) for method in ("plain", MAIN_METHOD)]
    batch_methods = (MAIN_METHOD,) if quantize else BATCH_METHODS
    for method, row_count in cases + [(method, workspace.row_count) for method in batch_methods]:
        rate = device_parts.measure_method_rate(model, method, row_count, context)
        if rate is None:
            print_row((method, row_count, "does not fit", "", "", ""))
            continue
        floor = floors.compute_step_floor(model, limits, row_count, row_count * context)
        peer_rate = peer["rates"][row_count]
        cells = (f"{peer_rate:,.1f}", f"{rate / peer_rate:.2f}") if peer_rate else ("", "")
        print_row((method, row_count, f"{rate:,.1f}", f"{rate * floor / row_count:.0%}", *cells))

    if not quantize:  # only the cost: how many drafts seeded weights accept means nothing
        step, draft_pass = (
            device_parts.time_pass(model, MAIN_METHOD, context, draft) for draft in (False, True)
        )
        print(f"\nFor one request, a pass with drafts takes {draft_pass / step:.2f} steps.")


def print_report(workspace: Workspace) -> None:
    peer = run_in_subprocess("report.peer:time_decoding", workspace)
    for quantize in (None, "int8"):
        run_in_subprocess("report.decoding:print_decoding", workspace, quantize, peer)
