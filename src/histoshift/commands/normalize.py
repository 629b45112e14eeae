"""``normalize``: repaint images in one reference stain."""

from functools import partial
from pathlib import Path

from histoshift.declaration import plain_settings
from histoshift.errors import ImageError, InputError, counted
from histoshift.executor import imap
from histoshift.features.encoders import reference_stains
from histoshift.histology.stain import Stains, macenko
from histoshift.io.contents import hash_images
from histoshift.io.files import StrPath, write_bytes
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import encode_image
from histoshift.io.inputs import read_images
from histoshift.io.tables.sheets import write_table
from histoshift.progress import track
from histoshift.report.page import thumbnail, write_report
from histoshift.results.file_names import output_names
from histoshift.results.result import Result, finished
from histoshift.runs.folder import new_run
from histoshift.runs.provenance import input_paths, record_inputs

_EXAMPLES = 12


def normalize(images: StrPath, out: StrPath, *, reference: StrPath | None = None, overwrite: bool = False) -> Result:
    """Write each image to ``out`` as a PNG in the stain of ``reference``, or in the customary one.

    Subfolders are kept, so a labelled folder stays one. ``images.csv`` lists the results with the input's columns.
    """
    settings = plain_settings(locals())
    found, stains = read_images(images), reference_stains(reference)
    if not found.has_pixels:
        raise InputError(f"{images} holds features, not images. Give images, a folder or a sheet.")
    with new_run(out, "normalize", settings, input_paths(found, also=[reference]), overwrite=overwrite) as run:
        found = hash_images(found)
        names, changed, failures = [f"{name}.png" for name in output_names(found)], [], {}
        for row, result in enumerate(
            track(imap(partial(_repaint, stains=stains), found.paths), "Normalising", len(found))
        ):
            if isinstance(result, ImageError):
                failures[row] = str(result)
            else:
                write_bytes(run.draft / names[row], result[0])
                changed.append(result[1])
        found, names = found.skip(failures), [name for row, name in enumerate(names) if row not in failures]
        table = found.table.drop(columns="mask", errors="ignore")
        table = table.assign(image=names, original=table["image"], normalised=["yes" if c else "no" for c in changed])
        write_table(run.draft / "images.csv", table)
        record_inputs(run, images=found)
        run.record["reference"] = stains.to_list()
        paths, step = found.paths, -(-len(names) // _EXAMPLES)
        examples = [
            (paths[i].name, thumbnail(paths[i]), thumbnail(run.draft / names[i])) for i in range(0, len(names), step)
        ]
        answer = f"Normalised {counted(sum(changed), 'image')}."
        if not all(changed):
            answer += f" Left as they were, being blank, grey or of one stain: {changed.count(False)}."
        write_report(run.draft, "normalize", run=run.record, answer=answer, examples=examples)
        return finished(run, table, answer)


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
