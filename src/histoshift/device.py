"""Choose where networks run, and in what precision."""

import os
from dataclasses import dataclass

import torch

from histoshift.errors import SettingError, unknown

PRECISIONS = ("auto", "float32", "bfloat16", "int8")
#: Words in the names of oneDNN's instruction sets that compute bfloat16.
_BFLOAT16_SETS = ("BF16", "FP16", "AMX", "AVX10")
#: The first CUDA compute capability that computes bfloat16.
_AMPERE = 8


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
        if self.kind == "cuda":
            return tensor.pin_memory().to(self.name, non_blocking=True)
        return tensor.to(self.name)

    def autocast(self) -> torch.autocast:
        """A context in which a float32 network computes in this precision."""
        return torch.autocast(self.kind, torch.bfloat16, enabled=self.precision == "bfloat16")


def choose_device(
    device: str = "auto", precision: str = "auto", *, integers: bool = False, remote: bool = False
) -> Device:
    """Turn ``--device`` and ``--precision`` into what this machine has.

    Parameters
    ----------
    device
        ``auto`` is CUDA, else MPS, else the CPU.
    precision
        ``auto`` is bfloat16 where the hardware computes it natively, else float32.
    integers
        Whether the work can be done in int8.
    remote
        Whether a cluster's workers will do the work. Each then checks for itself that it can compute int8.
    """
    present = _present_devices()
    name = present[0] if device == "auto" else device.lower()
    if name not in present:
        raise SettingError(f"This machine has no device '{device}'. Give --device one of: auto, {', '.join(present)}.")

    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if precision == "auto":
        precision = "bfloat16" if _native_bfloat16(name) else "float32"

    if precision == "int8":
        computable = remote or (name == "cpu" and _has_avx())
        if not (integers and computable):
            raise SettingError("int8 is only for embedding on an Intel or AMD processor. Give another --precision.")
    return Device(name, precision)


def memory_format(kind: str) -> torch.memory_format:
    """How to lay out images and filters on this kind of device.

    Channels-last is faster on a CPU and on CUDA. On MPS it breaks batch norm's backward pass in PyTorch versions
    that are still supported: https://github.com/pytorch/pytorch/issues/175189.
    """
    return torch.channels_last if kind in ("cpu", "cuda") else torch.contiguous_format


def has_onednn(precision: str) -> bool:
    """Whether oneDNN has kernels for this processor in this precision. With only AVX2 it has none for bfloat16."""
    if not torch.backends.mkldnn.is_available() or not _has_avx():
        return False
    return precision != "bfloat16" or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_vnni() -> bool:
    """Whether oneDNN may use the processor's instructions for sums of 8-bit products."""
    return _onednn_may_use("VNNI", *_BFLOAT16_SETS) and torch.cpu._is_vnni_supported()


def _present_devices() -> list[str]:
    """This machine's devices, the best first."""
    present = []
    if torch.cuda.is_available():
        present.append("cuda")
        present += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        present.append("mps")
    return [*present, "cpu"]


def _has_avx() -> bool:
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _onednn_may_use(*instruction_sets: str) -> bool:
    """Whether the limit that the environment may set on oneDNN allows one of these."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    return limit in ("DEFAULT", "ALL") or any(word in limit for word in instruction_sets)


def _native_bfloat16(name: str) -> bool:
    if name.startswith("cuda"):
        return torch.cuda.get_device_capability(name)[0] >= _AMPERE
    if name != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # oneDNN also accepts bfloat16 on plain AVX-512, where it is emulated and slower than float32.
    return _onednn_may_use(*_BFLOAT16_SETS) and torch.cpu._is_avx512_bf16_supported()
