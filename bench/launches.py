"""Starts timing programs and gathers their figures, as they come, within a time limit."""

import os
import re
import select
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from commands import BenchError, Command
from hosts import PATIENCE_S, Hosts

# MPI and Gloo allocate scratch buffers in each call; these keep malloc from returning them to the
# kernel in between. All sides run with them.
MALLOC_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
ADDRESSES = {0: "10.7.0.1", 1: "10.7.0.2"}


class TooSlowError(BenchError):
    """A trial that outlasted its limit."""


@dataclass(frozen=True, order=True)
class Trial:
    """One figure of a launch. They run in this order, so that those compared are neighbours."""

    series: str
    size: int
    words: Command


class Program:
    """A process that lasts until the stack unwinds."""

    def __init__(self, stack: ExitStack, command: Sequence[str | Path], **environment: str) -> None:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rail-bench-")))
        self.command, self.errors = shlex.join(map(str, command)), scratch / "errors"
        with self.errors.open("wb") as errors:
            self.process = subprocess.Popen(
                command,
                env=os.environ | MALLOC_SETTINGS | {"TMPDIR": str(scratch)} | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
            )
        stack.enter_context(self.process)
        stack.callback(self._end)

    def _end(self) -> None:
        self.process.terminate()  # which lets a launcher end its ranks
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()

    def failure(self) -> BenchError:
        errors = self.errors.read_text(errors="replace").strip()
        return BenchError(f"this run failed: {self.command[:1000]}\n{errors}")

    def next_time_us(self, size: int, deadline: float) -> float:
        output = self.process.stdout
        assert output
        while select.select([output], [], [], max(0, deadline - time.monotonic()))[0]:
            line = output.readline()
            if not line:
                raise self.failure()
            if match := re.fullmatch(rb"%d (-?[\d.]+)\s*" % size, line):
                return float(match[1])
        raise TooSlowError(f"this run was stuck at {size} bytes: {self.command[:1000]}")

    def finish(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_S)
        if self.process.returncode != 0:
            raise self.failure()


@dataclass(frozen=True)
class Launch:
    """A command that takes trials as its last arguments, and prints a line for each."""

    command: Command

    def start(self, stack: ExitStack, arguments: Command) -> tuple[list[Program], list[Program]]:
        """Returns the programs that print figures, and those that only have to succeed."""
        return [Program(stack, self.command + arguments)], []

    def run(self, trials: Sequence[Trial], limit_s: Callable[[Trial], float]) -> Iterator[float]:
        """Microseconds for each trial. Of several jobs, that is the time between any two calls."""
        arguments = tuple(word for trial in trials for word in (*trial.words, str(trial.size)))
        with ExitStack() as stack:
            speakers, others = self.start(stack, arguments)
            for trial in trials:
                deadline = time.monotonic() + limit_s(trial)
                times = [speaker.next_time_us(trial.size, deadline) for speaker in speakers]
                yield times[0] if len(times) == 1 else 1 / sum(1 / each for each in times)
            for program in speakers + others:
                program.finish()


@dataclass(frozen=True)
class Crowd(Launch):
    """Several jobs at once. They share one daemon, if there is a command to start it."""

    jobs: int
    daemon: Command = ()

    def start(self, stack: ExitStack, arguments: Command) -> tuple[list[Program], list[Program]]:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rail-bench-")))
        (folder / "gate").touch()
        shared = {"BENCH_GATE": str(folder / "gate"), "BENCH_JOBS": str(self.jobs)}
        if self.daemon:
            shared["RAIL_DIR"] = str(folder / "node")
            daemon = Program(stack, (*self.daemon, "--dir", shared["RAIL_DIR"]))
            deadline = time.monotonic() + PATIENCE_S
            while not (folder / "node" / "client.sock").exists():
                if daemon.process.poll() is not None or time.monotonic() > deadline:
                    raise daemon.failure()
                time.sleep(0.01)
        return [Program(stack, self.command + arguments, **shared) for _ in range(self.jobs)], []


@dataclass(frozen=True)
class Shaped(Launch):
    """Ranks in two network namespaces, on a shaped cable. Without a build there are no daemons."""

    ranks: int
    mbit: int
    build: Path | None = None
    settings: Command = ()

    def start(self, stack: ExitStack, arguments: Command) -> tuple[list[Program], list[Program]]:
        hosts = Hosts(stack, self.build or Path(), len(ADDRESSES))
        hosts.lay_cable("wire", ADDRESSES)
        # A larger bucket would fill while the link rests, and speed up the transfer after it.
        burst_kib = max(32, self.mbit * 64 // 1000)
        for host, address in ADDRESSES.items():
            hosts.shape(host, "wire", f"rate {self.mbit}mbit burst {burst_kib}k latency 20ms")
            if self.build:
                hosts.start_daemon(host, [address], *self.settings)
        ranks = []
        for rank in range(self.ranks):
            host = rank * len(ADDRESSES) // self.ranks
            program = Program(
                stack,
                hosts.on(host, *self.command, *arguments),
                RANK=str(rank),
                WORLD_SIZE=str(self.ranks),
                RAIL_ROOT=ADDRESSES[0],
                RAIL_DIR=str(hosts.run_dir(host)),
                RAIL_TIMEOUT=str(PATIENCE_S),
            )
            ranks.append(program)
        return ranks[:1], ranks[1:]
