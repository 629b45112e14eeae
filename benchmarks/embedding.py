"""ResNet-50 from files to features, beside TIAToolbox's DeepFeatureExtractor and a plain DataLoader loop.

The peers are handed the tiles' places, so only histoshift pays for finding tissue. The photos are synthetic mosaics.
"""

import json
import sys
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import in_process, parser, print_table, timed

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def normalise(pixels):
    return (np.asarray(pixels, np.float32) / 255 - MEAN) / STD


@lru_cache(1)
def opened(path):
    import openslide

    return openslide.OpenSlide(path) if path.endswith(".tif") else Image.open(path).convert("RGB")


def read(tile):
    path, (x, y, width, height) = tile
    image = opened(path)
    part = (
        image.read_region((x, y), 0, (width, height))
        if path.endswith(".tif")
        else image.crop((x, y, x + width, y + height))
    )
    return np.asarray(part.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))


def tiatoolbox(tiles, weights):
    import safetensors.torch
    import torch
    import torchvision
    from tiatoolbox.models.architecture.vanilla import CNNBackbone
    from tiatoolbox.models.engine.deep_feature_extractor import DeepFeatureExtractor

    def run(own):
        network, model = torchvision.models.resnet50(), CNNBackbone("resnet50")
        network.load_state_dict(safetensors.torch.load_file(weights))
        model.feat_extract, model.preproc_func = torch.nn.Sequential(*list(network.children())[:-2]), normalise
        engine = DeepFeatureExtractor(model=model, batch_size=8, num_workers=0, verbose=False)
        shape = {"patch_input_shape": (224, 224), "input_resolutions": [{"units": "baseline", "resolution": 1.0}]}
        found = engine.run(images=np.stack(list(map(read, own))), patch_mode=True, device="cpu", **shape)
        return np.asarray(found["features"]).reshape(len(own), -1)

    run(tiles[:8])
    return timed(run, tiles)


def dataloader(tiles, weights, autocast):
    import timm
    import torch

    def load(own):
        return torch.from_numpy(np.stack([normalise(read(tile)) for tile in own])).permute(0, 3, 1, 2)

    def run():
        model = timm.create_model(
            "resnet50.tv_in1k", pretrained=True, num_classes=0, pretrained_cfg_overlay={"file": weights}
        )
        with torch.inference_mode(), torch.autocast("cpu", enabled=autocast):
            batches = torch.utils.data.DataLoader(tiles, 32, collate_fn=load)
            return torch.cat([model.eval()(batch).float() for batch in batches]).numpy()

    return timed(run)


def ours(sheet, precision):
    import histoshift

    options = {"encoder": "resnet50", "device": "cpu", "precision": precision, "cache": False, "overwrite": True}
    with tempfile.TemporaryDirectory() as folder:  # Imports are left out, as they are for the peers.
        Image.new("RGB", (224, 224)).save(f"{folder}/a.png")
        histoshift.embed(f"{folder}/a.png", f"{folder}/a.npz", **options)
    seconds, result = timed(histoshift.embed, sheet, sheet.with_suffix(".npz"), **options)
    return seconds, np.load(result.path)["features"]


def measure(name, sheet, weights):
    if name in ("float32", "bfloat16", "int8"):
        return ours(sheet, name)
    with np.load(sheet.with_suffix(".npz")) as file:
        tiles = list(zip(file["image"].tolist(), file["tile_box"].tolist(), strict=True))
    return tiatoolbox(tiles, weights) if name == "TIAToolbox" else dataloader(tiles, weights, name == "autocast")


def inputs(data, folder, count):
    tiles = sorted((data / "colon" / "torino").rglob("*.jpg"))
    photos = [folder / f"{index}.jpg" for index in range(count // 24)]
    for index, path in enumerate(photos):
        parts = np.stack([Image.open(own).convert("RGB") for own in tiles[index * 12 :][:12]]).reshape(
            3, 4, 224, 224, 3
        )
        Image.fromarray(np.hstack(np.hstack(parts))).resize((2304, 1728)).save(path, quality=90)
    return {"tiles": tiles[:count], "photos": photos, "slide": [data / "kidney" / "hubmap-train.tif"]}


def main():
    arguments = parser(__doc__, peers=True)
    arguments.add_argument("--images", type=int, default=600)
    arguments.add_argument("--avx2", action="store_true", help="as on a processor with nothing newer; tiles only")
    arguments.add_argument("--child", nargs=3)
    options = arguments.parse_args()
    if options.child:
        seconds, features = measure(options.child[0], Path(options.child[1]), options.child[2])
        print("\n" + json.dumps({"rate": len(features) / seconds, "features": features[:100].tolist()}))
        return
    from histoshift.networks.weights import find_encoder

    names = (
        ("float32", "int8", "TIAToolbox", "DataLoader")
        if options.avx2
        else ("float32", "bfloat16", "int8", "TIAToolbox", "autocast")
    )
    cap = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"} if options.avx2 else {}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for kind, paths in list(inputs(options.data.resolve(), Path(folder), options.images).items())[
            : 1 if cap else 3
        ]:
            (sheet := Path(folder) / f"{kind}.csv").write_text("\n".join(["image", *map(str, paths)]))
            common, results = ("benchmarks.embedding", "-", "--peers", "-", "--child"), {}
            for name in names:
                python = options.peers if name == "TIAToolbox" else sys.executable
                results[name] = in_process(*common, name, sheet, find_encoder("resnet50").weights, python=python, **cap)
            unit = {
                name: own["features"] / np.linalg.norm(own["features"], axis=1, keepdims=True)
                for name, own in results.items()
            }
            for name, own in results.items():
                ratios = (own["rate"] / results[peer]["rate"] for peer in names[-2:])
                rows.append(
                    [kind, name, own["rate"], *ratios, f"{(unit[name] * unit['TIAToolbox']).sum(axis=1).min():.4f}"]
                )
    print_table(
        ["input", "tool", "tiles/s", *(f"times {peer}" for peer in names[-2:]), "least cosine to TIAToolbox"], rows
    )


if __name__ == "__main__":
    main()
