"""The finder of turned, mirrored and zoomed copies, on synthetic fields and on published groups."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histoshift
from histoshift.errors import InputError
from histoshift.features.copies import copy_groups, copy_groups_of_files
from histoshift.histology.copies import components, fingerprint, matching_pairs
from histoshift.io.images.photos import read_image
from histoshift.io.inputs import read_images
from tests.helpers import DATA, needs_data, read_table


def texture(seed, size=(240, 240)):
    noise = np.random.default_rng(seed).integers(0, 256, (40, 40, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def beside_glass(seed):
    """A field with a straight edge of tissue near its centre."""
    rng = np.random.default_rng(seed)
    pixels = np.array(texture(seed))
    y, x = np.mgrid[-120:120, -120:120]
    angle = rng.uniform(0, 2 * np.pi)
    pixels[x * np.cos(angle) + y * np.sin(angle) > rng.uniform(-10, 10)] = 240
    return Image.fromarray(pixels)


def groups_of(images):
    prints = [fingerprint(np.asarray(image)) for image in images]
    signatures, colours = (np.stack([one[name] for one in prints]) for name in ("signature", "colours"))
    return components(len(prints), matching_pairs(signatures, colours))


def test_turned_mirrored_and_zoomed_copies_are_found():
    fields = [texture(seed) for seed in range(8)]
    mirrored = fields[1].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    zoomed = fields[2].rotate(20, Image.Resampling.BICUBIC).crop((25, 25, 215, 215))
    assert groups_of([*fields, fields[0].rotate(90), mirrored, zoomed]).tolist() == [*range(8), 0, 1, 2]


@pytest.mark.parametrize("size", [(240, 240), (301, 224), (64, 64)])
def test_every_exact_turn_and_mirror_image_is_found(size):
    turns = [texture(0, size).transpose(way) for way in Image.Transpose]
    for turn in turns:
        assert groups_of([texture(0, size), texture(1, size), turn]).tolist() == [0, 1, 0]


def test_exact_turns_are_found_among_many_images_of_one_colour():
    noise = np.random.default_rng(0).integers(0, 2, (150, 28, 28, 1), dtype=np.uint8)
    fields = list((100 + 40 * noise).repeat(4, axis=1).repeat(4, axis=2).repeat(3, axis=3))
    assert groups_of(fields + [np.rot90(one).copy() for one in fields]).tolist() == 2 * [*range(150)]


def test_edges_of_tissue_match_only_their_own_turns():
    fields = [beside_glass(seed) for seed in range(40)]
    assert groups_of(fields + [one.rotate(90) for one in fields]).tolist() == 2 * [*range(40)]


def test_blank_fields_and_a_lone_image_match_nothing():
    assert groups_of([np.full((64, 64, 3), shade, np.uint8) for shade in (0, 240, 241)]).tolist() == [0, 1, 2]
    assert groups_of([texture(0)]).tolist() == [0]


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, encoder):
    """Two files of features whose images are gone. The second has a turn of the first's 0, then a new field."""
    folder = tmp_path_factory.mktemp("copies")
    sets = {"a": [texture(0), texture(1), texture(1).rotate(180)], "b": [texture(0).rotate(90), texture(2)]}
    for name, fields in sets.items():
        (folder / name).mkdir()
        for number, one in enumerate(fields):
            one.save(folder / name / f"{number}.png")
        histoshift.embed(folder / name, folder / f"{name}.npz", encoder=encoder)
        shutil.rmtree(folder / name)
    return folder


def rewritten(path, out, **changes):
    arrays = dict(np.load(path)) | changes
    np.savez(out, **{name: array for name, array in arrays.items() if array is not None})
    return read_images(out)


def numbered(groups):
    return pd.factorize(np.concatenate(groups))[0].tolist()


def test_copies_are_found_from_files_of_features_alone_in_any_order(embedded):
    a, b = (read_images(embedded / name) for name in ("a.npz", "b.npz"))
    groups = copy_groups(a, b)
    assert numbered(groups) == [0, 1, 1, 0, 2]
    assert np.array_equal(np.concatenate(copy_groups(b, a)[::-1]), np.concatenate(groups))


def test_features_with_no_signatures_match_by_content_and_leave_the_others_their_copies(embedded, tmp_path):
    rings = np.zeros((3, 32, 64), np.int8)
    old = rewritten(embedded / "a.npz", tmp_path / "old.npz", tile_signature=None, tile_rings=rings)
    assert numbered(copy_groups(old)) == [0, 1, 2]
    assert numbered(copy_groups(old, read_images(embedded / "a.npz"))) == [0, 1, 1, 0, 1, 1]


def test_a_foreign_signature_is_refused(embedded, tmp_path):
    odd = rewritten(embedded / "a.npz", tmp_path / "odd.npz", tile_signature=np.zeros((3, 5)))
    with pytest.raises(InputError, match=r"odd\.npz.*histoshift embed"):
        copy_groups(odd)


def test_copies_are_found_among_files_and_a_lost_one_is_named(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    for path, one in zip(paths, [texture(0), texture(1), texture(0).rotate(90)], strict=True):
        one.save(path)
    assert copy_groups_of_files(paths).tolist() == [0, 1, 0]
    with pytest.raises(InputError, match=r"lost\.png"):
        copy_groups_of_files([*paths, tmp_path / "lost.png"])


@needs_data
def test_the_finder_agrees_with_the_published_groups():
    sheet = read_table(DATA / "colon" / "tampa.csv").sort_values("case")[:300]
    found = groups_of(read_image(DATA / "colon" / name) for name in sheet["image"])
    ours, theirs = (np.triu(groups[:, None] == groups, 1) for groups in (found, pd.factorize(sheet["case"])[0]))
    assert theirs[ours].mean() > 0.95 and ours[theirs].mean() > 0.6
