import json
from pathlib import Path

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image

from histoshift.errors import InputError
from histoshift.io.annotations import read_outlines
from histoshift.io.qupath import snapped, write_mask
from histoshift.io.shapes import Outline, paint, trace
from histoshift.io.slides import Slide
from histoshift.io.staging import stage_order
from histoshift.io.studies import load_study, named_classes, read_study
from tests.helpers import DATA, needs_data

RING = shapely.box(10, 10, 50, 50) - shapely.box(20, 20, 30, 30)


def read(tmp_path, name, content, slide=None):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8-sig")
    return read_outlines(tmp_path / name, slide or Slide(200, 100, [1], None, True))


@pytest.mark.parametrize("seed", range(5))
def test_tracing_and_painting_are_exact(seed):
    rng = np.random.default_rng(seed)
    mask, again = (rng.random((30, 40)) < 0.2 + 0.15 * seed).astype(np.uint8), np.zeros((30, 40), np.uint8)
    shapes = trace(mask, (7, 9))
    paint(again, shapes, 1, (7, 9), 1)
    assert (
        (again == mask).all() and all(shape.is_valid for shape in shapes) and shapely.area(shapes).sum() == mask.sum()
    )
    blob, canvas = snapped(shapely.Polygon(rng.uniform(-20, 120, (9, 2)))), np.zeros((30, 40), np.uint8)
    paint(canvas, [blob], 1, (3, 4), 2.5)
    y, x = np.mgrid[:30, :40] + 0.5
    assert blob.is_valid and (canvas == shapely.contains_xy(blob, 3 + 2.5 * x, 4 + 2.5 * y)).all()


@pytest.mark.parametrize("kind", ["Glom", {"name": "Glom", "colorRGB": -1}, {"names": ["Glom"], "color": [1, 2, 3]}])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: [f], lambda f: {"type": "FeatureCollection", "features": [f]}])
def test_qupath_old_and_new(kind, wrap, tmp_path):
    geometry = shapely.geometry.mapping(RING | shapely.box(60, 10, 70, 20))
    outlines = read(
        tmp_path, "a.geojson", wrap({"type": "Feature", "geometry": geometry, "properties": {"classification": kind}})
    )
    assert sorted((name, shape.area) for name, shape in outlines) == [("Glom", 100), ("Glom", 1500)]


def test_asap_goes_by_order_and_takes_decimal_commas(tmp_path):
    corners = "".join(
        f'<Coordinate Order="{i}" X="{x},0" Y="{y}"/>'
        for i, x, y in [(0, 10, 10), (2, 30, 20), (1, 30, 10), (3, 10, 20)]
    )
    xml = f'<ASAP_Annotations><Annotation Type="Polygon" PartOfGroup="g">{corners}</Annotation></ASAP_Annotations>'
    slide = Slide(200, 100, [1], None, True)
    slide.offset = (5, 2)
    assert read(tmp_path, "a.xml", xml, slide)[0].shape.equals(shapely.box(5, 8, 25, 18))


def test_aperio_holes_islands_and_ellipses(tmp_path):
    def region(points, kind=0, negative=0):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        return f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'

    regions = [region(ring.coords, 0, i) for i, ring in enumerate(shapely.get_rings(RING))]
    regions += [
        region(shapely.box(22, 22, 26, 26).exterior.coords),
        region([(100, 10), (140, 30)], 2),
        region([(0, 0), (9, 9)], 4),
    ]
    outlines = read(
        tmp_path, "a.xml", f'<Annotations><Annotation Name="T">{"".join(regions)}</Annotation></Annotations>'
    )
    assert [shape.area for _, shape in outlines] == pytest.approx([1500, 16, np.pi * 200], rel=0.01)


