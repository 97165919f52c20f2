"""What a step of each method costs over `plain`, for one request."""

import statistics
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from common import QUESTION, SMOLVLM, TOKENS, photo_parser, print_row, print_setup

import lead_jax
from lead_jax.methods.registry import METHODS

OPTIONS = {"greedy": True, "max_new_tokens": TOKENS, "max_image_tokens": 64, "draft": False}
STEPWISE = [name for name, make in METHODS.items() if not isinstance(make(), lead_jax.Controller)]


def step_costs(
    model: lead_jax.Model, image: Path, methods: Mapping[str, dict], repeats: int = 5
) -> dict[str, float]:
    """`methods` gives each name its options. `plain` is timed before and after every answer."""

    def step_time(**options: object) -> float:
        return 1 / model.ask(QUESTION, image, **OPTIONS, **options).tokens_per_second

    for options in methods.values():  # compiles
        step_time(**options)
    ratios: dict[str, list[float]] = {name: [] for name in methods}
    before = step_time(method="plain")
    for _ in range(repeats):
        for name, options in methods.items():
            own, after = step_time(**options), step_time(method="plain")
            ratios[name].append(2 * own / (before + after))
            before = after
    return {name: statistics.median(values) for name, values in ratios.items()}


def main() -> None:
    parser = photo_parser(__doc__, repeats=5)
    parser.add_argument("--model", default=SMOLVLM)
    parser.add_argument("--methods", nargs="+", default=STEPWISE)
    args = parser.parse_args()
    print_setup()

    model = lead_jax.load(args.model)
    decoder = model.checkpoint.backbone.decoder
    # Steering costs the same whatever the vectors; small ones keep the answer from ending early.
    steering = lead_jax.FlexAC(
        vectors=np.full((decoder.num_layers, decoder.hidden_size), 1e-3, np.float32)
    )
    methods = {x: {"method": steering if x == "flexac" else x} for x in args.methods}
    print_row(("method", "step time over plain"), header=True)
    for name, cost in step_costs(model, args.image, methods, args.repeats).items():
        print_row((name, f"{cost:.2f}"))


if __name__ == "__main__":
    main()
