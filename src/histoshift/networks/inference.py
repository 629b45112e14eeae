"""Run a network fast: folded batch norm, packed weights, and one single-threaded stream a core."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from histoshift.device import Device, has_onednn, memory_format
from histoshift.errors import SettingError
from histoshift.executor import batched, imap
from histoshift.networks.pixel_network import PixelNetwork

_INT8_BATCH = 4
_OPAQUE_BATCH = 8


class FastNetwork:
    """A network made ready for inference on one device.

    Parameters
    ----------
    backbone
        The network. It is changed.
    device
        Where it runs, and in what precision.
    shape
        That of every input, ``(height, width, 3)``.
    batch
        How many images an accelerator takes at once. A CPU has its own numbers.
    """

    def __init__(self, backbone: PixelNetwork, device: Device, shape: tuple[int, ...], batch: int = 64) -> None:
        self.device = device
        self.backbone = backbone.eval()
        self.is_opaque = backbone.is_opaque
        # Every batch has one size, so that an image's features do not depend on its neighbours.
        self.batch = self._cpu_batch() if device.kind == "cpu" else batch

        if device.precision == "int8":
            self._quantise()
            return
        if not self.is_opaque:
            self._rewrite(shape)
        self.backbone.to(device.name)

    def map(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the output for each uint8 image, in order."""
        batches = batched(images, self.batch)
        if self.is_opaque:
            for batch in batches:
                with self.device.autocast():
                    outputs = self._run(batch)
                yield from outputs
            return

        # Whole images side by side scale better than one image split over cores, and do not stall on a busy PC.
        with one_thread() as cores:
            # An accelerator gets two, so that one batch is stacked and copied while the other runs.
            streams = {"cpu": cores, "cuda": 2}.get(self.device.kind, 1)
            alone = streams == 1 and self.device.kind == "cpu"
            results = map(self._run, batches) if alone else imap(self._run, batches, workers=streams)
            for outputs in results:
                yield from outputs

    def _run(self, images: list[np.ndarray]) -> np.ndarray:
        torch.get_num_threads()  # This gives a new thread torch's thread count before oneDNN first asks for it.
        padding = images[-1:] * (self.batch - len(images))
        pixels = torch.from_numpy(np.stack(images + padding))
        with torch.inference_mode():
            outputs = self.backbone(self.device.holding(pixels))
            return outputs[: len(images)].cpu().numpy()

    def _cpu_batch(self) -> int:
        if self.is_opaque:
            return _OPAQUE_BATCH
        return _INT8_BATCH if self.device.precision == "int8" else 1

    def _quantise(self) -> None:
        if self.is_opaque:
            raise SettingError("int8 cannot use a torch module. Give another precision, or a ResNet by its name.")
        from histoshift.networks.int8_resnet import IntegerResNet

        with one_thread():
            self.backbone = IntegerResNet(self.backbone)  # type: ignore[arg-type, assignment]

    @torch.no_grad()
    def _rewrite(self, shape: tuple[int, ...]) -> None:
        """Fold the batch norms, convert the weights to the device's precision, and pack them for oneDNN."""
        device = self.device
        pack = device.kind == "cpu" and has_onednn(device.precision)
        sample = torch.randint(256, (1, *shape), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        trace = _Trace(self.backbone, sample)
        rectified = self._fold(trace, sample, fuse_relu=pack)

        self.backbone.network.to(device.dtype, memory_format=memory_format(device.kind))
        self.backbone.input_dtype = device.dtype
        if pack:
            with one_thread():  # The best layout depends on the thread count.
                _pack(self.backbone, trace.shapes, rectified)

    def _fold(self, trace: "_Trace", sample: Tensor, fuse_relu: bool) -> set[str]:
        """Fold each batch norm into the convolution before it. Return the convolutions that a ReLU then follows."""
        norms = trace.chains(("BatchNorm2d", "BatchNormAct2d"))
        if not norms:
            return set()

        folded = copy.deepcopy(self.backbone)
        for convolution_name, norm_name in norms.items():
            convolution: Any = folded.get_submodule(convolution_name)
            norm: Any = folded.get_submodule(norm_name)
            folded.set_submodule(convolution_name, fuse_conv_bn_eval(convolution, norm))
            folded.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))

        # The trace cannot see a second, functional use of a convolution's output, so check the result.
        again = _Trace(folded, sample)
        if (again.output - trace.output).abs().max() > 1e-3 * trace.output.abs().max():
            return set()
        self.backbone = folded

        relus = again.chains(("ReLU",)) if fuse_relu else {}
        relus = {maker: relu for maker, relu in relus.items() if folded.get_submodule(relu).inplace}
        for name in relus.values():
            folded.set_submodule(name, nn.Identity())
        return set(relus)


