"""From prompts and their given answers to one padded batch for the model."""

import numbers
from collections.abc import Sequence

import numpy as np

from lead_jax.core.errors import InputError
from lead_jax.inputs.processor import InputProcessor, ProcessedRequest
from lead_jax.models.vlm import ModelInputs

type Answer = str | Sequence[int] | np.ndarray


def answer_tokens(
    processor: InputProcessor, request: ProcessedRequest, answer: Answer | None
) -> np.ndarray:
    if isinstance(answer, str):
        answer = processor.chat.answer_tokens(request.turns, answer, request.decoding.thinking)
    tokens = np.asarray([] if answer is None else answer, object)
    vocab_size = processor.checkpoint.backbone.decoder.vocab_size
    if tokens.ndim != 1 or not all(isinstance(x, numbers.Integral) for x in tokens):
        raise InputError(f"an answer is a text or a list of token ids, not {answer!r:.80}")
    if outside := [x for x in tokens if not 0 <= x < vocab_size]:
        raise InputError(
            f"token ids lie from 0 to {vocab_size - 1:,}, and the answer has {outside[0]}"
        )
    context = processor.checkpoint.backbone.decoder.context_length
    if (length := len(request.prompt.tokens) + len(tokens)) > context:
        raise InputError(
            f"prompt and answer have {length:,} tokens, and the model's context is {context:,}"
        )
    return tokens.astype(np.int32)


def model_inputs(
    processor: InputProcessor,
    requests: Sequence[ProcessedRequest],
    answers: Sequence[np.ndarray],
    length: int | None,
) -> ModelInputs:
    """An image that several rows have is in the batch once."""
    prompts, checkpoint = [request.prompt for request in requests], processor.checkpoint
    longest = max(len(x.tokens) + len(y) for x, y in zip(prompts, answers, strict=True))
    if length is not None and length < longest:
        raise InputError(f"length is {length:,}, and a row has {longest:,} tokens")
    shape = len(prompts), length or longest
    tokens, slots = np.zeros(shape, np.int32), np.full(shape, -1, np.int32)
    mask, answer_mask, positions = np.zeros(shape, bool), np.zeros(shape, bool), []

    pictures = {picture.key: picture for prompt in prompts for picture, _ in prompt.pictures}
    pixels, tower = [picture.pixels() for picture in pictures.values()], checkpoint.backbone.tower
    sizes = [len(x) * x.shape[1] // tower.config.merge**2 for x in pixels]
    first_slots = dict(zip(pictures, np.cumsum([0, *sizes]), strict=False))

    for row, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
        start, end = len(prompt.tokens), len(prompt.tokens) + len(answer)
        tokens[row, :end] = np.concatenate([prompt.tokens, answer])
        mask[row, :end], answer_mask[row, start:end] = True, True
        later = np.arange(start, shape[1]) + prompt.rope_offset
        positions.append(np.vstack([prompt.positions, np.tile(later[:, None], 3)]))
        for picture, indices in prompt.pictures:
            slots[row, indices] = first_slots[picture.key] + np.arange(len(indices))

    patches = [tower.config.scale.apply(x).reshape(-1, *x.shape[2:]) for x in pixels]
    image_positions = max(len(prompt.image_indices) for prompt in prompts) or 1
    return ModelInputs(
        tokens=tokens,
        mask=mask,
        answer_mask=answer_mask,
        positions=np.stack(positions).astype(np.int32),
        pixels=np.concatenate(
            patches or [checkpoint.backbone.example_tile()[0][0, :0]], dtype=np.float32
        ),
        image_slots=slots,
        image_indices=np.stack([x.padded_image_indices(image_positions) for x in prompts]),
        layouts=tuple(picture.prepared.layout for picture in pictures.values()),
        thinking=np.array(
            [
                checkpoint.profile.markers.node_after(
                    prompt.opening + checkpoint.tokenizer.decode(answer)
                )
                for prompt, answer in zip(prompts, answers, strict=True)
            ],
            np.int32,
        ),
        is_thinking_on=np.array([request.decoding.is_thinking_on for request in requests]),
        image_shapes=tuple((len(x), x.shape[1]) for x in pixels),
    )
