"""Writes reference.md from the docstrings of the public names. A test holds it up to date."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAliasType

import lead_jax
from lead_jax.inputs.decoding import Options, PromptOptions
from lead_jax.runs.showing import Shown
from lead_jax.study.checking import CheckOptions
from lead_jax.study.options import ScoreOptions
from lead_jax.study.running import LoadOptions, RunOptions

PAGE = Path(__file__).with_name("reference.md")
SECTIONS = {
    "A study": "run check score compare sweep report Run Checks Scores Comparisons Sweep Report",
    "A model": "load Model Request Result CheckedSpans Span UncheckedRange Engine "
    "ModelInputs ModelOutput InputError",
    "Writing a method": "Method Adjusted Output Prefill number static Needs Attention Block Turn "
    "Contrast without_images overruling entropy top_k",
    "Writing a controller": "Controller Session Bar",
    "In your own sampler": "Vocabulary Markers Sampling sample start_row decode Taps ModeSwitch "
    "init_mode switch_mode",
}
GIVEN_TO_USERS = {"Scores", "Comparisons", "Sweep", "Report", "Result", "ModelInputs", "Vocabulary"}
GIVEN_TO_USERS |= {"Checks", "Session", "Span", "CheckedSpans", "UncheckedRange"}
# Other modules of ours call these, and they may change.
INTERNAL = {"Model.answer", "Model.progress", "Run.lines", "DeCo.tap", "Engine.wants_requests"}
INTERNAL |= {"Request.all_images", "Request.texts", "Request.as_fields", "Session.close"}
TURN = (
    'A dict with a `role`, and a `content` that lists `{"type": "text", "text": ...}` and '
    '`{"type": "image", "image": ...}`.'
)
OPTIONS = {
    PromptOptions: "Of every call that builds a prompt.",
    Options: "Of `ask`, `generate` and `engine`, with `PromptOptions`.",
    ScoreOptions: "Of `score`, `compare` and `report`.",
    LoadOptions: "Of `run` and `sweep`, for a model that is given by name.",
    RunOptions: "Of `run` and `sweep`, with all of the above.",
    CheckOptions: "Of `check`, with `LoadOptions`.",
}


def prose(member: Any) -> str:
    """A docstring in Google's style, as Markdown."""
    text = inspect.cleandoc(member.__doc__ or "")
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(
        r"^Returns:\n((?: {4}.*\n?)+)",
        lambda x: "Returns: " + " ".join(x[1].split()),
        text,
        flags=re.M,
    )
    text = re.sub(r"^(?:Args|Attributes):\n", "", text, flags=re.M)
    return re.sub(r"^ {4}([^:]+): ", r"- `\1`: ", text, flags=re.M)


def signature(function: Any) -> str:
    """Without annotations, and with plain defaults only."""

    def shown(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is not parameter.empty and not re.fullmatch(r"[^(]{1,24}|\(\)", repr(default)):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    kept = [shown(x) for x in parameters if x.name != "self" and not x.name.startswith("_")]
    return str(inspect.Signature(kept)).replace("Ellipsis", "...").replace("<factory>", "...")


def entry(name: str) -> Iterator[str]:
    found = getattr(lead_jax, name)
    yield f"### {name}"
    if isinstance(found, TypeAliasType):
        yield TURN
        return
    if not inspect.isclass(found) or is_built_by_users(found):
        yield f"`{name}{signature(found)}`"
    yield prose(found)
    for key, member in members(found) if inspect.isclass(found) else ():
        yield f"**`{name}.{key}{signature(member) if callable(member) else ''}`** {prose(member)}"


def is_built_by_users(kind: type) -> bool:
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    return is_record and kind.__name__ not in GIVEN_TO_USERS


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """The public functions and properties that have a docstring of their own."""
    for key in [*vars(kind), *["markdown"] * issubclass(kind, Shown)]:
        member = getattr(kind, key, None)
        is_code = inspect.isroutine(member) or isinstance(member, property)
        is_public = not key.startswith("_") and f"{kind.__name__}.{key}" not in INTERNAL
        if is_code and is_public and member.__doc__:
            yield key, member


def options(kind: Any) -> Iterator[str]:
    yield f"### {kind.__name__}"
    yield OPTIONS[kind]
    fields = re.findall(r"^ {4}(\w+): ([^#\n]+)(?:# (.*))?", inspect.getsource(kind), re.M)
    yield "\n".join(f"- `{name}: {hint.strip()}` {text}".strip() for name, hint, text in fields)


def page() -> str:
    listed = {name for names in SECTIONS.values() for name in names.split()}
    sections = SECTIONS | {"Methods": " ".join(x for x in lead_jax.__all__ if x not in listed)}
    parts = ["# Python reference", "All names are in `lead_jax`."]
    parts[1] += " `python docs/make_reference.py` makes this page from their docstrings."
    for title, names in sections.items():
        parts += [f"## {title}", *(part for name in names.split() for part in entry(name))]
    parts += ["## Options", *(part for kind in OPTIONS for part in options(kind))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
