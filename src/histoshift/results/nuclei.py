"""Count a study's nuclei into a run folder: GeoJSON, ``nuclei.csv`` and the report."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from histoshift.errors import ImageError, counted
from histoshift.features.cached_jobs import cached_results
from histoshift.features.nuclei import nucleus_counter, nucleus_shapes, separation_in
from histoshift.hardware import Hardware
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.qupath import write_detections
from histoshift.io.arrays import Arrays
from histoshift.io.files import data_hash
from histoshift.io.image_sets import HashedSet
from histoshift.io.images.opening import open_slide
from histoshift.io.tables.sheets import with_passed_columns, write_table
from histoshift.report.nuclei import separation_figures
from histoshift.report.page import write_report
from histoshift.results.case_totals import write_cases
from histoshift.results.file_names import outline_files, output_names
from histoshift.runs.corrections import claim_names
from histoshift.runs.folder import Run
from histoshift.runs.records import OutlinesRecord

NUCLEUS = "Nucleus"
_EXAMPLES = 4
_EXAMPLE_MICRONS = 130
_MOST_ROWS = 200
# Raise this whenever the same image would give other nuclei, so that old cache entries are passed over.
_PIPELINE = 3


@dataclass(frozen=True)
class CountedStudy:
    """The ``images`` that could be read, ``nuclei.csv`` with a row for each, and the record's ``drawn_on``."""

    images: HashedSet
    table: pd.DataFrame
    drawn_on: dict[str, str]


def write_nuclei(run: Run, study: HashedSet, mpp: float | None, hardware: Hardware) -> CountedStudy:
    """Write each image's outlines, ``nuclei.csv`` and ``cases.csv``."""
    files = outline_files(output_names(study))
    drawn_on = claim_names(run, files, study)

    jobs = {}
    for row, (digest, path, image_mpp) in enumerate(zip(study.hashes, study.paths, study.mpps(mpp), strict=True)):
        jobs[row] = data_hash("nuclei", _PIPELINE, digest, image_mpp), (path, image_mpp)

    rows = {}
    failures = {}
    for row, found in cached_results(run, study, hardware, nucleus_counter, jobs):
        if isinstance(found, ImageError):
            failures[row] = str(found)
        else:
            rows[row] = _write_image(run.draft, files[row], found)
    study = study.skip(failures)

    table = study.table[["image"]].join(pd.DataFrame([rows[row] for row in sorted(rows)]))
    table = with_passed_columns(table, study.table.drop(columns="mpp", errors="ignore"))
    write_table(run.draft / "nuclei.csv", table)
    write_cases(run, study, table[["count"]])
    return CountedStudy(study, table, drawn_on)


def warn_of_guessed_scale(run: Run, table: pd.DataFrame) -> None:
    guessed = table["mpp"][table["mpp_from"] == "nuclei"]
    if len(guessed):
        run.warn(
            f"For {counted(len(guessed), 'image')} with no resolution, it was guessed from the nuclei's size "
            f"(about {guessed.median():.2g} microns a pixel), so sizes in microns are left empty. Give --mpp."
        )


def report_nuclei(run: Run, record: OutlinesRecord, study: CountedStudy) -> str:
    """Write the report, with a few images from across the study as examples. Return its answer."""
    table = study.table
    stride = -(-len(table) // _EXAMPLES)
    examples = [
        (row["image"], separation_pictures(study.images.paths[index], row["mpp"]))
        for index, row in table.iloc[::stride].to_dict("index").items()
    ]

    answer = f"Found {table['count'].sum():,} nuclei in {counted(len(table), 'image')}."
    rows = table.head(_MOST_ROWS).to_dict("records")
    write_report(run.draft, "nuclei", run=record, answer=answer, rows=rows, examples=examples)
    return answer


def separation_pictures(path: Path, mpp: float) -> list[tuple[str, str]]:
    """Titled pictures of how the nuclei are separated, in a field of an image's tissue."""
    with open_slide(path) as slide:
        whole = np.array([slide.width, slide.height])
        size = np.minimum(round(_EXAMPLE_MICRONS / mpp), whole)
        corner = (find_tissue(slide).heart() - size / 2).clip(0, whole - size)
        left, top, width, height = map(int, [*corner, *size])
        return separation_figures(*separation_in(slide, (left, top, width, height), mpp))


def _write_image(folder: Path, file: str, found: Arrays) -> dict[str, Any]:
    """Write one image's GeoJSON, and return its row of ``nuclei.csv``."""
    areas: list[float] = []

    def measured() -> Iterator[np.ndarray]:
        for shapes in nucleus_shapes(found):
            areas.append(shapely.area(shapes).sum())
            yield shapes

    write_detections(folder / file, measured(), NUCLEUS)

    mpp, has_scale, tissue_px = found["image"]
    count = len(found["lengths"])
    pixel_um2 = mpp**2 if has_scale else np.nan
    tissue_mm2 = tissue_px * pixel_um2 / 1e6
    return {
        "count": count,
        "area_px": int(sum(areas)),
        "area_um2": sum(areas) * pixel_um2,
        "tissue_mm2": tissue_mm2,
        "density_per_mm2": count / tissue_mm2 if tissue_px else np.nan,
        "mpp": mpp,
        "mpp_from": "image" if has_scale else "nuclei",
        "geojson": file,
    }
