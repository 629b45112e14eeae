"""The one image decoder: any ordinary picture in, upright 8-bit sRGB out."""

import io
import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from histoshift.errors import ImageError
from histoshift.io.images.causes import TIFF_SIGNATURES, check_file, unreadable, unrecognised, unsupported
from histoshift.io.images.colours import to_8bit, to_srgb
from histoshift.io.images.suffixes import OTHER_IMAGE_SUFFIXES
from histoshift.io.images.tiff_pixels import FAILURES, TiffPixels, obstacle

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000", "AVIF")
ORIENTATION = 274
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG_BIT_DEPTH_AT = 24

# MAX_PIXELS is checked here with a message of its own.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# A damaged file gets one message from here, and not also the decoders' own.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
logging.getLogger("tifffile").addHandler(logging.NullHandler())
logging.getLogger("PIL").addHandler(logging.NullHandler())


def read_image(path: Path) -> np.ndarray:
    """Decode a picture's first page to a ``(height, width, 3)`` uint8 array.

    EXIF rotation and ICC profiles are applied, transparency is laid on white, and deeper pixels are scaled to 8 bits.
    """
    is_tiff = check_file(path) in TIFF_SIGNATURES
    try:
        return _read_tiff(path) if is_tiff else _read_with_pillow(path)
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except Image.UnidentifiedImageError as error:
        raise unrecognised(path) from error
    except (*FAILURES, EOFError, cv2.error) as error:
        raise unreadable(error) from error


def picture_size(path: Path) -> tuple[int, int] | None:
    """A picture's width and height as stored, from its header. ``None`` if that does not tell."""
    with suppress(ImageError, Image.DecompressionBombError, *FAILURES):
        check_file(path)
        with Image.open(path, formats=FORMATS) as image:
            return image.size
    return None


def whole_tiff(pixels: TiffPixels, page: Any) -> np.ndarray:
    """All of the finest level, whose first page is ``page``, turned upright."""
    image = pixels.region(0, 0, 0, page.imagewidth, page.imagelength)
    pixels.forget()
    turn = _TURNS.get(page.tags.valueof(ORIENTATION, 1))
    return image if turn is None else np.asarray(Image.fromarray(image).transpose(turn))


def upright(image: Image.Image) -> Image.Image:
    """An image turned as its EXIF tag says."""
    image.load()  # This turns a TIFF, and drops its tag.
    return _turned(image, image.getexif().get(ORIENTATION, 1))


def is_deep_grey(image: Image.Image) -> bool:
    """Whether an image has one channel of over 8 bits, whole or floating."""
    return image.mode[0] in "IF"


def resize(pixels: np.ndarray, width: int, height: int, interpolation: str = "bilinear") -> np.ndarray:
    """Resize with antialiasing, as pretrained networks were fed."""
    if pixels.shape[:2] == (height, width):
        return pixels
    method = Image.Resampling[interpolation.upper()]
    return np.asarray(Image.fromarray(pixels).resize((width, height), method, reducing_gap=3))


def encode_image(pixels: np.ndarray, kind: str = "PNG") -> bytes:
    """The bytes of a ``PNG`` or ``JPEG`` file that holds the pixels and no metadata."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=85, compress_level=1)
    return buffer.getvalue()


def _too_large() -> ImageError:
    return ImageError(f"over the limit of {MAX_PIXELS // 10**6} megapixels; cut it into smaller images")


def _read_tiff(path: Path) -> np.ndarray:
    # VSI slides and cameras' raw files are TIFFs too, but what a TIFF reader finds in them is a preview.
    if path.suffix.lower() in OTHER_IMAGE_SUFFIXES:
        raise unrecognised(path)

    with tifffile.TiffFile(path) as file:
        if not file.pages:
            raise ValueError("the file is cut short")
        page = file.pages.first
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise _too_large()
        if not (what := obstacle(page)):
            return whole_tiff(TiffPixels([[page]], page.iccprofile), page)

    # Pillow hands compressed files to libtiff, which knows some older encodings.
    if page.compression == tifffile.COMPRESSION.NONE:
        raise unsupported(what)
    try:
        return _read_with_pillow(path)
    except OSError as error:
        raise unsupported(what) from error


def _read_with_pillow(path: Path) -> np.ndarray:
    with Image.open(path, formats=FORMATS) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise _too_large()
        return np.asarray(to_srgb(_upright_8bit(opened, path), opened.info.get("icc_profile")))


def _upright_8bit(image: Image.Image, path: Path) -> Image.Image:
    deep = _deep_colour(image, path)
    if deep is None:
        image = upright(image)
        return Image.fromarray(to_8bit(np.asarray(image))) if is_deep_grey(image) else image

    channels = [to_8bit(deep[..., :3])]
    if image.mode == "RGBA":
        channels.append(to_8bit(deep[..., -1]))
    return _turned(Image.fromarray(np.dstack(channels)), image.getexif().get(ORIENTATION, 1))


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    """Pillow's ``exif_transpose`` writes the tags back, and fails on any that a camera has mistyped."""
    turn = _TURNS.get(orientation)
    return image if turn is None else image.transpose(turn)


def _deep_colour(image: Image.Image, path: Path) -> np.ndarray | None:
    """Colour that may have 16 bits. Pillow keeps only the high byte, which turns a 12-bit photo nearly black."""
    kind = image.format if image.mode in ("RGB", "RGBA") else None
    if kind == "JPEG2000":
        return imagecodecs.jpeg2k_decode(path.read_bytes())
    if kind == "PNG" and np.fromfile(path, np.uint8, _PNG_BIT_DEPTH_AT + 1)[-1] == 16:
        deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if deep is None:
            raise ValueError("damaged 16-bit image")
        return np.dstack([deep[..., 2::-1], deep[..., 3:]])
    return None
