"""A user's own ``torch.nn.Module`` as an encoder."""

import copy
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from histoshift.errors import SettingError
from histoshift.io.files import data_hash
from histoshift.networks.encoder_spec import MODULE, UNKNOWN_LICENCE, Encoder, EncoderSpec

log = logging.getLogger(__name__)

_IMAGENET: dict[str, Any] = {
    "input_size": (3, 224, 224),
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "interpolation": "bicubic",
    "license": UNKNOWN_LICENCE,
}
_TRIAL_IMAGES = 2


def module_encoder(module: object) -> Encoder:
    """An encoder that holds a copy of ``module``, which has been tried on random images."""
    if not isinstance(module, nn.Module):
        raise SettingError(f"An encoder is a name, a folder or a torch.nn.Module, not a {type(module).__name__}.")
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        # Its calls cannot be recorded, so the cache could not tell it from other code with the same weights.
        raise SettingError("A TorchScript module cannot be an encoder. Give the module that it was made from.")

    own = _copied(module)
    preprocessing = _preprocessing(own)
    size = int(preprocessing["input_size"][-1])
    calls = _tried(own, size)
    if getattr(own, "num_classes", 0):
        log.warning("The module's features may be its class scores. In timm, num_classes=0 leaves the last layer out.")

    spec = EncoderSpec(
        name=MODULE,
        architecture=MODULE,
        size=size,
        mean=[float(value) for value in preprocessing["mean"]],
        std=[float(value) for value in preprocessing["std"]],
        interpolation=preprocessing["interpolation"],
        digest=data_hash(calls, _tensor_hashes(own)),
        licence=preprocessing["license"],
    )
    return Encoder(spec, Path(), own)


def module_features(module: nn.Module, images: Tensor) -> Tensor:
    """One float32 vector for each of the normalised ``(images, 3, side, side)``.

    Maps and tokens are averaged. Where timm says that the first token is a class token, it is joined to that mean.
    """
    output = module(images)
    if not isinstance(output, Tensor) or output.ndim not in (2, 3, 4) or len(output) != len(images):
        found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise SettingError(
            f"The module gives {found} for {len(images)} images. Wrap it in one that gives a tensor of (images, width)."
        )

    output = output.float()
    if output.ndim == 4:
        channels_last = getattr(module, "output_fmt", "NCHW") == "NHWC"
        return output.mean(dim=(1, 2) if channels_last else (2, 3))
    if output.ndim == 3:
        patches = output[:, getattr(module, "num_prefix_tokens", 0) :].mean(dim=1)
        has_class_token = getattr(module, "cls_token", None) is not None
        return torch.cat([output[:, 0], patches], dim=1) if has_class_token else patches
    return output


def _copied(module: nn.Module) -> nn.Module:
    try:
        own = copy.deepcopy(module).cpu().float()
    except (RuntimeError, TypeError) as error:
        raise SettingError(f"The module cannot be copied ({_reason(error)}). Give a newly built one.") from error
    own.eval()
    return own


def _preprocessing(module: nn.Module) -> dict[str, Any]:
    """What timm's ``pretrained_cfg`` says, and ImageNet's for the rest."""
    stated = getattr(module, "pretrained_cfg", None) or {}
    return {key: stated.get(key) or usual for key, usual in _IMAGENET.items()}


def _tried(module: nn.Module, size: int) -> list[Any]:
    """Check that the module gives features, and return the calls that it makes to compute them."""
    images = torch.randn(_TRIAL_IMAGES, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad():
            # The second pass is the one recorded, because a first may also fill the module's caches.
            first = module_features(module, images.clone())
            with _Recorder() as recorder:
                second = module_features(module, images.clone())
    except SettingError:
        raise
    except Exception as error:  # The user's code may raise anything.
        raise SettingError(
            f"The module fails on images of (3, {size}, {size}) ({_reason(error)}). "
            "If it takes another size, set that as its pretrained_cfg['input_size']."
        ) from error

    if not torch.allclose(first, second, rtol=1e-3, atol=1e-4):
        raise SettingError("The module gives NaN or random features in eval mode. Check its weights and its dropout.")
    return recorder.calls


class _Recorder(TorchFunctionMode):
    """Lists the torch functions that are called, with their settings.

    This is a module's structure. Its ``repr`` is not: that stays the same when ``forward`` is edited in a notebook.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Any] = []
        # Tensors are hashed by identity.
        self._places: dict[Tensor, int] = {}

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        keywords = kwargs or {}
        self.calls.append([func.__name__, self._plain(args), self._plain(sorted(keywords.items()))])

        result = func(*args, **keywords)
        for part in result if isinstance(result, list | tuple) else [result]:
            if isinstance(part, Tensor):
                self._places.setdefault(part, len(self._places))
        return result

    def _plain(self, value: Any) -> Any:
        """An argument as plain data. A tensor stands as its place among the results so far, if it is one of them."""
        if isinstance(value, Tensor):
            return {"result": self._places.get(value), "shape": list(value.shape)}
        if isinstance(value, list | tuple):
            return [self._plain(part) for part in value]
        return repr(value)


def _tensor_hashes(module: nn.Module) -> dict[str, str]:
    """The hash of every tensor that the module holds, whether or not its ``state_dict`` does."""
    tensors: dict[str, Tensor] = dict(module.named_parameters()) | dict(module.named_buffers())
    for prefix, layer in module.named_modules():
        tensors |= {f"{prefix}.{name}": value for name, value in vars(layer).items() if isinstance(value, Tensor)}

    hashes = {}
    for name, tensor in tensors.items():
        content = tensor.detach().cpu().contiguous().flatten().view(torch.uint8)
        hashes[name] = hashlib.sha256(content.numpy().data).hexdigest()
    return hashes


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
