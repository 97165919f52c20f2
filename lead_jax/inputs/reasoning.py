"""An assistant turn's thinking: inline between its markers, or under `reasoning_content`."""

from lead_jax.core.needs import Turn
from lead_jax.core.thinking import Markers

REASONING = "reasoning_content"


def separate_reasoning(turn: Turn, markers: Markers) -> Turn:
    """Move the thinking that an assistant turn starts with to `reasoning_content`."""
    first, *rest = turn["content"] or [{}]
    if turn["role"] != "assistant" or REASONING in turn or "text" not in first:
        return turn
    thinking, answer = markers.split(text := first["text"])
    if thinking is None or (markers.opening in text and text.partition(markers.opening)[0].strip()):
        return turn
    return {**turn, REASONING: thinking, "content": [{**first, "text": answer or ""}, *rest]}


def format_section(thinking: str, markers: Markers) -> str:
    """Return a closed thinking section, with the whitespace that Qwen and DeepSeek train on."""
    return f"{markers.opening}\n{thinking}\n{markers.closing[0]}\n\n"


def get_inline_text(turn: Turn, markers: Markers) -> str:
    """Return the turn's text, after any `reasoning_content` as a section."""
    section = format_section(turn[REASONING].strip(), markers) if REASONING in turn else ""
    return section + "".join(part.get("text", "") for part in turn["content"])


def remove_empty_section(text: str, markers: Markers) -> str:
    """Remove an empty thinking section at the end of `text`."""
    before, opening, section = text.rpartition(markers.opening)
    return before if opening and section.strip() in markers.closing else text
