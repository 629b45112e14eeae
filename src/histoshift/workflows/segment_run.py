"""``segment run``: outline and measure the objects in images of any size."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import shapely

from histoshift.device import choose_device
from histoshift.errors import ImageError, counted
from histoshift.histology.tissue import Tissue, find_tissue
from histoshift.io.cache import Cache
from histoshift.io.files import StrPath, data_hash
from histoshift.io.qupath import colour_of, feature, snapped, write_geojson, write_mask
from histoshift.io.runs import Run, new_run, read_run
from histoshift.io.shapes import Outline
from histoshift.io.sheets import with_passed_columns, write_table
from histoshift.io.slides import Slide, open_slide
from histoshift.io.studies import read_unannotated
from histoshift.models.embedding import hash_images
from histoshift.models.segmenter import Segmenter
from histoshift.progress import track
from histoshift.report.overlays import outline_pictures
from histoshift.report.page import write_report
from histoshift.segment.finding import Finder, Found
from histoshift.workflows.common import Result, finished, input_paths, output_names, plain_settings, record_inputs

MOST_OVERLAYS = 8
_MOST_ROWS = 200
# Raise this whenever the same slide and model would give other outlines, so that old cache entries are passed over.
_PIPELINE = 1
_COLUMNS = [
    "image",
    "id",
    "class",
    "area_px",
    "area_um2",
    "perimeter_um",
    "circularity",
    "confidence",
    "x",
    "y",
    "at_edge",
]


def segment_run(
    run: StrPath,
    images: StrPath,
    out: StrPath,
    *,
    mpp: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    overwrite: bool = False,
) -> Result:
    """Write GeoJSON, a mask and measurements for each image. The result's ``table`` is ``slides.csv``.

    Each image's outlines are cached as it ends, so an interrupted or enlarged study does not repeat it.
    """
    settings = plain_settings(locals())
    model, study = Segmenter.load(run), read_unannotated(images)
    study.mpps(mpp)
    with new_run(out, "segment run", settings, input_paths(study, also=[run]), overwrite=overwrite) as output:
        study, finder = hash_images(study), Finder(model.net, model.scale, choose_device(device, precision))
        store = Cache() if cache else Cache(path=output.scratch / "outlines.sqlite")
        overlays: list[tuple[str, list[str]]] = []
        slides, objects, failures, guessed = [], [], {}, 0
        jobs = zip(study.table["image"], study.paths, study.mpps(mpp), study.hashes, output_names(study), strict=True)
        for row, (name, path, own, digest, stem) in enumerate(track(jobs, "Images", len(study))):
            try:
                with open_slide(path, own) as slide:
                    tissue = find_tissue(slide)
                    key = data_hash("outlines", _PIPELINE, model.digest, finder.device.precision, digest, slide.mpp)
                    found = _found(finder, slide, tissue, path.name, store, key)
                    outlines = [Outline(model.classes[one.code], snapped(one.shape)) for one in found]
                    if len(overlays) < MOST_OVERLAYS:
                        overlays.append((name, outline_pictures(slide, outlines, model.classes)))
            except ImageError as error:
                failures[row] = str(error)
                continue
            guessed += bool(model.scale.mpp and not slide.mpp)
            files = {
                "geojson": f"outlines/{stem}.geojson",
                "mask": f"masks/{stem}.{'tif' if slide.is_slide else 'png'}",
            }
            objects += [
                {"image": name} | one for one in _write_outlines(output, files["geojson"], slide, outlines, found)
            ]
            write_mask(output.stage / files["mask"], outlines, model.classes, (slide.width, slide.height), slide.mpp)
            slides.append({"image": name} | files | _totals(slide, tissue, outlines, model.classes))
        study = study.skip(failures)
        record_inputs(output, target=study)
        if guessed:
            assumed = (model.scale.mpp or 0) / model.scale.shrink
            output.warn(
                f"Took {counted(guessed, 'image')} with no resolution to be at the training images' "
                f"{assumed:.3g} microns a pixel. If not, give --mpp."
            )
        table = pd.DataFrame(slides)
        table = with_passed_columns(table, study.table.drop(columns="mpp", errors="ignore"))
        write_table(output.stage / "slides.csv", table)
        write_table(output.stage / "objects.csv", pd.DataFrame(objects, columns=_COLUMNS))
        output.record["renames"] = read_run(run).get("renames", {})
        answer = f"Found {counted(len(objects), 'object')} in {counted(len(table), 'image')}."
        write_segment_report(output, model, "Objects found", [answer], overlays, slides=slides[:_MOST_ROWS])
        return finished(output, table, answer)


def write_segment_report(
    run: Run,
    model: Segmenter,
    title: str,
    answer: list[str],
    overlays: list,
    slides: Sequence[dict] = (),
    curves: str = "",
) -> None:
    encoder = model.encoder and {"name": model.encoder.name, "licence": model.encoder.licence}
    run.record |= {"classes": model.classes, "scale": asdict(model.scale), "encoder": encoder}
    legend = [(name, colour_of(index)) for index, name in enumerate(model.classes)]
    values = {"title": title, "answer": answer, "overlays": overlays, "slides": slides, "curves": curves}
    write_report(run.stage, "segment", run=run.record, legend=legend, **values)


def _found(finder: Finder, slide: Slide, tissue: Tissue, name: str, store: Cache, key: str) -> list[Found]:
    if saved := store.get([key]).get(key):
        shapes = shapely.get_parts(shapely.from_wkb(saved["shapes"].tobytes()))
        return [Found(int(code), shape, sure) for (code, sure), shape in zip(saved["facts"], shapes, strict=True)]
    found = finder.find(slide, tissue, name)
    packed = np.frombuffer(shapely.GeometryCollection([one.shape for one in found]).wkb, np.uint8)
    store.put({key: {"shapes": packed, "facts": np.array([(one.code, one.confidence) for one in found])}})
    return found


def _write_outlines(
    run: Run, file: str, slide: Slide, outlines: list[Outline], found: list[Found]
) -> list[dict[str, Any]]:
    mpp, rows, features = slide.mpp or np.nan, [], []
    inner = shapely.box(1, 1, slide.width - 1, slide.height - 1)
    for outline, one in zip(outlines, found, strict=True):
        area, length = outline.shape.area, outline.shape.length
        sizes = {"area_px": area, "area_um2": area * mpp**2, "perimeter_um": length * mpp}
        sizes |= {"circularity": 4 * np.pi * area / length**2, "confidence": one.confidence}
        features.append(feature(outline, colour_of(one.code), "annotation", sizes))
        place = {
            "x": outline.shape.centroid.x,
            "y": outline.shape.centroid.y,
            "at_edge": not inner.contains(outline.shape),
        }
        rows.append({"id": features[-1]["id"], "class": outline.name} | sizes | place)
    write_geojson(run.stage / file, features)
    return rows


def _totals(slide: Slide, tissue: Tissue, outlines: list[Outline], classes: list[str]) -> dict[str, Any]:
    area = tissue.area * (slide.mpp or np.nan) ** 2 / 1e6
    row = {"objects": len(outlines), "tissue_mm2": area, "density_per_mm2": len(outlines) / area if area else np.nan}
    row |= {f"n_{name}": sum(own == name for own, _ in outlines) for name in classes if len(classes) > 1}
    return row | {"tissue_px": tissue.area, "mpp": slide.mpp or np.nan, "width": slide.width, "height": slide.height}
