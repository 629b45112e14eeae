"""Every way that a TIFF stores colours gives the same pixels, however it is laid out and whichever path reads it."""

import struct

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from histoshift.errors import ImageError
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import read_image

RGB = cv2.resize(np.random.default_rng(0).integers(120, 256, (3, 4, 3), dtype=np.uint8), (90, 70))
GREY = RGB[..., 0]
PALE = 200 + GREY // 5
YCBCR = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
CMYK = np.asarray(Image.fromarray(RGB).convert("CMYK"))
LAB = np.frombuffer(Image.fromarray(RGB).convert("LAB").tobytes(), np.uint8).reshape(RGB.shape)
PALETTE = np.random.default_rng(1).integers(0, 256, (256, 3), dtype=np.uint8)
ALPHA = np.full(GREY.shape, 51, np.uint8)


def deep(pixels):
    return pixels.astype(np.uint16) * 257


def form(stored, photometric, expected, tolerance=0, **options):
    return stored, {"photometric": photometric, "compression": "zlib", **options}, expected, tolerance


FORMS = {
    "ycbcr": form(YCBCR, "ycbcr", RGB, 3),
    "ycbcr, raw": form(YCBCR, "ycbcr", RGB, 3, compression=None),
    "ycbcr, 16 bits": form(deep(YCBCR), "ycbcr", RGB, 3),
    "jpeg, subsampled": form(RGB, "rgb", RGB, 20, compression="jpeg", compressionargs={"level": 100}),
    "jpeg 2000": form(RGB, "rgb", RGB, 1, compression="jpeg2000"),
    "white is zero": form(255 - GREY, "miniswhite", GREY),
    "white is zero, 16 bits and pale": form(deep(255 - PALE), "miniswhite", PALE),
    "white is zero, float": form((255 - GREY) / np.float32(255), "miniswhite", GREY),
    "white is zero, 1 bit": form(GREY < 190, "miniswhite", 255 * (GREY >= 190)),
    "1 bit": form(GREY > 190, "minisblack", 255 * (GREY > 190)),
    "4 bits": form(GREY // 17, "minisblack", GREY // 17 * 17, bitspersample=4, compression=None),
    "palette": form(GREY, "palette", PALETTE[GREY], colormap=deep(PALETTE.T)),
    "cmyk": form(CMYK, "separated", RGB),
    "cmyk, 16 bits": form(deep(CMYK), "separated", RGB),
    "lab": form(LAB, "cielab", RGB, 6),
    "float": form(RGB / np.float32(255), "rgb", RGB),
    "double counts": form(RGB.astype(float), "rgb", RGB),
    "signed": form(RGB.astype(np.int16), "rgb", RGB),
    "grey and alpha": form(np.dstack([GREY, ALPHA]), "minisblack", GREY / 5 + 204, 1, extrasamples=["unassalpha"]),
    "premultiplied": form(np.dstack([RGB // 5, ALPHA]), "rgb", RGB // 5 + 204, extrasamples=["assocalpha"]),
    "12 bits, 16 of alpha": form(
        np.dstack([deep(RGB) >> 4, deep(ALPHA * 5)]), "rgb", RGB, 1, extrasamples=["unassalpha"]
    ),
}


def pixels_of(path):
    with open_slide(path) as slide:
        return slide.overview(1000)


@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"tile": (32, 48)}], ids=["strips", "tiles"])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pixels_whole_and_streamed(name, layout, tmp_path, monkeypatch):
    stored, options, expected, tolerance = FORMS[name]
    paths = [tmp_path / "together.tif"]
    tifffile.imwrite(paths[0], stored, **options, **layout)
    if stored.ndim == 3 and options["compression"] != "jpeg":
        paths.append(tmp_path / "planes.tif")
        tifffile.imwrite(paths[1], np.moveaxis(stored, 2, 0), planarconfig="separate", **options, **layout)

    whole = [pixels_of(path) for path in paths]
    monkeypatch.setattr("histoshift.io.images.tiffs.PHOTO_PIXELS", 0)
    for path, pixels in zip(paths, whole, strict=True):
        assert np.abs(pixels - np.atleast_3d(expected).astype(float)).max() <= tolerance
        np.testing.assert_array_equal(pixels_of(path), pixels)
        np.testing.assert_array_equal(read_image(path), pixels)


@pytest.mark.parametrize(("stored", "transform"), [(YCBCR, False), (RGB, True)])
def test_ycbcr_in_jpeg_2000_is_converted_once(stored, transform, tmp_path):
    tile = imagecodecs.jpeg2k_encode(stored[:64, :64], level=0, mct=transform, codecformat="j2k")
    options = {"shape": (64, 64, 3), "dtype": np.uint8, "tile": (64, 64), "compression": "jpeg2000"}
    tifffile.imwrite(tmp_path / "a.tif", iter([tile]), photometric="ycbcr", **options)
    assert np.abs(pixels_of(tmp_path / "a.tif") - RGB[:64, :64].astype(int)).max() <= 3


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_subsampled_ycbcr_is_read_right_or_refused_as_such(compression, tmp_path, monkeypatch):
    path = tmp_path / "a.tif"
    blocks = struct.pack("6B", *[YCBCR[0, 0, 0]] * 4, *YCBCR[0, 0, 1:]) * 64
    strip = imagecodecs.zlib_encode(blocks) if compression else blocks.ljust(768)
    tifffile.imwrite(path, iter([strip]), shape=(16, 16, 3), dtype="u1", photometric="ycbcr", compression=compression)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["YCbCrSubSampling"].overwrite((2, 2))

    if compression:
        assert np.abs(pixels_of(path) - RGB[0, 0].astype(int)).max() <= 3
        monkeypatch.setattr("histoshift.io.images.tiffs.PHOTO_PIXELS", 0)
    with pytest.raises(ImageError, match=r"subsampled YCbCr.*export"):
        pixels_of(path)


def test_fax_compression_is_read(tmp_path):
    Image.fromarray(GREY > 190).save(tmp_path / "a.tif", compression="group4")
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif")[..., 1], 255 * (GREY > 190))


@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        (GREY.astype(np.int16) - 200, {}, "below zero"),
        (GREY.astype(np.complex64), {}, "unusual type"),
        (RGB, {"photometric": "icclab"}, "ICCLAB"),
        (np.stack([GREY] * 5), {"ome": True, "metadata": {"axes": "CYX"}}, "fluorescence"),
        (np.stack([deep(GREY)] * 3), {"imagej": True, "metadata": {"axes": "CYX"}}, "fluorescence"),
        (np.dstack([GREY] * 5), {"photometric": "minisblack", "planarconfig": "contig"}, "fluorescence"),
    ],
)
def test_samples_that_are_no_colours_are_refused(stored, options, cause, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    with pytest.raises(ImageError, match=f"{cause}.*export it"):
        pixels_of(tmp_path / "a.tif")


def write_qptiff(path, pages):
    options = {"software": "PerkinElmer-QPI", "metadata": None, "resolution": (2e4, 2e4), "resolutionunit": 3}
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            file.write(page, tile=(32, 32), **options)
        file.write(RGB[::8, ::8], **options)
        for page in pages:
            file.write(page[::2, ::2], tile=(32, 32), **options)


def test_a_bright_field_qptiff_is_read_and_a_fluorescent_one_refused(tmp_path):
    write_qptiff(tmp_path / "bright.qptiff", [RGB])
    with open_slide(tmp_path / "bright.qptiff") as slide:
        np.testing.assert_array_equal(slide.overview(1000), RGB)
        assert slide.mpp == 0.5

    write_qptiff(tmp_path / "dark.qptiff", [GREY] * 3)
    with pytest.raises(ImageError, match="fluorescence"):
        pixels_of(tmp_path / "dark.qptiff")


def write_ome_set(folder, axis, planes):
    """One file a plane, along ``axis``. Each describes them all."""
    sizes = {"C": 1, "Z": 1, "T": 1, axis: len(planes), "X": GREY.shape[1], "Y": GREY.shape[0]}
    links = "".join(
        f'<TiffData First{axis}="{i}" IFD="0" PlaneCount="1"><UUID FileName="{i}.ome.tif">urn:{i}</UUID></TiffData>'
        for i in range(len(planes))
    )
    attributes = " ".join(f'Size{name}="{size}"' for name, size in sizes.items())
    image = f'<Image><Pixels DimensionOrder="XYCZT" Type="uint8" {attributes}>{links}</Pixels></Image>'
    for i, plane in enumerate(planes):
        description = f'<?xml version="1.0"?><OME UUID="urn:{i}">{image}</OME>'
        tifffile.imwrite(folder / f"{i}.ome.tif", plane, description=description, metadata=None, compression="zlib")


def test_a_file_of_an_ome_set_gives_its_own_pixels_unless_it_lacks_colours(tmp_path):
    write_ome_set(tmp_path, "Z", [GREY, PALE])
    np.testing.assert_array_equal(pixels_of(tmp_path / "1.ome.tif")[..., 0], PALE)

    write_ome_set(tmp_path, "C", np.moveaxis(RGB, 2, 0))
    with pytest.raises(ImageError, match="several files"):
        pixels_of(tmp_path / "0.ome.tif")
