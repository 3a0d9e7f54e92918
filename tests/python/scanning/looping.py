"""The definition of scan, written apart from the product's own loop."""

import torch
from oracle import FLOORS, error_of

import recurra


def tensors(nest):
    return [nest] if isinstance(nest, torch.Tensor) else [each for item in nest for each in tensors(item)]


def mapped(function, nest):
    return function(nest) if isinstance(nest, torch.Tensor) else tuple(mapped(function, item) for item in nest)


def loop(cell, xs, state, reverse=False):
    """For cells that return (output, state)."""
    outputs = []
    times = range(len(tensors(xs)[0]))
    for time in reversed(times) if reverse else times:
        output, state = cell(mapped(lambda x, time=time: x[time], xs), state)
        outputs.append(output)
    outputs = outputs[::-1] if reverse else outputs
    if isinstance(output, torch.Tensor):
        return torch.stack(outputs), state
    return tuple(map(torch.stack, zip(*outputs, strict=True))), state


def scan(cell, xs, state, **keywords):
    return recurra.scan(cell, xs, state, strict=True, **keywords)


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=torch.float64).to(dtype).requires_grad_()


def with_gradients(results, leaves):
    """The results, and the gradients of a fixed random sum of them. One that autograd leaves out is None."""
    results, generator = tensors(results), torch.Generator().manual_seed(1)
    weights = [torch.randn(each.shape, generator=generator, dtype=torch.float64, device="cpu") for each in results]
    loss = sum((each * weight.to(each.device)).sum() for each, weight in zip(results, weights, strict=True))
    return [*results, *(torch.autograd.grad(loss, leaves, allow_unused=True) if loss.requires_grad else ())]


def assert_same(ours, theirs, bound=FLOORS["float64"]):
    for index, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        if expected is None or actual is None:
            assert all(each is None or not each.any() for each in (actual, expected)), index
        else:
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), index
            assert error_of(actual.detach().double(), expected.detach().double()) <= bound, index


def assert_is_the_loop(cell, xs, state, others=(), run=scan, bound=FLOORS["float64"]):
    parameters = cell.parameters() if isinstance(cell, torch.nn.Module) else ()
    leaves = [each for each in (*tensors(xs), *tensors(state), *parameters, *others) if each.requires_grad]
    expected = with_gradients(loop(cell, xs, state), leaves)
    assert_same(with_gradients(run(cell, xs, state), leaves), expected, bound)
    with torch.no_grad():
        results = tensors(run(cell, xs, state))
    assert_same(results, expected[: len(results)], bound)
