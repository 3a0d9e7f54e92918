import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from cases import HIDDEN, has_strategy

import recurra
from recurra import _core
from recurra._backend import forced

BASELINE = _core.backend_names(_core.DeviceKind.cpu)[-1]


def test_importing_loads_neither_torch_nor_a_gpu_library():
    program = (
        "import recurra, sys\n"
        "with recurra.backend('auto'): pass\n"
        "print([word for word in ('torch', 'libcuda', 'nvrtc', 'cublas') "
        "if word in sys.modules or word in open('/proc/self/maps').read()])"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(recurra.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "[]\n"


def test_install_and_report_wait_for_pytorch_and_load_no_other_framework():
    program = """if True:
        import recurra, sys
        recurra.install()
        with recurra.report() as found:
            print("torch" in sys.modules)
            import torch
            x = torch.randn(5, 2, 3)
            print(torch.nn.GRU(3, 4)(x)[0].grad_fn.name())
            type("TinyGRU", (torch.nn.Linear,), {})(3, 4)(x)
        print("TinyGRU" in str(found), sys.modules.keys() & {"jax", "flax", "keras"})
    """
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.split() == ["False", "_EagerBackward", "True", "set()"]


def test_the_public_names_are_listed_and_no_others_resolve():
    assert all(getattr(recurra, name) for name in recurra.__all__)
    assert set(recurra.__all__) <= set(dir(recurra))
    with pytest.raises(AttributeError, match="lstm"):
        _ = recurra.lstm


def test_an_unknown_back_end_is_refused_with_the_choices():
    with pytest.raises(ValueError, match=f"'fastest'.*auto.*{BASELINE}"), recurra.backend("fastest"):
        pass


def test_a_forced_back_end_ends_with_its_block_and_stays_in_its_thread():
    layer, x = recurra.nn.GRU(3, 5), torch.randn(4, 2, 3)
    usual, elsewhere = recurra.explain(layer, x), []
    with recurra.backend(BASELINE):
        assert recurra.explain(layer, x)[0].kernel == BASELINE
        with recurra.backend("auto"):
            assert recurra.explain(layer, x) == usual
        thread = threading.Thread(target=lambda: elsewhere.append(recurra.explain(layer, x)))
        thread.start()
        thread.join()
    assert elsewhere == [usual]
    with pytest.raises(KeyError), recurra.backend(BASELINE):
        raise KeyError
    assert recurra.explain(layer, x) == usual


def test_a_back_end_of_the_other_device_is_refused(device):
    name = "stepwise" if device == "cpu" else BASELINE
    with recurra.backend(name), pytest.raises(ValueError, match=name):
        recurra.nn.GRU(3, 5).to(device)(torch.randn(4, 2, 3, device=device))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "hidden", "dtype"),
    [("block", 1024, torch.float16), ("cluster", 2048, torch.float16), ("cluster", 64, torch.float64)],
)
def test_a_strategy_that_cannot_serve_a_layer_says_so(name, hidden, dtype):
    layer = recurra.nn.LSTM(3, hidden, device="cuda", dtype=dtype)
    with recurra.backend(name), pytest.raises(NotImplementedError, match=name):
        layer(torch.zeros(2, 1, 3, device="cuda", dtype=dtype))


@pytest.mark.parametrize("training", [False, True])
def test_explain_names_the_kernel_of_every_layer_and_pass(target, training):
    layer, x = recurra.nn.LSTM(13, HIDDEN, 2).to(target), torch.randn(7, 3, 13, device=target)
    with torch.set_grad_enabled(training):
        choices = recurra.explain(layer, x)
    assert [(choice.layer, choice.pass_, choice.kernel) for choice in choices] == [
        (index, pass_, forced.get()) for index in (0, 1) for pass_ in ("forward", "backward")[: 1 + training]
    ]
    lines = str(choices).splitlines()
    assert lines[0].split() == ["layer", "pass", "kernel", "reason"]
    assert all(choice.reason and choice.reason in line for choice, line in zip(choices, lines[1:], strict=True))


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [19, 203, 509])
def test_small_batches_get_resident_kernels(hidden):
    if not has_strategy("cluster"):
        pytest.skip("this GPU has no clusters")
    choices = recurra.explain(recurra.nn.LSTM(13, hidden).cuda(), torch.zeros(50, 3, 13, device="cuda"))
    assert {choice.kernel for choice in choices} <= {"block", "cluster"}, choices


def test_explain_draws_no_random_numbers():
    layer, x = recurra.nn.GRU(3, 5, 2, dropout=0.5), torch.randn(4, 2, 3)
    before = torch.get_rng_state()
    recurra.explain(layer, x)
    assert torch.equal(torch.get_rng_state(), before)


def test_explain_takes_pytorch_s_layers_and_cells_under_install(installed):
    layer, x = torch.nn.GRU(3, 5, 2), torch.randn(4, 2, 3)
    assert recurra.explain(layer, x) == recurra.explain(recurra.nn.GRU(3, 5, 2), x)
    with recurra.backend(BASELINE):
        for cell in (torch.nn.LSTMCell(3, 5), torch.nn.RNNCell(3, 5, False, "relu")):
            assert [choice[:3] for choice in recurra.explain(cell, x[0])] == [
                (0, "forward", BASELINE),
                (0, "backward", BASELINE),
            ]
    with pytest.raises(RuntimeError, match=r"needs \(batch, 3\)"):
        recurra.explain(cell, x)
    with torch.no_grad():
        for left, given in ((torch.nn.GRU, x), (torch.nn.GRUCell, x[0, 0])):
            (choice,) = recurra.explain(left(3, 5, dtype=torch.complex64), given.cfloat())
            assert (choice.kernel, choice.reason) == ("pytorch", "Recurra has no kernels for torch.complex64")


def test_explain_refuses_a_layer_that_recurra_would_not_run():
    with pytest.raises(TypeError, match="accelerate"):
        recurra.explain(torch.nn.GRU(3, 5), torch.randn(4, 2, 3))
