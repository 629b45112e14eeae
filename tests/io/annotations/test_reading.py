import json
import zipfile
from pathlib import Path

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image

from histoshift.errors import InputError
from histoshift.io.annotations.qupath import snapped, write_mask
from histoshift.io.annotations.reading import read_outlines
from histoshift.io.annotations.shapes import Outline, paint, trace
from histoshift.io.annotations.studies import load_study, named_classes, read_study, read_unannotated
from histoshift.io.images.slide import Slide
from histoshift.io.tables.stages import stage_order
from tests.helpers import DATA, annotate, field, needs_data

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


def qupath_object(geometry=None, **properties):
    geometry = shapely.geometry.mapping(RING) | (geometry or {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@pytest.mark.parametrize(
    "other",
    [
        *(qupath_object(objectType=kind) for kind in ("tmaCore", "tile", "root")),
        qupath_object(object_type="tma_core"),
        qupath_object() | {"id": "TMACoreObject"},
        qupath_object({"plane": {"c": -1, "z": 3, "t": 0}}),
        qupath_object({"plane": {"t": 1}}),
        *(qupath_object({"coordinates": rings}) for rings in ([], [[]], [[[]]], [[[1, 1], [2, 2]]], None)),
    ],
)
def test_what_outlines_no_object_is_passed_over(other, tmp_path):
    gland = qupath_object({"plane": {"c": 1, "z": 0, "t": 0}}, classification="Gland")
    parent = other | {"properties": other["properties"] | {"childObjects": [gland]}}
    for features in ([other, gland], [parent]):
        assert [(name, shape.area) for name, shape in read(tmp_path, "a.geojson", features)] == [("Gland", 1500)]


def test_an_empty_part_leaves_the_others(tmp_path):
    rings = [*shapely.geometry.mapping(RING)["coordinates"], []]
    (outline,) = read(tmp_path, "a.geojson", {"type": "MultiPolygon", "coordinates": [[[]], [], rings]})
    assert outline.shape.equals(RING)


def test_outlines_that_are_all_on_another_plane_are_refused(tmp_path):
    with pytest.raises(InputError, match="other planes"):
        read(tmp_path, "a.geojson", [qupath_object({"plane": {"z": 2}})])


@pytest.mark.parametrize("name", ["a.zip", "a.geojson.zip"])
def test_zipped_geojson_is_found_and_read(name, tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg")
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", json.dumps(qupath_object()))
        archive.writestr("__MACOSX/._a.geojson", "")
    (one,) = load_study(read_study(tmp_path), None)[1]
    assert [shape.area for _, shape in one.objects] == [1500]


def test_only_a_damaged_file_is_to_be_copied_again(tmp_path):
    def advice(name):
        with pytest.raises(InputError) as error:
            read_outlines(tmp_path / name, Slide(200, 100, [1], None, True))
        return str(error.value).lower()

    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("a.roi", "Iout")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "other.zip").read_bytes()[:40])
    (tmp_path / "a.qpdata").write_bytes(b"\xac\xed\x00\x05")
    assert "copy it again" in advice("cut.zip")
    assert not any("copy it again" in advice(name) for name in ("other.zip", "a.qpdata", "absent.geojson"))


def test_yes_and_no_as_people_type_them(tmp_path):
    def complete(cells):
        rows = [f"{number}.png,a.geojson,{cell}" for number, cell in enumerate(cells)]
        (tmp_path / "s.csv").write_text("\n".join(["image,mask,complete", *rows]))
        for number in range(len(cells)):
            Image.new("RGB", (200, 100)).save(tmp_path / f"{number}.png")
        return [one.complete for one in load_study(read_study(tmp_path / "s.csv"), None)[1]]

    annotate(tmp_path / "a.geojson", [("g", RING)])
    assert complete(["TRUE", "1", "x", "Y", "Yes", "", "FALSE", "0", "n"]) == [True] * 5 + [False] * 4
    with pytest.raises(InputError, match="'mostly' on line 3"):
        complete(["yes", "mostly"])


@pytest.mark.parametrize("folder", ["study", "labels"])
def test_commands_agree_on_which_files_are_masks(folder, tmp_path):
    root = tmp_path / folder
    (root / "masks").mkdir(parents=True)
    images = ["a.jpg", "b.png", "c.png", "d.jpg", "d.png"]
    for name in images:
        Image.fromarray(field([RING])).save(root / name)
    masks = ["a.png", "b_mask.png", "masks/c.png", "masks/orphan.png"]
    for name in masks:
        Image.new("L", (320, 256)).save(root / name)

    study, to_segment = read_study(root), read_unannotated(root)
    assert study.table["image"].tolist() == to_segment.table["image"].tolist() == images
    assert study.table["mask"].tolist() == [str(root.resolve() / name) for name in masks[:3]] + ["", ""]
    assert [name for name, _ in study.skipped] == masks[3:]
    assert [name for name, _ in to_segment.skipped] == masks
