"""Converts image files, PIL images and arrays to upright RGB pixels, in bounded memory."""

import contextlib
import io
import itertools
import math
import threading
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageMode, ImageOps

from lead_jax.core.errors import InputError

MAX_DECODER_BYTES = 2**29
MAX_SIDE = 2**20  # resampling allocates tens of bytes for each pixel of a side

# Raster formats only: some of Pillow's other readers start external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")
# About the largest input of a vision tower. An image with four times as many pixels is reduced.
_MIN_REDUCED_PIXELS = 3 * 2**22
_TILE_SIDE = 512  # in output pixels

_large_decode_lock = threading.Lock()  # keeps peak memory independent of the thread count


def open_image(content: bytes) -> ImageFile.ImageFile:
    """Parse the header of an image file, without decoding its pixels."""
    return Image.open(io.BytesIO(content), formats=_FORMATS)


def decode_image(content: bytes, name: str) -> Image.Image:
    """Decode an image file to upright RGB. `name` identifies it in error messages."""
    with _translate_errors(name):
        image = open_image(content)
        factor = _compute_reduction_factor(image)
        source_pixel_count = image.width * image.height
        image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
        _validate_size(image, source_pixel_count, name)
        with _large_decode_lock if factor > 1 else contextlib.nullcontext():
            image.load()
            rgb = _convert_to_rgb(image)
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            del image  # frees the full-size pixels before the next decode starts
        return _apply_orientation(rgb, orientation)


def copy_image(image: Image.Image) -> Image.Image:
    """Return an upright RGB copy of a caller's PIL image, which may not be decoded yet."""
    name = "the PIL image"
    with _translate_errors(name):
        _validate_size(image, image.width * image.height, name)
        image.load()
        rgb = _convert_to_rgb(image)
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        return _apply_orientation(rgb.copy() if rgb is image else rgb, orientation)


def convert_array(array: np.ndarray) -> Image.Image:
    """Return an RGB copy of an array with 1, 3 or 4 channels, first or last."""
    if array.ndim == 3 and len(array) <= 4 < array.shape[-1]:
        array = np.moveaxis(array, 0, -1)
    if array.shape[2:] == (1,):
        array = array[..., 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        raise InputError(f"an image array is height × width × 1, 3 or 4, not {array.shape}")
    if array.dtype != np.uint8:
        is_normalized = array.dtype.kind not in "iu" and array.max() <= 1
        white_level = 65535 if array.dtype == np.uint16 else 1 if is_normalized else 255
        array = _scale_to_uint8(array, white_level)
    return copy_image(Image.fromarray(array))


@contextlib.contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.UnidentifiedImageError:
        raise InputError(f"{name} is not a readable {', '.join(_FORMATS[:6])} file") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"{name} is too large: {error}") from None
    except (EOFError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{name} is damaged: {error}") from None


def _validate_size(image: Image.Image, source_pixel_count: int, name: str) -> None:
    if 0 in image.size:
        raise InputError(f"{name} has no pixels")
    if max(image.size) > MAX_SIDE:
        raise InputError(
            f"{name} is too large: a side has {max(image.size):,} pixels, and the limit is "
            f"{MAX_SIDE:,}"
        )
    is_decoded = not getattr(image, "tile", None) and image.format != "WEBP"
    byte_count = 0 if is_decoded else _estimate_decoder_bytes(image, source_pixel_count)
    if byte_count > MAX_DECODER_BYTES:
        raise InputError(
            f"{name} is too large: decoding its {source_pixel_count:,} pixels as {image.format} "
            f"needs {byte_count // 2**20:,} MiB, and the limit is {MAX_DECODER_BYTES // 2**20} "
            "MiB; scale it down"
        )


def _estimate_decoder_bytes(image: Image.Image, source_pixel_count: int) -> int:
    """Return the size of the decoded image plus the codec's full-frame buffers."""
    mode = ImageMode.getmode(image.mode)
    band_count = len(mode.bands)
    pixel_bytes = 4 if band_count > 1 else np.dtype(mode.typestr).itemsize
    buffer_bytes = 0
    match image.format:
        case "JPEG" | "MPO" if image.info.get("progressive"):
            buffer_bytes = source_pixel_count * 2 * band_count  # 16-bit DCT coefficients
        case "PNG" if getattr(image, "is_animated", False):
            buffer_bytes = source_pixel_count * 2 * pixel_bytes  # for frame disposal
        case "GIF" | "BMP" | "PPM":
            buffer_bytes = source_pixel_count * 2 * band_count  # disposal, or a Python decoder
        case "WEBP":
            buffer_bytes = source_pixel_count * 12  # two RGBA canvases and their copy
        case "JPEG2000":
            buffer_bytes = source_pixel_count * 7 * band_count  # int32 planes and a tile copy
        case "TIFF":
            buffer_bytes = _estimate_tiff_buffer_bytes(image)
    return image.width * image.height * pixel_bytes + buffer_bytes


def _estimate_tiff_buffer_bytes(image: Image.Image) -> int:
    """Return the size of one strip or tile, plus the copy that applies an orientation."""
    tags, tag = image.getexif(), ExifTags.Base
    strip_height = min(tags.get(tag.RowsPerStrip, image.height), image.height)
    pixel_count = tags.get(tag.TileWidth, image.width) * tags.get(tag.TileLength, strip_height)
    pixel_bytes = max(int(np.sum(tags.get(tag.BitsPerSample, 1))) // 8, 4)
    is_rotated = tags.get(tag.Orientation, 1) != 1
    return pixel_count * pixel_bytes + is_rotated * image.width * image.height * 4


def _compute_reduction_factor(image: Image.Image) -> int:
    return max(math.isqrt(image.width * image.height // _MIN_REDUCED_PIXELS), 1)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert and reduce tile by tile, so that no second full-size buffer is allocated."""
    factor = _compute_reduction_factor(image)
    if image.mode == "RGB" and not image.has_transparency_data:
        return image.reduce(factor) if factor > 1 else image
    white_level, step = _find_white_level(image), _TILE_SIDE * factor
    rgb = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top, left in itertools.product(range(0, image.height, step), range(0, image.width, step)):
        tile = image.crop((left, top, min(left + step, image.width), min(top + step, image.height)))
        if white_level:
            tile = Image.fromarray(_scale_to_uint8(np.asarray(tile), white_level))
        if tile.has_transparency_data:
            background = Image.new("RGBA", tile.size, "white")
            tile = Image.alpha_composite(background, tile.convert("RGBA"))
        rgb.paste(tile.convert("RGB").reduce(factor), (left // factor, top // factor))
    return rgb


def _find_white_level(image: Image.Image) -> int | None:
    """Return the value of white in a mode of over 8 bits, which Pillow's `convert` would clip."""
    if image.mode.startswith("I;16"):
        return 65535
    if image.mode not in ("I", "F"):
        return None
    max_value = np.max(image.getextrema())
    return 65535 if max_value > 255 else 1 if image.mode == "F" and max_value <= 1 else 255


def _scale_to_uint8(array: np.ndarray, white_level: int) -> np.ndarray:
    if white_level != 255:
        array = np.rint(array.astype(np.float32) * np.float32(255 / white_level))
    if not 0 <= array.min() <= array.max() <= 255:
        raise InputError("an image array's values must lie from 0 to 1, or from 0 to 255")
    return array.astype(np.uint8)


def _apply_orientation(rgb: Image.Image, orientation: int | None) -> Image.Image:
    if orientation:
        rgb.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(rgb, in_place=True)
    return rgb
