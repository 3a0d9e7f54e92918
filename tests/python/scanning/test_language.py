"""What a step may hold."""

import math

import pytest
import torch
import torch.nn.functional as F
from cases import STRATEGIES, has_strategy
from conftest import INSTRUCTION_SETS
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from looping import assert_is_the_loop, assert_same, loop, normal, scan, with_gradients
from oracle import FLOORS, error_of
from torch import nn

import recurra
from recurra.bench._scan import Case
from recurra.bench._user_cases import CASES, Size

T, B, H = 4, 3, 8


@pytest.fixture(autouse=True)
def _on_each_device(device):
    with torch.device(device):
        yield


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_sixteen_cells_meet_the_error_rule(name, dtype, device):
    if name in ("plif", "radlif") and dtype != torch.float32:
        pytest.skip("rounding to 16 bits flips spikes")
    assert Case(name, Size(T=12, B=5, I=5, H=40), dtype, True, torch.device(device)).failure() is None


def set_half(a, b):
    out = torch.zeros_like(a)
    out[:, :4] = b[:, 4:]
    out[:, 4:] += a[:, :4]
    return out


def fill_empty(a, b):
    out = a.new_empty(len(a), H)
    out[:, ::2], out[:, 1::2] = a[:, :4], b[:, :4]
    return out


def change_chunks(a, b):
    both = a * b
    left, right = both[:, :4], both[:, 4:]
    left.add_(1)
    right.mul_(3)
    return both


def without_gradient(a, b):
    with torch.no_grad():
        scale, half = (a * b).clamp_(-1, 1), b[:, :4]
    return a * scale + half.repeat(1, 2)


