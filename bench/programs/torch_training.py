"""Deterministic PyTorch training on one batch of random data. It prints its outcome as JSON.

    torch_training.py mlp|convnet BATCH STEPS PARTS

More than one part tiles a step by hand, by adding up the gradients of parts of the batch. The
first step loads the libraries' kernels, and so comes before the STEPS that are timed.
"""

import math
import os
import sys
import time

import torch
from torch import nn

from bench.programs.host_data import print_outcome, random_floats

WIDTH, DEPTH, OUTPUTS = 1024, 6, 16
LEARNING_RATE = 0.01


def mlp() -> tuple[nn.Module, tuple[int, ...]]:
    """Returns the model and the shape of one sample."""
    hidden = [layer for _ in range(DEPTH) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(WIDTH, OUTPUTS)), (WIDTH,)


def convnet() -> tuple[nn.Module, tuple[int, ...]]:
    features = nn.Conv2d(8, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.ReLU()
    head = nn.AvgPool2d(8), nn.Flatten(), nn.Linear(32 * 8 * 8, OUTPUTS)
    return nn.Sequential(*features, *head), (8, 64, 64)


def step(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor, parts: int) -> float:
    """Plain gradient descent, since importing `torch.optim`'s compiler takes seconds."""
    model.zero_grad()
    losses = []
    for part, wanted in zip(inputs.chunk(parts), targets.chunk(parts), strict=True):
        loss = nn.functional.mse_loss(model(part), wanted) * (len(part) / len(inputs))
        loss.backward()
        losses.append(loss.detach())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.sub_(parameter.grad, alpha=LEARNING_RATE)
    return float(sum(loss.item() for loss in losses))


def train(name: str, batch: int, steps: int, parts: int) -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(1)
    model, shape = {"mlp": mlp, "convnet": convnet}[name]()
    model.cuda()
    inputs = torch.from_numpy(random_floats(batch, *shape)).cuda()
    targets = torch.from_numpy(random_floats(batch, OUTPUTS, seed=1)).cuda()

    losses = [step(model, inputs, targets, parts)]
    began = time.perf_counter()
    losses += [step(model, inputs, targets, parts) for _ in range(steps)]
    seconds = time.perf_counter() - began
    if not all(map(math.isfinite, losses)):
        sys.exit(f"the training diverged: {losses}")
    # The last gradients count too, since a small error in one may vanish in its weight's rounding.
    tensors = [tensor for weight in model.parameters() for tensor in (weight, weight.grad)]
    results = [tensor.detach().cpu().numpy() for tensor in tensors]
    peak = torch.cuda.max_memory_reserved()
    print_outcome(results, peak_bytes=peak, work_seconds=seconds, losses=losses)


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))
