"""An image that cannot be read says why, and only a damaged one is to be copied again."""

import errno
import os
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from histoshift.errors import ImageError
from histoshift.io.images.opening import is_small, open_slide
from histoshift.io.inputs import read_images

PIXELS = np.full((32, 32, 3), (224, 180, 210), np.uint8)
SUFFIXES = [".png", ".tif", ".svs"]


def cause_of(path):
    is_small((path,))
    with pytest.raises(ImageError) as caught, open_slide(path) as slide:
        slide.overview(100)
    return str(caught.value)


def assert_sound(path, words):
    cause = cause_of(path)
    assert words in cause and "copy it again" not in cause


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        ("a.jpg", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        ("a.pdf", b"%PDF-1.7", "PDF"),
        ("a.tif", b"%PDF-1.7", "PDF"),
        ("a.svs", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("a.zip", b"PK\x03\x04", "unpack"),
        ("a.kfb", b"\xf1\x01\xee\xeeKFB", ".kfb files"),
        ("a.xyz", b"something else", "not an image of a kind"),
        ("a.dcm", bytes(128) + b"DICM", "not a whole slide"),
        ("a.jpg", imagecodecs.jpeg8_encode(PIXELS.astype(np.uint16), bitspersample=12), "over 8 bits"),
        ("a.mrxs", imagecodecs.jpeg8_encode(PIXELS), "data is missing"),
        ("a.svs", imagecodecs.jpeg8_encode(PIXELS), "rename"),
        ("a.vms", b"[Virtual Microscope Specimen]\nNoLayers=1\nNoJpegColumns=1\nNoJpegRows=1\n"
         b"ImageFile=a.jpg\nMapFile=b.jpg\n", "data is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_sound_file_of_another_kind_is_named(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert_sound(tmp_path / name, words)


@pytest.mark.parametrize(("name", "words"), [("a.vsi", ".vsi files"), ("a.nef", ".nef files"), ("a.ndpi", "rename")])
def test_a_tiff_under_another_formats_ending_is_not_taken_for_the_image(name, words, tmp_path):
    tifffile.imwrite(tmp_path / name, PIXELS)
    assert_sound(tmp_path / name, words)


def test_a_compression_that_openslide_lacks_is_no_damage(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.svs", PIXELS, tile=(16, 16), compression="png", description="Aperio", metadata=None)
    assert_sound(tmp_path / "a.svs", "compression")

    def refuse(path):
        raise openslide.OpenSlideError("JPEG XR compression is not supported")

    monkeypatch.setattr(openslide, "OpenSlide", refuse)
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE")
    assert_sound(tmp_path / "a.czi", "JPEG XR")


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_path_that_leads_to_no_file_says_so(suffix, tmp_path):
    (tmp_path / f"folder{suffix}").mkdir()
    (tmp_path / f"loop{suffix}").symlink_to(f"loop{suffix}")
    os.mkfifo(tmp_path / f"pipe{suffix}")
    causes = {"folder": "a folder", "loop": "link", "pipe": "pipe", "x" * 300: "too long", "a\0": "character"}
    for stem, words in (causes | {"absent": "no such file"}).items():
        assert_sound(tmp_path / f"{stem}{suffix}", words)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_without_permission_says_so(suffix, tmp_path, monkeypatch):
    def deny(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    (tmp_path / f"a{suffix}").touch()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", deny)
        assert_sound(tmp_path / f"a{suffix}", "no permission")


@pytest.mark.parametrize("name", ["a.avif", "a.tif", "a.svs", "a.jp2", "a.webp"])
def test_a_file_that_is_cut_short_is_to_be_copied_again(name, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    if name == "a.svs":
        tifffile.imwrite(tmp_path / name, noise, tile=(16, 16), description="Aperio", metadata=None)
    else:
        Image.fromarray(noise).save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    for keep in (0, 6, 20, len(content) // 2):
        (tmp_path / name).write_bytes(content[:keep])
        assert "copy it again" in cause_of(tmp_path / name)


def test_an_avif_is_read_and_no_image_vanishes_from_a_folder(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.avif", quality=100)
    with open_slide(tmp_path / "a.avif") as slide:
        assert np.abs(slide.overview(32) - PIXELS.astype(int)).max() <= 2

    others = ["b.qptiff", "c.kfb", "d.jxl", "e.lsm"]
    for name in others:
        (tmp_path / name).touch()
    assert list(read_images(tmp_path).column("image")) == ["a.avif", *others]