UNARY = """sigmoid tanh exp expm1 exp2 erf sin cos atan sinh cosh abs sign neg square floor ceil round trunc frac
relu nan_to_num clone detach""".split()  # noqa: SIM905
OF_POSITIVES = ["log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal"]
ACTIVATIONS = """relu6 leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid hardtanh hardshrink
softshrink tanhshrink hardswish""".split()  # noqa: SIM905
FORMULAS = {
    **{name: lambda a, b, name=name: getattr(a * 3, name)() * b for name in UNARY},
    **{name: lambda a, b, name=name: getattr(a * a + 0.1, name)() for name in OF_POSITIVES},
    **{name: lambda a, b, name=name: getattr(F, name)(a * 4) for name in ACTIVATIONS},
    "tan": lambda a, b: (a.tanh() * 1.5).tan() * b,  # near a pole, rounding errors would be all that is compared
    "numbers": lambda a, b: (2 - a) / 3 + 1 / (2 + b * b) - torch.add(a, b, alpha=2) * torch.sub(a, 1, alpha=3),
    "powers": lambda a, b: a**3 + (b * b + 1) ** -0.5 + 2**a + (a * a + 1) ** b + (b * b + 1) ** 1.7 + a**0,
    "extremes": lambda a, b: torch.maximum(a, b) * torch.min(a, b * 2),
    "clamps": lambda a, b: a.clamp(-0.3, 0.4) + b.clamp_min(0) + a.clamp(max=b) + b.clamp(a - 1, a + 1),
    "logic": lambda a, b: torch.where(((a > 0) & ~(b <= 0)) | ((a != b) ^ (a >= 1)), a, b) + (a < b).to(a.dtype),
    "masks": lambda a, b: a.masked_fill(b > 0, 2.0) + torch.where(a.bool(), 1.0, b) + torch.heaviside(a, b).detach(),
    "lerp": lambda a, b: torch.lerp(a, b, a) + torch.lerp(a, b, 0.25),
    "fused": lambda a, b: torch.addcmul(a, a, b, value=2) + torch.addcdiv(a, b, a * a + 1),
    "logaddexp": lambda a, b: torch.logaddexp(a, b) + torch.logit(a.sigmoid(), 0.3),
    "options": lambda a, b: F.gelu(a, approximate="tanh") + F.softplus(b, 2, 1) + F.threshold(a, 0.1, 2) + F.elu(b, 2),
    "glu": lambda a, b: F.glu(torch.cat([a, b], 1)),
    "in place": lambda a, b: F.relu((a * b).add_(a).mul_(2), inplace=True),
    "chunks in place": change_chunks,
    "assigned": set_half,
    "empty": fill_empty,
    "no_grad": without_gradient,
    "data": lambda a, b: a * b.data + (a - a.detach()) * torch.ones_like(b) + torch.tensor(2.0),
    "split": lambda a, b: torch.cat([*a.split([3, 5], -1)[::-1]], -1) * torch.hstack([b.narrow(1, 2, 6), a[:, -2:]]),
    "stack": lambda a, b: torch.stack([a, b], 1).transpose(1, 2).flatten(1)[:, 3:11] * torch.stack([a, b]).sum(0),
    "moved": lambda a, b: a.flip(1) * b.roll(3, 1) + F.pad(a[:, :5], (1, 2), value=0.5) + b[:, :2].repeat(1, 4),
    "spread": lambda a, b: a[:, :1] * b + a[:, :2].repeat_interleave(4, 1) + b[:, 3].unsqueeze(1).expand(-1, H),
    "batch last": lambda a, b: (a.t() * b.t().sum(0)).t() + a.unsqueeze(0).squeeze(0),
    "moments": lambda a, b: (a - a.mean(1, keepdim=True)) / b.std(-1, keepdim=True) + b.var(1, correction=0)[:, None],
    "norms": lambda a, b: F.layer_norm(a, (H,)) * F.rms_norm(b, (H,)) + F.normalize(a) + b.norm(1, 1, True),
    "groups": lambda a, b: F.group_norm(a, 2) + F.layer_norm(b.view(-1, 2, 4), (4,)).flatten(1),
    "softmax": lambda a, b: a.softmax(-1) + b.view(-1, 4, 2).log_softmax(2).flatten(1),
    "running": lambda a, b: a.softmax(1).cumsum(1) + b.logsumexp(1, True) + (a.tanh() * 0.9).atanh(),
    "dot": lambda a, b: torch.einsum("bi,bi->b", a, b)[:, None] * a,
    "one half": lambda a, b: a.view(-1, 2, 4).sum(1).repeat(1, 2) * torch.cat([b[:, :7], b.new_ones(len(b), 1)], 1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_an_operation_on_the_state_and_a_hoisted_one_are_pytorchs(name, device):
    formula, weight = FORMULAS[name], normal(H)

    def cell(x, h):
        y = formula(x * weight, h) + formula(h, x) + formula(x, x * weight)
        return y, (y * 0.3).tanh()

    # PyTorch takes a sixth in float32 for this slope.
    for batch in (B, 17) if device == "cpu" else (B,):  # the second hoists nothing, as on a GPU
        assert_is_the_loop(
            cell, normal(T, batch, H), normal(batch, H), [weight], bound=1e-7 if name == "hardswish" else 1e-12
        )


@pytest.mark.parametrize(
    "formula",
    [
        F.relu,
        torch.abs,
        F.leaky_relu,
        F.hardtanh,
        F.logsigmoid,
        F.elu,
        lambda x: x.clamp(0, 1),
        lambda x: x.clamp(-x),
        lambda x: x.maximum(-x),
    ],
)
def test_slopes_at_corners_are_pytorchs(formula):
    h = torch.tensor([[-1.0, 0, 1]] * 2, dtype=torch.float64, requires_grad=True)
    assert_is_the_loop(lambda x, h: (formula(h), h + x), torch.zeros(2, 2, 3, dtype=torch.float64), h)


@pytest.mark.parametrize("instructions", INSTRUCTION_SETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_are_accurate_over_their_whole_range(instructions, dtype, device):
    info = torch.finfo(dtype)
    sizes = torch.cat([torch.logspace(-30, 30, 1500, dtype=dtype), torch.linspace(0, 12, 1500, dtype=dtype)])
    x = torch.cat([sizes, -sizes, torch.tensor([math.inf, -math.inf, math.nan, 88.5, -87, 709, 4095.9], dtype=dtype)])
    for name in "exp", "expm1", "log", "log1p", "sqrt", "erf", "sin", "cos", "atan", "round", "floor", "abs", "relu":
        function = getattr(torch, name)
        with recurra.backend(instructions if device == "cpu" else "auto"):
            actual = scan(lambda x, h, f=function: (f(h), h + x), torch.zeros_like(x)[None, None], x[None])[0][0, 0]
        expected = function(x.double()).to(dtype)
        floor = info.eps if name in ("sin", "cos") else info.tiny  # subnormal numbers are flushed
        torch.testing.assert_close(
            actual,
            expected,
            rtol=(8 if name == "erf" else 3) * info.eps,
            atol=floor,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


PRODUCTS = {
    "plain": lambda x, h, w: h @ w[0],
    "linear": lambda x, h, w: F.linear(h, w[0], w[1, 0]),
    "on the left": lambda x, h, w: (w[0] @ h.t()).t(),
    "scaled": lambda x, h, w: torch.addmm(x, h, w[0], beta=0.5, alpha=2),
    "joined": lambda x, h, w: torch.cat([h, x, h * x], 1) @ w[:3].flatten(0, 1),
    "twice": lambda x, h, w: (h @ w[0]).tanh() @ w[0] + h @ w[0].t(),
    "vector": lambda x, h, w: (h @ w[0, 0])[:, None] * x,
    "strided": lambda x, h, w: h[:, :4] @ w.view(16, 16)[:8:2, ::2],
    "heads": lambda x, h, w: torch.einsum("bki,kio->bko", h.view(-1, 2, 4), w[:2, :4, :4]).flatten(1),
    "shared by heads": lambda x, h, w: (h.view(-1, 2, 4) @ w[0, :4, :4]).flatten(1),
    "gates": lambda x, h, w: torch.matmul(h, w).sum(0),
    "masked": lambda x, h, w: h @ (w[0] * (1 - torch.eye(H))).softmax(0),
    "low rank": lambda x, h, w: h @ w[0, :, :2] @ w[1, :2],
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("steps", [1, 6], ids=["in place", "packed"])
def test_a_product_is_pytorchs(name, steps):
    w = normal(4, H, H)

    def cell(x, h):
        h = (PRODUCTS[name](x, h, w) * 0.3 + PRODUCTS[name](x * 2, x, w) * 0.2).tanh()
        return h, h

    for batch in 1, B, 17:
        assert_is_the_loop(cell, normal(steps, batch, H), normal(batch, H), [w])


def test_interleaved_gates_are_gathered():
    linear = nn.Linear(100, 200).double()

    def cell(x, h):
        gate, value = linear(h).view(-1, 100, 2).unbind(2)
        return gate, gate.sigmoid() * value.tanh() + x

    assert_is_the_loop(cell, normal(T, B, 100), normal(B, 100), linear.parameters())


@pytest.mark.parametrize("installed", [False, True])
def test_stock_modules_fit_within_a_cell(installed):
    modules = nn.ModuleList([nn.Embedding(9, 5, padding_idx=0), nn.LSTMCell(5, H), nn.GRUCell(H, H, bias=False)])
    modules += [nn.RNNCell(H, H, nonlinearity="relu"), nn.BatchNorm1d(H), nn.PReLU(H), nn.Dropout(0.5)]
    modules.append(nn.utils.parametrizations.weight_norm(nn.Linear(H, H)))
    embed, lstm, gru, elman, *others = modules.double().eval()
    others[0].running_mean.normal_()

    def cell(token, state):
        first, second = state
        first = lstm(embed(token), first)
        second = elman(gru(first[0], second), second)
        return nn.Sequential(*others)(second), (first, second)

    try:
        recurra.install() if installed else None
        state = (normal(B, H), normal(B, H)), normal(B, H)
        assert_is_the_loop(cell, torch.randint(9, (T, B)), state, modules.parameters())
    finally:
        recurra.uninstall()


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bound):
        ctx.bound = bound
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-ctx.bound, ctx.bound), None


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Spike(torch.autograd.Function):
    """It assigns through a mask, and gives its threshold a gradient."""

    @staticmethod
    def forward(v, threshold):
        return (v > threshold).to(v.dtype)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        v, threshold = ctx.saved_tensors
        slope = gradient * (1 - (v - threshold).abs())
        slope[slope * gradient < 0] = 0
        return slope, -slope


class Squashed(torch.autograd.Function):
    """Its slope is not the true one, and reads its result. A second result takes no gradient."""

    @staticmethod
    def forward(ctx, x):
        y, positive = x.tanh(), x > 0
        ctx.save_for_backward(x, y)
        ctx.mark_non_differentiable(positive)
        return y, positive

    @staticmethod
    def backward(ctx, gradient, _):
        x, y = ctx.saved_tensors
        return gradient * (2 - y * y) * x.cos()


@pytest.mark.parametrize(
    ("function", "is_linear"),
    [
        (lambda x, p: Clipped.apply(x, 0.2) + x, False),
        (Spike.apply, False),
        (lambda x, p: Squashed.apply(Reversed.apply(x * p))[0], True),
    ],
    ids=["clipped", "spike", "nested"],
)
def test_a_custom_backward_holds_on_states_inputs_and_parameters(function, is_linear):
    """Only a backward that is linear in the gradient has a second derivative."""
    w, p, xs, h0 = leaves = normal(H, H), normal(H), normal(T, B, H), normal(B, H)

    def cell(x, h):
        y = function(h @ (function(w, p) if is_linear else w) * 0.3 + function(x, p) + h, p)
        return y, y.sin() + h * 0.5

    assert_is_the_loop(cell, xs, h0, [w, p])

    def curvature(run):
        slopes = torch.autograd.grad(run(cell, xs, h0)[1].square().sum(), leaves, create_graph=True)
        return with_gradients(slopes, leaves)

    if is_linear:
        assert_same(curvature(scan), curvature(loop))


def test_a_backward_that_clips_sees_each_steps_gradient():
    def cell(x, state):
        h, mask = state
        return h, (h * Clipped.apply(mask * 2, 0.2) + x, mask)

    xs, h, p = normal(T, B, H), normal(B, H), normal(H)
    assert_is_the_loop(cell, xs, (h, normal(B, H)))
    with pytest.raises(NotImplementedError, match="on parameters is not linear"):
        scan(lambda x, h: h * Clipped.apply(p, 0.2) + x, xs, h)


def test_a_tensor_that_the_step_holds_for_each_sequence_is_a_constant_of_it():
    for batch in 3, 7, 8:
        mask, static, w = normal(batch, H), normal(batch, 2), normal(H + 2, H)

        def cell(x, h, mask=mask, static=static, w=w):
            h = (torch.cat([h * mask, static], 1) @ w * 0.3 + x).tanh()
            return h, h

        assert_is_the_loop(cell, normal(T, batch, H), normal(batch, H), [mask, static, w])


def test_an_assigned_number_and_an_indexed_table_get_their_gradients():
    number, table = normal(), normal(9, H)

    def cell(token, h):
        h = h + table[token]
        h[:, 1] = number
        return h, h.tanh() * torch.empty_like(h).fill_(number.sigmoid())

    assert_is_the_loop(cell, torch.randint(9, (T, B)), normal(B, H), [number, table])


def test_a_number_is_compared_in_the_tensors_own_type():
    xs = torch.full((T, B, H), 0.1)
    assert_is_the_loop(lambda x, h: (h, h + (x == 0.1) + (x > 0.1)), xs, normal(B, H))


def test_a_slope_that_the_loop_never_takes_spreads_no_nan():
    def cell(x, state):
        h, size = state
        return h * x, (h * x, size + (h - h).sqrt())

    xs, h, size = normal(T, B, H), normal(B, H), normal(B, H)
    ours, theirs = (with_gradients(run(cell, xs, (h, size))[0], [xs, h, size]) for run in (scan, loop))
    assert ours[-1] is None
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda h: F.dropout(torch.ones_like(h), 0.2), 1, 0.5),
        (lambda h: torch.bernoulli(h + 0.1), 0.1, 0.3),
        (lambda h: h.new_empty(h.shape).bernoulli_(0.9), 0.9, 0.3),
        (lambda h: torch.empty_like(h).uniform_(-1, 1), 0, 3**-0.5),
        (lambda h: torch.normal(h + 1, 2), 1, 2),
        (lambda h: torch.randn(h.shape), 0, 1),
    ],
)
def test_random_numbers_are_new_for_each_step_sequence_and_unit(draw, mean, deviation):
    ys, _ = scan(lambda x, h: (draw(h), h + x), torch.zeros(40, 30, 50), torch.zeros(30, 50))
    assert ys.mean().item() == pytest.approx(mean, abs=0.02 * deviation)
    for axis in range(3):
        assert ys.var(axis).mean().sqrt().item() == pytest.approx(deviation, rel=0.02)


