"""Segment a study into a run folder: GeoJSON, masks, ``slides.csv`` and ``objects.csv``."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from histoshift.device import choose_device
from histoshift.errors import ImageError, counted
from histoshift.features.cached_jobs import cached_results
from histoshift.hardware import Hardware
from histoshift.io.annotations.qupath import colour_of, feature, snapped, write_geojson, write_mask
from histoshift.io.annotations.shapes import Outline
from histoshift.io.files import data_hash, file_hash
from histoshift.io.image_sets import HashedSet
from histoshift.io.tables.sheets import with_passed_columns, write_table
from histoshift.results.file_names import outline_files, output_names
from histoshift.runs.corrections import claim_names
from histoshift.runs.folder import Run
from histoshift.segmentation.outlining import Outlined, Outliner
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.segmenter import Segmenter

# Raise this whenever the same slide and model would give other outlines, so that old cache entries are passed over.
_PIPELINE = 4
_COLUMNS = "image id class area_px area_um2 perimeter_um circularity confidence x y at_edge".split()  # noqa: SIM905

Row = dict[str, Any]


@dataclass(frozen=True)
class OutlinedStudy:
    """The ``images`` that could be read, ``slides.csv`` with a row for each, and the record's ``drawn_on``."""

    images: HashedSet
    table: pd.DataFrame
    drawn_on: dict[str, str]


def write_outlines(
    run: Run, model: Segmenter, study: HashedSet, mpp: float | None, hardware: Hardware, *, before: bool = False
) -> OutlinedStudy:
    """Outline each image with the member of the model that is meant for it. ``before`` adds the source's outlines."""
    members = model.choose(study)
    names = study.table["image"].tolist()
    stems = output_names(study)
    geojsons = outline_files(stems)
    drawn_on = claim_names(run, geojsons, study)
    outlined = partial(_outlined, run, model, study, mpp, hardware)

    slides: dict[int, Row] = {}
    objects: dict[int, list[Row]] = {}
    failures = {}
    for row, image in outlined(dict(enumerate(members))):
        if isinstance(image, ImageError):
            failures[row] = str(image)
            continue
        outlines, objects[row] = _write_geojson(run.draft / geojsons[row], image, model.classes)
        mask = f"masks/{stems[row]}.{'tif' if image.is_slide else 'png'}"
        write_mask(run.draft / mask, outlines, model.classes, (image.width, image.height), image.mpp)

        files = {"image": names[row], "geojson": geojsons[row], "mask": mask}
        slides[row] = files | _totals(image, outlines, model.classes) | {"model": model.name(members[row])}
        if before:
            slides[row]["geojson_before"] = geojsons[row]

    by_source = {row: 0 for row in slides if before and members[row]}
    for row, image in outlined(by_source):
        if not isinstance(image, ImageError):
            slides[row]["geojson_before"] = f"outlines_before/{stems[row]}.geojson"
            _write_geojson(run.draft / slides[row]["geojson_before"], image, model.classes)

    study = study.skip(failures)
    table = pd.DataFrame([slides[row] for row in sorted(slides)])
    _warn_of_assumed_scale(run, model.scale, table)
    table = with_passed_columns(table, study.table.drop(columns="mpp", errors="ignore"))
    write_table(run.draft / "slides.csv", table)

    rows = [{"image": names[row]} | measures for row in sorted(objects) for measures in objects[row]]
    write_table(run.draft / "objects.csv", pd.DataFrame(rows, columns=_COLUMNS))
    return OutlinedStudy(study, table, drawn_on)


def _outlined(
    run: Run, model: Segmenter, study: HashedSet, mpp: float | None, hardware: Hardware, members: dict[int, int]
) -> Iterator[tuple[int, Outlined | ImageError]]:
    """``members`` has the member to use on some rows of ``study``. Yield each row with its result, in any order."""
    precision = choose_device(hardware.own_device, hardware.precision).precision
    mpps = study.mpps(mpp)
    weights = {member: file_hash(model.weights(member)) for member in set(members.values())}
    shared = data_hash("outlines", _PIPELINE, model.scale.to_stored(), precision)

    jobs = {}
    for row in sorted(members, key=members.__getitem__):
        key = data_hash(shared, weights[members[row]], study.hashes[row], mpps[row])
        jobs[row] = key, (study.paths[row], mpps[row], members[row])

    worker = partial(Outliner, replace(model, folder=model.folder.absolute()), hardware.device, precision)
    for row, result in cached_results(run, study, hardware, worker, jobs):
        yield row, result if isinstance(result, ImageError) else Outlined.from_arrays(result)


def _write_geojson(file: Path, image: Outlined, classes: list[str]) -> tuple[list[Outline], list[Row]]:
    """Return the outlines as they were written, and their rows of ``objects.csv``."""
    outlines = [Outline(classes[found.code], snapped(found.shape)) for found in image.found]
    inner = shapely.box(1, 1, image.width - 1, image.height - 1)

    features = []
    rows = []
    for outline, found in zip(outlines, image.found, strict=True):
        measures = _sizes(outline, image.mpp or np.nan) | {"confidence": found.confidence}
        features.append(feature(outline, colour_of(found.code), "annotation", measures))

        centre = outline.shape.centroid
        place = {"x": centre.x, "y": centre.y, "at_edge": not inner.contains(outline.shape)}
        rows.append({"id": features[-1]["id"], "class": outline.name} | measures | place)

    write_geojson(file, features)
    return outlines, rows


def _sizes(outline: Outline, mpp: float) -> dict[str, float]:
    area = outline.shape.area
    perimeter = outline.shape.length
    return {
        "area_px": area,
        "area_um2": area * mpp**2,
        "perimeter_um": perimeter * mpp,
        "circularity": 4 * np.pi * area / perimeter**2,
    }


def _totals(image: Outlined, outlines: list[Outline], classes: list[str]) -> Row:
    mpp = image.mpp or np.nan
    tissue_mm2 = image.tissue * mpp**2 / 1e6
    by_class = {f"n_{name}": sum(outline.name == name for outline in outlines) for name in classes}
    return {
        "objects": len(outlines),
        "tissue_mm2": tissue_mm2,
        "density_per_mm2": len(outlines) / tissue_mm2 if tissue_mm2 else np.nan,
        **(by_class if len(classes) > 1 else {}),
        "objects_px": sum(outline.shape.area for outline in outlines),
        "tissue_px": image.tissue,
        "mpp": mpp,
        "width": image.width,
        "height": image.height,
    }


def _warn_of_assumed_scale(run: Run, scale: Scale, slides: pd.DataFrame) -> None:
    lacking = int(slides["mpp"].isna().sum())
    if scale.mpp and lacking:
        run.warn(
            f"Took {counted(lacking, 'image')} with no resolution to be at the training images' "
            f"{scale.mpp / scale.shrink:.3g} microns a pixel. If not, give --mpp."
        )
