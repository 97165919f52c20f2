"""A source may rewrite its file, buffer or dict as soon as it has yielded a request."""

import copy
import io
import json
from pathlib import Path

import numpy as np
import pytest
from tiny import picture

import lead_jax
from lead_jax import InputError, Request
from lead_jax.inputs import images
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor

FRAMES = [picture(56, 56, seed) for seed in range(3)]
OPTIONS = {"max_new_tokens": 4, "batch_size": 2}


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encode_frame(frame):
    frame.save(file := io.BytesIO(), "BMP")  # every frame has the same size
    return file.getvalue()


def stream_frames(kind):
    """Yield one object repeatedly, after overwriting it with each frame."""
    array, image = np.array(FRAMES[0]), FRAMES[0].copy()
    buffer, file = bytearray(encode_frame(image)), io.BytesIO()
    sources = {"str": "frame.bmp", "path": Path("frame.bmp"), "array": array, "pil": image}
    sources |= {"bytearray": buffer, "memoryview": memoryview(buffer), "file": file}
    for frame in FRAMES:
        frame.save("frame.bmp")
        array[:], buffer[:] = frame, encode_frame(frame)
        image.paste(frame)
        file.seek(0)
        file.write(buffer)
        yield sources[kind]
    Path("frame.bmp").unlink()


def build_message(image):
    parts = [{"type": "image", "image": image}, {"type": "text", "text": "What?"}]
    return {"role": "user", "content": parts}


REQUEST_BUILDERS = {
    "request": lambda image: Request("What?", image),
    "dict": lambda image: {"question": "What?", "image": image},
    "messages": lambda image: {"messages": [build_message(image)]},
}


def get_pixels(prompt):
    return prompt.pictures[0][0].pixels()


@pytest.mark.parametrize("form", REQUEST_BUILDERS)
@pytest.mark.parametrize("kind", ["str", "path", "array", "pil", "bytearray", "memoryview", "file"])
def test_each_request_gets_its_own_frame(model, monkeypatch, kind, form):
    processor, decoding = InputProcessor(model.checkpoint), Decoding.resolve(model.checkpoint)
    build_prompts = processor._with_prompts
    monkeypatch.setattr(processor, "_with_prompts", lambda request: request)
    requests = ((REQUEST_BUILDERS[form](image), decoding) for image in stream_frames(kind))
    deferred = list(
        processor.stream(requests, None, ahead=4, may_wait=False)
    )  # before any image is decoded
    actual = [get_pixels(build_prompts(request).prompt) for request in deferred]
    expected = [model.checkpoint.backbone.prepare(frame, None).pixels for frame in FRAMES]
    np.testing.assert_array_equal(actual, expected)


def test_generate_copies_the_fields_of_a_reused_request(model):
    def stream_requests():
        request = Request("What?", ["frame.bmp"], fields={"tags": [None]})
        for index, _ in enumerate(stream_frames("str")):
            request.fields["tags"][0] = index
            yield request

    results = list(model.generate(stream_requests(), **OPTIONS))
    assert [result.to_dict()["tags"] for result in results] == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("kind", "form"), [("path", "messages"), ("str", "dict"), ("file", "dict")]
)
def test_run_answers_each_row_about_its_own_frame(model, kind, form):
    run = lead_jax.run(
        map(REQUEST_BUILDERS[form], stream_frames(kind)), model, out="run", **OPTIONS
    )
    actual = {row_id: trace["entropy"][0] for row_id, _, trace in run.traces()}
    results = model.generate([Request("What?", frame) for frame in FRAMES], **OPTIONS)
    assert actual == pytest.approx({x.id: x.trace["entropy"][0] for x in results}, abs=1e-5)


def test_run_does_not_copy_files_that_stay_the_same(model):
    FRAMES[0].save("still.png")
    lead_jax.run(iter([{"question": "What?", "image": "still.png"}]), model, out="run", **OPTIONS)
    assert [path.suffix for path in Path("run/rows").iterdir()] == [".jsonl"]


@pytest.fixture
def stale_messages(model):
    """Return the messages of a result whose image file has since been rewritten."""
    FRAMES[0].save("frame.bmp")
    request = model.processor.process(
        Request("What?", "frame.bmp"), Decoding.resolve(model.checkpoint)
    )
    FRAMES[1].save("frame.bmp")
    return images.release_file_contents(request.turns)


def test_follow_up_uses_the_frame_of_the_earlier_turn(model, stale_messages):
    request = Request("And now?", "frame.bmp", stale_messages)
    prompt = model.processor.process(request, Decoding.resolve(model.checkpoint)).prompt
    expected = [model.checkpoint.backbone.prepare(frame, None).pixels for frame in FRAMES[:2]]
    np.testing.assert_array_equal([image.pixels() for image, _ in prompt.pictures], expected)


def test_follow_up_rejects_a_rewritten_file_that_is_not_cached(model, stale_messages):
    request, decoding = Request("Why?", messages=stale_messages), Decoding.resolve(model.checkpoint)
    with pytest.raises(InputError, match=r"frame\.bmp has changed"):
        InputProcessor(model.checkpoint).process(request, decoding)


def test_messages_serialize_the_path(stale_messages):
    assert json.loads(json.dumps(stale_messages)) == [build_message("frame.bmp")]


def test_snapshot_of_a_missing_file_ignores_a_later_file():
    snapshot = images.snapshot("frame.bmp")
    FRAMES[0].save("frame.bmp")
    with pytest.raises(InputError, match="No such file"):
        images.read(snapshot)


def test_path_derived_from_a_snapshot_reads_its_own_file():
    for name, frame in zip(("a.bmp", "b.bmp"), FRAMES, strict=False):
        frame.save(name)
    derived_path = images.snapshot(Path("a.bmp")).with_stem("b")
    assert images.read(derived_path)[0] == encode_frame(FRAMES[1])


@pytest.mark.parametrize("path", ["frame.bmp", Path("frame.bmp")])
def test_deep_copy_of_a_snapshot_keeps_its_content(path):
    FRAMES[0].save(path)
    snapshot = images.snapshot(path)
    FRAMES[1].save(path)
    assert images.read(copy.deepcopy(snapshot))[0] == encode_frame(FRAMES[0])
