"""Whatever torch.nn takes in place of a plain value, Recurra takes with the same result."""

import copy
import random
from fractions import Fraction

import numpy as np
import pytest
import torch
from cases import CELLS, assert_identical, flatten, make_cell, make_layer
from oracle import assert_near
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import recurra
from recurra.nn import _arguments, _convert, _engine

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:RNN module weights are not part")

NUMPY_INTEGERS = [getattr(np, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
INTEGERS = [int, *NUMPY_INTEGERS, np.array, torch.tensor]


def misaligned(tensor):
    memory = torch.frombuffer(bytearray(tensor.nbytes + 8), dtype=tensor.dtype, count=tensor.numel(), offset=1)
    return memory.view(tensor.shape).copy_(tensor) if tensor.is_cpu else tensor


# Each gives a tensor with the same values, but for the two that have their own.
DISGUISES = {
    "plain": lambda t: t,
    "negated": lambda t: torch._neg_view(-t),
    "imaginary": lambda t: torch.complex(t, -t).conj().imag,
    "column-major": lambda t: t.permute(*range(t.dim())[::-1]).contiguous().permute(*range(t.dim())[::-1]),
    "offset": lambda t: torch.cat([t[-1:], t])[1:],
    "misaligned": misaligned,
    "sparse": lambda t: t.to_sparse(),
    "expanded": lambda t: t[:1].expand_as(t),
    "zero": lambda t: torch._efficientzerotensor(t.shape, dtype=t.dtype, device=t.device),
}


class Trial:
    """One seeded call, some of whose sizes and tensors are odd."""

    def __init__(self, seed, device):
        self.draw, self.options = random.Random(seed).choice, {"device": device, "dtype": torch.float64}
        torch.manual_seed(seed)
        self.cell, self.used = self.draw(CELLS), []

    def disguised(self, tensor):
        self.used.append(self.draw(["plain"] * 8 + list(DISGUISES)))
        return DISGUISES[self.used[-1]](tensor.detach())

    def random(self, *shape):
        return self.disguised(torch.randn(shape, **self.options))

    def disguise_weights(self, module):
        for name, weight in list(module.named_parameters()):
            setattr(module, name, torch.nn.Parameter(self.disguised(weight)))
        return module

    def layer(self):
        layers, both = self.draw(INTEGERS)(self.draw((1, 2))), self.draw((False, True))
        options = {"proj_size": self.draw(INTEGERS)(self.draw((0, 3)))} if self.cell == "lstm" else {}
        layer = make_layer(self.cell, 4, 5, layers, nn=torch.nn, bidirectional=both, **options, **self.options)
        layer.dropout = self.draw((int, float, np.float32, np.float64, np.int8, Fraction, torch.tensor))(0)
        batch = self.draw(((), (2,)))
        widths = (int(layer.proj_size) or 5, 5) if self.cell == "lstm" else (5,)
        states = [self.random(int(layers) * (1 + both), *batch, width) for width in widths]
        return self.disguise_weights(layer), self.random(3, *batch, 4), self.state_of(states)

    def step(self):
        cell = make_cell(self.cell, self.draw(INTEGERS)(4), self.draw(INTEGERS)(5), **self.options)
        states = [self.random(2, 5) for _ in range(1 + (self.cell == "lstm"))]
        return self.disguise_weights(cell), self.random(2, 4), self.state_of(states)

    def state_of(self, states):
        pair = self.draw((tuple, list, lambda states: torch.stack([state.to_dense() for state in states])))
        return pair(states) if self.cell == "lstm" else states[0]


def results_of(module, x, hx, disguise):
    """The outputs of both passes, and the gradients."""
    with torch.no_grad():
        inferred = flatten(module(x, hx))
    outputs = flatten(module(x, hx))
    given = [DISGUISES[disguise](output.detach().cos()) for output in outputs]
    gradients = torch.autograd.grad(outputs, list(module.parameters()), given)
    return [each.to_dense() for each in (*inferred, *outputs, *gradients)]


@pytest.mark.parametrize("kind", ["layer", "step"])
def test_odd_sizes_and_tensors_give_what_torch_nn_gives(device, kind, monkeypatch):
    monkeypatch.setattr(_convert, "_may_lie_in_cudnn_buffer", lambda weight: weight.layout is torch.strided)
    seen = set()
    for seed in range(150):
        trial = Trial(seed, device)
        disguise = trial.draw([name for name in DISGUISES if name != "sparse"])
        try:
            call = getattr(trial, kind)()
            with torch.backends.cudnn.flags(enabled=False):  # which itself reads the bytes of a negated weight
                expected = results_of(*call, disguise)
        except (RuntimeError, TypeError, ValueError, AttributeError):
            continue
        seen.update(trial.used)
        _arguments._describe.cache_clear()
        try:
            recurra.install()
            assert_near(results_of(*call, disguise), expected, 1e-12)
            recurra.uninstall()
            if kind == "layer":
                assert_near(results_of(recurra.accelerate(call[0]), *call[1:], disguise), expected, 1e-12)
        except Exception as error:
            raise AssertionError(f"seed {seed}, with {trial.used} and {disguise} gradients") from error
        finally:
            recurra.uninstall()
    assert seen >= DISGUISES.keys() - {"sparse"}


@pytest.mark.parametrize("option", ["num_layers", "proj_size"])
def test_a_numpy_size_spoils_no_later_call_and_can_be_compiled_and_exported(installed, option):
    x = torch.randn(3, 2, 4)
    for nn in (recurra.nn, torch.nn):
        _arguments._describe.cache_clear()
        _engine._planned.cache_clear()
        odd, plain = nn.LSTM(4, 5, **{option: np.int64(2)}), nn.LSTM(4, 5, **{option: 2})
        plain.load_state_dict(odd.state_dict())
        actual = [odd(x), torch.compile(odd, backend="aot_eager")(x), torch.export.export(odd, (x,)).module()(x)]
        assert_identical(actual, [plain(x)] * 3)
    torch.compiler.reset()


def test_recurra_s_own_options_may_be_numpy_s():
    plain, x = recurra.nn.LSTM(4, 5, reverse=True, cell_clip=0.25), torch.randn(3, 2, 4)
    odd = recurra.nn.LSTM(4, 5, reverse=np.True_, cell_clip=np.float32(0.25))
    odd.load_state_dict(plain.state_dict())
    assert_identical(odd(x, cell_states=np.True_), plain(x, cell_states=True))
    assert_identical(torch.export.export(odd, (x,)).run_decompositions().module()(x), plain(x))


def odd_lengths(values):
    for kind in NUMPY_INTEGERS:
        array = np.array(values, kind)
        yield from (array, array[::-1].copy()[::-1], array.repeat(2)[::2], list(array), torch.from_numpy(array))
        yield array.astype(array.dtype.newbyteorder())
    yield np.broadcast_to(np.array(values), len(values))  # which is read-only
    yield np.array(values, object)
    yield [np.uint64(values[0]), torch.tensor(values[1]), *values[2:]]
    yield from (DISGUISES[name](torch.tensor(values)) for name in ("negated", "offset", "misaligned", "sparse"))


@pytest.mark.filterwarnings("error")
def test_lengths_may_be_any_integers_in_any_layout(device):
    stock, x, values = torch.nn.GRU(4, 5).to(device, torch.float64), torch.randn(6, 3, 4).double().to(device), [2, 6, 3]
    y, h = stock(pack_padded_sequence(x, values, enforce_sorted=False))
    layer = recurra.accelerate(copy.deepcopy(stock))
    for lengths in (*odd_lengths(values), torch._neg_view(-torch.tensor(values, device=device))):
        assert_near(layer(x, lengths=lengths), [pad_packed_sequence(y)[0], h], 1e-12)
    assert_near(layer(x[:, 0], lengths=np.uint8(2))[1:], [h[:, 0]], 1e-12)


def test_a_reset_is_true_whatever_its_byte(lean_target):
    layer, x = recurra.nn.LSTM(13, 45).to(lean_target), torch.randn(6, 3, 13, device=lean_target)
    flags = torch.randint(2, (6, 3), dtype=torch.uint8, device=lean_target)
    assert_identical(layer(x, resets=(flags * 254).view(torch.bool)), layer(x, resets=flags.bool()))


def test_functionalize_goes_on_working_under_install(request):
    layer, cell, x = torch.nn.GRU(4, 5).double(), torch.nn.GRUCell(4, 5).double(), torch.randn(3, 2, 4).double()
    expected = [*layer(x), cell(x[0])]
    request.getfixturevalue("installed")
    assert_near([*torch.func.functionalize(layer)(x), torch.func.functionalize(cell)(x[0])], expected, 1e-12)
