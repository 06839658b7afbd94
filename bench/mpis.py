"""The MPI libraries that Railyard is compared with, and the ways to run each that may be best."""

import hashlib
import os
import re
import subprocess
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from commands import BenchError, Command, core_count, output_of
from rows import MPICH, OPEN_MPI

SOURCES = Path(__file__).resolve().parent
Options = dict[str, Command]


def mca(**settings: str) -> Command:
    return tuple(word for key, value in settings.items() for word in ("--mca", key, value))


def genv(**settings: str) -> Command:
    return tuple(
        word for key, value in settings.items() for word in ("-genv", f"MPIR_CVAR_{key}", value)
    )


@dataclass(frozen=True)
class Mpi:
    family: str
    version: str
    launcher: str
    loop: Path

    def __str__(self) -> str:
        return f"{self.family} {self.version}"

    @property
    def name(self) -> str:
        return self.family.lower().replace(" ", "") + self.version

    def commands(self, ranks: int, nodes: int, jobs: int) -> dict[str, Command]:
        """By the name of the variant."""
        if self.family == OPEN_MPI:
            common, transports, manners = self._open_mpi(nodes)
        else:
            common, transports, manners = self._mpich()
        # Where each job fits the cores but together they do not, spinning can be best: ranks of one
        # job that happen to run together get a whole time slice.
        cores = core_count()
        chosen = ["bound"] if ranks <= cores else []
        if ranks * jobs > cores:
            chosen += [name for name in manners if name != "bound"]
        return {
            f"{self.name}-{transport}-{manner}": (
                *(self.launcher, "-n", str(ranks), *common),
                *(*transports[transport], *manners[manner], str(self.loop)),
            )
            for transport, manner in product(transports, chosen)
        }

    def _open_mpi(self, nodes: int) -> tuple[Command, Options, Options]:
        common: Command = ("--allow-run-as-root", "--oversubscribe", *mca(pml="ob1"))
        is_old = int(self.version.partition(".")[0]) < 5
        if is_old:  # later launchers refuse it, and use no network on one machine
            common += mca(oob_tcp_if_include="lo")
        if nodes > 1:
            transports = {"tcp": mca(btl="self,tcp", btl_tcp_if_include="lo")}
        elif is_old:
            transports = {
                "cma": mca(btl="self,vader", btl_vader_single_copy_mechanism="cma"),
                "copy": mca(btl="self,vader", btl_vader_single_copy_mechanism="none"),
            }
        else:
            transports = {
                "cma": mca(btl="self,sm", smsc="cma"),
                "copy": mca(btl="self,sm", smsc="^cma"),
            }
        bound = ("--map-by", "core", "--bind-to", "core:overload-allowed")
        manners = {
            "bound": (*bound, *mca(mpi_yield_when_idle="0")),
            "yielding": (*bound, *mca(mpi_yield_when_idle="1")),
            "unbound": ("--bind-to", "none", *mca(mpi_yield_when_idle="1")),
        }
        return common, transports, manners

    def _mpich(self) -> tuple[Command, Options, Options]:
        common: Command = ("-hosts", "127.0.0.1", "-iface", "lo", "-bind-to", "core")
        common += ("-genv", "UCX_TLS", "self,sm")
        common += ("-genv", "FI_TCP_IFACE", "lo", "-genv", "FI_SOCKETS_IFACE", "lo")
        transports = {"cma": genv(CH4_CMA_ENABLE="1"), "copy": genv(CH4_CMA_ENABLE="0")}
        # Short sleeps are the nearest that its progress loop comes to yielding.
        sleeping = genv(
            POLLS_BEFORE_YIELD="1",
            CH4_PROGRESS_THROTTLE="1",
            CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT="64",
        )
        return common, transports, {"bound": (), "sleeping": sleeping}


def identify(launcher: str) -> tuple[str, str] | None:
    banner = output_of(launcher, "--version")
    if match := re.search(r"\((?:Open MPI|OpenRTE)\) (\d\S*)", banner):
        return OPEN_MPI, match[1]
    if match := re.search(r"HYDRA.*\n\s*Version:\s*(\d\S*)", banner):
        return MPICH, match[1]
    return None


def system_mpi(build: Path) -> Mpi | None:
    """The Open MPI that the build found."""
    loop = build / "bench" / "loop-mpi"
    for launcher in ("mpirun.openmpi", "mpirun") if loop.exists() else ():
        if (found := identify(launcher)) and found[0] == OPEN_MPI:
            return Mpi(*found, launcher, loop)
    return None


def mpi_under(prefix: Path, build: Path) -> Mpi:
    """Links the build's own timing loop against it, unless that has been done."""
    launcher, wrapper = prefix / "bin" / "mpiexec", prefix / "bin" / "mpicc"
    found = identify(str(launcher))
    if not found or not wrapper.exists():
        raise BenchError(f"--mpi: {prefix}/bin lacks the mpiexec and mpicc of Open MPI or MPICH")
    digest = hashlib.sha256(repr((prefix, found)).encode()).hexdigest()
    loop = build / "bench" / f"loop-mpi-{digest[:8]}"
    inputs = [SOURCES / "mpi.c", build / "bench" / "libloop.a"]
    if not loop.exists() or any(path.stat().st_mtime > loop.stat().st_mtime for path in inputs):
        command = [wrapper, "-O2", f"-I{SOURCES.parent}", *inputs, f"-Wl,-rpath,{prefix}/lib"]
        # A packaged wrapper names the compiler that built it, which need not be installed.
        compilers = dict.fromkeys(("OMPI_CC", "MPICH_CC"), os.environ.get("CC", "cc"))
        if subprocess.call([*map(str, command), "-o", str(loop)], env=os.environ | compilers):
            raise BenchError(f"--mpi: cannot link the timing loop with {wrapper}")
    return Mpi(*found, str(launcher), loop)
