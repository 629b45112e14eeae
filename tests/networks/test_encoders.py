import json
import logging
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from timm.layers import SwiGLUPacked

import histoshift
from histoshift.errors import WeightsError
from histoshift.features.cache import cache_file
from histoshift.networks.backbone import load_backbone
from histoshift.networks.dinov2 import DINOv2
from histoshift.networks.weights import find_encoder
from tests.helpers import error_of, write_encoder

VIT = {"img_size": 64, "depth": 2, "embed_dim": 48, "num_heads": 2}
NETWORKS = {
    "resnet": ("resnet10t", {}),
    "efficientnet": ("test_efficientnet", {}),
    "densenet": ("densenet121", {}),
    "convnext": ("test_convnext", {}),
    "vit": ("vit_tiny_patch16_224", VIT),
    "swiglu": ("vit_tiny_patch16_224", VIT | {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU, "reg_tokens": 2}),
}


def features(images, out, **options):
    return np.load(histoshift.embed(images, out, overwrite=True, **options).path)["features"]


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.precision
@pytest.mark.slow
def test_the_fast_network_equals_plain_timm(name, sites, tmp_path):
    architecture, arguments = NETWORKS[name]
    network = write_encoder(tmp_path / "weights", architecture, **arguments)
    path = sites / "target" / "synthetic-000.png"
    pixels = np.asarray(Image.open(path).resize((64, 64), Image.Resampling.BICUBIC)) / 255
    inputs = torch.tensor((pixels - [0.7, 0.5, 0.6]) / [0.2, 0.25, 0.3]).float().permute(2, 0, 1)[None]

    with torch.no_grad():
        maps = network.forward_features(inputs)
        if "vit" in architecture:
            expected = torch.cat([maps[0, 0], maps[0, -16:].mean(dim=0)]).numpy()
        else:
            expected = network.forward_head(maps, pre_logits=True)[0].numpy()

    options = {"encoder": tmp_path / "weights", "device": "cpu"}
    exact = features(path, tmp_path / "f.npz", precision="float32", **options)[0]
    np.testing.assert_allclose(exact, expected, atol=1e-3 * np.abs(expected).max())
    chosen = features(path, tmp_path / "f.npz", **options)[0]
    assert chosen @ expected / np.linalg.norm(chosen) / np.linalg.norm(expected) > 0.999


def test_features_do_not_depend_on_the_batch(sites, encoder, tmp_path):
    together = features(sites / "target", tmp_path / "f.npz", encoder=encoder, cache=False)
    alone = features(sites / "target" / "synthetic-007.png", tmp_path / "f.npz", encoder=encoder, cache=False)
    assert (alone[0] == together[7]).all()


@pytest.mark.precision
def test_the_cache_goes_by_content_weights_and_preprocessing(sites, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("HISTOSHIFT_CACHE", str(tmp_path / "cache"))
    weights = tmp_path / "weights"
    images = shutil.copytree(sites / "target", tmp_path / "images")
    write_encoder(weights)

    def embedded(**options):
        with caplog.at_level(logging.INFO, "histoshift"):
            histoshift.embed(images, tmp_path / "f.npz", encoder=weights, overwrite=True, **options)
        return int(caplog.messages[-1].split()[1])

    assert (embedded(), embedded()) == (20, 0)
    (images / "synthetic-000.png").rename(images / "renamed.png")
    assert embedded() == 0
    Image.open(images / "renamed.png").rotate(90).save(images / "renamed.png")
    assert embedded() == 1
    assert embedded(precision="bfloat16") + embedded(precision="float32") == 20
    write_encoder(weights, seed=1)
    assert embedded() == 20
    write_encoder(weights, seed=1, size=32)
    assert embedded() == 20
    cache_file().write_bytes(b"damaged" * 1000)
    assert (embedded(), embedded()) == (20, 0)


def test_weights_that_do_not_fit_are_refused(sites, tmp_path):
    write_encoder(tmp_path / "weights")
    config = json.loads((tmp_path / "weights" / "config.json").read_text())
    (tmp_path / "weights" / "config.json").write_text(json.dumps(config | {"architecture": "resnet18"}))
    with pytest.raises(WeightsError, match="does not load as resnet18"):
        histoshift.embed(sites / "target", tmp_path / "f.npz", encoder=tmp_path / "weights")


@pytest.mark.parametrize("size", [518, 224])
@pytest.mark.slow
def test_the_lean_default_encoder_equals_timms(size, tmp_path):
    network = write_encoder(tmp_path, "vit_small_patch14_dinov2", 224)
    state = {
        name: torch.randn_like(value) * 0.05 + ("norm" in name or "gamma" in name)
        for name, value in network.state_dict().items()
    }
    safetensors.torch.save_file(
        state | {"pos_embed": state["pos_embed"][:, : 1 + (size // 14) ** 2].clone()}, tmp_path / "model.safetensors"
    )
    encoder = find_encoder(str(tmp_path))
    pixels = torch.randint(256, (2, 224, 224, 3), dtype=torch.uint8)
    with torch.no_grad():
        torch.testing.assert_close(DINOv2.of(encoder)(pixels), load_backbone(encoder)(pixels), atol=1e-3, rtol=1e-3)


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="int8 needs an x86 processor")
@pytest.mark.parametrize("name", ["resnet18", "resnet26"])
@pytest.mark.precision
@pytest.mark.slow
def test_int8_is_near_float32_and_only_for_embedding_with_resnets(name, sites, encoder, tmp_path):
    write_encoder(tmp_path / name, name)
    exact, rough = (
        features(sites / "target", tmp_path / "f.npz", encoder=tmp_path / name, precision=p)
        for p in ("float32", "int8")
    )
    assert 0 < np.linalg.norm(exact - rough) < 0.05 * np.linalg.norm(exact)
    assert "plain ResNets" in error_of(
        "embed", sites / "target", "--out", tmp_path / "g.npz", "--encoder", encoder, "--precision", "int8"
    )
    assert "only for embedding" in error_of(
        "finetune", sites / "source", "--out", tmp_path / "x", "--arch", encoder, "--precision", "int8"
    )
