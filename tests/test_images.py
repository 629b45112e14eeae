import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from histoshift.errors import ImageError
from histoshift.io import images
from histoshift.io.images import read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)


def turned(path, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(path, exif=exif)


FORMS = {
    "plain.bmp": lambda path: Image.fromarray(PIXELS).save(path),
    "opaque.png": lambda path: Image.fromarray(PIXELS).convert("RGBA").save(path),
    "cmyk.tif": lambda path: Image.fromarray(PIXELS).convert("CMYK").save(path),
    "16.png": lambda path: cv2.imwrite(str(path), PIXELS[..., ::-1].astype(np.uint16) * 257),
    "12-in-16.tif": lambda path: cv2.imwrite(str(path), np.round(PIXELS[..., ::-1] * (4095 / 255)).astype(np.uint16)),
    "exif.png": lambda path: turned(path, PIXELS),
    "exif.tif": lambda path: turned(path, PIXELS),
    "pages.tif": lambda path: Image.fromarray(PIXELS).save(path, append_images=[Image.new("RGB", (5, 5))]),
    "srgb.png": lambda path: Image.fromarray(PIXELS).save(
        path, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_lossless_form_gives_the_same_pixels(name, tmp_path):
    FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), PIXELS)


def test_deep_grey_and_transparency(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "grey.png")
    np.testing.assert_array_equal(read_image(tmp_path / "grey.png"), PIXELS[..., [0, 0, 0]])
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert (read_image(tmp_path / "clear.png") == 255).all()


@pytest.mark.parametrize("keep", [0, 10, 400])
@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.tif"])
def test_truncated_files_are_refused(name, keep, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:keep])
    with pytest.raises(ImageError, match="copy it again"):
        read_image(tmp_path / name)


def test_the_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    Image.fromarray(PIXELS).save(tmp_path / "large.png")
    with pytest.raises(ImageError, match="limit"):
        read_image(tmp_path / "large.png")
