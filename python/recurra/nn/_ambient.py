"""The switches that a call obeys: TF32, the thread count and a forced back end."""

import json

import torch
from torch._C import _get_cudnn_enabled, _get_fp32_precision_getter

from recurra._backend import forced
from recurra.nn._call import Ambient


def read(for_cell: bool = False) -> Ambient:
    # PyTorch's cells are plain matrix products, and so are its layers without cuDNN.
    switch = "matmul" if for_cell or not _get_cudnn_enabled() else "rnn"
    return _get_fp32_precision_getter("cuda", switch) == "tf32", torch.get_num_threads(), forced.get()


def parse(text: str) -> Ambient:
    tf32, threads, backend = json.loads(text)
    return tf32, threads, backend


def __getattr__(name: str) -> str:
    """These are what `read` gives now. Dynamo cannot trace `read`, but it guards on a module's attribute."""
    if name not in ("text", "text_for_cell"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return json.dumps(read(name == "text_for_cell"))
