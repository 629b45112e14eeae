"""The one image decoder: any ordinary picture in, upright 8-bit sRGB out."""

import io
import logging
import struct
import warnings
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageCms

from histoshift.errors import ImageError

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000")
_BITS_PER_SAMPLE, _ORIENTATION = 258, 274
_TURNS = {
    number: Image.Transpose[name]
    for number, name in enumerate(
        ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
    )
}
_PNG_BIT_DEPTH_AT = 24

# MAX_PIXELS is checked here with a message of its own.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# A damaged file gets one message from here, and not also the decoders' own.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_image(path: Path) -> np.ndarray:
    """Decode a picture's first page to a ``(height, width, 3)`` uint8 array.

    EXIF rotation and ICC profiles are applied, transparency is laid on white, and deeper pixels are scaled to 8 bits.
    """
    too_large = f"over the limit of {MAX_PIXELS // 10**6} megapixels; cut it into smaller images"
    try:
        with Image.open(path, formats=FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise ImageError(too_large)
            return np.asarray(_to_srgb(_upright_8bit(opened, path), opened.info.get("icc_profile")))
    except Image.DecompressionBombError as error:
        raise ImageError(too_large) from error
    except Image.UnidentifiedImageError as error:
        raise ImageError("empty, or not an image; copy it again, or save it as JPEG, PNG or TIFF") from error
    except (OSError, ValueError, SyntaxError, TypeError, OverflowError, RuntimeError, struct.error, cv2.error) as error:
        raise unreadable(error) from error


def unreadable(error: Exception) -> ImageError:
    """Say why a file could not be read, without its path."""
    if isinstance(error, FileNotFoundError):
        return ImageError("no such file; check the path, which is relative to the sheet")
    reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
    return ImageError(f"cannot be read ({reason}); copy it again")


def to_8bit(pixels: np.ndarray, peak: float | None = None) -> np.ndarray:
    """Scale by the bit depth in use: cameras store 10, 12 or 14 bits in 16. Floats are in 0 to 1, or count likewise."""
    if pixels.dtype == np.uint8:
        return pixels
    peak = float(np.nanmax(pixels)) if peak is None else peak
    tops = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    top = 1 if pixels.dtype.kind == "f" and peak < 2 else next((top for top in tops if peak <= top), peak)
    return np.clip(np.nan_to_num(pixels * np.float32(255 / top)) + 0.5, 0, 255).astype(np.uint8)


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


def _upright_8bit(image: Image.Image, path: Path) -> Image.Image:
    if (deep := _deep_colour(image, path)) is None:
        image.load()  # This turns a TIFF, and drops its tag.
    turn = _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    if deep is not None:
        image = Image.fromarray(np.dstack([to_8bit(deep[..., :3]), *[to_8bit(deep[..., -1])] * (image.mode == "RGBA")]))
    # Pillow's exif_transpose writes the tags back, and fails on any that a camera has mistyped.
    image = image if turn is None else image.transpose(turn)
    return Image.fromarray(to_8bit(np.asarray(image))) if image.mode[0] in "IF" else image


def _deep_colour(image: Image.Image, path: Path) -> np.ndarray | None:
    """Colour that may have 16 bits. Pillow keeps only the high byte, which turns a 12-bit photo nearly black."""
    kind = image.format if image.mode in ("RGB", "RGBA") else None
    if kind == "JPEG2000":
        return imagecodecs.jpeg2k_decode(path.read_bytes())
    if kind == "TIFF" and np.max(image.getexif().get(_BITS_PER_SAMPLE, 8)) == 16:
        with tifffile.TiffFile(path) as file:
            return np.moveaxis(file.pages.first.asarray(), file.pages.first.axes.index("S"), -1)
    if kind == "PNG" and np.fromfile(path, np.uint8, _PNG_BIT_DEPTH_AT + 1)[-1] == 16:
        deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if deep is None:
            raise ValueError("damaged 16-bit image")
        return np.dstack([deep[..., 2::-1], deep[..., 3:]])
    return None


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            image = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        except (ImageCms.PyCMSError, OSError):
            pass  # Viewers, too, show the stored values when a profile is damaged or is for another colour space.
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image
