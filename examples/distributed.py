"""Training on several processes. Recurra's layers need nothing special from DDP or FSDP.

    torchrun --standalone --nproc-per-node 2 examples/distributed.py [--fsdp]

Each process takes a GPU if there are enough, and otherwise the CPU. The model learns to repeat the symbol that it saw
three steps earlier.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import recurra.nn

SYMBOLS, DELAY, STEPS, BATCH = 8, 3, 24, 32


class Echo(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(SYMBOLS, 16)
        self.gru = recurra.nn.GRU(16, 64, num_layers=2, dropout=0.1)
        self.head = torch.nn.Linear(64, SYMBOLS)

    def forward(self, symbols: Tensor) -> Tensor:
        scores: Tensor = self.head(self.gru(self.embedding(symbols))[0][DELAY:].flatten(0, 1))
        return scores


def train(device: torch.device, fsdp: bool, updates: int) -> None:
    torch.manual_seed(0)  # the same weights everywhere
    echo = Echo().to(device)
    model: torch.nn.Module = echo
    if fsdp:
        mesh = init_device_mesh(device.type, (dist.get_world_size(),))
        fully_shard(echo.gru, mesh=mesh)
        fully_shard(echo, mesh=mesh)
    else:
        model = DistributedDataParallel(echo)
    torch.manual_seed(1 + dist.get_rank())  # but different data and dropout masks

    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for update in range(1, updates + 1):
        symbols = torch.randint(SYMBOLS, (STEPS, BATCH), device=device)
        scores, wanted = model(symbols), symbols[:-DELAY].flatten()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, wanted).backward()
        optimizer.step()
        if update % 20 == 0:
            right = (scores.argmax(1) == wanted).float().mean() / dist.get_world_size()
            dist.all_reduce(right)
            if dist.get_rank() == 0:
                print(f"update {update:4}: {right:.0%} right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fsdp", action="store_true", help="shard the weights instead of copying them")
    parser.add_argument("--updates", type=int, default=100)
    arguments = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun, as --help shows")

    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(device, arguments.fsdp, arguments.updates)
    dist.barrier()  # or a thread of gloo may still be freeing a tensor as Python exits, and abort
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
