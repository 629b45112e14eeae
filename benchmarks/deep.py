"""Trained networks on real colon pairs: the paper's pipeline, the deep baselines, and their losses beside skada's."""

import json
import tempfile
from pathlib import Path

import pandas as pd
import torch

from benchmarks.common import in_process, parser, print_table


def sample(data, site, size, folder):
    """A seeded sheet with as many benign as malignant images, in random order."""
    table = pd.read_csv(data / "colon" / f"{site}.csv", dtype=str).groupby("label").sample(size // 2, random_state=100)
    table["image"] = [(data / "colon" / name).resolve() for name in table["image"]]
    table.sample(frac=1, random_state=100).to_csv(folder / f"{site}.csv", index=False)
    return folder / f"{site}.csv"


def compared(data, pair, size, **options):
    import histoshift

    with tempfile.TemporaryDirectory() as name:
        source, target = (sample(data, site, n, Path(name)) for site, n in zip(pair, (size, 300), strict=True))
        return histoshift.compare(source, target, Path(name) / "out", truth=target, **options)


def pipeline(options):
    for pair in (("tampa", "shenyang"), ("torino", "tampa")):
        result = compared(
            options.data,
            pair,
            options.images,
            preset="paper",
            stain="both",
            epochs=options.epochs,
            methods="none,udalsp,robust",
        )
        for stain, rows in result.table.groupby("stain", sort=False):
            yield [
                " to ".join(pair),
                stain,
                100 * result.record["source_test_accuracy"][stain],
                *100 * rows["accuracy"],
            ]


def baselines(options):
    settings = {"encoder": "resnet18", "epochs": options.epochs, "repeats": options.repeats}
    table = compared(
        options.data, ("tampa", "shenyang"), options.images, methods="finetune,dan,jan,cdan,dcan", **settings
    ).table
    return [[row.method, 100 * row.accuracy, 100 * row.sd, row.seconds] for row in table.itertuples()]


def inputs():
    generator = torch.Generator().manual_seed(0)
    source, target = torch.randn(2, 16, 256, generator=generator)
    return source, target + 0.5, torch.randn(512, generator=generator) / 20, [20.0, 50.0, 200.0]


def skada_losses():
    from skada.deep import CDANLoss
    from skada.deep.losses import dan_loss

    source, target, critic, widths = inputs()
    verdicts = (0.5 * torch.cat([source, target]).repeat(1, 2) @ critic).sigmoid()
    cdan = CDANLoss()(domain_pred_s=verdicts[:16], domain_pred_t=verdicts[16:], features_s=source, features_t=target)
    return [float(dan_loss(source, target, widths)), float(cdan) / 2]


def our_losses():
    from types import SimpleNamespace

    from histoshift.networks import transfer_losses as losses
    from histoshift.networks.adaptation_baselines import CDAN

    source, target, critic, widths = inputs()
    rows = torch.cat([source, target])
    # skada's kernel takes the distance where DAN's takes its square.
    mmd = losses.quadratic_mmd(losses.gaussian_sum(losses.pairwise_squared(rows).sqrt(), widths), 16, unbiased=False)
    # skada has no entropy weights, so all rows get the same logits.
    task = SimpleNamespace(critic=lambda joint: (joint @ critic)[:, None])
    return [float(mmd), float(CDAN.transfer(task, rows, torch.zeros(32, 2), 16, 1.0))]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=["pipeline", "baselines", "losses", "skada"])
    arguments.add_argument("--images", type=int, default=600, help="the size of the source")
    arguments.add_argument("--epochs", type=int, default=3)
    arguments.add_argument("--repeats", type=int, default=3)
    arguments.add_argument("--peers")
    options = arguments.parse_args()
    if options.part == "pipeline":
        print_table(["pair", "stain", "source test", "own head", "udalsp", "robust"], pipeline(options))
    elif options.part == "baselines":
        print_table(["method", "accuracy", "deviation", "seconds"], baselines(options))
    elif options.part == "skada":
        print(json.dumps(skada_losses()))
    else:
        theirs = in_process("benchmarks.deep", "-", "skada", python=options.peers)
        print_table(["loss", "ours", "skada"], zip(("MMD", "CDAN"), our_losses(), theirs, strict=True), 6)


if __name__ == "__main__":
    main()
