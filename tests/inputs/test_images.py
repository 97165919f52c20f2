import base64
import io

import numpy as np
import pytest
from PIL import Image
from tiny import picture

from lead_jax import InputError
from lead_jax.inputs import images

RGB = picture(24, 40)
GREY = RGB.convert("L")


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pixels(image):
    content, _ = images.read(images.snapshot(image))
    return np.asarray(images.decode(content, "the image"), int)


def sideways():
    exif = Image.Exif()
    exif[274] = 6
    return saved(RGB.rotate(90, expand=True), "PNG", exif=exif)


@pytest.mark.parametrize(
    ("image", "expected", "tolerance"),
    [
        (sideways(), RGB, 0),
        (Image.open(io.BytesIO(sideways())), RGB, 0),
        (saved(RGB.convert("RGBA"), "PNG"), RGB, 0),
        (saved(Image.new("RGBA", (4, 4)), "PNG"), Image.new("RGB", (4, 4), "white"), 0),
        (saved(Image.new("P", (4, 4)), "PNG", transparency=0), Image.new("L", (4, 4), 255), 0),
        (saved(RGB.quantize(), "GIF"), RGB.quantize(), 0),
        (saved(GREY, "PNG"), GREY, 0),
        (saved(RGB.convert("CMYK"), "JPEG", quality=100), RGB, 2),
        (saved(Image.fromarray(np.asarray(GREY, np.uint16) * 257), "PNG"), GREY, 0),
        (saved(RGB, "WEBP", lossless=True), RGB, 0),
        ("data:image/png;base64," + base64.b64encode(saved(RGB, "PNG")).decode(), RGB, 0),
        (np.asarray(RGB), RGB, 0),
        (np.asarray(RGB).transpose(2, 0, 1) / 255, RGB, 0),
        (np.asarray(GREY)[..., None], GREY, 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pictures_come_out_upright_and_in_colour(image, expected, tolerance):
    assert np.abs(pixels(image) - np.asarray(expected.convert("RGB"))).max() <= tolerance


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("missing.png", "missing.png: No such file"),
        ("clip.mp4", "video is not supported"),
        ("https://example.org/a.png", "never downloaded"),
        (saved(picture(200, 200), "JPEG")[:2000], "damaged.*truncated"),
        (b"hello", "not a readable"),
        (b"P4 100000 100000 ", "too large"),
        (np.zeros((9, 9, 9)), "height × width"),
        (np.full((9, 9, 3), -1.0), "from 0 to 1"),
        (7, "not int"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_pictures_are_named(image, message):
    with pytest.raises(InputError, match=message):
        pixels(image)
