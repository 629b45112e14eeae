import logging

import numpy as np
import pytest
import torch

from histoshift.device import Device
from histoshift.networks.training import Feed, Schedule, Task, train


class Sums(Task):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, batch, progress):
        return {"loss": self.weight.square().sum(), "part": batch["values"].mean()}


def test_a_summary_is_what_is_logged_and_returned_also_on_resuming(tmp_path, caplog):
    def summarise(row):
        return {"epoch": row["epoch"], "twice": 2 * row["part"], "undefined": np.nan}

    feed = Feed(1, lambda rng: [{"values": np.array([1.0, 2.0])}])
    arguments = feed, Schedule(1, 2, "sgd", 0.1), Device("cpu", "float32"), 0, tmp_path / "checkpoint", summarise
    expected = [pytest.approx({"epoch": 1, "twice": 3.0, "undefined": np.nan, "kept": True}, nan_ok=True)]

    with caplog.at_level(logging.INFO, "histoshift"):
        assert train(Sums(), *arguments) == expected
        assert train(Sums(), *arguments) == expected
    assert caplog.messages == ["Epoch 1: twice 3.000, undefined nan.", "Resuming after epoch 1."]