def test_numbers_that_are_drawn_for_the_whole_batch_are_shared_by_it():
    ys, _ = scan(lambda x, h: (h + torch.rand(H), h + x), torch.zeros(T, B, H), torch.zeros(B, H))
    assert torch.equal(ys[:, 0], ys[:, 1])
    assert ys[:, 0].unique().numel() == T * H


def test_backward_sees_the_masks_that_forward_drew():
    xs = torch.ones(T, B, H, requires_grad=True)
    ys, _ = scan(lambda x, h: (F.dropout(x + h.detach() * 0, 0.5), h + x), xs, torch.zeros(B, H))
    assert torch.equal(torch.autograd.grad(ys.sum(), xs)[0], ys)


_SMOOTH = [
    torch.tanh,
    torch.sigmoid,
    torch.sin,
    F.silu,
    F.softsign,
    F.gelu,
    F.softplus,
    lambda a: F.rms_norm(a, a.shape[1:], eps=0.1),
]
_STEP = st.tuples(
    st.sampled_from(["unary", "add", "multiply", "gate", "product", "joined", "swap", "sum"]), *[st.integers(0, 99)] * 3
)


@pytest.mark.parametrize("part", range(4))
def test_random_cells_meet_the_error_rule(device, part):
    backends = INSTRUCTION_SETS if device == "cpu" else [*filter(has_strategy, STRATEGIES)]
    choices = (st.sampled_from(each) for each in ([17, 2, 40], [5, 1, 50], backends[part:] + backends[:part]))
    cases = given(
        st.lists(_STEP, min_size=2, max_size=12), st.lists(st.integers(0, 99), min_size=2, max_size=4), *choices
    )
    seed(part)(settings(database=None, deadline=None, max_examples=10)(cases(check_random_cell)))()


