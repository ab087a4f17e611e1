"""Train a cascade on several processes: ``torchrun --nproc-per-node=2 data_parallel.py``."""

import torch
import torch.distributed as dist
import torch.distributed.nn  # if first imported after the group is made, it holds that for ever
from torch.nn.parallel import DistributedDataParallel

from polyframe_torch.nn import CascadeModule, PackageLayer, Preconditioned

STEPS = 400

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)

centres = 2 * torch.rand(2, 16, 2) - 1
module = CascadeModule(
    PackageLayer(centres[0], centres[0]), PackageLayer(centres[1], torch.zeros(16))
)
model, optimiser = DistributedDataParallel(module), Preconditioned(module.parameters())
schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, STEPS)

for _ in range(STEPS):
    X = (2 * torch.rand(256, 2) - 1)[rank::ranks]  # this process's share of the batch
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(X), X[:, 0] * X[:, 1]).backward()
    optimiser.step()
    schedule.step()

if rank == 0:
    module.to_operator().save("cascade.safetensors")
# The wrapper keeps the group's threads alive, and one that outlives Python aborts the process.
del model
dist.destroy_process_group()
