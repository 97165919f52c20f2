"""One answer in the form that the page's script reads.

The text is a list of `pieces` that join to the stored answer. With a trace, each piece is a token.
Without one, the text is split at the boundaries of its annotated ranges.
"""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lead_jax.analysis.labels import Span
from lead_jax.analysis.traced import Traced
from lead_jax.runs.checks import Checked


def build_answer_view(
    text: str,
    traced: Traced | None = None,
    labels: Sequence[Span] = (),
    checked: Checked | None = None,
) -> dict[str, Any]:
    """Return the pieces of `text`, with its trace, hallucination labels and self-check."""
    if traced:
        view = _build_trace_view(text, traced)
    else:
        ranges: list[Any] = [*labels, *([*checked.spans, *checked.unchecked] if checked else ())]
        view = {"pieces": _split_at_ranges(text, ranges), "numbers": {}, "flags": {}}
    piece_ends = [*itertools.accumulate(map(len, view["pieces"]))]

    def find_pieces(span: Any) -> list[int]:
        first, last = (bisect.bisect(piece_ends, offset) for offset in (span.start, span.end - 1))
        return [*range(first, min(last + 1, len(piece_ends)))]

    if steps := [step for label in labels if label.hallucinated for step in find_pieces(label)]:
        view["flags"]["hallucinated"] = steps
    if checked:
        claims = [
            {"label": span.label, "support": round(span.support, 3), "steps": find_pieces(span)}
            | {"status": "supported" if span.is_supported else "unsupported"}
            for span in checked.spans
        ]
        unchecked = [
            {"label": text[span.start : span.end], "reason": span.reason}
            | {"status": "unchecked", "steps": find_pieces(span)}
            for span in checked.unchecked
        ]
        view["check"] = {"status": checked.status, "error": checked.error}
        view["check"]["ranges"] = claims + unchecked
    return view


def round_values(values: np.ndarray) -> Any:
    """Return nested lists of finite numbers, which JSON can hold."""
    return np.nan_to_num(values.astype(float)).clip(-1e30, 1e30).round(3).tolist()


def _split_at_ranges(text: str, ranges: Sequence[Any]) -> list[str]:
    offsets = {0, len(text), *(offset for span in ranges for offset in (span.start, span.end))}
    return [text[start:end] for start, end in itertools.pairwise(sorted(offsets))]


def _build_trace_view(text: str, traced: Traced) -> dict[str, Any]:
    trace, pieces = traced.trace, _trim_pieces(traced.pieces, text)
    columns = {name: values for name, values in trace.items() if values.ndim == 1}
    view: dict[str, Any] = {"pieces": pieces, "numbers": {}, "flags": {}}
    for name, values in columns.items():
        if values.dtype == bool:
            view["flags"][name] = np.flatnonzero(values).tolist()
        elif name != "token":
            view["numbers"][name] = round_values(values)
    view["trimmed"] = {
        step: spelling for step, spelling in enumerate(traced.pieces) if spelling != pieces[step]
    }
    if "alternatives" in trace:
        view["alternatives"] = [
            [traced.spell([token]).decode(errors="replace") for token in tokens]
            for tokens in trace["alternatives"].tolist()
        ]
        view["probabilities"] = round_values(trace["alternative_probabilities"])
    if "evidence_places" in trace:
        view["evidence_indices"] = trace["evidence_places"].tolist()
        view["evidence_shares"] = round_values(trace["evidence_shares"])
    return view


def _trim_pieces(pieces: list[str], text: str) -> list[str]:
    """Remove the characters past the end of `text`: a stop string, and what follows it."""
    if not "".join(pieces).startswith(text):
        return pieces
    offsets = itertools.accumulate(map(len, pieces), initial=0)
    return [text[start:end] for start, end in itertools.pairwise(offsets)]
