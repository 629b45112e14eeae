"""A user's own torch module as an encoder."""

import copy

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from histoshift.errors import InputError, SettingError
from histoshift.features.embedding import Embedder, check_same_encoder
from histoshift.features.encoders import known_encoder, load_encoder, open_encoder, save_encoder
from histoshift.features.tiles import WHOLE
from histoshift.hardware import Hardware
from histoshift.io.inputs import read_images
from histoshift.networks.adaptation_baselines import DAN
from histoshift.networks.backbone import load_backbone
from histoshift.networks.classifier import Classifier
from histoshift.networks.dcan import DCAN
from histoshift.networks.unet import UNet
from histoshift.networks.weights import public_name

IMAGENET = {"input_size": (3, 224, 224), "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Small(nn.Module):
    """Ends in ``finish``. Its ``view`` needs contiguous maps, and its ``gain`` is in no ``state_dict``."""

    def __init__(self, finish=lambda maps: maps.view(len(maps), -1)):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 8, 56), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout())
        self.gain = torch.ones(1)
        self.finish = finish

    def forward(self, images):
        return self.finish(self.layers(images * self.gain))


def embedded(module, sites, precision="float32"):
    embedder = Embedder(open_encoder(module), Hardware("cpu", precision))
    return embedder.embed(read_images(sites / "target"), WHOLE)


def plain_output(module, paths, preprocessing=IMAGENET):
    side = preprocessing["input_size"][-1]
    pixels = np.stack([Image.open(path).resize((side, side), Image.Resampling.BICUBIC) for path in paths])
    inputs = (pixels / 255 - preprocessing["mean"]) / preprocessing["std"]
    with torch.no_grad():
        return module.eval()(torch.tensor(inputs).float().permute(0, 3, 1, 2).contiguous()).numpy()


@pytest.mark.parametrize(
    ("finish", "averaged"),
    [(lambda maps: maps.view(len(maps), -1), ()), (lambda maps: maps, (2, 3)), (lambda maps: maps.flatten(2).mT, 1)],
    ids=["vectors", "maps", "tokens"],
)
def test_features_equal_a_plain_forward_pass(finish, averaged, sites):
    images = embedded(Small(finish), sites)
    expected = plain_output(Small(finish), images.paths).mean(axis=averaged)
    np.testing.assert_allclose(images.tiles.values, expected, atol=1e-5)


def test_a_timm_module_brings_its_preprocessing_and_its_class_token(sites):
    torch.manual_seed(0)
    module = timm.create_model("test_vit", num_classes=0, global_pool="", depth=1)
    module.pretrained_cfg |= {"mean": (0.7, 0.5, 0.6)}
    images = embedded(module, sites)

    tokens = plain_output(module, images.paths, module.pretrained_cfg)
    expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)])
    np.testing.assert_allclose(images.tiles.values, expected, atol=1e-4)


@pytest.mark.precision
def test_bfloat16_is_near_float32_and_leaves_the_module_as_it_was(sites):
    module = Small()
    before = copy.deepcopy(module.state_dict())
    exact = embedded(module, sites).tiles.values
    rough = embedded(module, sites, "bfloat16").tiles.values

    assert 0 < np.linalg.norm(exact - rough) < 0.05 * np.linalg.norm(exact)
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)


def test_the_identity_follows_the_weights_and_the_computation():
    reweighted = Small()
    reweighted.layers[0].bias.data += 1
    regained = Small()
    regained.gain += 1
    restrided = Small()
    restrided.layers[0].stride = (28, 28)
    finishes = [
        lambda maps: maps.mean((2, 3)),
        lambda maps: maps.amax((2, 3)),
        lambda maps: maps.exp() + maps,
        lambda maps: (grown := maps.exp()) + grown,
    ]
    modules = [Small(), reweighted, regained, restrided, *map(Small, finishes)]

    identities = [open_encoder(module).spec.identity for module in modules]
    assert len(set(identities)) == len(modules)
    assert open_encoder(Small().eval()).spec.identity == identities[0]


def test_features_of_a_changed_module_are_refused(sites):
    module = Small()
    images = embedded(module, sites)
    module.layers[0].bias.data += 1
    spec = open_encoder(module).spec
    with pytest.raises(InputError, match="other weights or settings"):
        check_same_encoder(images, spec.name, spec.identity, None, "the model")


@pytest.mark.parametrize(("stain", "remedy"), [("none", "the same module as encoder="), ("macenko", "give that .npz")])
def test_a_model_holds_nothing_of_a_module_and_asks_for_it(stain, remedy, tmp_path):
    encoder = open_encoder(Small(), stain)
    save_encoder(tmp_path, encoder)
    assert not list(tmp_path.iterdir())
    assert load_encoder(tmp_path) is None
    with pytest.raises(InputError, match=remedy):
        known_encoder(public_name(encoder.spec.name), "The model")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Small(lambda maps: {"features": maps}), "gives a dict"),
        (Small(lambda maps: maps.mean((1, 2, 3))), r"gives the shape \(2,\)"),
        (Small(lambda maps: maps * torch.nan), "NaN or random"),
        (Small(torch.rand_like), "NaN or random"),
        (nn.Conv2d(1, 1, 1), r"fails on images of \(3, 224, 224\)"),
        (np.ones(3), "not a ndarray"),
    ],
)
def test_what_gives_no_features_is_refused_in_one_line(module, message):
    with pytest.raises(SettingError, match=message) as refusal:
        open_encoder(module)
    assert "\n" not in str(refusal.value)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_refused_because_its_structure_is_hidden():
    with pytest.raises(SettingError, match="TorchScript"):
        open_encoder(nn.Sequential(torch.jit.script(nn.Conv2d(3, 4, 8, 56))))


@pytest.mark.parametrize("task", [Classifier, DAN, DCAN])
def test_a_module_is_not_trained(task):
    with pytest.raises(SettingError, match="Training cannot use a torch module"):
        task(load_backbone(open_encoder(Small())), 2)


def test_a_module_is_no_part_of_a_unet():
    encoder = open_encoder(Small())
    with pytest.raises(SettingError, match="A U-Net cannot use a torch module"):
        UNet(encoder.spec, 3, encoder)


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="int8 needs an x86 processor")
@pytest.mark.precision
def test_a_module_is_not_quantised(sites):
    with pytest.raises(SettingError, match="int8 cannot use a torch module"):
        embedded(Small(), sites, "int8")
