"""Whether the default encoder's figures survive dynamic int8, and its speed beside a float32 DINOv2-S loop.

Speeds are images a second of CPU time, from files to features, and so are those of one core.
"""

import itertools
import time

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks.common import parser, print_table
from histoshift.catalog import DEFAULT_ENCODER, ENCODERS
from histoshift.features.embedding import Embedder
from histoshift.features.tiles import Tiling
from histoshift.hardware import Hardware
from histoshift.io.inputs import read_labelled
from histoshift.networks.dinov2 import DINOv2
from histoshift.networks.inference import FastNetwork
from histoshift.networks.weights import find_encoder

ORGANS = {"colon": ("tampa", "torino", "shenyang"), "breast": ("parana", "porto")}
SAMPLE = {"colon": 300, "breast": 120}
TIMED = 96
RIDGE = 3


def integer_embedder(encoder):
    """The product's embedder, but with every linear layer of the blocks in dynamic int8."""
    embedder = Embedder(encoder, Hardware("cpu", "float32", cache=False))
    backbone = DINOv2(encoder)
    blocks = backbone.network.blocks
    for layer in blocks.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.out_features, layer.in_features = layer.weight.shape

    settings = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    torch.ao.quantization.quantize_dynamic(blocks, settings, inplace=True)
    embedder.network = FastNetwork(backbone, embedder.device, (224, 224, 3))
    return embedder


def sampled(sheet, count):
    images = read_labelled(sheet)
    return images.subset(np.random.default_rng(0).permutation(len(images)) < count)


def discriminant_scores(source, labels, target):
    """A ridge linear discriminant on standardised features, with its threshold at 0."""
    spread = np.sqrt(source.var(axis=0) + 0.01 * source.var(axis=0).mean())
    means = np.stack([source[labels == label].mean(axis=0) for label in (0, 1)])
    within = (source - means[labels]) / spread
    scatter = within.T @ within / len(within) + RIDGE * np.eye(len(spread))
    weights = np.linalg.solve(scatter, (means[1] - means[0]) / spread) / spread
    return (target - means.mean(axis=0)) @ weights


def cross_site(sources, targets, labels):
    """AUC and balanced accuracy in %, with no adaptation, over the ordered pairs of sites."""
    figures = []
    for source, target in itertools.permutations(labels, 2):
        scores = discriminant_scores(sources[source], labels[source], targets[target])
        figures.append([roc_auc_score(labels[target], scores), balanced_accuracy_score(labels[target], scores > 0)])
    return 100 * np.mean(figures, axis=0)


def accuracy_rows(data, organ, product, integer):
    usual, rough, labels = {}, {}, {}
    for name in ORGANS[organ]:
        images = sampled(data / organ / f"{name}.csv", SAMPLE[organ])
        usual[name] = product.embed(images, Tiling()).tiles.values
        rough[name] = integer.embed(images, Tiling()).tiles.values
        labels[name] = (images.column("label") == "malignant").astype(int)

    both = [torch.from_numpy(np.vstack(list(features.values()))) for features in (usual, rough)]
    cosines = torch.cosine_similarity(*both)
    print(f"{organ}: the cosine to the product's features is {cosines.mean():.4f}, and at least {cosines.min():.4f}")

    precision = product.device.precision
    return [
        [organ, precision, precision, *cross_site(usual, usual, labels)],
        [organ, "int8", "int8", *cross_site(rough, rough, labels)],
        [organ, precision, "int8", *cross_site(usual, rough, labels)],
    ]


def timm_loop(encoder):
    name = ENCODERS[DEFAULT_ENCODER].hub_id.removeprefix("timm/")
    weights = {"file": str(encoder.weights)}
    network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=weights, img_size=224).eval()

    @torch.inference_mode()
    def embed(images, tiling):
        for start in range(0, len(images), 16):
            files = images.paths[start : start + 16]
            pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in files])
            scaled = (pixels / 255 - encoder.spec.mean) / encoder.spec.std
            network(torch.from_numpy(scaled).float().permute(0, 3, 1, 2))

    return embed


def speed_rows(data, encoder, integer):
    ways = {"timm, 12 blocks, float32": timm_loop(encoder)}
    for precision in ("float32", "auto"):
        ways[f"default, {precision}"] = Embedder(encoder, Hardware("cpu", precision, cache=False)).embed
    ways["default, dynamic int8"] = integer.embed

    sheet = data / "colon" / "torino.csv"
    for name, embed in ways.items():
        embed(sampled(sheet, 4), Tiling())
        images = sampled(sheet, TIMED)
        start = time.process_time()
        embed(images, Tiling())
        yield [name, TIMED / (time.process_time() - start)]


def main():
    data = parser(__doc__).parse_args().data
    encoder = find_encoder(DEFAULT_ENCODER)
    product = Embedder(encoder, Hardware("cpu"))
    integer = integer_embedder(encoder)

    print_table(["tiles of 224 px", "images/s"], speed_rows(data, encoder, integer), 1)
    rows = [row for organ in ORGANS for row in accuracy_rows(data, organ, product, integer)]
    print_table(["organ", "source", "target", "AUC", "balanced accuracy"], rows, 1)


if __name__ == "__main__":
    main()
