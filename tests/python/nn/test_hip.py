"""What only the HIP back end does. With HIP as the runtime, every other GPU test runs on it too."""

import pytest
import torch
from cases import HIDDEN, Case, on_amd, run_program
from oracle import check

import recurra

needs_hip = pytest.mark.skipif(not on_amd(), reason="needs HIP; see `make test-hip-stand-in`")
needs_stand_in = pytest.mark.skipif(not on_amd() or bool(torch.version.hip), reason="needs the stand-in for HIP")


def test_a_rocm_build_of_pytorch_selects_hip():
    printed = run_program(
        """
        import torch
        torch.version.cuda, torch.version.hip = None, "7.1"
        import recurra.nn
        try:
            print(recurra._core.describe_gpu(0))
        except RuntimeError as error:
            print(error)
        """,
        RECURRA_GPU_RUNTIME="",
    )
    assert "AMD" in printed or "HIP" in printed
    assert "NVIDIA's" not in printed


@pytest.mark.gpu
@needs_hip
@pytest.mark.parametrize("strategy", ["block", "grid", "stepwise"])
def test_float32_is_exact_whatever_the_tf32_switch_says(strategy):
    with recurra.backend(strategy):
        assert check(Case(input=64, hidden=101, batch=32), "cuda")["y"] < 1e-6


@pytest.mark.gpu
@needs_hip
@pytest.mark.parametrize("name", ["cudnn", "cluster"])
def test_nvidia_s_own_are_refused(name):
    with recurra.backend(name), pytest.raises(NotImplementedError, match="'auto'"):
        recurra.nn.LSTM(13, HIDDEN).cuda()(torch.randn(7, 3, 13, device="cuda"))


CAPTURE = """
import torch, recurra
torch.set_grad_enabled(False)
x = torch.randn(7, 3, 13, device="cuda")

def capture(layer, backend):
    graph, y = torch.cuda.CUDAGraph(), None
    with recurra.backend(backend), torch.cuda.graph(graph):
        count = x.new_ones(1)
        try:
            y = layer(x)[0]
        except NotImplementedError as error:
            print(error)
    graph.replay()
    assert count.item() == 1
    with recurra.backend(backend):
        expected = layer(x)[0]
    if y is not None:
        print("replayed", torch.equal(y, expected))

capture(recurra.nn.GRU(13, 45).cuda(), "block")
capture(recurra.nn.GRU(13, 75).cuda(), "block")
capture(recurra.nn.GRU(13, 75).cuda(), "grid")
"""


@pytest.mark.gpu
@needs_hip
def test_only_the_very_first_call_asks_for_a_warm_up_and_it_spoils_no_capture():
    first, second, _ = run_program(CAPTURE).splitlines()
    assert first.endswith("warm up first")
    assert second == "replayed True"


@pytest.mark.gpu
@needs_stand_in
@pytest.mark.parametrize(
    ("version", "outcome"),
    [("60443483", "leave out the grid"), ("70051831", "clears memory"), ("70125424", "replayed True")],
)
def test_a_grid_is_captured_only_by_a_hip_that_would_record_it(version, outcome):
    assert outcome in run_program(CAPTURE, RECURRA_STAND_IN_VERSION=version).splitlines()[-1]


@pytest.mark.gpu
@needs_stand_in
@pytest.mark.parametrize(
    ("architecture", "expected"), [("gfx90a:xnack-", ["False", "True"]), ("gfx942", ["False"] * 2)]
)
def test_only_an_mi200_s_float16_gradients_take_the_products_that_flush_nothing(architecture, expected):
    program = """
        import ctypes, torch, recurra
        y = recurra.nn.LSTM(13, 45).cuda().half()(torch.randn(7, 3, 13).cuda().half())[0]
        count = ctypes.CDLL("librocblas.so.5").stand_in_alternative_products
        print(count() > 0)
        y.sum().backward()
        print(count() > 0)
    """
    assert run_program(program, RECURRA_STAND_IN=architecture).split() == expected