def check_random_cell(recipe, results, width, batch, backend):
    def run(runner, dtype):
        torch.manual_seed(0)
        w, p = normal(2 * width, width, dtype=torch.float32), normal(width, dtype=torch.float32)
        given = [
            w,
            p,
            normal(6, batch, width, dtype=torch.float32),
            *(normal(batch, width, dtype=torch.float32) for _ in results[1:]),
        ]
        w, p, xs, *state = leaves = [each.detach().to(dtype).requires_grad_() for each in given]

        def cell(x, state):
            values = [x, *state]
            for kind, i, j, k in recipe:
                a, b = values[i % len(values)], values[j % len(values)]
                options = {
                    "unary": lambda a, b, k: _SMOOTH[k % len(_SMOOTH)](a),
                    "add": lambda a, b, k: a * 0.5 + b * p * 0.3,
                    "multiply": lambda a, b, k: a * b.tanh(),
                    "gate": lambda a, b, k: torch.lerp(a, b, x[:, :1].sigmoid()),
                    "product": lambda a, b, k: a @ w[:width] / width**0.5,
                    "joined": lambda a, b, k: torch.cat([a, b], 1) @ w / width,
                    "swap": lambda a, b, k: torch.cat([a[:, k % width :], b[:, : k % width]], 1),
                    "sum": lambda a, b, k: a - b.mean(1, True) * 0.5,
                }
                values.append(options[kind](a, b, k))
            output, *news = (values[-1 - index % len(values)] for index in results)
            return output, tuple(news)

        with recurra.backend(backend):
            return with_gradients(runner(cell, xs, tuple(state)), leaves)

    truth = run(loop, torch.float64)
    assert_same(run(scan, torch.float64), truth)
    kept = [index for index, each in enumerate(truth) if each is not None and each.any()]
    ours, theirs, truth = (
        torch.cat([found[index].detach().double().flatten() for index in kept])
        for found in (run(scan, torch.float32), run(loop, torch.float32), truth)
    )
    assert error_of(ours, truth) <= max(FLOORS["float32"], 2 * error_of(theirs, truth))
