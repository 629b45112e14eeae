import pytest
import torch

from histoshift.device import choose_device
from histoshift.errors import SettingError


def test_int8_is_left_to_a_clusters_workers(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    assert choose_device("auto", "int8", integers=True, remote=True).precision == "int8"
    with pytest.raises(SettingError, match="Intel or AMD"):
        choose_device("auto", "int8", integers=True)


@pytest.mark.parametrize(
    ("native", "cap", "expected"), [(True, "ALL", "bfloat16"), (False, "ALL", "float32"), (True, "AVX2", "float32")]
)
@pytest.mark.precision
def test_bfloat16_only_where_it_is_native(native, cap, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert choose_device("cpu").precision == expected
