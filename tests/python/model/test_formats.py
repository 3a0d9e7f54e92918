"""Files that earlier versions wrote. format_1/ has Recurra 0.1.0's, with an input and the outputs that it gave."""

import pickle
from pathlib import Path

import pytest
import safetensors.numpy
from serving import assert_close

import recurra

FIRST = Path(__file__).with_name("format_1")
NAMES = ["lstm", "gru", "relu", "peepholes"]


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata(), dict(safetensors.deserialize(path.read_bytes()))


@pytest.mark.parametrize("name", NAMES)
def test_files_and_pickles_of_the_first_format_give_the_results_that_they_gave(name):
    results = safetensors.numpy.load_file(FIRST / "results.safetensors")
    loaded = recurra.Model.load(FIRST / f"{name}.safetensors")
    for model in loaded, pickle.loads((FIRST / f"{name}.pickle").read_bytes()):
        assert_close(model(results["x"])[0], results[name])


@pytest.mark.parametrize("name", NAMES)
def test_a_float32_model_is_still_saved_in_the_first_format(name, tmp_path):
    pickle.loads((FIRST / f"{name}.pickle").read_bytes()).save(tmp_path / "x")
    assert contents(tmp_path / "x") == contents(FIRST / f"{name}.safetensors")
