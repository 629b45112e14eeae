"""Every path that runs on a GPU, beside the same machine's CPU, on synthetic images. It needs no data or downloads.

The networks have seeded random weights, which cost the same to run as trained ones.
"""

import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

import histoshift
from benchmarks.common import parser, print_table, timed
from histoshift.results.demo_sites import draw_sites
from tests.helpers import annotate, discs, field, write_encoder

ARCHITECTURES = {"dinov2-small": "vit_small_patch14_dinov2", "resnet50": "resnet50", "resnet18": "resnet18"}


class Files(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return torch.from_numpy(np.array(Image.open(self.paths[index]).convert("RGB")))


def plain_loop(architecture, paths):
    """The peer: a DataLoader with 8 workers, and autocast."""
    options = {"img_size": 224} if "vit" in architecture else {}
    network = timm.create_model(architecture, num_classes=0, **options).cuda().eval()
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        loader = torch.utils.data.DataLoader(Files(paths), 64, num_workers=8, pin_memory=True)
        return [network(batch.cuda().permute(0, 3, 1, 2) / 255).cpu() for batch in loader]


def embedding_rows(folder):
    paths = sorted((folder / "target").iterdir())
    for name in ("dinov2-small", "resnet50"):

        def embedded(images, name=name, **options):
            out = folder / "features.npz"
            histoshift.embed(images, out, encoder=folder / name, cache=False, overwrite=True, **options)
            return np.load(out)["features"]

        exact = embedded(paths[:64], device="cpu", precision="float32")
        embedded(paths[:64], device="cuda")
        plain_loop(ARCHITECTURES[name], paths[:64])

        seconds, features = timed(embedded, paths, device="cuda")
        peer_seconds, _ = timed(plain_loop, ARCHITECTURES[name], paths)
        cosine = torch.cosine_similarity(torch.tensor(exact), torch.tensor(features[:64])).min()
        yield [name, len(paths) / seconds, len(paths) / peer_seconds, f"{cosine:.5f}"]


def command_rows(folder):
    study, small = folder / "study", {"encoder": folder / "resnet18"}
    source, target = folder / "source", sorted((folder / "target").iterdir())[:400]
    commands = {
        "finetune, 3 epochs": lambda out, **on: histoshift.finetune(source, out, arch=small["encoder"], epochs=3, **on),
        "adapt --method dcan, 3 epochs": lambda out, **on: histoshift.adapt(
            source, target, out, method="dcan", epochs=3, cache=False, **small, **on
        ),
        "segment train, 3 epochs": lambda out, **on: histoshift.segment_train(study, out, epochs=3, **small, **on),
        "segment run, 24 fields": lambda out, **on: histoshift.segment_run(
            folder / "segment train, 3 epochs on cuda", study, out, cache=False, **on
        ),
    }
    for title, run in commands.items():
        yield [title, *(timed(run, folder / f"{title} on {device}", device=device)[0] for device in ("cuda", "cpu"))]


def main():
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--images", type=int, default=4000)
    options = arguments.parse_args()
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        draw_sites(folder, 400, options.images, seed=0)
        for short, architecture in ARCHITECTURES.items():
            write_encoder(folder / short, architecture, 224, **({"img_size": 224} if "vit" in architecture else {}))
        (folder / "study").mkdir()
        for seed in range(24):
            Image.fromarray(field(discs(seed), (1024, 768), seed)).save(folder / "study" / f"{seed}.png")
            annotate(folder / "study" / f"{seed}.geojson", [("Object", shape) for shape in discs(seed)])

        print_table(["embed", "images/s", "plain loop", "least cosine to CPU float32"], embedding_rows(folder), 0)
        print_table(["command", "GPU, s", "CPU, s"], command_rows(folder))


if __name__ == "__main__":
    main()
