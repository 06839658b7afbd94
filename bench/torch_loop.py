"""One rank of the PyTorch timing loop, the same for every backend; compare.py launches it.

The method is that of loop.c. Rank 0 prints a line for each size: bytes, then microseconds per call.
"""

import argparse
import copy
import math
import os
import sys
import time
from typing import Protocol

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.nn.parallel import DistributedDataParallel

import railyard

WORD_BYTES = 4
TOUCHED_WORDS = (1 << 20) // WORD_BYTES
LINE_WORDS = 64 // WORD_BYTES
PATTERNS = 7
LAYERS = 4
WARM_UP_SHARE = 0.2
LEAST_CALLS = 4


class Work(Protocol):
    def repeat(self, calls: int) -> None: ...

    def is_right(self) -> bool:
        """Makes one more call and checks all of its result. False also if an earlier one erred."""


class AllReduce:
    """Each call rewrites and checks one word in each cache line of the first MiB.

    That goes through NumPy and prepared patterns, to cost little beside the call. The sum is in
    place, so the other words are zero while it is timed, or they would grow without bound.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.words = tensor.numpy()
        self.touched = self.words[:TOUCHED_WORDS:LINE_WORDS]
        positions = np.arange(0, min(len(self.words), TOUCHED_WORDS), LINE_WORDS)
        patterns = (self.pattern(positions, salt) for salt in range(PATTERNS))
        self.patterns = [(mine, total.tobytes()) for mine, total in patterns]
        self.call = 0
        self.wrong = 0

    @staticmethod
    def pattern(
        positions: NDArray[np.integer], salt: int
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """This rank's words and their sums: small whole numbers, so that the sums are exact."""
        base = ((salt + positions + (positions >> 12)) & 0xFFF).astype(np.float32)
        ranks = dist.get_world_size()
        return base + dist.get_rank(), base * ranks + ranks * (ranks - 1) // 2

    def repeat(self, calls: int) -> None:
        tensor, touched, patterns = self.tensor, self.touched, self.patterns
        for call in range(self.call, self.call + calls):
            mine, total = patterns[call % PATTERNS]
            touched[:] = mine
            dist.all_reduce(tensor)
            if touched.tobytes() != total:
                self.wrong += 1
        self.call += calls

    def is_right(self) -> bool:
        self.words[:], total = self.pattern(np.arange(len(self.words), dtype=np.int32), self.call)
        dist.all_reduce(self.tensor)
        right = np.array_equal(self.words, total)
        self.words[:] = 0
        return right and not self.wrong


class TrainingStep:
    """Forward, backward and SGD on square layers, with one sample so that gradients dominate."""

    def __init__(self, gradient_bytes: int) -> None:
        width = max(1, math.isqrt(gradient_bytes // WORD_BYTES // LAYERS))
        torch.manual_seed(0)
        self.samples = torch.randn(dist.get_world_size(), 1, width)
        self.model = torch.nn.Sequential(
            *(torch.nn.Linear(width, width, bias=False) for _ in range(LAYERS))
        )
        self.parallel = DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)
        self.repeat(2)  # DDP lays its buckets out anew in the second step

    def repeat(self, calls: int) -> None:
        sample = self.samples[dist.get_rank()]
        for _ in range(calls):
            self.optimizer.zero_grad()
            self.parallel(sample).square().mean().backward()
            self.optimizer.step()

    def is_right(self) -> bool:
        alone = copy.deepcopy(self.model)
        alone(self.samples).square().mean().backward()
        self.repeat(1)
        for ours, reference in zip(self.model.parameters(), alone.parameters(), strict=True):
            assert ours.grad is not None and reference.grad is not None
            if (ours.grad - reference.grad).abs().max() > 1e-3 * reference.grad.abs().max():
                return False
        return True


def largest(value: float) -> float:
    """The largest of all ranks' values; also a barrier."""
    tensor = torch.tensor([value], dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.item()


def time_calls(work: Work, calls: int) -> float:
    """Returns the slowest rank's seconds, so all ranks take the same decisions from it."""
    largest(0)
    start = time.perf_counter()
    work.repeat(calls)
    return largest(time.perf_counter() - start)


def seconds_per_call(work: Work, budget_s: float, batch: int) -> float:
    """Batches double until one is a fair share of the time, so a wrong guess cannot run long."""
    calls, spent_s = 0, 0.0
    while spent_s < budget_s:
        batch_s = time_calls(work, batch)
        spent_s += batch_s
        calls += batch
        if batch_s < budget_s / 8:
            batch *= 2
    return spent_s / calls


def check(work: Work) -> None:
    if not work.is_right():
        sys.exit(f"torch_loop.py: rank {dist.get_rank()}: the backend gave wrong values")


def measure_us(work: Work, budget_s: float) -> float:
    check(work)
    call_s = seconds_per_call(work, budget_s * WARM_UP_SHARE, 1)
    call_s = seconds_per_call(work, budget_s, int(budget_s / 8 / call_s) + LEAST_CALLS)
    check(work)
    return call_s * 1e6


def prepare(work: str, memory: str, size: int) -> Work:
    if work == "ddp":
        return TrainingStep(size)
    if memory == "library":
        return AllReduce(railyard.empty(size // WORD_BYTES, dtype=torch.float32))
    return AllReduce(torch.empty(size // WORD_BYTES, dtype=torch.float32))


def parse_trials(words: list[str]) -> tuple[float, list[tuple[str, str, int]]]:
    """The first number is the seconds for a size; each other is a size, under the latest words."""
    work, memory, seconds, trials = "allreduce", "plain", 0.0, []
    for word in words:
        if word in ("allreduce", "ddp"):
            work = word
        elif word in ("library", "plain"):
            memory = word
        elif not seconds:
            seconds = float(word)
        else:
            trials.append((work, memory, int(word)))
    return seconds, trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["rail", "gloo"])
    parser.add_argument(
        "words", nargs="+", help="SECONDS [[allreduce|ddp] [library|plain] BYTES]..."
    )
    arguments = parser.parse_args()
    try:
        seconds, trials = parse_trials(arguments.words)
    except ValueError as error:
        parser.error(str(error))
    if "RAIL_LAUNCH_ID" not in os.environ:
        parser.error("start this with railctl run")

    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(arguments.backend)
    for work, memory, size in trials:
        time_us = measure_us(prepare(work, memory, size), seconds)
        if dist.get_rank() == 0:
            print(f"{size} {time_us:.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
