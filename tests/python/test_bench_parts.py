import json
import math
import re

import pytest
import torch
from cases import tf32

from recurra._terminal import CommandError
from recurra.bench._accuracy import breach, error_floor, relative_errors
from recurra.bench._results import Figures, Result, as_json, means
from recurra.bench._suite import Selection, parse_shape, suite
from recurra.bench._timing import peak_bytes


def gpu_row(name):
    return Selection(names=(name,)).rows("gpu")[0]


def test_a_name_means_the_row_of_that_name_on_the_device():
    (on_gpu,), (on_cpu,) = (Selection(names=("speaker",)).rows(device) for device in ("gpu", "cpu"))
    assert (on_gpu.hidden, on_gpu.layers, on_gpu.batch, on_cpu.batch) == (256, 3, 64, 8)


def test_no_name_means_every_row_of_the_device():
    assert set(Selection().rows("gpu")) == {row for row in suite() if row.device == "gpu"}


def test_choosing_a_pass_drops_the_rows_without_it():
    rows = Selection(names=("tts", "codec"), only_pass="train").rows("gpu")
    assert [(row.name, row.passes) for row in rows] == [("codec", ("train",))]
    with pytest.raises(CommandError, match="none of these rows"):
        Selection(names=("tts",), only_pass="train").rows("gpu")


def test_edge_rows_run_by_name_or_all_together():
    rows = Selection(names=("science", "codec"), groups=("edges",)).rows("gpu")
    assert [row.name for row in rows[:3]] == ["science", "codec", "pedal"]
    assert set(rows) & set(suite()) == {gpu_row("codec")}
    assert len(rows) == len(set(rows)) == 10


@pytest.mark.parametrize("precision", ["tf32", "float32"])
def test_a_tf32_setting_takes_the_float32_rows_and_converts_only_named_ones(precision):
    rows = Selection(precision=precision).rows("gpu")
    assert set(rows) == {row for row in suite() if (row.device, row.dtype) == ("gpu", "float32")}
    assert [row.dtype for row in Selection(("transducer",), precision=precision).rows("gpu")] == ["float32"]


def test_another_precision_converts_every_row():
    rows = Selection(precision="bfloat16").rows("gpu")
    assert [(row.name, row.dtype) for row in rows] == [(row.name, "bfloat16") for row in Selection().rows("gpu")]


def test_lengths_fall_evenly_to_an_eighth():
    assert parse_shape("hidden=4,steps=80,batch=3").lengths() == [80, 45, 10]
    assert parse_shape("hidden=4,steps=3,batch=2").lengths() == [3, 1]
    assert gpu_row("tts").lengths() == [256]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ("hidden=8", "lacks steps and batch"),
        ("8,4,2", "write KEY=VALUE"),
        ("hiden=8,steps=4,batch=2", "the key 'hiden'"),
        ("hidden=0,steps=4,batch=2", "hidden=0; it must be a whole number from 1"),
        ("hidden=8.5,steps=4,batch=2", "hidden=8.5"),
        ("hidden=8,steps=4,batch=2,layers=1000000", "from 1 to 1000"),
        ("hidden=8,steps=4,batch=2,batch=3", "batch twice"),
        ("hidden=8,steps=4,batch=2,cell=mlp", "one of lstm, gru, tanh, relu"),
        ("hidden=8,steps=4,batch=2,cell=gru,proj=4", "needs cell=lstm"),
        ("hidden=8,steps=4,batch=2,proj=8", "larger hidden size"),
    ],
)
def test_a_bad_shape_is_named(shape, cause):
    with pytest.raises(CommandError, match=re.escape(cause)):
        parse_shape(shape)


def test_errors_are_relative_and_tiny_tensors_are_pooled():
    exact = {"output": torch.full((500,), 2.0), "a.grad": torch.tensor([3.0]), "b.grad": torch.tensor([4.0])}
    found = {"output": torch.full((500,), 2.5), "a.grad": torch.tensor([4.0]), "b.grad": torch.tensor([4.0])}
    assert relative_errors(found, exact) == {"output": 0.25, "small gradients": 0.2}


@pytest.mark.parametrize("wrong", [torch.full((500,), math.nan), torch.ones(1)])
def test_a_nan_or_a_wrong_shape_fails_whatever_the_incumbent_does(wrong):
    errors = relative_errors({"output": wrong}, {"output": torch.ones(500)})
    assert "output has error inf" in breach(errors, errors, floor=1e-3)


def test_the_limit_is_the_larger_of_the_floor_and_twice_the_incumbent():
    assert breach({"y": 0.9e-3}, {"y": 1e-5}, floor=1e-3) is None
    assert breach({"y": 1.1e-3}, {"y": 1e-5}, floor=1e-3) == "y has error 1.1e-03, above 1.0e-03"
    assert breach({"y": 3.9e-3}, {"y": 2e-3}, floor=1e-3) is None
    assert breach({"y": 4.1e-3}, {"y": 2e-3}, floor=1e-3) == "y has error 4.1e-03, above 4.0e-03"


@pytest.mark.parametrize(("precision", "floor"), [("tf32", 1e-3), ("ieee", 2e-6)])
def test_the_floor_follows_the_tf32_switch_on_a_gpu_alone(precision, floor):
    with tf32(precision == "tf32"):
        assert error_floor(torch.float32, torch.device("cuda")) == floor
        assert error_floor(torch.float32, torch.device("cpu")) == 2e-6


def test_the_floor_is_true_float32_s_under_nvidia_s_override(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    with tf32(True):
        assert error_floor(torch.float32, torch.device("cuda")) == 2e-6


def test_means_leave_out_failures_and_detours_and_the_resident_one_large_and_packed_rows():
    def result(name, speedup, failure=None):
        times = Figures(ms={"called": speedup}), Figures(ms={"called": 1.0})
        return Result(gpu_row(name), "infer", *times, failure=failure)

    results = [result("speaker", 2), result("codec", 8), result("language", 0.5), result("tagger", 2)]
    results += [result("unmix", 1000, failure="wrong"), result("resets", 1000)]
    assert [(mean.group, mean.speedup, mean.rows) for mean in means(results)] == [
        ("all", pytest.approx(2), 4),
        ("unpacked, H <= 512", pytest.approx(4), 2),
    ]


def test_the_json_is_strict_even_when_an_error_is_infinite():
    result = Result(gpu_row("codec"), "infer", recurra=Figures(errors={"output": math.inf}), failure="wrong")
    text = json.dumps(as_json({}, [result], complete=True), allow_nan=False)
    assert json.loads(text)["results"][0]["recurra"]["errors"] == {"output": None}


def test_peak_memory_is_the_most_held_at_once(device):
    def call():
        for size in 2**18, 2**19, 2**17:
            torch.empty(size, dtype=torch.uint8, device=device)

    assert peak_bytes(call, torch.device(device)) == 2**19
