"""A change to a cell never gives a stale result, and what does not fit runs as the loop."""

import dataclasses
import enum
import functools
import random
import sys
import types
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from looping import assert_is_the_loop, assert_same, loop, normal, scan, tensors
from torch import nn

import recurra
from recurra.scanning import _cache

T, B, H = 3, 4, 6
SCALE = 1.0
settings = types.ModuleType("settings")
settings.shift = 0.0


@dataclasses.dataclass
class Options:
    gain: float = 1.0


def helper(h, power=1):
    return h**power * SCALE + settings.shift


class Changing(nn.Module):
    leak = 0.5

    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(H, H), nn.LayerNorm(H)
        self.rate, self.rates, self.table, self.options = 0.5, [1.0, 2.0], {"a": (1.0,)}, Options()
        self.activation, self.array, self.plain = torch.tanh, np.ones(H), torch.ones(H, dtype=torch.float64)
        self.register_buffer("offset", torch.zeros(H))
        self.double()

    def mix(self, x, h):
        return x * self.rate + h * self.leak * self.options.gain

    def forward(self, x, h):
        h = self.activation(self.norm(self.linear(self.mix(x, helper(h)))) * self.rates[1] * self.table["a"][0])
        h = h * torch.from_numpy(self.array) * self.plain + self.offset + (1 if self.training else 2)
        return h, h


CHANGES = {
    "number": lambda cell, patch: setattr(cell, "rate", 0.25),
    "list": lambda cell, patch: cell.rates.insert(0, 3.0),
    "dict": lambda cell, patch: cell.table.update(a=(2.0,)),
    "object": lambda cell, patch: setattr(cell.options, "gain", 2.0),
    "array": lambda cell, patch: cell.array.fill(2),
    "function": lambda cell, patch: setattr(cell, "activation", torch.sigmoid),
    "partial": lambda cell, patch: setattr(cell, "activation", functools.partial(F.leaky_relu, negative_slope=0.3)),
    "submodule": lambda cell, patch: setattr(cell, "norm", nn.RMSNorm(H).double()),
    "its attribute": lambda cell, patch: setattr(cell.norm, "eps", 1.0),
    "training": lambda cell, patch: cell.eval(),
    "weight": lambda cell, patch: cell.linear.weight.data.mul_(-1),
    "new weight": lambda cell, patch: setattr(cell.linear, "weight", nn.Parameter(normal(H, H))),
    "no bias": lambda cell, patch: setattr(cell.linear, "bias", None),
    "buffer": lambda cell, patch: cell.offset.add_(1),
    "tensor": lambda cell, patch: setattr(cell, "plain", normal(B, H).detach()),
    "class": lambda cell, patch: patch.setattr(Changing, "leak", 0.1),
    "method": lambda cell, patch: patch.setattr(Changing, "mix", lambda self, x, h: x - h),
    "own method": lambda cell, patch: setattr(cell, "mix", lambda x, h: x - h),
    "global": lambda cell, patch: patch.setitem(globals(), "SCALE", 2.0),
    "module": lambda cell, patch: patch.setattr(settings, "shift", 1.0),
    "default": lambda cell, patch: patch.setattr(helper, "__defaults__", (2,)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_followed(name, monkeypatch):
    cell, xs, h = Changing(), normal(T, B, H), normal(B, H)
    before = scan(cell, xs, h)[0]
    CHANGES[name](cell, monkeypatch)
    assert not torch.allclose(loop(cell, xs, h)[0], before)
    assert_is_the_loop(cell, xs, h)


def test_a_parameter_that_thaws_gets_its_gradient():
    cell, xs, h = Changing().requires_grad_(False), normal(T, B, H), normal(B, H)
    assert_is_the_loop(cell, xs, h)
    assert_is_the_loop(cell.requires_grad_(), xs, h)


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], _cache.trace
    monkeypatch.setattr(_cache, "_kept", {})
    monkeypatch.setattr(_cache, "trace", lambda *arguments: made.append(arguments[-1]) or trace(*arguments))
    return made


def test_new_sizes_weights_closures_and_counters_do_not_trace_again(traces):
    for index, (steps, batch) in enumerate([(3, 4), (9, 4), (3, 2), (1, 60)]):
        cell, weight, xs, h = Changing(), normal(H), normal(steps, batch, H), normal(batch, H)
        cell.updates = index
        step = lambda x, h, cell=cell, weight=weight: cell(x * weight / x.size(-1), h)  # noqa: E731
        assert_same(tensors(scan(step, xs, h)), tensors(loop(step, xs, h)))
    assert len(traces) == 1


@pytest.mark.parametrize("read", [len, lambda x: x.shape[0], lambda x: x.size(0), lambda x: x.t().size(1), torch.numel])
def test_a_step_that_reads_the_batch_size_gets_each_one(read):
    for batch in 2, 7, 1, 3:
        assert_is_the_loop(lambda x, h: (h, h + x / read(x)), normal(T, batch, H), normal(batch, H))


class Averaged(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.detach()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / gradient.shape[0]


def cleared_from_eight(x, h):
    h = h + x
    h[8:] = 0
    return h


@pytest.mark.filterwarnings("ignore:.*runs as a Python loop")
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, h: Averaged.apply(h) * x + h,
        cleared_from_eight,
        lambda x, h: torch.cat([x[:8], h[8:]]) + h,
        lambda x, h: torch.cat([part * (index + 1) for index, part in enumerate(h.split(8))]) + x,
        lambda x, h: h.roll(7, 0) + x,
        lambda x, h: (h + x) / torch.ones(H).expand_as(h).sum(0),
    ],
)
def test_a_small_batch_does_not_stand_for_a_large_one_that_differs(formula):
    for batch in 4, 12:
        assert_is_the_loop(lambda x, h: (h, formula(x, h)), normal(T, batch, H), normal(batch, H), run=recurra.scan)


