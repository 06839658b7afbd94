"""Trains a network that is cut into one stage for each rank, on the 1F1B schedule.

torchrun --standalone --nproc-per-node 4 examples/pipeline.py
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn

import railyard
from railyard.torch.graph import Graph

WIDTH = 32
MICROBATCHES = 8
ROWS = 16  # in a microbatch
STEPS = 60
FORWARD, BACKWARD = 0, 1


def make_stage(rank: int) -> nn.Module:
    torch.manual_seed(rank)
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH))


def make_batch(step: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(step)
    inputs = torch.randn(MICROBATCHES, ROWS, WIDTH, generator=generator)
    return inputs, inputs.flip(-1) / 2


def one_forward_one_backward(rank: int, size: int) -> list[tuple[int, int]]:
    """A stage runs ahead by one microbatch for each stage after it, and then takes turns."""
    ahead = min(size - 1 - rank, MICROBATCHES)
    passes = [(FORWARD, index) for index in range(ahead)]
    for index in range(MICROBATCHES):
        if index + ahead < MICROBATCHES:
            passes.append((FORWARD, index + ahead))
        passes.append((BACKWARD, index))
    return passes


class Pipeline:
    def __init__(self, stage: nn.Module, overlap: bool = True) -> None:
        rank, size = dist.get_rank(), dist.get_world_size()
        self.stage, self.is_first, self.is_last = stage, rank == 0, rank == size - 1
        # By direction and microbatch. The last stage receives no gradient, and holds targets there.
        self.received = railyard.zeros(2, MICROBATCHES, ROWS, WIDTH)
        self.sent = railyard.zeros(2, MICROBATCHES, ROWS, WIDTH)
        self.loss = railyard.zeros(1)
        self.saved: dict[int, tuple[Tensor, Tensor]] = {}

        self.graph = graph = Graph(name="1f1b", overlap=overlap)
        computed = None
        for direction, index in one_forward_one_backward(rank, size):
            hop = 1 if direction == FORWARD else -1
            name, arrived = f"{'FB'[direction]}{index}", None
            if 0 <= rank - hop < size:
                arrived = graph.recv(self.received[direction, index], rank - hop, name=name)
            work = self.forward if direction == FORWARD else self.backward
            computed = graph.compute(work, index, after=arrived, name=name)
            if 0 <= rank + hop < size:
                graph.send(self.sent[direction, index], rank + hop, after=computed, name=name)
        graph.broadcast(self.loss, size - 1, after=computed, name="loss")
        graph.compile()

    def forward(self, index: int) -> None:
        # Autograd takes all views of a tensor to change together, so it gets a copy.
        inputs = self.received[FORWARD, index].clone().requires_grad_()
        outputs = self.stage(inputs)
        self.saved[index] = inputs, outputs
        self.sent[FORWARD, index] = outputs.detach()

    def backward(self, index: int) -> None:
        inputs, outputs = self.saved.pop(index)
        if self.is_last:
            loss = nn.functional.mse_loss(outputs, self.received[BACKWARD, index]) / MICROBATCHES
            loss.backward()
            self.loss += loss.detach()
        else:
            outputs.backward(self.received[BACKWARD, index])
        assert inputs.grad is not None
        self.sent[BACKWARD, index] = inputs.grad

    def step(self, inputs: Tensor, targets: Tensor) -> float:
        """Adds to the stage's gradients, and returns the batch's loss."""
        if self.is_first:
            self.received[FORWARD] = inputs
        if self.is_last:
            self.received[BACKWARD] = targets
        self.loss.zero_()
        self.graph.run()
        return self.loss.item()


def main() -> None:
    dist.init_process_group("rail")
    pipeline = Pipeline(make_stage(dist.get_rank()))
    optimizer = torch.optim.Adam(pipeline.stage.parameters(), lr=0.01)
    if pipeline.is_first:
        print(pipeline.graph.schedule(0))
    for step in range(STEPS + 1):
        optimizer.zero_grad()
        loss = pipeline.step(*make_batch(step))
        optimizer.step()
        if pipeline.is_first and step % 20 == 0:
            print(f"step {step:3}  loss {loss:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
