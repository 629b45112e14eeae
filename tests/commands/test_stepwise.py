import logging
import shutil

import numpy as np
import pytest
import safetensors.torch
import shapely
import torch
import torchvision
from PIL import Image

import histoshift
from histoshift.classification.intermediate_sets import tissue_patches
from histoshift.classification.stepwise import prepare, read_chain
from histoshift.features.embedding import survey_images
from histoshift.io.annotations.studies import read_study
from histoshift.io.contents import hash_images
from histoshift.io.images.photos import read_image
from histoshift.io.inputs import class_counts, read_images
from histoshift.networks import alexnet
from histoshift.networks.activations import activation_map, filter_responses
from histoshift.networks.backbone import load_backbone
from histoshift.networks.weights import find_encoder, from_file
from histoshift.progress import listen
from histoshift.runs.folder import Run
from tests.helpers import annotate, cells, error_of, field, read_table, write_encoder

QUICK = {"epochs": 2, "batch_size": 8}


@pytest.fixture(scope="module")
def nuclei_folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("cells"), np.random.default_rng(0)
    for index, (count, radius) in enumerate([(12, 8), (45, 5)] * 10 + [(2, 8)]):
        Image.fromarray(cells(rng.integers(128, size=(count, 2)), radius)).save(folder / f"{count}-{index}.png")
    Image.fromarray(cells(rng.integers(128, size=(30, 2)), 6)).convert("L").save(folder / "grey.png")
    return folder


@pytest.mark.slow
def test_a_chain_keeps_held_out_images_out_and_its_steps_can_be_reused(sites, encoder, nuclei_folder, tmp_path):
    via = tmp_path / "via"
    for index, path in enumerate(sorted((sites / "source").glob("*/*.png"))):
        (via / "abc"[index % 3]).mkdir(parents=True, exist_ok=True)
        Image.open(path).rotate(90).save(via / "abc"[index % 3] / f"{index}.bmp")
    options = {"via": [via], "via_nuclei": nuclei_folder, "mpp": 0.5, "baseline": True} | QUICK
    result = histoshift.finetune(sites / "source", tmp_path / "run", arch=encoder, **options)
    held = (read_table(result.path / "split.csv")["split"] != "train").sum()
    first, second = result.record["steps"]
    assert first["shared"] == held and sum(first["classes"].values()) == 40 - held
    assert f"Left {held} images out of via" in str(result) and "\nCases were not given" in str(result)
    patches = read_table(result.path / "steps/2/patches.csv")
    assert patches.groupby(patches["from"].str.extract(r"(\w+)")[0])["label"].agg(set).to_dict() == {
        "12": {"fewer nuclei"},
        "45": {"more nuclei"},
        "2": {"left out"},
        "grey": {"left out"},
    }
    assert second["classes"] == {"fewer nuclei": 10, "more nuclei": 10}
    plain = histoshift.finetune(sites / "source", tmp_path / "plain", arch=encoder, **QUICK)
    assert result.record["baseline"] == plain.record["test"]
    reused = histoshift.finetune(sites / "source", tmp_path / "reused", arch=result.path / "steps/2", **QUICK)
    name = "model/encoder.safetensors"
    assert reused.record["outputs"][name] == result.record["outputs"][name] != plain.record["outputs"][name]


@pytest.mark.slow
def test_a_finished_step_is_not_trained_again(sites, encoder, nuclei_folder, tmp_path, caplog):
    epochs = []

    def stop(step, done, total):
        epochs.extend([step] * (step.startswith("Training") and not done))
        if len(epochs) == 3 and done == 1 and step.startswith("Training"):
            raise KeyboardInterrupt

    options = {"arch": encoder, "via_nuclei": nuclei_folder, "mpp": 0.5} | QUICK
    with listen(stop), caplog.at_level(logging.INFO, "histoshift"):
        with pytest.raises(KeyboardInterrupt):
            histoshift.finetune(sites / "source", tmp_path, **options)
        histoshift.finetune(sites / "source", tmp_path, **options)
    assert len(epochs) == 5


def test_a_frozen_encoder_a_test_set_and_cases_from_names(sites, encoder, tmp_path):
    for part, rows in (("data", slice(0, 14)), ("test", slice(12, 20))):
        for label in ("benign", "malignant"):
            (tmp_path / part / label).mkdir(parents=True)
            for index, path in list(enumerate(sorted((sites / "source" / label).iterdir())))[rows]:
                shutil.copy(path, tmp_path / part / label / f"P{index // 2}_{index}.png")
    options = {"arch": encoder, "test": tmp_path / "test", "case_pattern": r"^(P\d+)_", "freeze": True}
    result = histoshift.finetune(tmp_path / "data", tmp_path / "run", **options)
    assert len(result.table) == 16 and "Left out 4 images" in str(result) and "inflated" not in str(result)
    assert result.record["encoder"]["identity"] == find_encoder(str(encoder)).spec.identity
    accuracy = histoshift.evaluate(result.path, tmp_path / "test").metrics["accuracy"]["value"]
    assert accuracy == result.record["test"]["accuracy"]["value"] > 0.8
    arguments = "finetune", tmp_path / "data", "--out", tmp_path / "x", "--case-pattern"
    assert "finds no case" in error_of(*arguments, "Q") and "not a regular" in error_of(*arguments, "(")


