import pytest
import torch

from histoshift.device import choose_device
from histoshift.errors import SettingError


def test_int8_is_left_to_a_clusters_workers(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    assert choose_device("auto", "int8", integers=True, remote=True).precision == "int8"
    with pytest.raises(SettingError, match="Intel or AMD"):
        choose_device("auto", "int8", integers=True)
