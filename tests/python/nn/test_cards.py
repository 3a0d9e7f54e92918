"""GPUs that are less than the whole card: older ones, a share of the SMs, a full one, or one with TF32 overruled."""

import os

import pytest
import torch
from cases import run_program, train_step
from oracle import FLOORS, assert_near

import recurra

pytestmark = [pytest.mark.gpu, pytest.mark.nvidia]


@pytest.mark.parametrize(
    ("card", "capability"), [("p100", 6.0), ("v100", 7.0), ("t4", 7.5), ("a100", 8.0), ("rtx4090", 8.9)]
)
def test_an_older_card_s_instructions_give_resident_kernels_and_meet_the_error_rule(card, capability):
    if float("{}.{}".format(*torch.cuda.get_device_capability())) < capability:
        pytest.skip("this GPU is older still")
    run_program(
        """
        import torch, recurra
        from cases import Case
        from oracle import check_all

        cases = [
            Case("lstm", "float16", hidden=256, batch=11, layout="device-lengths", resets=True),
            Case("gru", "bfloat16", hidden=101, layout="packed", direction="both"),
            Case("lstm", "tf32", hidden=203, projection=75),
            Case("lstm", "float32", hidden=19, layers=2, resets=True),
            Case("gru", "float64", hidden=128, batch=11),
        ]
        check_all(cases, "cuda")
        for case in cases:
            x = torch.zeros(50, 3, case.input, device="cuda", dtype=case.dtype)
            for choice in recurra.explain(case.layer(device="cuda", dtype=case.dtype), x):
                assert choice.kernel in ("block", "grid") and choice.reason.endswith("estimated time"), (case, choice)
        """,
        RECURRA_GPU_AS=card,
    )


def test_nvidia_s_override_turns_tf32_off():
    program = """
        from cases import Case
        from oracle import check

        print(max(check(Case(input=64, hidden=256, batch=32), "cuda").values()))
        """
    assert float(run_program(program, NVIDIA_TF32_OVERRIDE="0")) < FLOORS["float32"]


@pytest.mark.parametrize("entry", ["Stream", "set_context"])
@pytest.mark.parametrize("hidden", [512, 1030])
@pytest.mark.filterwarnings("ignore:.*set_context")
def test_a_green_context_s_share_of_the_sms_runs_layers_that_want_more(entry, hidden):
    contexts = pytest.importorskip("torch.cuda.green_contexts")
    if not hasattr(contexts.GreenContext, entry) and not hasattr(torch._C._CUDAGreenContext, entry):
        pytest.skip(f"this PyTorch's green contexts lack {entry}")
    layer, x = recurra.nn.LSTM(64, hidden).cuda(), torch.randn(20, 8, 64, device="cuda")
    expected = train_step(layer, x)
    torch.cuda.synchronize()

    def after_slow_work():
        late = torch.zeros_like(x)
        torch.cuda._sleep(100_000_000)
        results = train_step(layer, late.copy_(x))
        torch.cuda.synchronize()
        return results

    context = contexts.GreenContext.create(num_sms=16, device_id=0)
    for _ in range(2):  # the first compiles, and so outlasts the slow work
        if entry == "Stream":
            with torch.cuda.stream(context.Stream()):
                results = after_slow_work()
        else:
            context.set_context()
            try:
                with torch.autograd.set_multithreading_enabled(False):  # its own thread has no green context
                    results = after_slow_work()
            finally:
                context.pop_context()
        assert_near(results, expected, FLOORS["tf32"])


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="fills the device, so it must run alone: -n 0")
@pytest.mark.parametrize("loaded", [False, True], ids=["nothing loaded", "all but the BLAS loaded"])
def test_a_first_call_on_a_full_device_runs_out_of_memory_and_the_next_works(loaded):
    printed = run_program(
        f"""
        import torch, recurra

        torch.set_grad_enabled(False)
        layer, x = recurra.nn.LSTM(256, 256).cuda(), torch.ones(20, 8, 256).cuda()
        if {loaded}:
            layer(x[:1])
        held = []
        for power in range(37, 8, -1):
            try:
                while True:
                    held.append(torch.empty(1 << power, dtype=torch.uint8, device="cuda"))
            except torch.OutOfMemoryError:
                pass
        try:
            layer(x)
        except torch.OutOfMemoryError:
            print("out of memory")
        held.clear()
        y = layer(x)[0].cpu()
        print(torch.allclose(y, layer.cpu()(x.cpu())[0], atol=1e-3))
        """
    )
    assert printed.splitlines() == ["out of memory", "True"]
