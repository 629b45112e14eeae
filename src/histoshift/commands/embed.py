"""``embed``: write images' features to an ``.npz`` file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.catalog import DEFAULT_ENCODER
from histoshift.declaration import command
from histoshift.errors import InputError
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def embed(
    images: o.Images,
    out: Annotated[o.PathLike, o.Option("The .npz file to write.", Path)],
    *,
    encoder: o.Encoder = DEFAULT_ENCODER,
    stain: o.Stain = "none",
    reference: o.Reference = None,
    mpp: o.Mpp = None,
    tile_microns: Annotated[
        float | None, o.Option("A tile's side where the scale is known.", float, shown="256", least=1)
    ] = None,
    tile_pixels: Annotated[
        int | None, o.Option("A tile's side in large images with no scale.", int, shown="448", least=16)
    ] = None,
    case_pattern: o.CasePattern = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
) -> "Result":
    """Write images' features to a file that adapt and predict also take.

    The file has ``features``, ``image`` and ``encoder``, and ``label`` and ``case`` where they are known.
    Unreadable images are listed beside it, in ``<name>.skipped.csv``.

    Returns
    -------
    Result
        Its ``path`` is the file, and its ``table`` lists the images.

    Examples
    --------
    >>> import histoshift, numpy
    >>> embedded = histoshift.embed("histoshift-demo/data/target", "target.npz")
    >>> len(numpy.load(embedded.path)["features"])
    100
    """
    from histoshift.features.embedding import Embedder
    from histoshift.features.encoders import open_encoder
    from histoshift.features.scale import saved_tiling
    from histoshift.features.tiles import Tiling
    from histoshift.io.inputs import read_images, with_cases
    from histoshift.results.feature_file import check_name, claimed, write_feature_file
    from histoshift.results.result import Result

    path = Path(out).expanduser()
    given = with_cases(read_images(images), case_pattern)
    if not given.has_pixels:
        raise InputError(f"{given.origin} holds features already. Give images, a folder or a sheet.")
    check_name(path)

    tiling = Tiling(tile_microns, tile_pixels, mpp)
    if not (tile_microns or tile_pixels) and (saved := saved_tiling(encoder)):
        tiling = saved.for_new_images(mpp)

    with claimed(path, overwrite):
        embedder = Embedder(open_encoder(encoder, stain, reference), Hardware(device, precision, cache, cluster))
        embedded = embedder.embed(given, tiling)
        summary = write_feature_file(path, embedded, overwrite)
    return Result(path, embedded.table, summary)