@pytest.mark.parametrize("start", [520, 0], ids=["apart", "nested"])
def test_tissue_patches_are_cut_within_rough_outlines(start, tmp_path):
    epithelium, stroma = shapely.box(0, 0, 500, 600), shapely.box(start, 0, 1000, 600)
    pixels = field([epithelium], (1500, 600))
    pixels[:, 1000:] = 245
    Image.fromarray(pixels).save(tmp_path / "a.png")
    annotate(tmp_path / "a.geojson", [("tumour", epithelium), ("stroma", stroma)])
    patches = tissue_patches(hash_images(read_study(tmp_path)), None, tmp_path / "cut")
    greens = {"tumour": (30, 75), "stroma": (125, 185), "background": (235, 250)}
    assert set(patches.column("label")) == set(greens)
    for path, label in zip(patches.paths, patches.column("label"), strict=True):
        patch = read_image(path)
        assert patch.shape == (256, 256, 3) and greens[label][0] < patch[..., 1].mean() < greens[label][1]


@pytest.mark.slow
def test_alexnet_equals_torchvisions_and_never_starts_from_random_weights(sites, tmp_path, monkeypatch):
    original = torchvision.models.alexnet().eval()
    torch.save(original.state_dict(), tmp_path / "a.pth")
    ours = load_backbone(from_file("AlexNet", alexnet.as_safetensors(tmp_path / "a.pth", tmp_path / "a.safetensors")))
    pixels = torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8)
    torch.testing.assert_close(original.classifier[6](ours(pixels)), original(ours.normalised(pixels)))
    assert list(filter_responses(ours, pixels[0].numpy())) == ["features.0", "features.3", "features.6"]

    def unreachable(*arguments, **options):
        raise OSError

    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)
    arguments = "finetune", sites / "source", "--out", tmp_path / "out", "--arch", "alexnet"
    assert "--weights" in error_of(*arguments)
    safetensors.torch.save_file({"features.0.bias": torch.zeros(64)}, tmp_path / "part.safetensors")
    assert "does not load as alexnet" in error_of(*arguments, "--weights", tmp_path / "part.safetensors")
    torch.save({"code": print}, tmp_path / "code.pth")
    assert "not a plain file of weights" in error_of(*arguments, "--weights", tmp_path / "code.pth")


def test_the_activation_map_is_cam_after_average_pooling(encoder):
    backbone, rng = load_backbone(find_encoder(str(encoder))), np.random.default_rng(0)
    pixels, direction = rng.integers(256, size=(128, 128, 3), dtype=np.uint8), rng.random(backbone.width) - 0.4
    with torch.no_grad():
        maps = backbone.network.forward_features(backbone.normalised(torch.tensor(pixels)[None]))[0].numpy()
    cam = np.tensordot(direction, maps, 1).clip(0)
    np.testing.assert_allclose(activation_map(backbone, direction, pixels), cam / cam.max(), atol=1e-4)


@pytest.mark.parametrize(("name", "size"), [("inception_v3", 96), ("test_vit", 160), ("test_convnext", 64)])
@pytest.mark.slow
def test_other_architectures_train(name, size, sites, tmp_path):
    write_encoder(tmp_path / name, name, size)
    result = histoshift.finetune(sites / "source", tmp_path / "run", arch=tmp_path / name, epochs=1)
    assert (result.path / "report.html").read_text("utf-8").count("Called ") >= 4


@pytest.mark.slow
def test_neither_starting_weights_nor_an_earlier_step_have_seen_a_test_case(sites, encoder, tmp_path):
    first = histoshift.finetune(sites / "source", tmp_path / "a", arch=encoder, epochs=1)
    second = histoshift.finetune(sites / "source", tmp_path / "b", arch=first.path, epochs=1, seed=1)
    assert set(second.table["image"]) <= set(first.table["image"]) and "would leak" in str(second)
    (step,) = read_chain([], sites / "target", r"-(\d\d)")
    assert set(step.images.column("case")) == {"00", "01"}


def test_a_labelled_step_survives_a_stray_file_and_a_pattern_meant_for_other_names(sites, encoder, tmp_path):
    via = shutil.copytree(sites / "source", tmp_path / "via")
    for path in list(via.rglob("*.png")):
        path.rename(path.with_name(f"{path.parent.name}_{path.name}"))
    next(via.rglob("*.png")).with_suffix(".xml").write_text("<Objective>20</Objective>")
    (step,) = read_chain([via], None, "^([^_]+)_")
    run = Run(tmp_path, "finetune", {})
    prepared = prepare(run, 1, step, survey_images(read_images(sites / "target")), None, 0)
    assert class_counts(prepared.images) == {"benign": 20, "malignant": 20}


@pytest.mark.slow
def test_what_an_encoder_learnt_from_flatters_adapt_and_an_export_keeps_the_warning(sites, encoder, tmp_path):
    tuned = histoshift.finetune(sites / "source", tmp_path / "tuned", arch=encoder, freeze=True, epochs=1).path
    histoshift.export(tuned, tmp_path / "export")
    assert "may be inflated" in (tmp_path / "export" / "report.html").read_text("utf-8")
    adapted = histoshift.adapt(sites / "truth.csv", sites / "source", tmp_path / "run", encoder=tuned)
    assert "flatters" in str(histoshift.evaluate(adapted.path, sites / "source"))
    assert "flatters" in str(histoshift.predict(adapted.path, sites / "source", tmp_path / "new"))
    assert "flatters" in str(
        histoshift.compare(sites / "truth.csv", sites / "source", tmp_path / "c", encoder=tuned, methods="none")
    )
