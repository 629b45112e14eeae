"""The default encoder on a DINOv2-S with seeded random weights."""

import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import safetensors.numpy
import torch

import histoshift
from histoshift.errors import SettingError, WeightsError
from histoshift.features.encoders import known_encoder, open_encoder
from histoshift.networks import recipe
from histoshift.networks.encoder_spec import EncoderSpec
from histoshift.networks.weights import carried_folder, find_encoder, is_here, public_name
from tests.helpers import write_encoder


@pytest.fixture
def network(tiny_defaults):
    """timm's network, with the weights that are carried as ``dinov2-small``."""
    folder = carried_folder() / "dinov2-small"
    return write_encoder(folder, "vit_small_patch14_dinov2", 224, img_size=224, init_values=0.5)


def lab_normalised(crop):
    lab = cv2.cvtColor(crop, cv2.COLOR_RGB2LAB).astype(float)
    standard = (lab - lab.mean(axis=(0, 1))) / np.hypot(lab.std(axis=(0, 1)), [12, 2.5, 2.5])
    levels = np.rint(standard * [42, 10, 8] + [165, 152, 112]).clip(0, 255)
    return cv2.cvtColor(levels.astype(np.uint8), cv2.COLOR_LAB2RGB)


@pytest.mark.slow
def test_features_are_the_mapped_mean_of_timms_eighth_block_over_crops_of_tissue(network):
    rng = np.random.default_rng(0)
    crops = [cv2.resize(rng.integers(256, size=(28, 28, 3), dtype=np.uint8), (224, 224)) for _ in range(5)]
    glass = np.full((224, 224, 3), 240, np.uint8)
    photo = np.vstack([np.hstack(crops[:3]), np.hstack([glass, *crops[3:]])])
    cv2.imwrite("photo.png", photo[..., ::-1])

    pixels = (np.stack([lab_normalised(crop) for crop in crops]) / 255 - [0.7, 0.5, 0.6]) / [0.2, 0.25, 0.3]
    with torch.no_grad():
        maps = torch.tensor(pixels).float().permute(0, 3, 1, 2)
        tokens = network.get_intermediate_layers(maps, [7], norm=True)[0]
    fixed = safetensors.numpy.load_file(recipe.MAP_FILE)
    damping = np.eye(384) + fixed["directions"].T @ np.diag(fixed["gains"] - 1) @ fixed["directions"]
    expected = (tokens.mean(dim=(0, 1)).numpy() - fixed["centre"]) / fixed["spread"] @ damping

    stored = np.load(histoshift.embed("photo.png", "f.npz", precision="float32").path)
    np.testing.assert_allclose(stored["features"], [expected], atol=5e-3)


@pytest.mark.slow
def test_a_saved_model_keeps_its_map_and_needs_no_timm(network, sites, monkeypatch, tmp_path):
    result = histoshift.adapt(sites / "source", sites / "target", "run", method="none")
    saved = safetensors.numpy.load_file("run/model/encoder.safetensors")
    assert "blocks.7.norm1.bias" in saved and "blocks.8.norm1.bias" not in saved

    other = safetensors.numpy.load_file(recipe.MAP_FILE)
    safetensors.numpy.save_file(other | {"centre": other["centre"] + 1}, "other.safetensors")
    monkeypatch.setattr(recipe, "MAP_FILE", tmp_path / "other.safetensors")
    assert find_encoder("dinov2-tissue").spec.identity != open_encoder("run").spec.identity

    histoshift.export("run", "export")
    again = histoshift.predict("export", sites / "target", "again", cache=False)
    assert again.table["p_malignant"].tolist() == result.table["p_malignant"].tolist()

    predict = f"histoshift.predict('run', {str(next((sites / 'target').iterdir()))!r}, 'new', cache=False)"
    subprocess.run(
        [sys.executable, "-c", f"import sys, histoshift; {predict}; assert 'timm' not in sys.modules"], check=True
    )


def test_the_weights_of_dinov2_small_serve_it_and_keep_their_own_meaning(tiny_defaults):
    plain, tissue = find_encoder("dinov2-small"), find_encoder("DINOv2_tissue")
    assert is_here("dinov2-tissue") and tissue.weights == plain.weights
    assert "recipe" not in plain.spec.to_stored() and tissue.spec.identity != plain.spec.identity
    assert replace(tissue.spec, recipe=None).identity == plain.spec.identity
    assert public_name(tissue.spec.name) == known_encoder(tissue.spec.name, "a file") == "dinov2-tissue"


def test_a_later_recipe_is_refused(tiny_defaults):
    stored = find_encoder("dinov2-tissue").spec.to_stored()
    stored["recipe"]["version"] += 1
    with pytest.raises(WeightsError, match="Upgrade histoshift"):
        EncoderSpec.from_stored(stored)


def test_it_cannot_be_trained(tiny_defaults, sites, study):
    with pytest.raises(SettingError, match="Give dinov2-small"):
        histoshift.finetune(sites / "source", "a", arch="dinov2-tissue")
    with pytest.raises(SettingError, match="Give dinov2-small"):
        histoshift.adapt(sites / "source", sites / "target", "b", encoder="dinov2-tissue", method="dan")
    with pytest.raises(SettingError, match="convolutional"):
        histoshift.segment_train(study, "c", encoder="dinov2-tissue", mpp=0.5)
