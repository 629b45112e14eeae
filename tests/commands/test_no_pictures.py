"""Files of features, the cache, models and exports hold no picture of the synthetic tissue that they came from."""

import os
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import histoshift
from histoshift.features.cache import Cache
from histoshift.io.images.photos import read_image
from histoshift.segmentation.segmenter import Segmenter

#: All that a tile may carry beside the encoder's vector. A picture of 16 by 16 grey pixels would not fit.
MOST_BYTES = 240
VECTORS = ("features", "values")
MODEL_FILES = {"model.json", "encoder.json"} | {
    f"{name}.safetensors" for name in ("classifier", "unadapted", "screen", "source", "source_look", "encoder")
}


def stored(pixels, folder, encoder):
    """The numeric arrays that embedding one tile puts in the ``.npz``, and those that it puts in the cache."""
    folder.mkdir()
    Image.fromarray(pixels).save(folder / "tile.png")
    with (
        mock.patch.dict(os.environ, HISTOSHIFT_CACHE=str(folder / "cache")),
        mock.patch.object(Cache, "put", autospec=True, side_effect=Cache.put) as put,
    ):
        histoshift.embed(folder / "tile.png", folder / "tile.npz", encoder=encoder)

    (cached,) = (entry for call in put.call_args_list for entry in call.args[1].values())
    in_file = {name: array for name, array in np.load(folder / "tile.npz").items() if array.dtype.kind != "U"}
    return in_file, cached


def test_a_tile_leaves_few_numbers_and_none_that_says_where_anything_lies(sites, encoder, tmp_path):
    pixels = read_image(min((sites / "target").rglob("*.*g")))
    upright = stored(pixels, tmp_path / "upright", encoder)
    turned = stored(np.rot90(pixels), tmp_path / "turned", encoder)
    mirrored = stored(np.fliplr(pixels), tmp_path / "mirrored", encoder)

    for arrays, *others in zip(upright, turned, mirrored, strict=True):
        (vector,) = (array for name, array in arrays.items() if name in VECTORS)
        assert vector.shape == (1, 512), "one number a channel of the encoder, and no map"
        assert sum(array.nbytes for name, array in arrays.items() if name not in VECTORS) <= MOST_BYTES

        # A picture, in whatever form, changes when the tile is turned or mirrored. Rounding changes a few numbers.
        for name in set(arrays) - {*VECTORS, "tile_digest"}:
            for other in others:
                assert np.isclose(arrays[name], other[name], atol=1e-3, equal_nan=True).mean() > 0.9, name


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def assert_same_arrays(path, other):
    arrays, expected = map(safetensors.numpy.load_file, (path, other))
    assert arrays.keys() == expected.keys()
    for name, array in arrays.items():
        np.testing.assert_allclose(array, expected[name], atol=1e-4, err_msg=f"{path}: {name}")


def test_a_model_and_its_sources_hold_nothing_that_files_of_features_lack(sites, encoder, run, tmp_path):
    for name in ("source", "target"):
        histoshift.embed(sites / name, tmp_path / f"{name}.npz", encoder=encoder)
    blind = histoshift.adapt(tmp_path / "source.npz", tmp_path / "target.npz", tmp_path / "blind").path

    assert files_in(run / "model") == MODEL_FILES
    for name in ("classifier", "unadapted", "screen", "source", "source_look"):
        assert_same_arrays(run / "model" / f"{name}.safetensors", blind / "model" / f"{name}.safetensors")
    assert_same_arrays(run / "model" / "encoder.safetensors", encoder / "model.safetensors")

    (sources,) = safetensors.numpy.load_file(run / "sources.safetensors").values()
    np.testing.assert_allclose(sources, np.load(tmp_path / "source.npz")["features"], atol=1e-3)


def test_an_export_has_pictures_only_when_they_are_asked_for(run, tmp_path):
    plain = histoshift.export(run, tmp_path / "plain").path
    assert files_in(plain) == {"report.html", "run.json"} | {f"model/{name}" for name in MODEL_FILES}
    for path in (plain / "model").glob("*.safetensors"):
        assert_same_arrays(path, run / "model" / path.name)
    for path in [plain / "report.html", *plain.rglob("*.json")]:
        assert "data:image" not in path.read_text(encoding="utf-8")

    illustrated = histoshift.export(run, tmp_path / "illustrated", pictures=True).path
    assert "data:image" in (illustrated / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_exported_segmenter_is_its_weights_alone(segmenter, tmp_path):
    assert "data:image" in (segmenter / "report.html").read_text(encoding="utf-8")
    out = histoshift.export(segmenter, tmp_path / "out").path
    assert files_in(out) == {"report.html", "run.json", "model/segmenter.json", "model/segmenter.safetensors"}
    assert "data:image" not in (out / "report.html").read_text(encoding="utf-8")

    saved = safetensors.numpy.load_file(out / "model" / "segmenter.safetensors")
    assert saved.keys() == Segmenter.load(out).network(0).state_dict().keys()
