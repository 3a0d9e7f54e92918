import pytest
import torch
from cases import HIDDEN, assert_identical, every_cell, flatten, make_layer, reseed, tf32
from oracle import assert_near, floor_of
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import functional_call, grad, hessian, jacrev, jvp, vjp, vmap
from torch.nn.utils.rnn import PackedSequence
from torch.utils.checkpoint import CheckpointError, checkpoint

import recurra
from recurra import _core
from recurra._backend import forced
from recurra.nn import _formulas

EXACT = 1e-12

VARIANTS = {
    "lstm": ("lstm", {"num_layers": 2, "bidirectional": True}, ()),
    "gru": ("gru", {"num_layers": 2, "bidirectional": True}, ("lengths", "resets")),
    "tanh": ("tanh", {"reverse": True, "bias": False}, ("resets",)),
    "relu": ("relu", {"batch_first": True}, ("lengths",)),
    "projected": ("lstm", {"proj_size": 2, "bidirectional": True}, ("packed", "resets", "cell_states")),
    "clipped": ("lstm", {"cell_clip": 0.3}, ("lengths", "resets", "cell_states")),
    "dropped": ("gru", {"num_layers": 3, "dropout": 0.3}, ("lengths",)),
    "dropped-packed": ("lstm", {"num_layers": 2, "dropout": 0.3, "bidirectional": True}, ("packed",)),
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def as_function(variant, device):
    """A pure function of (x, h_0, [c_0], *weights) in float64, and a point at which to call it."""
    cell, keywords, extras = VARIANTS[variant]
    layer = make_layer(cell, 2, 3, device=device, dtype=torch.float64, **keywords)
    leading = (9,) if "packed" in extras else (3, 4) if layer.batch_first else (4, 3)
    count = layer.num_layers * (1 + layer.bidirectional)
    shapes = [(*leading, 2), (count, 3, layer.proj_size or 3), (count, 3, 3)][: 2 + (cell == "lstm")]
    known = {
        "lengths": torch.tensor([2, 0, 4], device=device),
        "resets": (torch.rand(leading) < 0.3).to(device),
        "cell_states": True,
    }
    options = {name: known[name] for name in extras if name in known}
    packing = torch.tensor([3, 3, 2, 1]), torch.tensor([2, 0, 1], device=device), torch.tensor([1, 2, 0], device=device)
    names = list(layer.state_dict())

    def function(x, *others):
        states, weights = others[: -len(names)], dict(zip(names, others[-len(names) :], strict=True))
        source = PackedSequence(x, *packing) if "packed" in extras else x
        if layer.dropout:
            reseed(1, device)
        return tuple(
            flatten(functional_call(layer, weights, (source, states if cell == "lstm" else states[0]), options))
        )

    inputs = [torch.randn(shape, dtype=torch.float64).to(device) for shape in shapes]
    return function, (*inputs, *layer.state_dict().values())


def as_loss(function):
    return lambda *point: sum(output.sin().sum() for output in function(*point))


def as_leaves(point):
    return [tensor.clone().requires_grad_() for tensor in point]


def gradients_at(function, point):
    leaves = as_leaves(point)
    return torch.autograd.grad(as_loss(function)(*leaves), leaves)


@pytest.fixture
def _engine_only(monkeypatch):
    monkeypatch.setattr(_formulas, "forward", lambda *_: pytest.fail("the slow path ran"))


on_the_engine = pytest.mark.usefixtures("_engine_only")


@on_the_engine
@every_variant
def test_gradcheck_passes(device, variant):
    function, point = as_function(variant, device)
    assert gradcheck(function, as_leaves(point), fast_mode=device == "cuda", check_batched_grad=True)


@every_variant
def test_gradgradcheck_passes(device, variant):
    function, point = as_function(variant, device)
    assert gradgradcheck(function, as_leaves(point), fast_mode=True, check_undefined_grad=variant == "clipped")


@every_variant
def test_jvp_agrees_with_the_engine_s_values_and_gradients(device, variant):
    function, point = as_function(variant, device)
    tangents = tuple(map(torch.randn_like, point))
    assert_near(jvp(function, point, tangents)[0], function(*point), EXACT)
    expected = sum(
        (part * tangent).sum() for part, tangent in zip(gradients_at(function, point), tangents, strict=True)
    )
    assert_near([jvp(as_loss(function), point, tangents)[1]], [expected], 1e-10)
    with forward_ad.dual_level():
        loss = as_loss(function)(*map(forward_ad.make_dual, point, tangents))
        assert_near([forward_ad.unpack_dual(loss).tangent], [expected], 1e-10)


@on_the_engine
@every_cell
def test_backward_works_in_eval_and_twice_with_equal_results(target, cell):
    layer = make_layer(cell, 13, HIDDEN, 2, dropout=0.5).to(target).eval()
    x = torch.randn(7, 3, 13, device=target, requires_grad=True)
    loss, leaves = layer(x)[0].square().sum(), [x, *layer.parameters()]
    first = torch.autograd.grad(loss, leaves, retain_graph=True)
    assert all(gradient.any() for gradient in first)
    assert_identical(torch.autograd.grad(loss, leaves, create_graph=True), first)
    assert_identical(torch.autograd.grad(loss, leaves, retain_graph=False), first)
    with pytest.raises(RuntimeError, match="second time"):
        torch.autograd.grad(loss, leaves)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_any_one_gradient_may_be_asked_of_any_one_output(target, cell):
    layer = make_layer(cell, 13, HIDDEN, 2, **({"proj_size": 11} if cell == "lstm" else {})).to(target)
    x = torch.randn(5, 3, 13, device=target)
    states = [torch.randn_like(state) for state in flatten(layer(x)[1])]
    leaves = [x, *states, *layer.parameters()]

    def outputs(wanted):
        for leaf in leaves:
            leaf.requires_grad_(any(leaf is one for one in wanted))
        return flatten(layer(x, states, cell_states=True) if cell == "lstm" else layer(x, states[0]))

    for index in range(len(outputs([]))):
        everything = outputs(leaves)
        given = [torch.full_like(output, float(place == index)) for place, output in enumerate(everything)]
        expected = torch.autograd.grad(everything, leaves, given)
        alone = [torch.autograd.grad(outputs([leaf])[index].sum(), leaf)[0] for leaf in leaves]
        assert_near(alone, expected, floor_of("tf32", target))


@every_cell
def test_a_gradient_penalty_equals_pytorch_s(device, cell):
    def penalty_gradients(layer, x):
        x = x.clone().requires_grad_()
        slope = torch.autograd.grad(layer(x)[0].sin().sum(), x, create_graph=True)[0]
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    ours, stock = make_layer(cell, 5, 7, 2), make_layer(cell, 5, 7, 2, nn=torch.nn)
    stock.load_state_dict(ours.state_dict())
    x = torch.randn(6, 3, 5)
    with tf32(False):
        actual = penalty_gradients(ours.to(device), x.to(device))
    assert_near(actual, penalty_gradients(stock.double(), x.double()), 1e-5)


def test_hessians_agree_by_every_route(device):
    function, (x, *others) = as_function("clipped", device)

    def loss(x):
        return as_loss(function)(x, *others)

    expected = hessian(loss)(x)
    routes = [jacrev(jacrev(loss))(x), torch.autograd.functional.hessian(loss, x)]
    assert expected.any()
    assert_near(routes, [expected] * 2, 1e-10)


def test_a_third_derivative_passes_gradcheck():
    function, (x, *others) = as_function("gru", "cpu")

    def slope(x):
        return torch.autograd.grad(as_loss(function)(x, *others), x, create_graph=True)[0]

    assert gradgradcheck(slope, [x.requires_grad_()], fast_mode=True, check_undefined_grad=False)


def test_jvp_sees_through_a_backward_whose_forward_ran_before(device):
    function, point = as_function("gru", device)
    outputs, pull_back = vjp(function, *point)
    assert_near(jvp(pull_back, (outputs,), (outputs,))[1], pull_back(outputs), 1e-10)


@on_the_engine
@every_variant
def test_func_grad_equals_autograd(device, variant):
    function, point = as_function(variant, device)
    assert_identical(grad(as_loss(function), tuple(range(len(point))))(*point), gradients_at(function, point))


@on_the_engine
@every_variant
@pytest.mark.parametrize("mapped", [0, 1, -1], ids=["input", "state", "weight"])
def test_vmap_and_per_sample_gradients_equal_a_loop(device, variant, mapped):
    function, point = as_function(variant, device)
    mapped %= len(point)
    samples = torch.randn(3, *point[mapped].shape, dtype=torch.float64, device=device)

    def at(sample):
        return (*point[:mapped], sample, *point[mapped + 1 :])

    def looped(each):
        return [torch.stack(parts) for parts in zip(*(each(*at(sample)) for sample in samples), strict=True)]

    def mapped_over(each, samples=samples):
        return vmap(lambda sample: each(*at(sample)), in_dims=-1, randomness="same")(samples.movedim(0, -1))

    assert_near(mapped_over(function), looped(function), EXACT)
    expected = looped(lambda *point: gradients_at(function, point))
    assert_near(mapped_over(grad(as_loss(function), tuple(range(len(point))))), expected, EXACT)
    assert_near(mapped_over(grad(as_loss(function), (0, 1))), expected[:2], EXACT)
    leaf = samples.clone().requires_grad_()
    through_vmap = gradients_at(lambda samples: mapped_over(function, samples), [leaf.detach()])
    assert_near(through_vmap, [expected[mapped]], EXACT)


@on_the_engine
def test_vmap_maps_lengths_and_resets_and_nests(lean_target):
    layer, x = recurra.nn.GRU(13, HIDDEN).to(lean_target), torch.randn(2, 3, 7, 13, device=lean_target)
    lengths, resets = torch.randint(8, (2, 3), device=lean_target), torch.rand(2, 3, 7, device=lean_target) < 0.3
    y = vmap(vmap(lambda x, length, resets: layer(x, lengths=length, resets=resets)[0]))(x, lengths, resets)
    layer.batch_first = True
    expected = layer(x.flatten(0, 1), lengths=lengths.flatten(), resets=resets.flatten(0, 1))[0]
    assert_near([y.flatten(0, 1)], [expected], floor_of("tf32", lean_target))


@on_the_engine
def test_vectorised_jacobians_equal_looped_ones(device):
    function, point = as_function("relu", device)
    expected = flatten(torch.autograd.functional.jacobian(function, point))
    assert_near(flatten(jacrev(function, tuple(range(len(point))))(*point)), expected, EXACT)
    assert_near(flatten(torch.autograd.functional.jacobian(function, point, vectorize=True)), expected, EXACT)


def test_dropout_obeys_vmap_s_randomness(device):
    layer = recurra.nn.GRU(13, HIDDEN, 2, dropout=0.5).to(device)
    x = torch.randn(7, 3, 13, device=device).expand(2, 7, 3, 13)
    assert torch.equal(*vmap(layer, randomness="same")(x)[0])
    assert not torch.equal(*vmap(layer, randomness="different")(x)[0])
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(layer)(x)


def test_changing_a_weight_before_backward_raises(device):
    layer = recurra.nn.GRU(13, HIDDEN).to(device)
    loss = layer(torch.randn(7, 3, 13, device=device))[0].sum()
    layer.weight_hh_l0.detach().mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_the_output_may_be_edited_in_place_on_a_cpu():
    layer, x = recurra.nn.GRU(13, HIDDEN), torch.randn(7, 3, 13)
    expected = torch.autograd.grad(layer(x)[0].relu().sum(), layer.weight_hh_l0)
    assert_identical(torch.autograd.grad(layer(x)[0].relu_().sum(), layer.weight_hh_l0), expected)


def test_saved_tensors_may_be_moved_before_backward(device):
    function, point = as_function("clipped", device)
    expected = gradients_at(function, point)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: tensor.to("cpu", copy=True), lambda kept: kept.to(device)
    ):
        assert_identical(gradients_at(function, point), expected)


def test_a_checkpoint_recomputed_on_another_back_end_raises():
    layer, x = recurra.nn.GRU(13, HIDDEN), torch.randn(7, 3, 13)
    with recurra.backend(_core.backend_names(_core.DeviceKind.cpu)[-1]):
        loss = checkpoint(layer, x, use_reentrant=False)[0].sum()
    assert forced.get() == "auto"
    with pytest.raises(CheckpointError):
        loss.backward()
