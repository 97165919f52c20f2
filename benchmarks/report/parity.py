"""bfloat16 through the engine against transformers in float32, beside transformers' own error."""

import numpy as np
from common import print_row

from report.workloads import Request, build_caption_job
from report.workspace import Workspace, run_in_subprocess
lazy import lead_jax

_IMAGE_COUNT, _MAX_STEP_COUNT = 16, 64
_MAX_ERROR_RATIO = 1.5  # our mean error over that of transformers in bfloat16
_COLUMNS = ("entropy", "model_logprob")


def generate_answers(workspace: Workspace, requests: list[Request]) -> list[dict[str, np.ndarray]]:
    step_count = min(_MAX_STEP_COUNT, workspace.new_token_count)
    results = lead_jax.load(workspace.checkpoint).generate(
        requests, method="plain", greedy=True, max_new_tokens=step_count
    )
    return [dict(result.trace) for result in results]


def print_report(workspace: Workspace) -> None:
    requests = build_caption_job(workspace.photographs[:_IMAGE_COUNT], 0).requests
    traces = run_in_subprocess("report.parity:generate_answers", workspace, requests)
    answers = [trace["token"].tolist() for trace in traces]
    peer = run_in_subprocess("report.peer:score_answers", workspace, requests, answers)
    engine = {name: np.concatenate([x[name] for x in traces]) for name in ("token", *_COLUMNS)}
    reference, mean_errors = peer["float32"], []

    print(
        f"{len(answers)} greedy captions in one batch: {len(reference['token']):,} steps with a "
        f"mean entropy of {reference['entropy'].mean():.2f} nats. transformers is fed the same "
        "tokens.\n"
    )
    header = ("same token", "entropy error, mean (max)", "logprob error, mean (max)")
    print_row(("against transformers in float32", *header), header=True)
    for name, steps in (
        ("lead_jax, bfloat16", engine),
        ("transformers, bfloat16", peer["bfloat16"]),
        ("control: float32, with the image's patches reversed", peer["control"]),
    ):
        errors = np.abs([steps[column] - reference[column] for column in _COLUMNS])
        agreement = np.mean(steps["token"] == reference["token"])
        print_row((name, f"{agreement:.1%}", *(f"{x.mean():.3f} ({x.max():.3f})" for x in errors)))
        mean_errors.append(errors.mean())
    if not mean_errors[0] <= _MAX_ERROR_RATIO * mean_errors[1]:
        raise ValueError(
            f"the engine's mean error of {mean_errors[0]:.3f} nats exceeds {_MAX_ERROR_RATIO} "
            f"times that of transformers in bfloat16, {mean_errors[1]:.3f}"
        )
