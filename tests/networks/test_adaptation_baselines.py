from itertools import product

import numpy as np
import pytest
import torch

import histoshift
from histoshift.methods import NetworkHead
from histoshift.networks import adaptation_baselines as baselines
from histoshift.networks import transfer_losses as losses
from histoshift.networks.backbone import load_backbone
from histoshift.networks.dcan import DCAN
from histoshift.networks.weights import find_encoder
from tests.helpers import error_of, write_encoder

ROWS = torch.randn(12, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
PIXELS = torch.randint(256, (4, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def kernel(i, j):
    mean = np.mean([float((a - b).square().sum()) for a, b in product(ROWS, ROWS)])
    return sum(np.exp(-float((ROWS[i] - ROWS[j]).square().sum()) / (2 * c * mean)) for c in (1 / 8, 1 / 4, 1 / 2, 1, 2))


def test_both_estimates_of_the_mmd_equal_their_sums():
    matrix = losses.five_kernels(ROWS)
    source, target = range(6), range(6, 12)

    within = sum(np.mean([kernel(i, j) for i, j in product(side, side) if i != j]) for side in (source, target))
    across = np.mean([kernel(i, j) for i, j in product(source, target)])
    assert float(losses.quadratic_mmd(matrix, 6)) == pytest.approx(within - 2 * across)

    pairs = [(i, (i + 1) % 6) for i in source]
    linear = np.mean([kernel(i, j) + kernel(i + 6, j + 6) - kernel(i, j + 6) - kernel(j, i + 6) for i, j in pairs])
    assert float(losses.linear_mmd(matrix, 6)) == pytest.approx(linear)


def test_a_reversed_gradient():
    values = ROWS.clone().requires_grad_()
    flipped = losses.reversed_gradient(values, 0.3)
    flipped.square().sum().backward()
    assert torch.equal(flipped, ROWS) and torch.allclose(values.grad, -0.6 * ROWS)


@pytest.mark.parametrize("kind", [baselines.DAN, baselines.JAN, pytest.param(baselines.CDAN, marks=pytest.mark.slow)])
def test_each_loss_draws_two_sites_together(kind, encoder):
    torch.manual_seed(0)
    task = kind(load_backbone(find_encoder(str(encoder))), 2)
    shift = torch.ones(256, requires_grad=True)
    optimiser = torch.optim.Adam([{"params": task.parameters(), "lr": 1e-3}, {"params": [shift], "lr": 0.02}])
    for _ in range(60):
        features = torch.cat([torch.randn(32, 256), torch.randn(32, 256) + shift])
        optimiser.zero_grad()
        task.transfer(features, torch.zeros(64, 2), 32, 1.0).backward()
        optimiser.step()
    assert shift.mean().abs() < 0.9


def test_dcans_gates_start_as_the_pretrained_network_and_learn_a_site_each(encoder):
    plain = load_backbone(find_encoder(str(encoder)))
    task = DCAN(load_backbone(find_encoder(str(encoder))), 2).eval()
    assert torch.allclose(task.backbone(PIXELS), plain(PIXELS), atol=1e-4)

    gate = task.backbone.network.layer4[0].se
    torch.nn.init.normal_(gate.fc2.weight)
    task.train().backbone(PIXELS)[2:].sum().backward()
    assert not gate.fc1.source.weight.grad.any() and gate.fc1.target.weight.grad.any()


@pytest.mark.parametrize("kind", [baselines.JAN, DCAN])
def test_the_saved_head_equals_the_networks(kind, encoder):
    task = kind(load_backbone(find_encoder(str(encoder))), 3)
    task({"pixels": PIXELS, "target": 255 - PIXELS, "labels": torch.tensor([0, 1, 2, 0])}, 0.0)
    with torch.no_grad():
        features = task.eval().backbone(PIXELS)
        expected = (
            task.output_fix(task.head(task.feature_fix(features)))
            if kind is DCAN
            else task.head(task.bottleneck(features))
        )
        arrays = {f"{name}_": torch.column_stack([v.weight, v.bias]).numpy() for name, v in task.layers().items()}
    head = NetworkHead.from_state({"params": {}, "classes": list("abc")}, arrays)
    np.testing.assert_allclose(head.decision_function(features.numpy()), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dan", "jan", "cdan", "dcan"])
def test_adapt_trains_saves_and_predicts(method, sites, encoder, tmp_path):
    fitted = histoshift.adapt(
        sites / "source", sites / "target", tmp_path / "run", method=method, encoder=encoder, epochs=1
    )
    again = histoshift.predict(fitted.path, sites / "target", tmp_path / "new", cache=False)
    assert again.table["p_benign"].equals(fitted.table["p_benign"]) and fitted.table["p_benign"].nunique() > 1
    assert "transfer" in (fitted.path / "history.csv").read_text()
    assert histoshift.evaluate(fitted.path, sites / "truth.csv").unadapted_accuracy is not None


def test_dcan_needs_a_resnet(sites, tmp_path):
    write_encoder(tmp_path / "weights", "test_convnext")
    options = "--method", "dcan", "--encoder", tmp_path / "weights", "--out", tmp_path / "run"
    assert "needs a ResNet" in error_of("adapt", sites / "source", sites / "target", *options)
