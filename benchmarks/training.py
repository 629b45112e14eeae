"""Images a second in training, from files, beside a plain float32 PyTorch loop on the same network and batches."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms import v2

import histoshift
from benchmarks.common import parser, print_table
from histoshift.networks.unet import UNet
from histoshift.networks.weights import find_encoder
from histoshift.progress import listen

STEPS, WARM = 24, 4


def our_rate(batch, command, *arguments, **options):
    times = []

    def watch(step, done, total):
        times.extend([time.perf_counter()] * step.startswith("Training"))
        if len(times) > STEPS:
            raise KeyboardInterrupt

    with tempfile.TemporaryDirectory() as out, listen(watch):
        try:
            command(*arguments, out, **options)
        except KeyboardInterrupt:
            return batch * (STEPS - WARM) / (times[-1] - times[WARM])


def plain_rate(net, load, rows, batch):
    optimiser, times = torch.optim.AdamW(net.train().parameters(), 1e-4), [time.perf_counter()]
    loader = torch.utils.data.DataLoader(
        rows[: batch * STEPS], batch, collate_fn=lambda own: torch.utils.data.default_collate(list(map(load, own)))
    )
    for pixels, truth in loader:
        optimiser.zero_grad()
        functional.cross_entropy(net(pixels), truth).backward()
        optimiser.step()
        times.append(time.perf_counter())
    return batch * (STEPS - WARM) / (times[-1] - times[WARM])


def main():
    folder = (parser(__doc__).parse_args().data / "colon-stages").resolve()
    table = pd.read_csv(folder / "all.csv").sample(700, random_state=0)
    table = table.assign(**{name: [str(folder / cell) for cell in table[name]] for name in ("image", "mask")})
    rows, jitter = table.to_dict("records"), v2.ColorJitter(0.2, 0.2)
    flip = v2.Compose([v2.RandomHorizontalFlip(), jitter, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def labelled(row):
        return flip(Image.open(row["image"])), int(row["stage"] > 2)

    def masked(row):
        pixels, mask = (np.array(Image.open(row[name]).crop((0, 0, 160, 160))) for name in ("image", "mask"))
        return np.array(jitter(Image.fromarray(pixels))), (mask > 0).astype(int)

    class PlainUNet(UNet):
        def normalised(self, pixels):
            return super().normalised(pixels).contiguous()

    encoder = find_encoder("resnet18")
    with tempfile.TemporaryDirectory() as name:
        table.assign(label=table["stage"] > 2).drop(columns=["mask", "split"]).to_csv(f"{name}/a.csv", index=False)
        table[:60].drop(columns=["stage", "split"]).to_csv(f"{name}/b.csv", index=False)
        rates = {
            "ResNet-18, 224 px": (
                plain_rate(timm.create_model("resnet18", num_classes=2), labelled, rows, 16),
                our_rate(16, histoshift.finetune, Path(name) / "a.csv"),
            ),
            "U-Net, 160 px": (
                plain_rate(PlainUNet(encoder.spec, 3, encoder), masked, rows, 8),
                our_rate(8, histoshift.segment_train, Path(name) / "b.csv"),
            ),
        }
    print_table(["images/s", "plain loop", "histoshift", "times"], ([k, *v, v[1] / v[0]] for k, v in rates.items()))


if __name__ == "__main__":
    main()