class Settings(dict):
    pass


class Kind(enum.Enum):
    only = 1

    def __call__(self, h):
        return h * SCALE


class Holder:
    def scaled(self, h, power):
        return h**power * self.rate

    linear = functools.partialmethod(scaled, power=1)


def imported(h):
    import settings_of_a_cell

    return h * settings_of_a_cell.rate


@pytest.mark.parametrize("name", ["import", "parameter", "dict", "partialmethod", "weak", "enum", "library"])
def test_a_change_is_followed_however_it_is_reached(name, monkeypatch):
    holder, module, parameter, table = Holder(), types.ModuleType("settings_of_a_cell"), normal(H), Settings()
    transform, weak = torch.distributions.AffineTransform(0.0, 1.0), weakref.ref(holder)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    formula = {
        "import": imported,
        "parameter": lambda h: h * parameter.rate,
        "dict": lambda h: h * table.rate,
        "partialmethod": lambda h: holder.linear(h),
        "weak": lambda h: h * weak().rate,
        "enum": Kind.only,
        "library": transform,
    }[name]
    for rate in 1.0, 2.0:
        holder.rate = module.rate = parameter.rate = table.rate = transform.scale = rate
        monkeypatch.setitem(globals(), "SCALE", rate)
        assert_is_the_loop(lambda x, h: (h, formula(h) + x), normal(T, B, H), normal(B, H))


