"""Segment a study into a run folder: GeoJSON, masks, ``slides.csv`` and ``objects.csv``."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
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
from histoshift.report.page import write_report
from histoshift.results.file_names import outline_files, output_names
from histoshift.runs.folder import Run
from histoshift.segmentation.outlining import Outlined, Outliner
from histoshift.segmentation.segmenter import Segmenter

MOST_OVERLAYS = 8
# Raise this whenever the same slide and model would give other outlines, so that old cache entries are passed over.
_PIPELINE = 4
_COLUMNS = "image id class area_px area_um2 perimeter_um circularity confidence x y at_edge".split()  # noqa: SIM905


def write_outlines(
    run: Run, model: Segmenter, study: HashedSet, mpp: float | None, hardware: Hardware, *, before: bool = False
) -> tuple[HashedSet, pd.DataFrame]:
    """Return the readable images of a hashed ``study``, and ``slides.csv``. ``before`` adds the source model's view."""
    members, names, stems = model.choose(study), study.table["image"].tolist(), output_names(study)
    geojsons = outline_files(run, study, stems)
    slides: dict[int, dict[str, Any]] = {}
    objects: dict[int, list[dict[str, Any]]] = {}
    failures, guessed = {}, 0
    for row, result in _outlined(run, model, study, mpp, dict(enumerate(members)), hardware):
        if isinstance(result, ImageError):
            failures[row] = str(result)
            continue
        guessed += bool(model.scale.mpp and not result.mpp)
        files = {
            "geojson": geojsons[row],
            "mask": f"masks/{stems[row]}.{'tif' if result.is_slide else 'png'}",
        }
        outlines, objects[row] = _write_geojson(run, files["geojson"], result, model.classes)
        write_mask(run.draft / files["mask"], outlines, model.classes, (result.width, result.height), result.mpp)
        slides[row] = {"image": names[row]} | files | _totals(result, outlines, model.classes)
        slides[row] |= {"model": model.name(members[row])} | ({"geojson_before": files["geojson"]} if before else {})
    for row, result in _outlined(run, model, study, mpp, {r: 0 for r in slides if before and members[r]}, hardware):
        if not isinstance(result, ImageError):
            slides[row]["geojson_before"] = f"outlines_before/{stems[row]}.geojson"
            _write_geojson(run, slides[row]["geojson_before"], result, model.classes)
    study = study.skip(failures)
    if guessed:
        run.warn(
            f"Took {counted(guessed, 'image')} with no resolution to be at the training images' "
            f"{(model.scale.mpp or 0) / model.scale.shrink:.3g} microns a pixel. If not, give --mpp."
        )
    table = pd.DataFrame([slides[row] for row in sorted(slides)])
    table = with_passed_columns(table, study.table.drop(columns="mpp", errors="ignore"))
    write_table(run.draft / "slides.csv", table)
    rows = [{"image": names[row]} | one for row in sorted(objects) for one in objects[row]]
    write_table(run.draft / "objects.csv", pd.DataFrame(rows, columns=_COLUMNS))
    return study, table


def write_segment_report(
    run: Run,
    model: Segmenter,
    title: str,
    answer: list[str],
    overlays: Sequence,
    template: str = "segment",
    **values: Any,
) -> None:
    encoder = model.encoder and {"name": model.encoder.name, "licence": model.encoder.licence}
    run.record |= {"classes": model.classes, "scale": asdict(model.scale), "encoder": encoder}
    legend = [(name, colour_of(index)) for index, name in enumerate(model.classes)]
    write_report(
        run.draft, template, run=run.record, legend=legend, title=title, answer=answer, overlays=overlays, **values
    )


def _outlined(
    run: Run, model: Segmenter, study: HashedSet, mpp: float | None, members: dict[int, int], hardware: Hardware
) -> Iterator[tuple[int, Outlined | ImageError]]:
    """Each row of ``members`` with its result, in any order."""
    device, paths, mpps = choose_device(hardware.own_device, hardware.precision), study.paths, study.mpps(mpp)
    digests = {member: file_hash(model.weights(member)) for member in set(members.values())}
    shared = data_hash("outlines", _PIPELINE, asdict(model.scale), device.precision)
    keys = {row: data_hash(shared, digests[own], study.hashes[row], mpps[row]) for row, own in members.items()}
    jobs = {row: (keys[row], (paths[row], mpps[row], members[row])) for row in sorted(members, key=members.__getitem__)}
    for row, result in cached_results(
        run,
        study,
        hardware,
        partial(Outliner, replace(model, folder=model.folder.absolute()), hardware.device, device.precision),
        jobs,
    ):
        yield row, result if isinstance(result, ImageError) else Outlined.from_arrays(result)


def _write_geojson(
    run: Run, file: str, image: Outlined, classes: list[str]
) -> tuple[list[Outline], list[dict[str, Any]]]:
    outlines = [Outline(classes[one.code], snapped(one.shape)) for one in image.found]
    mpp, rows, features = image.mpp or np.nan, [], []
    inner = shapely.box(1, 1, image.width - 1, image.height - 1)
    for outline, one in zip(outlines, image.found, strict=True):
        area, length, centre = outline.shape.area, outline.shape.length, outline.shape.centroid
        sizes = {"area_px": area, "area_um2": area * mpp**2, "perimeter_um": length * mpp}
        sizes |= {"circularity": 4 * np.pi * area / length**2, "confidence": one.confidence}
        features.append(feature(outline, colour_of(one.code), "annotation", sizes))
        place = {"x": centre.x, "y": centre.y, "at_edge": not inner.contains(outline.shape)}
        rows.append({"id": features[-1]["id"], "class": outline.name} | sizes | place)
    write_geojson(run.draft / file, features)
    return outlines, rows


def _totals(image: Outlined, outlines: list[Outline], classes: list[str]) -> dict[str, Any]:
    area = image.tissue * (image.mpp or np.nan) ** 2 / 1e6
    row = {"objects": len(outlines), "tissue_mm2": area, "density_per_mm2": len(outlines) / area if area else np.nan}
    row |= {f"n_{name}": sum(own == name for own, _ in outlines) for name in classes if len(classes) > 1}
    row |= {"objects_px": sum(shape.area for _, shape in outlines), "tissue_px": image.tissue}
    return row | {"mpp": image.mpp or np.nan, "width": image.width, "height": image.height}
