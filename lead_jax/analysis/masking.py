"""The accuracy lost when reasoning tokens are masked and the answer is decoded again.

LEAD, figures 3a and 3b. The reasoning goes back in as text, so a latent step becomes its token.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lead_jax.analysis import figures
from lead_jax.analysis.estimates import estimates
from lead_jax.analysis.traced import Traced
from lead_jax.core.errors import InputError
from lead_jax.core.thinking import Markers
from lead_jax.engine.model import Model
from lead_jax.evaluation.grading import grade
from lead_jax.evaluation.marks import RIGHT
from lead_jax.evaluation.statements import before_last_statement
from lead_jax.inputs.conversation import conversation
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.request import Request

MASK, CUE = " _", "Answer:"
_LEAST_TOKENS = 10  # of reasoning
_ANSWER_TOKENS = 24
_KINDS = ("high_entropy", "low_entropy", "random")
_FIFTHS = ("1", "2", "3", "4", "5")


def reasoning_of(one: Traced) -> slice:
    """The thinking, or where there is none, all that comes before the stated answer."""
    text = one.row.thinking or before_last_statement(one.row.text)
    start = one.row.text.index(text)
    return one.tokens_in(start, start + len(text)) if text else slice(0, 0)


def masks(entropy: np.ndarray, share: float, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The tokens to mask, by condition. In each fifth, that share of its own most uncertain."""

    def first(order: np.ndarray) -> np.ndarray:
        return order[: max(round(share * len(order)), 1)]

    falling = np.argsort(-entropy, kind="stable")
    orders = dict(zip(_KINDS, (falling, falling[::-1], rng.permutation(falling)), strict=True))
    orders |= {name: falling[falling * 5 // len(entropy) == n] for n, name in enumerate(_FIFTHS)}
    return {"none": falling[:0], **{name: first(order) for name, order in orders.items()}}


def analyze(
    rows: Sequence[Traced],
    requests: Iterable[Request],
    model: Model,
    settings: Mapping[str, Any],
    share: float = 0.2,
    rounds: bool = False,
) -> dict[str, Any]:
    """`requests` and `settings` are those of the run."""
    usable: dict[str, list[Traced]] = {}
    for one in rows:
        if one.row.gold is not None and len(one.pieces[reasoning_of(one)]) >= _LEAST_TOKENS:
            usable.setdefault(one.row.key[0], []).append(one)
    wording = {name: settings[name] for name in ("system", "instruction", "options_heading")}
    decoding = Decoding.resolve(model.checkpoint, **wording)

    def masked() -> Iterator[Request]:
        rng = np.random.default_rng(0)
        for request in requests:
            for one in usable.get(str(request.id), ()):
                turns = conversation(request, decoding)
                for name, text in _prefixes(one, share, rng, decoding.profile.markers).items():
                    messages = [*turns, {"role": "assistant", "content": text}]
                    fields = {"row": one.row, "condition": name}
                    yield Request(messages=messages, fields=fields, thinking=request.thinking)

    right: dict[Any, dict[str, bool]] = {}
    for result in model.generate(
        masked(),
        threaded=False,
        method="plain",
        greedy=True,
        max_new_tokens=_ANSWER_TOKENS,
        max_image_tokens=settings["max_image_tokens"],
        thinking=settings.get("thinking"),
        system=None,
        instruction=None,
    ):
        row, condition = result.request.fields["row"], result.request.fields["condition"]
        if result.error:
            raise InputError(f"row {row.key[0]}: {result.error}")
        again = row.with_reply(CUE + result.text)
        right.setdefault(row.key, {})[condition] = grade(again, rounds)[0] == RIGHT
    if not right:
        raise InputError(
            f"no row has a gold answer, {_LEAST_TOKENS} tokens of reasoning, and its request "
            "unchanged in the data"
        )

    by_key = {one.row.key: one.row for one in rows}
    answers = [by_key[key] for key in right]
    lost = estimates(
        answers, ({x: own["none"] - y for x, y in own.items()} for own in right.values())
    )
    return {
        "masked_share": share,
        "rows": len(right),
        "rows_left_out": len(rows) - len(right),
        "accuracy": estimates(answers, right.values()),
        "accuracy_lost": {name: lost[name] for name in _KINDS},
        "accuracy_lost_by_fifth": {name: lost[name] for name in _FIFTHS},
    }


def _prefixes(
    one: Traced, share: float, rng: np.random.Generator, markers: Markers
) -> dict[str, str]:
    span, prefixes = reasoning_of(one), {}
    for name, chosen in masks(one.trace["entropy"][span], share, rng).items():
        pieces = np.array(one.pieces[span], object)
        pieces[chosen] = MASK
        text = "".join(pieces).strip()
        if one.row.thinking:
            # A token at either end may hold a part of a marker too.
            text = text.removeprefix(markers.opening[-1]).removesuffix(markers.closing[0][:2])
            text = f"{markers.opening}\n{text.strip()}\n{markers.closing[0]}"
        prefixes[name] = f"{text}\n\n{CUE}"
    return prefixes


def draw(found: dict[str, Any]) -> Figure:
    figure, axes = figures.panels("accuracy lost by masking", "high entropy, by fifth of the chain")
    figures.bars(axes[0], found["accuracy_lost"])
    figures.curve(axes[1], found["accuracy_lost_by_fifth"])
    return figure
