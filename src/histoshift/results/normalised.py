"""Write images again in one reference stain."""

from functools import partial
from pathlib import Path

import pandas as pd

from histoshift.errors import ImageError, counted
from histoshift.executor import imap
from histoshift.histology.stain import Stains, macenko
from histoshift.io.files import write_bytes
from histoshift.io.image_sets import HashedSet
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import encode_image
from histoshift.io.tables.sheets import write_table
from histoshift.progress import track
from histoshift.report.page import thumbnail, write_report
from histoshift.results.file_names import output_names
from histoshift.runs.folder import Run
from histoshift.runs.records import NormalizeRecord

_EXAMPLES = 12


def write_normalised(run: Run, images: HashedSet, stains: Stains) -> tuple[HashedSet, pd.DataFrame]:
    """Write each image as a PNG. Return those that could be read, and ``images.csv``."""
    names = [f"{name}.png" for name in output_names(images)]
    results = track(imap(partial(_repaint, stains=stains), images.paths), "Normalising", len(images))

    failures = {}
    written = {}
    for row, result in enumerate(results):
        if isinstance(result, ImageError):
            failures[row] = str(result)
            continue
        content, changed = result
        write_bytes(run.draft / names[row], content)
        written[names[row]] = "yes" if changed else "no"

    images = images.skip(failures)
    table = images.table.drop(columns="mask", errors="ignore")
    table = table.assign(image=list(written), original=table["image"], normalised=list(written.values()))
    write_table(run.draft / "images.csv", table)
    return images, table


def report_normalised(run: Run, record: NormalizeRecord, images: HashedSet, table: pd.DataFrame) -> str:
    """Write the report, and return its answer."""
    changed = int((table["normalised"] == "yes").sum())
    answer = f"Normalised {counted(changed, 'image')}."
    if changed < len(table):
        answer += f" Left as they were, being blank, grey or of one stain: {len(table) - changed}."

    stride = -(-len(table) // _EXAMPLES)
    shown = list(zip(images.paths, table["image"], strict=True))[::stride]
    examples = [(path.name, thumbnail(path), thumbnail(run.draft / name)) for path, name in shown]
    write_report(run.draft, "normalize", run=record, answer=answer, examples=examples)
    return answer


def _repaint(path: Path, stains: Stains) -> tuple[bytes, bool] | ImageError:
    try:
        with open_slide(path) as slide:
            if slide.is_slide:
                raise ImageError("a whole slide is not written out again; use --stain macenko with adapt or embed")
            image = slide.overview(max(slide.width, slide.height))
    except ImageError as error:
        return error
    result = macenko(image, stains)
    return encode_image(result), result is not image
