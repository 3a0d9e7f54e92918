"""The device that a command runs on."""

import os

import torch

from recurra import _core
from recurra._processor import processor_name
from recurra._terminal import CommandError
from recurra.nn import _ambient


def choose_device(wanted: str | None = None) -> torch.device:
    """The device for "gpu" or "cpu"; by default the GPU, if there is one."""
    if wanted != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if wanted == "gpu":
        raise CommandError("PyTorch finds no GPU here; use --device cpu")
    return torch.device("cpu")


def vendor_of(device: torch.device) -> str | None:
    """Whose runtime serves a GPU: "NVIDIA" or "AMD"."""
    return _core.describe_gpu(device.index or 0)[3] if device.type == "cuda" else None


def uses_tf32(device: torch.device, for_cell: bool = False) -> bool:
    """Whether float32 recurrent layers, or cells, may round their operands on this device."""
    allowed = _ambient.read(for_cell)[0] and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return device.type == "cuda" and not torch.version.hip and allowed


def device_name(device: torch.device) -> str:
    """The model of the card or the processor."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else processor_name()
