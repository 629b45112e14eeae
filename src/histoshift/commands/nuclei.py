"""``nuclei``: count and outline nuclei in tiles, photos and slides."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from histoshift.declaration import plain_settings
from histoshift.errors import ImageError, counted
from histoshift.features.cached_jobs import cached_results
from histoshift.features.nuclei import nucleus_counter, nucleus_shapes, steps_in
from histoshift.hardware import Hardware
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.qupath import write_detections
from histoshift.io.annotations.studies import read_unannotated
from histoshift.io.arrays import Arrays
from histoshift.io.contents import hash_images
from histoshift.io.files import StrPath, data_hash
from histoshift.io.images.opening import open_slide
from histoshift.io.tables.sheets import with_passed_columns, write_table
from histoshift.report.nuclei import step_pictures
from histoshift.report.page import write_report
from histoshift.results.case_totals import write_cases
from histoshift.results.file_names import outline_files, output_names
from histoshift.results.result import Result, finished
from histoshift.runs.folder import new_run
from histoshift.runs.provenance import input_paths, record_inputs

_CLASS = "Nucleus"
_EXAMPLES, _EXAMPLE_MICRONS, _MOST_ROWS = 4, 130, 200
# Raise this whenever the same image would give other nuclei, so that old cache entries are passed over.
_PIPELINE = 3


def nuclei(
    images: StrPath,
    out: StrPath,
    *,
    mpp: float | None = None,
    cache: bool = True,
    cluster: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Write each image's nuclei as GeoJSON for QuPath. The result's ``table`` is ``nuclei.csv``."""
    settings = plain_settings(locals())
    study = read_unannotated(images)
    study.mpps(mpp)
    with new_run(out, "nuclei", settings, input_paths(study), overwrite=overwrite) as run:
        study = hash_images(study)
        files = outline_files(run, study, output_names(study))
        pairs = zip(study.hashes, study.paths, study.mpps(mpp), strict=True)
        jobs = {
            row: (data_hash("nuclei", _PIPELINE, key, own), (path, own)) for row, (key, path, own) in enumerate(pairs)
        }
        rows, failures = {}, {}
        for row, found in cached_results(run, study, Hardware(cache=cache, cluster=cluster), nucleus_counter, jobs):
            if isinstance(found, ImageError):
                failures[row] = str(found)
            else:
                rows[row] = _written(run.draft, files[row], found)
        study = study.skip(failures)
        record_inputs(run, target=study)
        table = pd.DataFrame([rows[row] for row in sorted(rows)])
        table = with_passed_columns(
            study.table[["image"]].join(table), study.table.drop(columns="mpp", errors="ignore")
        )
        write_table(run.draft / "nuclei.csv", table)
        write_cases(run, study, table[["count"]])
        if len(guessed := table["mpp"][table["mpp_from"] == "nuclei"]):
            run.warn(
                f"For {counted(len(guessed), 'image')} with no resolution, it was guessed from the nuclei's size "
                f"(about {guessed.median():.2g} microns a pixel), so sizes in microns are left empty. Give --mpp."
            )
        run.record |= {"classes": [_CLASS], "renames": {}, "stage_order": []}
        shown, paths = table.iloc[:: -(-len(table) // _EXAMPLES)], study.paths
        examples = [(row["image"], example_steps(paths[i], row["mpp"])) for i, row in shown.to_dict("index").items()]
        answer = f"Found {table['count'].sum():,} nuclei in {counted(len(table), 'image')}."
        listed = table.head(_MOST_ROWS).to_dict("records")
        write_report(run.draft, "nuclei", run=run.record, answer=answer, rows=listed, examples=examples)
        return finished(run, table, answer)


def example_steps(path: Path, mpp: float) -> list[tuple[str, str]]:
    """Pictures of each step, in a field of an image's tissue."""
    with open_slide(path) as slide:
        size = np.minimum(round(_EXAMPLE_MICRONS / mpp), (slide.width, slide.height))
        corner = (find_tissue(slide).heart() - size / 2).clip(0, (slide.width, slide.height) - size)
        return step_pictures(*steps_in(slide, (*map(int, corner), *map(int, size)), mpp))  # type: ignore[arg-type]


def _written(folder: Path, file: str, found: Arrays) -> dict[str, Any]:
    areas: list[float] = []

    def measured() -> Iterator[np.ndarray]:
        for shapes in nucleus_shapes(found):
            areas.append(shapely.area(shapes).sum())
            yield shapes

    write_detections(folder / file, measured(), _CLASS)
    (mpp, given, tissue), count = found["image"], len(found["lengths"])
    pixel = mpp**2 if given else np.nan
    row = {
        "count": count,
        "area_px": int(sum(areas)),
        "area_um2": sum(areas) * pixel,
        "tissue_mm2": tissue * pixel / 1e6,
    }
    row["density_per_mm2"] = count / row["tissue_mm2"] if tissue else np.nan
    return row | {"mpp": mpp, "mpp_from": "image" if given else "nuclei", "geojson": file}
