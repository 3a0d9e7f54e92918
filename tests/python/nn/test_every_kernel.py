"""Every strategy, cell and option once, at tiny sizes: what `make sanitize-gpu` runs under compute-sanitizer."""

import pytest
import torch
from cases import PROJECTION, Case, each_precision, has_strategy
from oracle import check_all

import recurra
from recurra import _core

pytestmark = pytest.mark.sanitize

CASES = [
    Case("lstm", "tf32", steps=5, layers=2, direction="both", dropout=0.3, layout="packed", resets=True, batch=11),
    Case("lstm", "float16", steps=4, layout="device-lengths", cell_states=True, clip=True, direction="reverse"),
    Case("lstm", "tf32", steps=4, projection=PROJECTION, layout="host-lengths", resets=True, direction="both"),
    Case("gru", "tf32", steps=4, layout="device-lengths", resets=True, direction="both"),
    Case("gru", "bfloat16", steps=1, states=False, bias=False, layout="unbatched"),
    Case("tanh", "float16", steps=3, input=0, batch=11),
    Case("relu", "tf32", steps=3, layout="packed-sorted", batch_first=True),
    Case("lstm", "float32", steps=2),
    Case("gru", "float64", steps=2),
]


def test_every_cell_and_option_runs_at_a_tiny_size(target):
    check_all([case for case in CASES if each_precision(target, [case.precision])], target)


@pytest.mark.gpu
def test_the_kernels_of_tiny_layers_and_of_odd_widths_run():
    cases = [
        Case("lstm", "tf32", hidden=19, steps=19, layout="device-lengths", resets=True, direction="both"),
        Case("gru", "float16", hidden=19, steps=5, batch=301),
        Case("gru", "tf32", input=53, hidden=51, steps=3, batch=601),
        Case("lstm", "float32", input=53, hidden=51, steps=3, batch=101),
    ]
    check_all(cases, "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "backend",
    [
        *(pytest.param(f"{name}:family=mma", marks=pytest.mark.nvidia) for name in ("block", "grid")),
        "block:family=portable",
        "grid:family=portable",
    ],
)
def test_families_that_the_planner_would_pass_over_run(backend):
    with recurra.backend(backend):
        check_all([case for case in CASES if case.precision != "float64" or "portable" in backend], "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "backend",
    [
        *(pytest.param(f"{name}:family=warp,", marks=pytest.mark.nvidia) for name in ("block", "cluster")),
        "stepwise:",
    ],
)
def test_one_way_layers_run_at_once_in_both_passes(backend):
    if not has_strategy(backend.partition(":")[0]):
        pytest.skip("this GPU has no clusters")
    cases = [
        Case("lstm", "tf32", hidden=19, layers=4, steps=19, layout="device-lengths", resets=True, cell_states=True),
        Case("gru", "float16", hidden=20, layers=2, steps=11, direction="reverse", layout="packed"),
        Case("gru", "float32", hidden=64, input=32, layers=2, steps=9),
        Case("tanh", "float64", hidden=19, layers=2, steps=9),
    ]
    with recurra.backend(f"{backend}layers=2"):
        assert "2 layers at once" in recurra.explain(cases[0].layer().cuda(), torch.zeros(8, 3, 13).cuda())[0].reason
        check_all(cases, "cuda")


@pytest.mark.gpu
@pytest.mark.nvidia
def test_the_gemm_of_true_float32_runs():
    check_all([Case("gru", "float32", input=380, hidden=124, steps=8, batch=2039)], "cuda")


@pytest.mark.gpu
@pytest.mark.nvidia
def test_one_way_layers_run_as_a_wavefront():
    cases = [
        Case("lstm", "tf32", layers=5, steps=8, layout="device-lengths", resets=True, cell_states=True),
        Case("gru", "float16", hidden=19, layers=3, steps=8, direction="reverse"),
    ]
    with recurra.backend("auto:window=3"):
        choices = recurra.explain(cases[0].layer().cuda(), torch.zeros(8, 3, 13).cuda())
        assert all("layers at once, 3 steps apart" in choice.reason for choice in choices[4:6])
        check_all(cases, "cuda")


@pytest.mark.gpu
@pytest.mark.nvidia
@pytest.mark.parametrize(
    ("tiling", "case"),
    [
        ("sequences=128,units=24,splits=2", Case("lstm", "float16", hidden=70, steps=4, batch=140, resets=True)),
        ("sequences=64,units=16,splits=3", Case("gru", "tf32", hidden=43, steps=5, layout="packed", direction="both")),
        ("sequences=64,units=32,splits=1", Case("tanh", "bfloat16", hidden=72, steps=3, layout="device-lengths")),
        ("sequences=128,units=40,splits=4", Case("lstm", "tf32", hidden=324, steps=3, batch=67, cell_states=True)),
    ],
)
def test_the_family_for_large_batches_runs(tiling, case):
    if not _core.Hardware.of(0).multiplies_in_groups:
        pytest.skip("only Hopper has it")
    with recurra.backend(f"grid:family=wide,{tiling}"):
        check_all([case], "cuda")


@pytest.mark.gpu
@pytest.mark.nvidia
@pytest.mark.parametrize(
    ("tiling", "case"),
    [
        ("sequences=3,warps=3,fused=1", Case("lstm", "tf32", hidden=53, steps=11, resets=True, direction="both")),
        ("sequences=10,warps=5,fused=1", Case("gru", "tf32", input=100, hidden=72, steps=5, batch=11, layout="packed")),
        ("sequences=18,warps=2,fused=0", Case("gru", "bfloat16", hidden=45, steps=5, batch=19, layout="host-lengths")),
        ("sequences=8,warps=8,fused=0", Case("lstm", "tf32", hidden=320, steps=3, batch=8, cell_states=True)),
        ("sequences=5,warps=4,fused=1,layers=3", Case("lstm", "tf32", hidden=64, layers=3, steps=19, batch=11)),
        ("sequences=2,warps=4,fused=1,layers=2", Case("gru", "float16", input=20, hidden=96, layers=2, steps=13)),
    ],
)
def test_the_family_with_interleaved_gates_runs(tiling, case):
    if not _core.Hardware.of(0).shifts_registers:
        pytest.skip("only Hopper has all of it")
    with recurra.backend(f"cluster:family=interleaved,pass=0,{tiling}"):
        check_all([case], "cuda")