def test_a_cell_that_is_wrapped_for_ddp_sees_each_call(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        cell = nn.parallel.DistributedDataParallel(nn.GRUCell(H, H).double())
        for _ in range(5):
            with recurra.report() as found, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                recurra.scan(cell, normal(T, B, H), normal(B, H))[0].sum().backward()
            assert "ran on Recurra" not in str(found)
    finally:
        torch.distributed.destroy_process_group()


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.v, self.seen = torch.zeros((), dtype=torch.float64), []

    def forward(self, x, h):
        self.v = self.v * 0.5 + x
        self.seen.append(len(self.seen))
        return self.v, h * len(self.seen)


def test_state_on_a_module_is_stepped_by_the_loop_alone():
    ours, theirs, xs, h = Remembering(), Remembering(), normal(T, B, H), normal(B, H)
    with pytest.warns(UserWarning, match="keeps state of its own"):
        assert_same(tensors(recurra.scan(ours, xs, h)), tensors(loop(theirs, xs, h)))
    assert ours.seen == theirs.seen


def test_a_batch_norm_counts_only_the_true_steps():
    ours, theirs, xs, h = nn.BatchNorm1d(H).double(), nn.BatchNorm1d(H).double(), normal(T, B, H), normal(B, H)
    with pytest.warns(UserWarning, match="in place"):
        recurra.scan(lambda x, h: (h, ours(x)), xs, h)
    loop(lambda x, h: (h, theirs(x)), xs, h)
    assert_same([*ours.buffers()], [*theirs.buffers()])


def with_tensor_hook(x, h):
    y = h * x
    if y.requires_grad:
        y.register_hook(torch.neg)
    return y


def straight_through(x, h):
    y = h * x
    y.data.round_()
    return y


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(gradient.numpy() * 2)


UNFIT = {
    "attention": (lambda x, h: (h @ x.t()).softmax(1) @ x, "both sides of its matrix product vary"),
    "branch": (lambda x, h: h + x if h.sum() > 0 else h - x, "mixes the sequences"),
    "item": (lambda x, h: h + x[0, 0].item(), "numbers into Python"),
    "tolist": (lambda x, h: h + x.tolist()[0][0], "numbers into Python"),
    "mean": (lambda x, h: h + x.mean(0), "mixes the sequences"),
    "flip": (lambda x, h: h.flip(0) + x, "mixes the sequences"),
    "first": (lambda x, h: h + x[:1], "mixes the sequences"),
    "unknown": (lambda x, h: (h + x).cumprod(1), "it calls aten.cumprod"),
    "rounding": (lambda x, h: (h + x).float().double(), "rounds to torch.float32"),
    "integers": (lambda x, h: h + (x * 3).long(), "computes with integers"),
    "hook": (with_tensor_hook, "a tensor's hook"),
    "data": (straight_through, "without autograd's knowledge"),
    "numpy backward": (lambda x, h: ThroughNumpy.apply(x + h) + 1, "numbers into Python"),
    "index": (lambda x, h: h[:, [1, 0, 2, 3, 4, 5]], "indexes with a tensor or a list"),
    "long": (lambda x, h: functools.reduce(lambda y, _: y.sin(), range(2001), h), "over 2000 operations"),
}


@pytest.mark.parametrize("name", UNFIT)
def test_what_does_not_fit_is_named_with_its_line_and_runs_as_the_loop(name):
    (formula, why), xs, h = UNFIT[name], normal(T, B, H), normal(B, H)

    def cell(x, h):
        return h, formula(x, h)

    with pytest.raises(NotImplementedError, match=why):
        scan(cell, xs, h)
    with pytest.warns(UserWarning, match=f"scan.cell. runs as a Python loop.*{why}") as warned:
        ours = [tensors(recurra.scan(cell, xs, h)) for _ in range(2)]
    assert [each.filename for each in warned] == [__file__]
    assert name == "flip" or f", at {__file__}:" in str(warned[0].message)
    assert_same(ours[1], tensors(loop(cell, xs, h)))


@pytest.mark.parametrize("draw", [random.random, lambda: np.random.rand(), np.random.default_rng(0).random])
def test_numbers_from_other_generators_are_drawn_at_each_step(draw):
    with pytest.warns(UserWarning, match="Python loop"):
        ys, _ = recurra.scan(lambda x, h: x + draw(), torch.zeros(T, B, H), torch.zeros(B, H))
    assert ys.unique().numel() == T


@pytest.mark.parametrize("layer", [nn.GRU, recurra.nn.GRU])
def test_a_whole_layer_within_a_step_runs_as_the_loop(layer):
    layer = layer(H, H).double()
    with pytest.warns(UserWarning, match="Python loop"):
        assert_is_the_loop(
            lambda x, h: (h, layer(x[None], h[None])[0][0]), normal(T, B, H), normal(B, H), run=recurra.scan
        )


def test_another_device_runs_the_loop_and_says_so():
    with pytest.warns(UserWarning, match="not all on the CPU"):
        ys, _ = recurra.scan(lambda x, h: h + x, torch.ones(T, B, H, device="meta"), torch.ones(B, H, device="meta"))
    assert ys.shape == (T, B, H)
