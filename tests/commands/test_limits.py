"""Past each limit, a quick refusal; and readers that meet any damage with a message."""

import gzip
import json
import multiprocessing
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import psutil
import pytest
from PIL import Image

from histoshift.errors import HistoshiftError, InputError, LimitError
from histoshift.io.annotations.reading import read_outlines
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import read_image
from histoshift.io.images.slide import Slide
from histoshift.io.inputs import read_images

SLIDE = Slide(4000, 4000, [1], None, False)
SQUARE = [[10, 10], [90, 10], [90, 90], [10, 90], [10, 10]]
FEATURE = {
    "type": "Feature",
    "geometry": {"type": "Polygon", "coordinates": [SQUARE]},
    "properties": {"classification": {"name": "é"}},
}
CORNERS = "".join(f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(SQUARE))
SAMPLES = {
    "a.geojson": json.dumps({"type": "FeatureCollection", "features": [FEATURE]}, ensure_ascii=False),
    "asap.xml": f'<ASAP_Annotations><Annotation Type="Polygon" PartOfGroup="é">{CORNERS}</Annotation>'
    "</ASAP_Annotations>",
    "aperio.xml": f'<Annotations><Annotation Name="é"><Region Type="0">{CORNERS.replace("Coordinate", "Vertex")}'
    "</Region></Annotation></Annotations>",
}


def write_excesses(folder):
    rng, book = np.random.default_rng(0), openpyxl.Workbook()
    (folder / "rows.csv").write_text("image\n" + "a\n" * 2_000_001)
    (folder / "cells.csv").write_text("image" + ",x" * 9000 + "\n" + "a\n" * 9000)
    book.active["A1"], book.active["XFD9000"] = "image", "far"
    book.save(folder / "cells.xlsx")
    with zipfile.ZipFile(folder / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(501_000_000))
    (folder / "vertices.geojson.gz").write_bytes(gzip.compress(b"[1,1]," * 10_000_001, 1))
    (folder / "nested.geojson").write_text("[" * 60 + "]" * 60)
    (folder / "nested.xml").write_text(
        "<Annotations>" + "<Annotation>" * 50_000 + "</Annotation>" * 50_000 + "</Annotations>"
    )
    (folder / "scribble.json").write_text(
        json.dumps({"type": "Polygon", "coordinates": [rng.integers(4000, size=(20_000, 2)).tolist()]})
    )
    Image.fromarray(rng.integers(3, size=(4000, 4000), dtype=np.uint8)).save(folder / "noise.bmp")
    Image.new("1", (13_000, 13_000)).save(folder / "pixels.png")


def refusals_under_a_cap(folder):
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    readers = {".csv": read_images, ".xlsx": read_images, ".png": read_image}
    messages = {}
    for path in folder.iterdir():
        with pytest.raises(HistoshiftError) as caught:
            readers.get(path.suffix, lambda own: read_outlines(own, SLIDE))(path)
        messages[path.name] = str(caught.value)
    return messages


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.slow
def test_input_past_a_limit_is_refused_within_a_gigabyte_and_a_minute(tmp_path):
    write_excesses(tmp_path)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        messages = pool.apply_async(refusals_under_a_cap, [tmp_path]).get(180)
    assert len(messages) == 10 and not [name for name, text in messages.items() if " over " not in f" {text}"]


def test_a_method_that_would_not_fit_in_memory_names_one_that_would(monkeypatch):
    from histoshift.methods import UDALSP, RobustUDALSP

    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2e9))
    with pytest.raises(LimitError, match=r"4\.0 GB .* robust"):
        UDALSP.check_size(20_000)
    RobustUDALSP.check_size(1_000_000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", SAMPLES)
def test_annotations_in_any_encoding(name, encoding, tmp_path):
    (tmp_path / name).write_text("\r\n" + SAMPLES[name], encoding)
    assert [(own, shape.area) for own, shape in read_outlines(tmp_path / name, SLIDE)] == [("é", 6400)]


def mutated(content, rng):
    tokens = [
        b"null",
        b"[]",
        b"{}",
        b"1e999",
        b"-1",
        b'""',
        b"NaN",
        b"9" * 400,
        b"true",
        b"[[",
        b"\xff",
        b"",
        b"<a>",
        b"0",
    ]
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(content))
        new = tokens[rng.integers(len(tokens))] if rng.random() < 0.7 else rng.bytes(rng.integers(1, 4))
        content = content[:at] + new + content[at + rng.integers(5) :]
    return content


def mutated_tree(node, rng):
    if rng.random() < 0.04:
        return [None, [], {}, "x", 1e300, -5, True, [[1]], [node], {"features": 3}][rng.integers(10)]
    if isinstance(node, dict):
        return {key: mutated_tree(value, rng) for key, value in node.items() if rng.random() > 0.03}
    return [mutated_tree(value, rng) for value in node] if isinstance(node, list) else node


@pytest.mark.parametrize("name", [*SAMPLES, "tree.json", "a.geojson.gz", "mask.png", "mask.tif"])
@pytest.mark.slow
def test_fuzzed_annotations_give_valid_outlines_or_a_message(name, tmp_path):
    rng, path, read = np.random.default_rng(0), tmp_path / name, 0
    if name.startswith("mask"):
        Image.fromarray(np.pad(np.ones((20, 20), np.uint8), 10)).save(path)
    clean = SAMPLES.get(name, "").encode() or (
        path.read_bytes() if path.exists() else gzip.compress(SAMPLES["a.geojson"].encode())
    )
    for _ in range(600):
        path.write_bytes(
            json.dumps(mutated_tree([FEATURE], rng)).encode() if name == "tree.json" else mutated(clean, rng)
        )
        try:
            outlines = read_outlines(path, SLIDE)
        except (InputError, LimitError) as error:
            assert name in str(error)
        else:
            read += 1
            assert all(isinstance(own, str) and shape.is_valid and shape.area > 0 for own, shape in outlines)
    assert read < 600


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp"])
def test_fuzzed_images_give_pixels_or_a_message(name, tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / name, 0
    Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    clean = path.read_bytes()
    for _ in range(400):
        path.write_bytes(mutated(clean, rng))
        try:
            with open_slide(path) as slide:
                assert slide.overview(16).shape[2] == 3
        except InputError:
            refused += 1
    assert refused
