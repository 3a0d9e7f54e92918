"""The error rule, for every cell, type, option, strategy and instruction set."""

import random

import pytest
import torch
from cases import (
    CELLS,
    HIDDEN,
    LAYOUTS,
    PROJECTION,
    STOCK_LAYOUTS,
    Case,
    each_precision,
    every_cell,
    hidden_sizes,
    precisions,
    random_case,
)
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from oracle import check, check_all

import recurra
from recurra._backend import forced


@every_cell
def test_plain_layers_meet_the_error_rule(target, cell):
    cases = [Case(cell, precision, hidden=hidden) for precision in precisions(target) for hidden in hidden_sizes()]
    check_all(cases, target)


@every_cell
def test_random_shapes_and_options_meet_the_error_rule(target, cell):
    draw = random.Random(f"{cell} {forced.get()}").choice
    cases = [
        random_case(draw, cell=cell, precision=precision, layout=layout)
        for precision in precisions(target)
        for layout in LAYOUTS
    ]
    check_all(cases, target)


def test_projections_meet_the_error_rule(target):
    draw = random.Random(forced.get()).choice
    cases = [
        random_case(draw, precision=precision, layout=layout, hidden=45, projection=PROJECTION)
        for precision in precisions(target)
        for layout in LAYOUTS
    ]
    check_all(cases, target)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_batches_of_many_tiles_meet_the_error_rule(target, cell):
    cases = [
        Case(cell, batch=batch, steps=5, direction="both", layout=layout, resets=layout != "dense")
        for batch, layout in [(70, "dense"), (301, "packed"), (1103 if target == "cuda" else 37, "device-lengths")]
    ]
    check_all(cases, target)


@pytest.mark.parametrize(
    "case",
    [
        Case("lstm", "tf32", hidden=1, batch=70),  # enough sequences for the error of one unit to be more than luck
        Case("lstm", "tf32", hidden=128, batch=32),
        Case("lstm", "tf32", hidden=256, batch=16, direction="both"),
        Case("lstm", "float16", hidden=384, batch=19),
        Case("lstm", "tf32", hidden=509),
        Case("gru", "bfloat16", hidden=512, batch=11, layout="packed"),
        Case("tanh", "float16", hidden=331, resets=True),
        Case("lstm", "tf32", hidden=203, projection=75, direction="both"),
        Case("lstm", "tf32", hidden=1024, projection=256, steps=3),
        Case("gru", "tf32", hidden=641, steps=3),
        Case("lstm", "float32", hidden=512, input=256, steps=40, batch=70),  # large enough for our own GEMM
        Case("gru", "float32", hidden=1030, input=130, steps=9, batch=70),
        Case("lstm", "float64", hidden=256, batch=37),
    ],
    ids=lambda case: f"{case.cell}-{case.precision}-{case.hidden}-{case.projection}",
)
def test_narrow_and_wide_layers_meet_the_error_rule(device, case):
    check(case, device)


@pytest.mark.parametrize("threads", [1, 2, 3, 5])
def test_any_number_of_cpu_threads_meets_the_error_rule(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        cases = [
            Case(cell, hidden=131, batch=batch, direction=direction, layout="packed", resets=True)
            for cell, batch, direction in [("lstm", 1, "forward"), ("gru", 2, "both"), ("lstm", 23, "both")]
        ]
        check_all(cases, "cpu")
    finally:
        torch.set_num_threads(before)


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # shrinking would compile a kernel a step
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_all_that_torch_nn_accepts_agrees_with_it_in_float64(target, data):
    def draw(values):
        return data.draw(st.sampled_from(values))

    projection = draw((0, PROJECTION))
    case = random_case(
        draw,
        cell="lstm" if projection else draw(CELLS),
        precision=draw(precisions(target)),
        hidden=45 if projection else draw(hidden_sizes()),
        projection=projection,
        direction=draw(("forward", "both")),
        layout=draw(STOCK_LAYOUTS),
        **dict.fromkeys(("clip", "resets", "cell_states"), False),
        dropout=0.0,
    ).normalised()
    assert case.is_stock
    check(case, target)


@pytest.mark.parametrize(("cell", "biases"), [("lstm", (-9, 9, 0, 0)), ("gru", (0, 9, 0))])
def test_gates_far_in_their_tails_keep_a_long_memory(lean_target, cell, biases):
    wanted = ["tf32", "float16", "bfloat16"] if lean_target == "cuda" else ["tf32"]
    cases = [Case(cell, precision, steps=2000, states=False) for precision in each_precision(lean_target, wanted)]
    check_all(cases, lean_target, lambda data: data.bias_gates(*biases))


@pytest.mark.parametrize(("cell", "gate"), [("lstm", 2), ("gru", 2), ("tanh", 0)])
def test_a_saturated_candidate_keeps_its_gradients(lean_target, cell, gate):
    def adjust(data):
        biases = [0] * {"lstm": 4, "gru": 3, "tanh": 1}[cell]
        biases[gate] = 4 * torch.randn(HIDDEN).sign()
        data.bias_gates(*biases)

    def select(results):
        return results | {"grad candidate": results["grad weight_ih_l0"][gate * HIDDEN :][:HIDDEN]}

    wanted = each_precision(lean_target, ["tf32", "float16", "bfloat16"])
    check_all([Case(cell, precision, steps=100, batch=11) for precision in wanted], lean_target, adjust, select)


# Wider layers round the recurrent product in TF32 mode: see docs/compatibility.md.
@pytest.mark.gpu
@pytest.mark.nvidia
@pytest.mark.parametrize(("precision", "hidden"), [("tf32", 64), ("tf32", 128), ("float32", 256)])
def test_orthogonal_weights_keep_a_long_memory(precision, hidden):
    def adjust(data):
        data.weights["weight_hh_l0"].copy_(torch.linalg.qr(torch.randn(hidden, hidden).double())[0])
        data.scale(x=0.002)

    case = Case("tanh", precision, input=64, hidden=hidden, steps=3000, batch=8, bias=False, states=False)
    check(case, "cuda", adjust)


def test_the_error_rule_catches_a_small_fault(monkeypatch):
    forward = recurra.nn.GRU.forward
    monkeypatch.setattr(recurra.nn.GRU, "forward", lambda layer, x, hx: forward(layer, x * 1.0001, hx))
    with pytest.raises(AssertionError, match="training grad x"):
        check(Case("gru"), "cpu")
