import json
import math
import subprocess
import sys
import textwrap
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import recurra
from recurra.bench import _command, _cudnn, _gpu_floor, _suite
from recurra.cli import main
from recurra.nn import _step

SMALL = "hidden=32,steps=9,batch=5"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the command in an empty folder, and returns its exit status and its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*words, device="cpu"):
        status = main(["bench", "--device", "gpu" if device == "cuda" else "cpu", "--budget", "0", *words])
        return status, read_report(tmp_path)

    return run


def read_report(folder):
    path = folder / "recurra-bench.json"
    return json.loads(path.read_text()) if path.exists() else None


def modes(device):
    return {"called", "graphed"} if device == "cuda" else {"called"}


def test_a_run_gives_a_table_json_and_a_chart(bench, device, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    status, report = bench("--shape", SMALL, device=device)
    lines = capsys.readouterr().out.splitlines()

    assert status == 0
    assert report["complete"]
    assert report["command"].endswith(f"--shape {SMALL}")
    assert report["versions"]["torch"] == torch.__version__
    infer, train = report["results"]
    assert infer["recurra"]["errors"].keys() == {"output", "small outputs"}
    assert {"input.grad", "weight_hh_l0.grad"} < train["recurra"]["errors"].keys()
    for result in infer, train:
        ours, theirs = result["recurra"], result["torch"]
        assert ours["ms"].keys() == theirs["ms"].keys() == modes(device)
        fastest = min(theirs["ms"]["called"], result["onnxruntime"]["ms"].get("called", math.inf))
        assert result["speedup"]["called"] == fastest / ours["ms"]["called"]
        assert min(ours["peak_bytes"], theirs["peak_bytes"]) >= 4 * 32 * 9 * 5
        (line,) = [line for line in lines if line.startswith(f"lstm-h32-t9-b5 {result['pass']}")]
        assert f"{result['speedup']['called']:.2f}x" in line
        assert line.endswith(result["kernels"][-1])
    assert "Geometric mean of the ratios" in lines
    assert (tmp_path / "recurra-bench.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "shape",
    [
        f"{SMALL},cell=gru,layers=2,directions=2,packed=1",
        f"{SMALL},cell=relu,dtype=float64,input=3",
        f"{SMALL},dtype=bfloat16",
        f"{SMALL},proj=16",
        "hidden=32,steps=1,batch=2",
        "hidden=32,steps=1,batch=2,cell=tanh",
    ],
)
@pytest.mark.filterwarnings("error:RNN module weights are not part", "ignore:LSTM with projections")
def test_every_kind_of_row_passes_its_check(bench, device, shape, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    _, report = bench("--shape", shape, device=device)
    assert [result["failure"] for result in report["results"]] == [None, None]
    assert all(result["recurra"]["ms"].keys() == modes(device) for result in report["results"])


@pytest.mark.parametrize(("name", "detour"), [("resets", "per-step loop"), ("lengths", "pack, torch.nn, unpack")])
def test_a_keyword_row_is_compared_with_the_detour_and_the_plain_call(bench, device, name, detour, monkeypatch, capsys):
    small = [replace(row, input=8, hidden=32, steps=24, batch=8) for row in _suite.suite()]
    monkeypatch.setattr(_suite, "suite", lambda: small)
    status, report = bench(name, device=device)
    assert status == 0
    assert report["means"] == []
    for result in report["results"]:
        assert result["plain"]["ms"].keys() == modes(device)
        assert result["keyword_cost"]["called"] == result["recurra"]["ms"]["called"] / result["plain"]["ms"]["called"]
    assert detour in capsys.readouterr().out

    forward = recurra.nn.LSTM.forward
    monkeypatch.setattr(recurra.nn.LSTM, "forward", lambda layer, x, hx, **ignored: forward(layer, x, hx))
    assert bench(name, "--pass", "infer", device=device)[0] == 1


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float64"])
def test_a_precision_holds_for_both_sides_and_ends_with_the_run(bench, device, precision, engine_calls, monkeypatch):
    small = [replace(row, input=8, hidden=32, steps=6, batch=8) for row in _suite.suite()]
    monkeypatch.setattr(_suite, "suite", lambda: small)
    words = "resets", "--shape", f"{SMALL},dtype=float16", "--precision", precision, "--peers", "torch"
    status, report = bench(*words, device=device)
    assert status == 0
    assert {result["row"]["dtype"] for result in report["results"]} == {precision}
    assert not any(settings.tf32 for _, settings in engine_calls)
    assert not any(result["cudnn"] or result["onnxruntime"]["ms"] for result in report["results"])
    assert torch.backends.cudnn.rnn.fp32_precision == "tf32"


def test_a_wrong_gradient_fails_training_alone(bench, monkeypatch, capsys):
    forward = recurra.nn.LSTM.forward

    def skewed(layer, x, hx):
        return forward(layer, x + 1e-4 * (x - x.detach()), hx)

    monkeypatch.setattr(recurra.nn.LSTM, "forward", skewed)
    status, report = bench("--shape", SMALL)
    assert status == 1
    assert [bool(result["failure"]) for result in report["results"]] == [False, True]
    assert {mean["pass"] for mean in report["means"]} == {"infer"}
    assert "FAILED: input.grad has error 1.0e-04" in capsys.readouterr().out


def test_a_row_that_raises_does_not_lose_the_next(bench, monkeypatch):
    def refuse(*_):
        raise NotImplementedError("no such kernel")

    monkeypatch.setattr(recurra.nn.GRU, "forward", refuse)
    status, report = bench("--shape", f"{SMALL},cell=gru", "--shape", SMALL, "--pass", "infer")
    assert status == 1
    assert [result["failure"] for result in report["results"]] == ["no such kernel", None]


def test_a_losing_row_is_printed(bench, monkeypatch, capsys):
    times = iter([[1.0] * 5, [4.0] * 5])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr("recurra.bench._measure.times_ms", lambda *_: next(times))
    assert bench("--shape", SMALL, "--pass", "infer")[0] == 0
    assert "Slower than a peer\n  lstm-h32-t9-b5, infer, called: 0.25x" in capsys.readouterr().out


def test_a_file_of_shapes_runs_and_its_names_stay_text(bench, tmp_path, capsys):
    name = "[bold]$\\x$\x1b"
    lines = "name,device,hidden,steps,batch,owner", f"{name},,8,3,2,me", "elsewhere,gpu,8,3,2,"
    (tmp_path / "mine.csv").write_text("\n".join(lines))
    status, report = bench("mine.csv", "--pass", "infer", "--peers", "torch")
    printed = capsys.readouterr()
    assert (status, [result["row"]["name"] for result in report["results"]]) == (0, [name])
    assert "\n[bold]$\\x$\\x1b infer" in printed.out
    assert "mine.csv has columns that are not used: ['owner']" in printed.err
    assert (tmp_path / "recurra-bench.png").exists()


def test_a_noisy_timing_shows_its_spread(bench, monkeypatch, capsys):
    times = iter([[2.0, 2.01, 2.0, 1.99, 50.0], [1.2, 0.1, 1.0, 0.8, 9.0]])
    monkeypatch.setattr("recurra.bench._measure.times_ms", lambda *_: next(times))
    (result,) = bench("--shape", SMALL, "--pass", "infer", "--peers", "torch")[1]["results"]
    assert (result["recurra"]["ms"], result["recurra"]["spread"]) == ({"called": 1}, {"called": pytest.approx(0.2)})
    assert "\n    noisy: Recurra called ±20%\n" in capsys.readouterr().out


@pytest.mark.parametrize("cell", ["lstm", "relu"])
def test_a_stepped_row_compares_pytorch_s_cell_with_itself_under_install(bench, device, cell, capsys, monkeypatch):
    words = "--shape", f"{SMALL},cell={cell},stepped=1", "--backend", "stepwise" if device == "cuda" else "baseline"
    with recurra.report() as found:
        status, report = bench(*words, device=device)
    assert (status, report["means"]) == (0, [])
    assert all(result["recurra"]["ms"].keys() == modes(device) and result["kernels"] for result in report["results"])
    assert "Cells under install(), microseconds a step" in capsys.readouterr().out
    assert "Cell(32, 32" in str(found)
    assert "install() is not in effect" in str(found)

    run = _step.Step._train
    monkeypatch.setattr(_step.Step, "_train", lambda step, tensors: run(step, (tensors[0] * 1.01, *tensors[1:])))
    assert bench("--shape", f"{words[1]},input=7", *words[2:], "--pass", "train", device=device)[0] == 1


def test_an_interrupted_run_keeps_its_rows(bench, monkeypatch):
    measure = _command.measure

    def interrupted(*arguments):
        yield next(measure(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(_command, "measure", interrupted)
    status, report = bench("--shape", SMALL)
    assert (status, report["complete"], len(report["results"])) == (130, False, 1)


def test_the_back_end_can_be_forced(bench, lean_target):
    (forced, *_) = recurra.explain(recurra.nn.LSTM(45, 45).to(lean_target), torch.zeros(9, 5, 45, device=lean_target))
    with recurra.backend("auto"):
        shape = "hidden=45,steps=9,batch=5"
        status, report = bench("--shape", shape, "--pass", "infer", "--backend", forced.kernel, device=lean_target)
    assert (status, report["results"][0]["kernels"]) == (0, [forced.kernel])


def test_a_missing_matplotlib_costs_only_the_chart(bench, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, report = bench("--shape", SMALL, "--pass", "infer")
    assert (status, report["complete"]) == (0, True)
    assert "pip install matplotlib" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["speeker"], "no CPU row 'speeker'; it has vad-step"),
        (["--backend", "fastest"], "--backend: there is no back end called 'fastest'"),
        (["--output", "nowhere/x.json"], "cannot write nowhere/x.json"),
        (["--device", "gpu"], "no GPU here"),
        (["gone.csv"], "cannot read gone.csv: No such file"),
        (["--edges"], "--edges has no CPU rows"),
        (["--precision", "tf32"], "needs an NVIDIA GPU"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(bench, words, cause, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert bench(*words) == (2, None)
    assert cause in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.nvidia
def test_the_fastest_of_cudnn_s_algorithms_has_a_column_and_a_wrong_one_is_left_out(bench, capsys, monkeypatch):
    status, report = bench("--shape", f"{SMALL},layers=2,dtype=float16", "--shape", f"{SMALL},packed=1", device="cuda")
    assert status == 0
    assert "best cuDNN, graphed" in capsys.readouterr().out
    assert {"standard", "small_h"} <= report["results"][0]["cudnn"].keys()
    assert "cuDNN cannot run a packed batch" in report["results"][-1]["why_no_cudnn"]["persistent_static"]
    for result in report["results"]:
        assert len(result["cudnn"]) + len(result["why_no_cudnn"]) == (4 if result["row"]["dtype"] == "float16" else 7)
        for mode in modes("cuda"):
            fastest = min(figures["ms"].get(mode, math.inf) for figures in result["cudnn"].values())
            assert result["cudnn_speedup"][mode] == fastest / result["recurra"]["ms"][mode]

    named = _cudnn._Bare.named
    monkeypatch.setattr(_cudnn._Bare, "named", lambda *given: {k: v * 1.01 for k, v in named(*given).items()})
    status, report = bench("--shape", SMALL, "--pass", "infer", device="cuda")
    assert (status, report["results"][0]["cudnn"]) == (0, {})
    assert "has error" in report["results"][0]["why_no_cudnn"]["standard"]


@pytest.mark.gpu
def test_a_failed_capture_does_not_spoil_later_rows(tmp_path):
    # In a process of its own, so that a failure cannot spoil later tests either.
    script = f"""
        import sys, torch
        from recurra.cli import main

        forward = torch.nn.GRU.forward

        def waiting(layer, x, hx):
            x.sum().item()
            return forward(layer, x, hx)

        torch.nn.GRU.forward = waiting
        shapes = ["--shape", "{SMALL},cell=gru", "--shape", "{SMALL}"]
        sys.exit(main(["bench", "--budget", "0", *shapes, "--output", sys.argv[1]]))
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script), tmp_path / "recurra-bench.json"], check=True)
    results = read_report(tmp_path)["results"]
    assert [bool(result["torch"]["why_no_graph"]) for result in results] == [True, True, False, False]
    assert [bool(result["speedup"]["graphed"]) for result in results] == [False, False, True, True]


@pytest.mark.parametrize("shape", ["cell=gru,layers=2,directions=2,packed=1", "cell=relu,directions=2", "layers=2"])
def test_onnx_runtime_is_a_checked_peer_of_cpu_inference(bench, shape, monkeypatch):
    peer = pytest.importorskip("recurra.bench._onnxruntime")
    status, report = bench("--shape", f"{SMALL},{shape}")
    infer, train = report["results"]
    assert (status, train["onnxruntime"]["ms"]) == (0, {})
    assert 0 < infer["onnxruntime"]["errors"]["output"] < 1e-5 < infer["onnxruntime"]["ms"]["called"]

    weights = peer._weights
    monkeypatch.setattr(peer, "_weights", lambda *given: {k: v * 1.01 for k, v in weights(*given).items()})
    assert "ONNX Runtime's" in bench("--shape", f"{SMALL},{shape}", "--pass", "infer")[1]["results"][0]["failure"]


def test_a_single_step_is_also_timed_and_checked_as_a_stream(bench, monkeypatch, capsys):
    pytest.importorskip("recurra.bench._onnxruntime")
    words = "--shape", "hidden=32,steps=1,batch=2,layers=2", "--pass", "infer"
    status, report = bench(*words)
    step = report["results"][0]["step"]
    (mean,) = [mean for mean in report["means"] if mean["group"] == "stream.step"]
    assert status == 0
    assert mean["speedup"] == pytest.approx(step["onnxruntime"]["ms"]["called"] / step["recurra"]["ms"]["called"])
    assert "through stream.step" in capsys.readouterr().out

    monkeypatch.setattr("recurra.model.Stream.step", lambda stream, x: x)
    assert bench(*words)[1]["results"][0]["failure"].startswith("in a stream")


def test_the_cpu_floor_is_the_products_at_the_peak_or_one_read_of_the_weights(bench, monkeypatch):
    monkeypatch.setattr("recurra._core.peak_flops", lambda threads: 1e9)
    monkeypatch.setattr("recurra._core.read_seconds", lambda size, threads: size / 1e6)
    layer = torch.nn.LSTM(3, 32, 2, bidirectional=True, proj_size=5)
    weights = sum(each.numel() for each in layer.parameters() if each.dim() == 2)
    shape = "input=3,hidden=32,layers=2,directions=2,proj=5,batch=2"
    results = bench("--shape", f"{shape},steps=7", "--shape", f"{shape},steps=1")[1]["results"]
    expected = [2 * 14 * weights / 1e6, 6 * 14 * weights / 1e6, 4 * weights / 1e3, 4 * weights / 1e3]
    assert [result["floor_ms"] for result in results] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shape", "rates", "expected"),
    [
        ("hidden=64,steps=11,batch=2", (1e3, 1e9, 0), 2 * 8 * 64 * 64 * 22 / 1e3),
        ("hidden=64,steps=11,batch=2", (1e9, 1e3, 0), 4 * (8 * 64 * 64 + 22 * 128) / 1e3),
        ("hidden=64,steps=11,batch=2,layers=3", (1e15, 1e9, 1), 12 + 13 * 40e-6),
        ("hidden=64,steps=11,batch=2,layers=3,directions=2,cell=tanh", (1e15, 1e9, 1), 32 + 33 * 20e-6),
        ("hidden=512,steps=11,batch=2", (1e9, 1e9, 1), 20 + 11 * (40e-6 + 16 * 512**2 / 1e9)),
        ("hidden=2048,steps=11,batch=2,cell=relu", (1e15, 1e9, 1), 30),
    ],
    ids=["products", "bytes", "overlapping layers", "two-way layers", "cluster", "grid"],
)
def test_the_gpu_floor_is_the_largest_of_three(shape, rates, expected, monkeypatch):
    hopper = SimpleNamespace(major=9, clock_rate=10**6, shared_memory_per_multiprocessor=228 << 10)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: hopper)
    monkeypatch.setattr(_gpu_floor, "_operations_per_ms", lambda dtype, device: rates[0])
    monkeypatch.setattr(_gpu_floor, "vendor_of", lambda device: "NVIDIA")
    monkeypatch.setattr(_gpu_floor, "_bytes_per_ms", lambda device: rates[1])
    exchanges = {"block": 1, "cluster": 2, "grid": 3}
    monkeypatch.setattr(_gpu_floor, "_exchange_ms", lambda strategy, device: rates[2] * exchanges[strategy])
    assert _gpu_floor.floor_ms(_suite.parse_shape(shape), False, torch.device("cuda")) == pytest.approx(expected)
