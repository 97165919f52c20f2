"""Large images are reduced, or rejected from their header."""

import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from tiny import picture

from lead_jax import InputError
from lead_jax.inputs import images, pixels

RGB = picture(61, 83)
PEAK_SCRIPT = """
import re, sys
from lead_jax.inputs import images
images.decode(images.read(sys.argv[1])[0], "")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def encode_image(image, format_name, **options):
    image.save(file := io.BytesIO(), format_name, **options)
    return file.getvalue()


@pytest.fixture
def _lower_thresholds(monkeypatch):
    monkeypatch.setattr(pixels, "_MIN_REDUCED_PIXELS", 500)  # reduces RGB by a factor of 3
    monkeypatch.setattr(pixels, "_TILE_SIDE", 7)


@pytest.mark.usefixtures("_lower_thresholds")
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "I", "F"])
def test_tiled_reduction_equals_reducing_the_whole_image(mode):
    source = RGB.convert(mode)
    if mode.endswith("A"):
        source.putalpha(picture(61, 83, seed=1).convert("L"))
    expected = Image.alpha_composite(Image.new("RGBA", RGB.size, "white"), source.convert("RGBA"))
    actual = images.decode(encode_image(source, "TIFF"), "image")
    np.testing.assert_array_equal(actual, expected.convert("RGB").reduce(3))


@pytest.mark.usefixtures("_lower_thresholds")
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_reduced_image_is_upright(format_name):
    exif = Image.Exif()
    exif[274] = 6
    content = encode_image(RGB.rotate(90, expand=True), format_name, exif=exif)
    actual = images.decode(content, "image").resize((8, 6), Image.Resampling.BOX)
    np.testing.assert_allclose(actual, RGB.resize((8, 6), Image.Resampling.BOX), atol=25)


@pytest.mark.parametrize("is_opened", [False, True])
@pytest.mark.parametrize("format_name", ["PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000"])
def test_decoder_memory_limit_is_checked_before_decoding(monkeypatch, format_name, is_opened):
    content = encode_image(RGB, format_name)
    monkeypatch.setattr(pixels, "MAX_DECODER_BYTES", 10_000)
    with pytest.raises(InputError, match=f"too large: decoding its 5,063 pixels as {format_name}"):
        images.decode(images.read(Image.open(io.BytesIO(content)) if is_opened else content)[0], "")


def test_side_limit_is_checked_before_decoding():
    with pytest.raises(InputError, match="a side has 2,000,000 pixels"):
        images.decode(b"P4 1 2000000 ", "image")


@pytest.mark.filterwarnings("error")
def test_pillow_warning_raised_as_error_becomes_input_error():
    with pytest.raises(InputError, match="too large"):
        images.decode(b"P4 10000 10000 ", "image")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_transparent_image_of_165_megapixels_takes_under_a_gigabyte(tmp_path):
    Image.new("P", (15_000, 11_000)).save(path := tmp_path / "a.png", transparency=0, bits=1)
    peak_kilobytes = int(subprocess.check_output([sys.executable, "-c", PEAK_SCRIPT, path]))
    assert peak_kilobytes < 10**6
