"""Trains a small model with DistributedDataParallel, and prints its loss.

torchrun --standalone --nproc-per-node 2 examples/train.py [BACKEND]
"""

import sys

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group(sys.argv[1] if len(sys.argv) > 1 else "sennit")

torch.manual_seed(0)
layers = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

# Each rank has data of its own.
torch.manual_seed(1 + dist.get_rank())
for step in range(1, 201):
    inputs = torch.randn(64, 16)
    loss = nn.functional.mse_loss(model(inputs), inputs[:, :4].sum(1, keepdim=True).sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step in (1, 100, 200):
        total = loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {total.item() / dist.get_world_size():.6f}")

dist.destroy_process_group()
