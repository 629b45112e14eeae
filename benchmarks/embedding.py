"""ResNet-50 from JPEG files to features, beside TIAToolbox's DeepFeatureExtractor and a plain DataLoader loop."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import in_process, parser, print_table, timed

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def normalise(pixels):
    return (np.asarray(pixels, np.float32) / 255 - MEAN) / STD


def tiatoolbox(files, weights):
    import safetensors.torch
    import torch
    import torchvision
    from tiatoolbox.models.architecture.vanilla import CNNBackbone
    from tiatoolbox.models.engine.deep_feature_extractor import DeepFeatureExtractor

    def run(paths, workers):
        network, model = torchvision.models.resnet50(), CNNBackbone("resnet50")
        network.load_state_dict(safetensors.torch.load_file(weights))
        model.feat_extract, model.preproc_func = torch.nn.Sequential(*list(network.children())[:-2]), normalise
        engine = DeepFeatureExtractor(model=model, batch_size=8, num_workers=workers, verbose=False)
        shape = {"patch_input_shape": (224, 224), "input_resolutions": [{"units": "baseline", "resolution": 1.0}]}
        return np.asarray(engine.run(images=paths, patch_mode=True, device="cpu", **shape)["features"]).reshape(
            len(paths), -1
        )

    run(files[:8], 0)
    return timed(run, files, 0)


def dataloader(files, weights):
    import timm
    import torch
    from PIL import Image

    def load(paths):
        return torch.from_numpy(np.stack([normalise(Image.open(p).convert("RGB")) for p in paths])).permute(0, 3, 1, 2)

    def run():
        model = timm.create_model(
            "resnet50.tv_in1k", pretrained=True, num_classes=0, pretrained_cfg_overlay={"file": weights}
        )
        with torch.inference_mode(), torch.autocast("cpu"):
            batches = torch.utils.data.DataLoader(files, 32, collate_fn=load)
            return torch.cat([model.eval()(batch).float() for batch in batches]).numpy()

    return timed(run)


def ours(files, precision):
    import histoshift

    def run(paths):
        with tempfile.TemporaryDirectory() as folder:
            sheet, out = Path(folder) / "images.csv", Path(folder) / "f.npz"
            sheet.write_text("\n".join(["image", *map(str, paths)]))
            histoshift.embed(sheet, out, encoder="resnet50", device="cpu", precision=precision, cache=False)
            return np.load(out)["features"]

    run(files[:8])
    return timed(run, files)


def main():
    arguments = parser(__doc__, peers=True)
    arguments.add_argument("--images", type=int, default=600)
    arguments.add_argument("--child", nargs=2)
    options = arguments.parse_args()
    if options.child:
        files = sorted((options.data / "colon" / "torino").rglob("*.jpg"))[: options.images]
        name, weights = options.child
        peer = {"tiatoolbox": tiatoolbox, "dataloader": dataloader}.get(name)
        seconds, features = peer(files, weights) if peer else ours(files, name)
        print("\n" + json.dumps({"rate": len(files) / seconds, "features": features[:100].tolist()}))
        return
    from histoshift.deep.weights import find_encoder

    common = [options.data.resolve(), "--peers", options.peers, "--images", options.images, "--child"]
    weights, rows = find_encoder("resnet50").weights, []
    for name in ("tiatoolbox", "dataloader", "float32", "bfloat16"):
        python = options.peers if name == "tiatoolbox" else sys.executable
        result = in_process("benchmarks.embedding", *common, name, weights, python=python)
        features = np.array(result["features"])
        rows.append((name, result["rate"], features / np.linalg.norm(features, axis=1, keepdims=True)))
    _, peer_rate, reference = rows[0]
    table = [(name, rate, rate / peer_rate, f"{(unit * reference).sum(axis=1).min():.5f}") for name, rate, unit in rows]
    print_table(["tool", "images/s", "times TIAToolbox", "least cosine to TIAToolbox's float32"], table)


if __name__ == "__main__":
    main()
