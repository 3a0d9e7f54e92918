import subprocess
import sys

import pytest
import torch
from cases import on_amd

from recurra import _core
from recurra.cli import main
from recurra.doctor import _findings
from recurra.nn import _engine


@pytest.fixture
def doctor(capsys):
    """Returns the exit status, and the report."""
    return lambda: (main(["doctor"]), capsys.readouterr().out)


def doctor_after(preparation):
    program = f"import runpy, sys; {preparation}; runpy.run_module('recurra', run_name='__main__')"
    return subprocess.run([sys.executable, "-c", program, "doctor"], capture_output=True, text=True, check=False)


def test_a_sound_machine_is_described_and_checked(device):
    run = doctor_after("pass")  # other tests load other OpenMP runtimes
    assert run.returncode == 0, run.stdout
    for found in (torch.__version__, "baseline", "libgomp", str(_core.cache_directory()), "on the CPU: error"):
        assert found in run.stdout
    if device == "cuda":
        nvidia, amd = ("libcuda.so", "libnvrtc.so", "libcublasLt.so"), ("libhiprtc.so", "librocblas.so", "has not run")
        for found in (torch.cuda.get_device_name(0), *(amd if on_amd() else nvidia), "the GPU: error"):
            assert found in run.stdout


def test_without_pytorch_or_a_gpu_the_cpu_is_still_checked(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = doctor_after("sys.modules['torch'] = None")
    assert run.returncode == 0
    for found in ("pip install torch", "GPU       none: ", "an RNN on the CPU: error", "No problems"):
        assert found in run.stdout


@pytest.mark.parametrize(("vendor", "kind"), [("0x8086", "0x030000"), ("0x10de", "0x040300"), ("0x10de", "0x030200")])
def test_a_missing_gpu_gets_one_short_line_and_a_missing_driver_its_cause(vendor, kind, monkeypatch, tmp_path):
    def refuse(_index):
        raise RuntimeError("the GPU back end needs NVIDIA's driver")

    (device := tmp_path / "0000:01:00.0").mkdir()
    (device / "vendor").write_text(f"{vendor}\n")
    (device / "class").write_text(f"{kind}\n")
    monkeypatch.setattr(_core, "describe_gpu", refuse)
    monkeypatch.setattr(_findings, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(_findings, "_DEVICE_FILES", ())
    cause = "the GPU back end needs NVIDIA's driver" if kind == "0x030200" else "this machine has no NVIDIA or AMD card"
    assert list(_findings.gpu()) == [("GPU", f"none: {cause}", None)]


def test_an_engine_that_cannot_be_loaded_gets_the_cure():
    run = doctor_after("sys.modules['torch'] = sys.modules['recurra._core'] = None")
    assert run.returncode == 2
    assert "reinstall Recurra" in run.stderr


def test_wrong_numbers_are_noticed(doctor, monkeypatch):
    backward = _engine.backward
    monkeypatch.setattr(_engine, "backward", lambda *a: tuple(g if g is None else g * 1.01 for g in backward(*a)))
    status, report = doctor()
    assert status == 1
    assert "problem: this is a fault in Recurra" in report


def test_a_cache_that_cannot_be_written_gets_the_cure(doctor, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RECURRA_CACHE_DIR", str(tmp_path / "file" / "[bold]\x1b"))
    status, report = doctor()
    assert status == 1
    assert "[bold]\\x1b: Not a directory" in report
    assert "set RECURRA_CACHE_DIR" in report


def test_a_gpu_whose_libraries_are_missing_gets_the_engine_s_cure(monkeypatch):
    def refuse(_problem):
        raise RuntimeError("the GPU back end needs libnvrtc")

    monkeypatch.setattr(_core, "describe_gpu", lambda _: ("A GPU", "sm_80", 108, "NVIDIA"))
    monkeypatch.setattr(_core, "Plan", refuse)
    assert [finding.cure for finding in _findings.gpu()] == [None, None, "the GPU back end needs libnvrtc"]


def test_an_amd_gpu_is_told_that_it_is_untried(monkeypatch):
    monkeypatch.setattr(_core, "describe_gpu", lambda _: ("A GPU", "gfx942", 304, "AMD"))
    monkeypatch.setattr(_core, "Plan", lambda _: None)
    findings = {finding.topic: finding for finding in _findings.gpu()}
    assert list(findings) == ["GPU", "HIP", "untried", "hipRTC", "rocBLAS"]
    assert "has not run on AMD hardware" in findings["untried"].text
    assert "make test" in findings["untried"].text
    assert not any(finding.cure for finding in findings.values())


def test_nvidia_s_override_of_tf32_is_mentioned(monkeypatch):
    monkeypatch.setattr(_core, "describe_gpu", lambda _: ("A GPU", "sm_80", 108, "NVIDIA"))
    monkeypatch.setattr(_core, "Plan", lambda _: None)
    for value in "0", "1":
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", value)
        assert [finding.cure for finding in _findings.gpu() if finding.topic == "TF32"] == [None] * (value == "0")


@pytest.mark.parametrize(
    ("hip", "second", "cure"),
    [(None, "libomp", "from PyPI"), ("10.1", "libomp", None), ("10.1", "libiomp5", "from LD_PRELOAD")],
)
def test_a_second_openmp_runtime_is_a_fault_unless_rocm_brought_it(hip, second, cure, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(_findings, "_mapped", lambda *_: ["/lib/libgomp.so.1", f"/lib/{second}.so"])
    *_, finding = _findings.cpu()
    assert finding.cure is None if cure is None else finding.cure.endswith(cure)


@pytest.mark.parametrize("order", ["torch, recurra._core", "recurra._core, torch"])
def test_one_openmp_runtime_serves_both_whichever_comes_first(order):
    program = (
        f"import {order}, recurra.nn, re\n"
        "recurra.nn.LSTM(64, 64)(torch.randn(50, 16, 64))[0].sum().backward()\n"
        r"print(len(set(re.findall(r'/\S*/lib[gi]?omp\S*', open('/proc/self/maps').read()))))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
