"""What the tests of Model share."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import torch


def random(*shape):
    return torch.randn(shape).numpy()


def flat(results):
    if isinstance(results, (tuple, list)):
        return [array for part in results for array in flat(part)]
    return [results.numpy(force=True) if isinstance(results, torch.Tensor) else results]


def assert_close(results, expected, bound=2e-6):
    """The error rule's measure, and by default its floor."""
    for ours, theirs in zip(flat(results), flat(expected), strict=True):
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) <= bound * np.linalg.norm(theirs)


def silero_file(name):
    package = importlib.util.find_spec("silero_vad")
    if package is None:
        pytest.skip("silero-vad is not installed")
    return Path(package.origin).parent / "data" / name
