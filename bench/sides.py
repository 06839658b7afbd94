"""How each figure of a row is got: Railyard's, an earlier build's, and those of its rivals."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from commands import Command, core_count
from launches import Crowd, Launch, Shaped, Trial
from mpis import SOURCES, Mpi
from rows import GLOO, MEMORY_BUS, RAW_TCP, Figure, Row, Work

# Gloo has threads of its own, which may do better or worse on their rank's core.
GLOO_BINDINGS = {"gloo-bound": "auto", "gloo-unbound": "none"}
MEMORY_METHODS = ("cached", "streaming", "prefetching")
CONGESTION_CONTROLS = Path("/proc/sys/net/ipv4/tcp_available_congestion_control")
REALTIME_SETTING = "engine.realtime=yes"
PROGRAMS = {"join": "join", "transfer": "hiding", "exposed": "hiding"}


@dataclass(frozen=True)
class Probe:
    """One figure in each round. Equal probes are measured once, whichever rows they serve."""

    batch: str
    launch: Launch
    trial: Trial


@dataclass(frozen=True)
class Contest:
    """The sides of one row at one size."""

    railyard: Probe
    before: Probe | None
    rivals: dict[str, Probe]


@dataclass(frozen=True)
class Setup:
    build: Path
    before: Path | None
    python: Path
    seconds: float
    settings: Command
    mpis: list[Mpi]
    wanted_peers: list[str] | None

    def contest(self, row: Row, size: int) -> Contest:
        work = row.work
        batch = row.section.batch or f"{work.operation}-{work.shape}"
        if work.jobs > 1 or work.link_mbit:
            batch = row.section.name
        seconds = f"{self.seconds * row.section.pace:g}"

        def ours(work: Work, build: Path) -> Probe:
            trial = trial_of(work, size)
            if row.section.figure == Figure.JUMP:
                # In one piece, or a change in the machine's mood would look like a cliff.
                trial = replace(trial, series=row.name)
            return Probe(batch, self._railyard(work, build, seconds), trial)

        if row.own_rival:
            rivals = {row.rival_name: ours(row.own_rival, self.build)}
        else:
            trial = trial_of(Work(work.operation, memory="malloc"), size)
            if not row.peers:
                trial = Trial("", size, ())
            launches = self._rivals(row, seconds)
            rivals = {name: Probe(batch, launch, trial) for name, launch in launches.items()}
        # PyTorch's rows use the library installed beside it, and a build may lack a setting.
        has_before = row.rival_name != GLOO and not work.is_realtime
        before = ours(work, self.before) if self.before and has_before else None
        return Contest(ours(work, self.build), before, rivals)

    def _railyard(self, work: Work, build: Path, seconds: str) -> Launch:
        """This build's programs, on the given build's libraries and daemon."""
        if work.operation in ("torch", "ddp"):
            return Launch(self._run(work.ranks, work.nodes, build) + self._torch("rail", seconds))
        program = self.build / "bench" / PROGRAMS.get(work.operation, "loop-railyard")
        libraries = f"LD_LIBRARY_PATH={build}/libclient:{build}/libclient/nccl/api"
        command = ("env", libraries, str(program), seconds)
        if work.link_mbit:
            settings = self.settings + (REALTIME_SETTING,) * work.is_realtime
            return Shaped(command, work.ranks, work.link_mbit, build, settings)
        if work.jobs > 1:
            daemon = (str(build / "daemon" / "raild"), "--listen", "127.0.0.1:0", *self._set_flags)
            launcher = (str(build / "tools" / "railctl"), "run", "-n", str(work.ranks), "--")
            return Crowd(launcher + command, work.jobs, daemon)
        return Launch(self._run(work.ranks, work.nodes, build) + command)

    def _rivals(self, row: Row, seconds: str) -> dict[str, Launch]:
        work = row.work
        if row.rival_name == MEMORY_BUS:
            program, threads = self.build / "bench" / "memory", min(work.ranks, core_count())
            return {
                method: Launch((str(program), method, str(work.ranks), str(threads), seconds))
                for method in MEMORY_METHODS
            }
        if row.rival_name == RAW_TCP:
            script = (sys.executable, str(SOURCES / "goodput.py"))
            return {
                control: Shaped((*script, control, seconds), 2, work.link_mbit)
                for control in CONGESTION_CONTROLS.read_text().split()
            }
        return {
            name: Crowd(command, work.jobs) if work.jobs > 1 else Launch(command)
            for name, command in self._peers(row, seconds).items()
            if self.wanted_peers is None or any(part in name for part in self.wanted_peers)
        }

    def _peers(self, row: Row, seconds: str) -> dict[str, Command]:
        work = row.work
        if row.rival_name == GLOO:
            # Gloo uses TCP wherever its ranks are, and leaves railctl's daemon asleep.
            return {
                name: self._run(work.ranks, 1, self.build, binding) + self._torch("gloo", seconds)
                for name, binding in GLOO_BINDINGS.items()
            }
        return {
            name: (*command, seconds)
            for mpi in self.mpis
            if mpi.family in row.peers
            for name, command in mpi.commands(work.ranks, work.nodes, work.jobs).items()
        }

    @property
    def _set_flags(self) -> Command:
        return tuple(f"--set={setting}" for setting in self.settings)

    def _run(self, ranks: int, nodes: int, build: Path, binding: str = "auto") -> Command:
        flags = ("-n", str(ranks), "--nodes", str(nodes), "--bind", binding, *self._set_flags)
        return (str(build / "tools" / "railctl"), "run", *flags, "--")

    def _torch(self, backend: str, seconds: str) -> Command:
        return (str(self.python), str(SOURCES / "torch_loop.py"), backend, seconds)


def trial_of(work: Work, size: int) -> Trial:
    is_zero_copy = work.memory in ("rail", "empty")
    if work.operation in ("torch", "ddp"):
        operation = "ddp" if work.operation == "ddp" else "allreduce"
        return Trial("", size, (operation, "library" if is_zero_copy else "plain"))
    if work.operation in PROGRAMS:
        return Trial("", size, (work.operation,))
    memory = "library" if is_zero_copy else "malloc"
    words = (work.operation, memory, work.element, work.face, f"idle={work.idle}")
    # Idle communicators stay, so the trials without them come first.
    return Trial("idle" if work.idle else "", size, words)
