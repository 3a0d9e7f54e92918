"""The engine's work shows in reports, profiles and counts of operations."""

import copy
import pickle
import threading

import pytest
import torch
from cases import HIDDEN, Network, assert_identical, flatten, make_cell, make_layer, report_of, uninstalled
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.ao.nn.quantized import dynamic
from torch.jit._script import script
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import recurra
from recurra.nn import _engine

pytestmark = pytest.mark.filterwarnings(r"ignore:`torch\.jit\.")


def test_a_report_has_a_line_for_each_kind_of_layer(device, monkeypatch):
    layer = recurra.nn.LSTM(13, HIDDEN, 2, bidirectional=True).to(device, torch.float64)
    x = torch.randn(9, 3, 13, device=device).double()
    _engine._planned.cache_clear()
    layer(x[:4])
    clock = iter(range(10**9, 2 * 10**9))
    monkeypatch.setattr("time.perf_counter", lambda: next(clock))  # each plan takes a second
    with recurra.report() as found:
        for steps in (4, 9, 5, 9):
            layer(x[:steps])[0].sum().backward()
        thread = threading.Thread(target=torch.no_grad()(layer), args=(x[:, :2],))
        thread.start()
        thread.join()
    layer(x)
    common = {"ran on Recurra": "LSTM(13, 45, num_layers=2, bidirectional=True)", "device": str(x.device)}
    common |= {"precision": "float64", "kernel": recurra.explain(layer, x)[0].kernel}
    assert report_of(found) == (
        [
            common | {"pass": "train", "steps": "4-9", "batch": "3", "calls": "4", "compiling": "2.00 s"},
            common | {"pass": "infer", "steps": "9", "batch": "2", "calls": "1", "compiling": "1.00 s"},
        ],
        [],
    )
    assert "one step at a time" not in str(found)


def test_calls_of_one_step_get_a_pointer_to_whole_sequences(installed):
    layer, cell, once = torch.nn.GRU(3, 4), torch.nn.LSTMCell(3, 5), torch.nn.RNN(3, 6)
    with recurra.report() as found:
        for x in torch.randn(3, 1, 2, 3):
            layer(x), cell(x[0])
        once(x)
    assert "Called one step at a time: GRU(3, 4), LSTMCell(3, 5).\n" in str(found)
    assert all(keyword in str(found) for keyword in ("resets=", "lengths="))


class LayerNormLSTMCell(torch.nn.LSTMCell):
    def forward(self, x):
        return torch.nn.functional.layer_norm(x @ self.weight_ih.T, (4 * self.hidden_size,))


class LSTMTagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.LSTM(3, 4)

    def forward(self, x):
        return self.layer(x)[0].sin()


def left_in(found):
    return {row["left to PyTorch"]: (int(row["calls"]), row["why"]) for row in report_of(found)[1]}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_is_left_to_pytorch_is_listed_once_with_its_reason(installed):
    x = torch.randn(5, 2, 3)
    with recurra.report() as found:

        class MinimalGRU(torch.nn.Linear):
            pass

        for _ in range(2):
            LSTMTagger()(x)
            MinimalGRU(3, 4)(x)
            LayerNormLSTMCell(3, 4)(x[0])
            dynamic.GRU(3, 4)(x)
            torch.nn.RNN(3, 4, dtype=torch.complex64)(x.cfloat())
            torch.nn.GRU(3, 5)(x, TwoTensor(torch.randn(1, 2, 5), torch.randn(1, 2, 5)))
            torch.nn.GRU(3, 6, device="meta")(x.to("meta"))
    assert left_in(found) == {
        "MinimalGRU": (2, "its own code computes it"),
        "LayerNormLSTMCell": (2, "its own code computes it"),
        "GRU": (2, "it is quantized"),
        "RNN(3, 4)": (2, "Recurra has no kernels for torch.complex64"),
        "GRU(3, 5)": (2, "a TwoTensor wraps other tensors"),
    }


