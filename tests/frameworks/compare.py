import os
import re
import subprocess
import sys

import numpy as np
import pytest

ON_GPU = os.environ["JAX_PLATFORMS"] != "cpu"
cpu_only = pytest.mark.skipif(ON_GPU, reason="it is about the CPU")
gpu_only = pytest.mark.skipif(not ON_GPU, reason="no GPU")
FLOAT32 = 4e-6  # twice the engine's own bound, since the reference is rounded too


def assert_close(actual, expected, bound=FLOAT32):
    """By the relative 2-norm, for lists of arrays."""
    assert len(actual) == len(expected) > 0
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), index
        ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
        assert np.linalg.norm(ours - theirs) <= bound * np.linalg.norm(theirs), index


def rows_of(report, heading):
    """Of one of a report's tables, each as its cells."""
    tables = [part.splitlines() for part in str(report).split("\n\n")]
    return [re.split(r"  +", line) for lines in tables if lines[0].startswith(heading) for line in lines[1:]]


def ran(report):
    return rows_of(report, "ran on Recurra")


def left(report, framework=""):
    """The reasons."""
    return [row[2] for row in rows_of(report, f"left to {framework}")]


def python(*words, **variables):
    command = [sys.executable, *map(str, words)]
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return run
