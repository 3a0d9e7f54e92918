"""One rank of test_distributed.py: trains under each wrapper, and saves what came of it."""

import functools
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from cases import HIDDEN, Network
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

import recurra


class Stepping(torch.nn.Module):
    def __init__(self, run):
        super().__init__()
        self.run, self.layer, self.norm = run, torch.nn.Linear(4 + HIDDEN, HIDDEN), torch.nn.LayerNorm(HIDDEN)

    def step(self, x, h):
        h = self.norm(self.layer(torch.cat([x, h], 1))).tanh()
        return h, h

    def forward(self, x):
        return self.run(self.step, x.transpose(0, 1), x.new_zeros(len(x), HIDDEN))


def train(nn, device, wrap=lambda network: network, rank=0, ranks=1):
    """Return the outputs on a fresh batch after three updates, each rank taking its share of their batches.

    `nn` is a module of layers, or a function that loops over a cell.
    """
    torch.manual_seed(0)
    network = Stepping(nn) if callable(nn) else Network(nn=nn, num_layers=2, bidirectional=True)
    model = wrap(network.to(device, torch.float64))
    *batches, fresh = torch.randn(4, 6, 7, 4, dtype=torch.float64).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for x in batches:
        optimizer.zero_grad()
        sum((output - 1).square().mean() for output in model(x.chunk(ranks)[rank])).backward()
        optimizer.step()
    return [output.detach().cpu() for output in model(fresh)]


def main(device, folder):
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    mesh = init_device_mesh(device, (ranks,))

    def shard(network):
        fully_shard(network.layer, mesh=mesh)
        return fully_shard(network, mesh=mesh)

    wrappers = {"DDP": DistributedDataParallel, "fully_shard": shard}
    if device == "cuda":  # the older FSDP needs a GPU
        wrappers["FSDP"] = lambda network: FullyShardedDataParallel(network, device_id=0)
    trained = {name: train(recurra.nn, device, wrap, rank, ranks) for name, wrap in wrappers.items()}
    trained["accelerate"] = train(torch.nn, device, lambda network: recurra.accelerate(shard(network)), rank, ranks)
    scan = functools.partial(recurra.scan, strict=True)
    wrappers_of_cells = wrappers | {"fully_shard": functools.partial(fully_shard, mesh=mesh)}
    scanned = [train(scan, device, wrap, rank, ranks) for wrap in wrappers_of_cells.values()]
    recurra.install()
    trained |= {f"installed {name}": train(torch.nn, device, wrap, rank, ranks) for name, wrap in wrappers.items()}

    model = DistributedDataParallel(recurra.nn.GRU(13, HIDDEN, 2, dropout=0.5).to(device))
    dropped = {}
    for name, seed in (("one seed", 1), ("own seed", 1 + rank)):
        torch.manual_seed(seed)
        dropped[name] = model(torch.ones(7, 3, 13, device=device))[0].detach().cpu()
    torch.save({"trained": trained, "scanned": scanned, "dropped": dropped}, Path(folder) / f"{rank}.pt")
    dist.barrier()  # or a thread of gloo may still be freeing a tensor as Python exits, and abort
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