def test_without_install_pytorch_s_own_layers_are_listed():
    with recurra.report() as found:
        LSTMTagger()(torch.randn(5, 2, 3))
        torch.nn.GRUCell(3, 4)(torch.randn(2, 3))
    assert left_in(found) == dict.fromkeys(("LSTM", "GRUCell"), (1, "recurra.install() is not in effect"))


def test_a_class_s_name_stays_text():
    with recurra.report() as found:
        type("LSTM\x1b[2J", (torch.nn.Linear,), {})(3, 4)(torch.randn(3))
    assert list(left_in(found)) == ["LSTM\\x1b[2J"]


def test_reports_nest_and_leave_nothing_behind():
    layer, x = recurra.nn.GRU(3, 4), torch.randn(5, 2, 3)
    classes = torch.nn.Module, torch.nn.RNNBase, LSTMTagger
    before = [dict(vars(cls)) for cls in classes]
    with pytest.raises(KeyError), recurra.report() as outer:  # noqa: PT012
        with recurra.report() as inner:
            assert str(inner) == "No recurrent layer or cell ran."
            layer(x)
        layer(x)
        raise KeyError
    assert [report_of(found)[0][0]["calls"] for found in (inner, outer)] == ["1", "2"]
    assert [dict(vars(cls)) for cls in classes] == before


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_report_disturbs_no_tool(installed):
    model, x = LSTMTagger(), torch.randn(5, 2, 3)
    expected = model(x)
    with recurra.report() as found:
        assert b"recurra" not in pickle.dumps(vars(LSTMTagger)["__call__"])
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
        others = script(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model)), compiled
        assert_identical([other(x) for other in others], [expected] * 4)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_identical(compiled(x), expected)
    torch.compiler.reset()
    ran, left = report_of(found)
    assert ([row["calls"] for row in ran], left) == (["4"], [])


@pytest.mark.parametrize("make", [make_layer, make_cell])
def test_a_profile_names_both_passes(installed, device, make):
    module, x = make("gru", 13, HIDDEN).to(device), torch.randn(3, 13, device=device)
    with torch.autograd.profiler.profile() as profile:
        flatten(module(x))[0].sum().backward()
        with torch.no_grad():
            module(x)
    counts = {event.key: event.count for event in profile.key_averages()}
    assert (counts["recurra::rnn"], counts["recurra::rnn_backward"]) == (2, 1)


def flops_of(module, *arguments):
    with FlopCounterMode(display=False) as forward:
        y = flatten(module(*arguments))[0]
    with FlopCounterMode(display=False) as backward:
        y.sum().backward()
    return forward.get_total_flops(), backward.get_total_flops()


@pytest.mark.parametrize(
    ("cell", "options"),
    [("gru", {"num_layers": 2}), ("tanh", {"bidirectional": True, "bias": False}), ("lstm", {"proj_size": 3})],
)
def test_operations_are_counted_as_pytorch_counts_its_own(installed, cell, options):
    layer, x = make_layer(cell, 5, 7, nn=torch.nn, **options).double(), torch.randn(6, 2, 5).double()
    frozen, step = copy.deepcopy(layer), make_cell(cell, 5, 7).double()
    for name, weight in frozen.named_parameters():
        weight.requires_grad_(name == f"weight_hh_l{layer.num_layers - 1}")

    def counts():
        return [
            flops_of(layer, x),
            flops_of(layer, x.clone().requires_grad_(), layer(x)[1]),
            flops_of(layer, pack_padded_sequence(x, [6, 2]))[0],
            flops_of(frozen, x)[0],
            flops_of(step, x[0]),
            flops_of(step, x[0], step(x[1])),
        ]

    with uninstalled():
        expected = counts()
    assert counts() == expected
    assert min(expected[0]) > 0


def test_operations_are_counted_without_data():
    expected = flops_of(Network(), torch.randn(3, 7, 4))
    assert flops_of(Network().to("meta"), torch.randn(3, 7, 4, device="meta")) == expected
    with FakeTensorMode():
        assert flops_of(Network(), torch.randn(3, 7, 4)) == expected
