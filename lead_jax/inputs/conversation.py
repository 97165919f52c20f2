"""A request as the turns that a chat template takes."""

from collections.abc import Callable, Mapping
from typing import Any

from lead_jax.core.errors import InputError, unknown
from lead_jax.core.needs import Turn
from lead_jax.inputs import image_marks, images
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.reasoning import REASONING
from lead_jax.inputs.request import Request, image_of_part

_ROLES = ("system", "user", "assistant")
_REASONING_NAMES = (REASONING, "thinking", "reasoning")  # in the order that transformers reads


def conversation(request: Request, decoding: Decoding) -> list[Turn]:
    """Every turn, with its images in place and the profile's or recipe's wording added."""
    if request.fault:
        raise InputError(request.fault)
    if not isinstance(request.question, str | None):
        raise InputError(f"a question is a text, not {request.question!r:.80}")
    if not isinstance(request.messages, list | tuple):
        raise InputError("messages must be a list of turns")

    spare = request.image_list
    turns = [_turn(message, spare) for message in request.messages]
    if question := request.question_with_options(decoding.options_heading):
        turns.append({"role": "user", "content": [_text(question)]})
    elif request.options and turns:
        raise InputError("options go with a question, and this request has only messages")
    asked = [turn for turn in turns if turn["role"] == "user"]
    if not asked:
        raise InputError("the request has no question")

    if request.image_numbers is not None:
        spare = _with_marks_filled(turns, request, spare)
    asked[-1 if question else 0]["content"][:0] = map(_image, spare)
    last = asked[-1]["content"]
    if decoding.instruction and not last[-1].get("text", "").endswith(decoding.instruction):
        _append(last, _text(f"\n{decoding.instruction}"))
    if decoding.system is not None and turns[0]["role"] != "system":
        turns.insert(0, {"role": "system", "content": [_text(decoding.system)]})
    if turns[-1] == {"role": "assistant", "content": [_text("")]}:
        turns.pop()
    return turns


def rewritten(turns: list[Turn], rewrite: Callable[[list[Turn]], Any]) -> list[Turn]:
    """What a method's `weak_prompt` makes of a copy of the turns, checked."""
    messages = rewrite([turn | {"content": [*map(dict, turn["content"])]} for turn in turns])
    if not messages or not isinstance(messages, list | tuple):
        raise InputError(f"weak_prompt must return a list of turns, not {messages!r:.80}")
    return [_turn(message, []) for message in messages]


def _turn(message: Any, spare: list[Any]) -> Turn:
    """A checked copy of a message. Image parts that name no image take one from `spare`."""
    reasoning = _read_reasoning(message) if isinstance(message, Mapping) else {}
    if isinstance(message, Mapping) and message.get("tool_calls"):
        raise InputError("a message has tool_calls, and tools are not supported")
    if reasoning and message.get("content") is None:  # a reply that ended in its thinking
        message = {**message, "content": ""}
    if not isinstance(message, Mapping) or not isinstance(message.get("content"), str | list):
        raise InputError(f"a message is a dict with a role and content, not {message!r:.80}")
    if message.get("role") not in _ROLES:
        raise unknown("role", str(message.get("role")), _ROLES)
    content = message["content"] or ""
    parts: list[dict[str, Any]] = []
    for part in [_text(content)] if isinstance(content, str) else content:
        kind = str(part.get("type")) if isinstance(part, Mapping) else None
        if kind == "text" and isinstance(part.get("text"), str):
            _append(parts, _text(part["text"]))
        elif kind in ("image", "image_url"):
            parts.append(_image(_image_of(part, spare)))
        elif kind and kind.startswith(("video", "audio")):
            raise InputError(f"{kind} is not supported")
        else:
            raise InputError(f"a part of a message is a text or an image, not {part!r:.80}")
    return {"role": message["role"], "content": parts, **reasoning}


def _read_reasoning(message: Mapping[str, Any]) -> dict[str, str]:
    """Return the message's separate thinking under its standard key, if it has any."""
    name = next((name for name in _REASONING_NAMES if message.get(name)), None)
    if name is None:
        return {}
    if not isinstance(message[name], str) or message.get("role") != "assistant":
        raise InputError(f"{name} must be a text in an assistant turn, not in {message!r:.80}")
    return {REASONING: message[name]}


def _with_marks_filled(turns: list[Turn], request: Request, spare: list[Any]) -> list[Any]:
    """Puts images where the user's texts mark them, and returns those of `spare` that are left."""
    given, asked = request.image_list, [turn for turn in turns if turn["role"] == "user"]
    free = range(len(given) - len(spare), len(given))
    texts = [part["text"] for turn in asked for part in turn["content"] if "text" in part]
    pieces = image_marks.placed(texts, request.image_numbers or (), free)
    following = iter(pieces)
    for turn in asked:
        turn["content"] = [
            _text(x) if isinstance(x, str) else _image(given[x]) if isinstance(x, int) else x
            for part in turn["content"]
            for x in (next(following) if "text" in part else [part])
        ]
    return [given[index] for index in free if not any(index in own for own in pieces)]


def _image_of(part: Mapping[str, Any], spare: list[Any]) -> Any:
    if (image := image_of_part(part)) is not None:
        return image
    if not spare:
        raise InputError("the messages have more image parts than there are images")
    return spare.pop(0)


def _image(image: Any) -> dict[str, Any]:
    return {"type": "image", "image": images.snapshot(image)}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _append(parts: list[dict[str, Any]], text: dict[str, Any]) -> None:
    # Neighbouring texts are joined, so that two halves cannot spell a control token unseen.
    if parts and parts[-1]["type"] == "text":
        parts[-1] = _text(parts[-1]["text"] + text["text"])
    else:
        parts.append(text)