def test_ndpa_circles_use_the_files_own_resolution(tmp_path):
    slide = Slide(200, 100, [1], 9.0, True)
    slide.properties = {"openslide.mpp-x": "0.5", "openslide.mpp-y": "0.25"}
    slide.properties |= {"hamamatsu.XOffsetFromSlideCentre": "1000000", "hamamatsu.YOffsetFromSlideCentre": "-2000"}
    circle = '<annotation type="circle"><x>1010000</x><y>-4500</y><radius>5000</radius></annotation>'
    ((name, shape),) = read(
        tmp_path,
        "a.ndpa",
        f"<annotations><ndpviewstate><title>glom</title>{circle}</ndpviewstate></annotations>",
        slide,
    )
    assert name == "glom" and shape.bounds == pytest.approx((110, 20, 130, 60))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.geojson", shapely.geometry.mapping(shapely.box(400, 400, 500, 500)), "another resolution"),
        ("a.geojson", '{"type": "Polygon", "coordinates": [[[1, 2]', "not a readable"),
        ("a.geojson", "[" * 100_000, "not a readable"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "not a readable"),
        ("a.ndpa", "<annotations/>", "their own NDPI"),
    ],
    ids=range(5),
)
def test_bad_outlines_name_their_cause(name, content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)


def test_masks_of_1_255_a_palette_or_a_colour_are_one_class(tmp_path):
    mask = np.zeros((100, 200), np.uint8)
    paint(mask, [RING], 1, (0, 0), 1)
    forms = [
        Image.fromarray(mask),
        Image.fromarray(255 * mask),
        Image.fromarray(mask).convert("P"),
        Image.fromarray(mask[..., None] * np.uint8([0, 0, 200])),
    ]
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for number, form in enumerate([*forms, forms[1].resize((100, 50), Image.Resampling.NEAREST)]):
        form.save(tmp_path / "masks" / f"{number}.png")
        Image.new("RGB", (200, 100)).save(tmp_path / "images" / f"{number}.jpg")
    loaded = named_classes(load_study(read_study(tmp_path), None)[1], {})
    assert [(name, shape.equals(RING)) for one in loaded for name, shape in one.objects] == [("Object", True)] * 5


def test_our_pyramid_mask_opens_in_other_readers(tmp_path):
    outlines = [Outline("b", shapely.box(500, 500, 540, 530)), Outline("a", RING)]
    write_mask(tmp_path / "m.tif", outlines, ["a", "b"], (2100, 1100), 0.5)
    assert np.bincount(tifffile.imread(tmp_path / "m.tif").ravel())[1:].tolist() == [1500, 1200]
    slide = openslide.OpenSlide(tmp_path / "m.tif")
    assert slide.level_count == 3 and float(slide.properties["openslide.mpp-x"]) == 0.5
    assert np.asarray(slide.read_region((0, 0), 1, (200, 200)))[128, 130, :3].any()


def test_stages_sort_by_number():
    assert sorted(["day 14", "Day 3", "healthy", "week 1"], key=stage_order) == [
        "healthy",
        "Day 3",
        "week 1",
        "day 14",
    ]


@needs_data
def test_every_real_annotation_file_reads():
    files = [
        path for kind in ("qupath-geojson", "hubmap-json", "asap-xml") for path in (DATA / "formats" / kind).iterdir()
    ]
    counts = {path.name: len(read_outlines(path, Slide(10**6, 10**6, [1], None, True))) for path in files}
    assert {name for name, count in counts.items() if not count} == {
        "qupath-line.json",
        "qupath-point.json",
        "asap-dot.xml",
    }
    nuclei = Path(next((DATA / "nuclei").glob("*2Z*.xml")))
    assert len(read_outlines(nuclei, Slide(1000, 1000, [1], None, False))) >= nuclei.read_text().count("<Region ") - 5


@pytest.mark.parametrize("values", [[(128, 255), (255,), (128,)], [(100,), (200,)], [(1,), (2,)]])
def test_masks_of_several_classes_keep_them_apart(values, tmp_path):
    for number, own in enumerate(values):
        Image.fromarray(np.uint8([[0, *own]])).save(tmp_path / f"{number}_mask.png")
        Image.new("RGB", (len(own) + 1, 1)).save(tmp_path / f"{number}.png")
    loaded = named_classes(load_study(read_study(tmp_path), None)[1], {})
    assert [tuple(int(name) for name, _ in one.objects) for one in loaded] == values