@contextmanager
def one_thread() -> Iterator[int]:
    """Yield how many threads torch had, for the caller to run that many jobs side by side."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


class _Trace:
    """One forward pass, recording each layer's input shape and which layer made that input."""

    def __init__(self, model: nn.Module, sample: Tensor) -> None:
        self.shapes: dict[str, list[int]] = {}
        self._modules = dict(model.named_modules())
        self._calls: Counter[str] = Counter()
        self._links: list[tuple[str, str]] = []
        makers: dict[int, tuple[str, Tensor, int]] = {}
        names = {module: name for name, module in self._modules.items()}

        def before(module: nn.Module, inputs: tuple) -> None:
            self._calls[names[module]] += 1
            self.shapes[names[module]] = list(inputs[0].shape)
            maker, tensor, version = makers.get(id(inputs[0]), ("", sample, -1))
            if tensor._version == version:  # Otherwise it has been changed in place, as by a residual sum.
                self._links.append((maker, names[module]))

        def after(module: nn.Module, inputs: tuple, output: Tensor) -> None:
            makers[id(output)] = (names[module], output, output._version)

        layers = [m for m in names if isinstance(m, nn.Conv2d | nn.BatchNorm2d | nn.ReLU | nn.Linear)]
        hooks = [layer.register_forward_pre_hook(before) for layer in layers]
        hooks += [layer.register_forward_hook(after) for layer in layers if isinstance(layer, nn.Conv2d)]
        self.output = model(sample)
        for hook in hooks:
            hook.remove()

    def chains(self, kinds: tuple[str, ...]) -> dict[str, str]:
        """Names of convolutions whose output goes to one layer only, of a type named in ``kinds``."""
        users = Counter(maker for maker, _ in self._links)
        return {
            maker: user
            for maker, user in self._links
            if type(self._modules[maker]) is nn.Conv2d
            and type(self._modules[user]).__name__ in kinds
            and users[maker] == self._calls[maker] == self._calls[user] == 1
        }


class _Packed(nn.Module):
    """A convolution or linear layer whose weights are laid out once for oneDNN, not on every call."""

    def __init__(self, layer: nn.Conv2d | nn.Linear, shape: list[int], relu: bool) -> None:
        super().__init__()
        ops = torch.ops.mkldnn
        self.weight, self.bias = layer.weight, layer.bias  # Some networks read these directly.
        self.settings: tuple = ("relu" if relu else "none", [], "")
        if isinstance(layer, nn.Conv2d):
            geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
            self.packed = ops._reorder_convolution_weight(layer.weight.detach(), *geometry, shape)
            self.operation, self.settings = ops._convolution_pointwise.default, geometry + self.settings
        else:
            self.packed = ops._reorder_linear_weight(layer.weight.detach(), int(np.prod(shape[:-1])))
            self.operation = ops._linear_pointwise.default

    def forward(self, inputs: Tensor) -> Tensor:
        return self.operation(inputs, self.packed, self.bias, *self.settings)


def _pack(model: nn.Module, shapes: dict[str, list[int]], rectified: set[str]) -> None:
    for name, layer in list(model.named_modules()):
        plain = type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        if name in shapes and (plain or type(layer) is nn.Linear):
            model.set_submodule(name, _Packed(layer, shapes[name], name in rectified))  # type: ignore[arg-type]
        elif name in rectified:
            model.set_submodule(name, nn.Sequential(layer, nn.ReLU(inplace=True)))
        elif hasattr(layer, "fused_attn") and next(model.parameters()).dtype == torch.bfloat16:
            layer.fused_attn = False  # type: ignore[assignment]  # Plain products use oneDNN's bfloat16, and are faster.
