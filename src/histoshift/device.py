"""Choose where networks run, and in what precision."""

import os
from dataclasses import dataclass

import torch

from histoshift.errors import SettingError, unknown

PRECISIONS = ("auto", "float32", "bfloat16", "int8")


@dataclass(frozen=True)
class Device:
    """A torch device's name and the precision to compute in."""

    name: str
    precision: str

    @property
    def kind(self) -> str:
        """``cpu``, ``cuda`` or ``mps``."""
        return self.name.partition(":")[0]

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def holding(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor on this device. To CUDA it goes through pinned memory, without waiting."""
        return tensor.pin_memory().to(self.name, non_blocking=True) if self.kind == "cuda" else tensor.to(self.name)


def choose_device(device: str = "auto", precision: str = "auto", *, integers: bool = False) -> Device:
    """CUDA, else MPS, else the CPU; bfloat16 only where the hardware computes it natively.

    Work that can be done in ``integers`` may ask for int8.
    """
    present = ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = present[0] if device == "auto" else device.lower()
    if name not in present:
        raise SettingError(f"This machine has no device '{device}'. Give --device one of: auto, {', '.join(present)}.")
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if precision == "int8" and not (
        integers and name == "cpu" and torch.backends.cpu.get_cpu_capability()[:3] == "AVX"
    ):
        raise SettingError("int8 is only for embedding on an Intel or AMD processor. Give another --precision.")
    if precision == "auto":
        precision = "bfloat16" if _native_bfloat16(name) else "float32"
    return Device(name, precision)


def memory_format(kind: str) -> torch.memory_format:
    """How to lay out images and filters on this kind of device.

    Channels-last is faster on a CPU and on CUDA. On MPS it breaks batch norm's backward pass in PyTorch versions
    that are still supported: https://github.com/pytorch/pytorch/issues/175189.
    """
    return torch.channels_last if kind in ("cpu", "cuda") else torch.contiguous_format


def has_onednn(precision: str) -> bool:
    """Whether oneDNN has kernels for this processor in this precision. With only AVX2 it has none for bfloat16."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return precision != "bfloat16" or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_vnni() -> bool:
    """Whether oneDNN may use the processor's instructions for sums of 8-bit products."""
    return _allowed("VNNI", "BF16", "FP16", "AMX", "AVX10") and torch.cpu._is_vnni_supported()


def _allowed(*words: str) -> bool:
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    return cap in ("DEFAULT", "ALL") or any(word in cap for word in words)


def _native_bfloat16(name: str) -> bool:
    if name.startswith("cuda"):
        return torch.cuda.get_device_capability(name)[0] >= 8
    if name != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # oneDNN also accepts bfloat16 on plain AVX-512, where it is emulated and slower than float32.
    return _allowed("BF16", "FP16", "AMX", "AVX10") and torch.cpu._is_avx512_bf16_supported()
