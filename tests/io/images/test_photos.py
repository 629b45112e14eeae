import struct

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from histoshift.errors import ImageError
from histoshift.io.images import photos as images
from histoshift.io.images.photos import read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)


def turned(path, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(path, exif=exif)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
DEEP = np.round(PIXELS * (4095 / 255)).astype(np.uint16)


def with_fourth_plane(value, kind):
    planes = np.dstack([DEEP, np.full(DEEP.shape[:2], value, np.uint16)])
    return lambda path: tifffile.imwrite(path, planes, photometric="rgb", extrasamples=[kind])


FORMS = {
    "12-bit-alpha.tif": with_fourth_plane(4095, "unassalpha"),
    "unused-plane.tif": with_fourth_plane(0, "unspecified"),
    "planar.tif": lambda path: tifffile.imwrite(
        path, np.moveaxis(DEEP, 2, 0), photometric="rgb", planarconfig="separate", iccprofile=SRGB
    ),
    "deep-turned.tif": lambda path: tifffile.imwrite(path, np.rot90(DEEP), extratags=[(274, "H", 1, 6)]),
    "plain.jp2": lambda path: Image.fromarray(PIXELS).save(path),
    "12-in-16.jp2": lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(DEEP, level=0)),
    "plain.bmp": lambda path: Image.fromarray(PIXELS).save(path),
    "opaque.png": lambda path: Image.fromarray(PIXELS).convert("RGBA").save(path),
    "cmyk.tif": lambda path: Image.fromarray(PIXELS).convert("CMYK").save(path),
    "16.png": lambda path: cv2.imwrite(str(path), PIXELS[..., ::-1].astype(np.uint16) * 257),
    "12-in-16.tif": lambda path: cv2.imwrite(str(path), DEEP[..., ::-1]),
    "exif.png": lambda path: turned(path, PIXELS),
    "exif.tif": lambda path: turned(path, PIXELS),
    "pages.tif": lambda path: Image.fromarray(PIXELS).save(path, append_images=[Image.new("RGB", (5, 5))]),
    "srgb.png": lambda path: Image.fromarray(PIXELS).save(path, icc_profile=SRGB),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_lossless_form_gives_the_same_pixels(name, tmp_path):
    FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), PIXELS)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_as_pillow_turns_it_despite_a_mistyped_tag(orientation, tmp_path):
    def save(name, *tags):
        entries = b"".join(struct.pack("<HHIi", *tag) for tag in ((274, 3, 1, orientation), *tags))
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 1 + len(tags)) + entries + bytes(4)
        Image.fromarray(PIXELS).save(tmp_path / name, exif=exif)
        return tmp_path / name

    with Image.open(save("clean.jpg")) as clean:
        np.testing.assert_array_equal(read_image(save("odd.jpg", (296, 9, 1, -1))), ImageOps.exif_transpose(clean))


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
