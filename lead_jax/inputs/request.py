"""One thing to ask a model."""

import dataclasses
import os
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lead_jax.core.errors import InputError
from lead_jax.core.method import Method
from lead_jax.core.sampling import Sampling
from lead_jax.inputs.images import ImageLike


@dataclasses.dataclass(frozen=True)
class Request:
    """A question, or a conversation, with its images.

    Attributes:
        images: one or several. They come before the question, or fill the `{"type": "image"}`
            parts of `messages`.
        messages: turns in the Hugging Face chat form. `question`, if given, is the next turn. If
            the last turn is the assistant's, the model continues it.
        options: the choices of a multiple-choice question; they are added to it.
        id, sample: with the seed, these decide the random draws.
        method, sampling, max_new_tokens, thinking: this request's own, in place of the call's.
        fields: anything else, carried to the result's line.
        image_numbers: if given, `<image>` and `<image N>` in the text mark where the images go,
            and this is the N of each.
        fault: why the row that this was read from cannot be asked.
    """

    question: str | None = None
    images: Sequence[ImageLike] | ImageLike = ()
    messages: Sequence[Mapping[str, Any]] = ()
    options: Sequence[str] | Mapping[str, str] | str = ()
    id: Any = None
    sample: int = 0
    method: Method | str | None = None
    sampling: Sampling | None = None
    max_new_tokens: int | None = None
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    image_numbers: Sequence[int] | None = None
    fault: str | None = None
    thinking: bool | None = None

    @property
    def image_list(self) -> list[Any]:
        if isinstance(self.images, list | tuple):
            return list(self.images)
        return [] if self.images is None else [self.images]

    @property
    def all_images(self) -> list[Any]:
        """Those that its messages hold, then its own."""
        held = map(image_of_part, self._parts())
        return [image for image in held if image is not None] + self.image_list

    @property
    def texts(self) -> list[str]:
        """All that the user says."""
        said = [part.get("text") for part in self._parts()]
        said += [self.question, self.options and str(self.options)]
        return [text for text in said if isinstance(text, str)]

    def _parts(self) -> Iterator[Mapping[str, Any]]:
        for turn in self.messages if isinstance(self.messages, list | tuple) else ():
            content = turn.get("content") if isinstance(turn, Mapping) else None
            if isinstance(content, list):
                yield from (part for part in content if isinstance(part, Mapping))
            elif content and turn.get("role") == "user":
                yield {"text": content}

    def question_with_options(self, heading: str | None) -> str:
        options = self.options
        if not isinstance(options, str | Mapping | list | tuple):
            raise InputError(f"options are a list, a dict or a text, not {options!r:.80}")
        if isinstance(options, list | tuple):
            options = dict(zip(string.ascii_uppercase, options, strict=False))
            if len(options) < len(self.options):
                raise InputError("a question may have at most 26 options")
        if isinstance(options, Mapping):
            if nested := [x for x in options.values() if isinstance(x, Mapping)]:
                raise InputError(f"an option is a text, not {nested[0]!r:.80}")
            options = "\n".join(f"{letter}. {option}" for letter, option in options.items())
        if not self.question or not str(options).strip():
            return self.question or ""
        return "\n".join(filter(None, [self.question, heading, str(options)]))

    def as_fields(self) -> dict[str, Any]:
        """The request as it stands in a result's line."""
        if self.fields:
            return dict(self.fields)
        paths = [os.fspath(x) for x in self.image_list if isinstance(x, str | os.PathLike)]
        own = {"question": self.question, "options": self.options, "images": paths}
        thinking = {} if self.thinking is None else {"enable_thinking": self.thinking}
        return {name: value for name, value in own.items() if value} | thinking


def image_of_part(part: Mapping[str, Any]) -> Any:
    """The image that a part of a message names, under any of its usual keys, or None."""
    for name in ("image", "path", "url", "image_url"):
        if (image := part.get(name)) is not None:
            return image.get("url", image) if isinstance(image, Mapping) else image
    return None
