import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from distributed_rank import train
from oracle import assert_near

from recurra.bench._user_cases import loop

HERE = Path(__file__).parent


def torchrun(ranks, *words, **variables):
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} | variables
    command = [sys.executable, "-m", "torch.distributed.run", *options, *words]
    return subprocess.check_output(command, env=environment, text=True)


def test_ddp_and_fsdp_train_as_one_process_does_and_masks_follow_each_rank_s_seed(device, tmp_path):
    ranks = 2 if device == "cpu" else 1  # NCCL wants a GPU for each
    torchrun(ranks, HERE / "distributed_rank.py", device, tmp_path)
    results = [torch.load(tmp_path / f"{rank}.pt") for rank in range(ranks)]
    expected = train(torch.nn, "cpu")
    for result in results:
        assert len(result["trained"]) >= 5
        for outputs in result["trained"].values():
            assert_near(outputs, expected, 1e-11)
        for outputs in result["scanned"]:
            assert_near(outputs, train(loop, "cpu"), 1e-11)
    first, *others = (result["dropped"] for result in results)
    for other in others:
        assert torch.equal(first["one seed"], other["one seed"])
        assert not torch.equal(first["own seed"], other["own seed"])


@pytest.mark.parametrize("options", [[], ["--fsdp"]], ids=["ddp", "fsdp"])
def test_the_example_learns(options):
    printed = torchrun(
        2, HERE.parents[1] / "examples/distributed.py", "--updates=60", *options, CUDA_VISIBLE_DEVICES=""
    )
    assert int(re.findall(r"(\d+)%", printed)[-1]) > 80  # guessing gets 12
