"""The package as a user gets it: installed by pip into a fresh venv, away from the checkout."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
GLIBC = re.compile(r"(libc|libm|libdl|libpthread|ld-linux[\w-]*|linux-vdso)\.so\.\d")
BINARIES = [
    "_core.abi3.so",
    "bin/railctl",
    "bin/raild",
    "lib/librail.so.0",
    "lib/railyard/libnccl-net-rail.so",
    "lib/railyard/libnccl.so.2",
]
# The build's tools are those beside pytest, so nothing is fetched.
BUILD_ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
PIP_INSTALL = ["-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, check=True, **options):
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
        **options,
    )
    assert (done.returncode == 0) == check, f"{command} gave {done.returncode}:\n{done.stdout}"
    return done.stdout


@dataclass
class Venv:
    root: Path

    @classmethod
    def create(cls, root, borrowed=None):
        run(sys.executable, "-m", "venv", "--without-pip", root)
        venv = cls(root)
        if borrowed:
            (venv.site / "borrowed.pth").write_text(f"{borrowed}\n")
        return venv

    @property
    def python(self):
        return self.root / "bin/python"

    @property
    def site(self):
        return next(self.root.glob("lib/python3*/site-packages"))

    @property
    def package(self):
        return self.site / "railyard"

    def run(self, *command, variables=None, **options):
        """With nothing of this process's environment."""
        environment = {"PATH": f"{self.root}/bin:/usr/bin:/bin", **(variables or {})}
        return run(*command, env=environment, **{"cwd": self.root} | options)


@pytest.fixture(scope="module")
def scratch():
    """Unlike pytest's own folders, another user can read this."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="rail-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder).resolve()
    os.umask(umask)


@pytest.fixture(scope="module")
def borrowed(scratch):
    """Every package beside pytest, torch and pip among them, except railyard."""
    folder = scratch / "borrowed"
    folder.mkdir()
    for entry in Path(sysconfig.get_path("platlib")).iterdir():
        if not entry.name.startswith("railyard"):
            (folder / entry.name).symlink_to(entry)
    return folder


@pytest.fixture(scope="module")
def wheel():
    if "TEST_WHEEL" not in os.environ:
        pytest.skip("TEST_WHEEL is not set; run ./dev test --suite python")
    return Path(os.environ["TEST_WHEEL"])


@pytest.fixture(scope="module")
def repository(scratch):
    """The working tree as a commit, so that changes not yet committed are tested too."""
    folder = scratch / "repository"
    ignored = (".git", ".cache", "build", "build-*", "dist", "__pycache__")
    shutil.copytree(CHECKOUT, folder, ignore=shutil.ignore_patterns(*ignored))
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *arguments, env=environment)
    return folder


@pytest.fixture(scope="module")
def from_wheel(scratch, borrowed, wheel):
    venv = Venv.create(scratch / "from wheel", borrowed)
    run(venv.python, *PIP_INSTALL, wheel)
    return venv


@pytest.fixture(scope="module")
def from_git(scratch, borrowed, repository):
    """Built as on a machine with no CUDA toolkit."""
    venv = Venv.create(scratch / "from-git", borrowed)
    url = f"git+{repository.as_uri()}"
    run(venv.python, *PIP_INSTALL, "-Csetup-args=-Dcuda=disabled", url, env=BUILD_ENVIRONMENT)
    return venv


@pytest.fixture(scope="module")
def user(borrowed):
    """How to run as someone who is not root, if such a one can use this Python and its torch."""
    if os.geteuid() != 0:
        return {}
    try:
        probe = [sys.executable, "-c", f"open({str(borrowed / 'torch/__init__.py')!r})"]
        subprocess.run(probe, cwd="/", capture_output=True, check=True, **NOBODY)
    except (OSError, subprocess.CalledProcessError):
        return {}
    return NOBODY


@pytest.fixture
def home(scratch, user):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    if user:
        os.chown(folder, user["user"], user["group"])
    return folder


@pytest.mark.skipif(Path("/run/railyard").exists(), reason="this machine has a system daemon")
@pytest.mark.parametrize("origin", ["from_wheel", "from_git"])
def test_torchrun_needs_no_import_and_no_daemon(origin, request, home, user):
    venv = request.getfixturevalue(origin)
    example = shutil.copy(CHECKOUT / "examples/ddp.py", home)
    os.chmod(example, 0o644)
    assert not re.search(r"^\s*(import|from) railyard", Path(example).read_text(), re.M)
    private = dict.fromkeys(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"], str(home))
    # Without the venv on PATH, so the library has only its own place to find raild by.
    variables = private | {"PATH": "/usr/bin:/bin", "RAIL_IDLE_EXIT": "30s"}
    options = {"variables": variables, "cwd": home, **user}

    torchrun = [venv.python, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1"]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    output = venv.run(*torchrun, "--nproc-per-node", "2", example, **options)

    status = json.loads(venv.run(venv.root / "bin/railctl", "status", "--json", **options))
    daemon = status["node"]["pid"]
    command = Path(f"/proc/{daemon}/cmdline").read_text().split("\0")
    os.kill(daemon, signal.SIGTERM)
    assert command[:3] == [str(venv.package / "bin/raild"), "--dir", str(home / "railyard")]
    assert "loss" in output


def test_both_of_torchs_entry_points_load(from_wheel):
    program = """
from importlib.metadata import entry_points
for group in "torch.backends", "torch.distributed.backends":
    print(entry_points(group=group)["rail"].load().__name__)
"""
    assert from_wheel.run("python", "-c", program).split() == ["register"] * 2


@pytest.mark.parametrize("name", BINARIES)
def test_a_binary_needs_only_glibc_and_the_packages_librail(from_wheel, name):
    librail = from_wheel.package / "lib/librail.so.0"
    for line in from_wheel.run("ldd", from_wheel.package / name).splitlines():
        library, _, place = line.rpartition(" (")[0].strip().partition(" => ")
        if library == librail.name:
            assert Path(place).samefile(librail)
        else:
            assert GLIBC.fullmatch(Path(library).name), line


def test_every_face_loads_the_same_librail_without_torch(scratch, wheel):
    venv = Venv.create(scratch / "torchless")
    run(sys.executable, "-m", "pip", "--python", venv.python, "install", "--no-index", wheel)
    folder = venv.run("python", "-m", "railyard", "--nccl-dir").strip()
    program = """
import ctypes, railyard._core
ctypes.CDLL("libnccl.so.2").ncclAllReduce
ctypes.CDLL("libnccl-net-rail.so").ncclNetPlugin_v11
print(open("/proc/self/maps").read())
"""
    maps = venv.run("python", "-c", program, variables={"LD_LIBRARY_PATH": folder})
    loaded = {Path(path) for path in re.findall(r"/.*/lib(?:rail|nccl).*", maps)}
    assert loaded == {venv.package / name for name in BINARIES if name.startswith("lib/")}


def test_the_commands_are_on_the_path_and_find_each_other(from_wheel, home):
    assert "--key-file" in from_wheel.run("raild", "--help")
    bench = ["railctl", "bench", "allreduce", "-e", "1K"]
    launch = ["railctl", "run", "-n", "2", "--nodes", "2", "--"]
    assert "0 OK" in from_wheel.run(*launch, *bench, variables={"TMPDIR": str(home)})


def test_passing_through_python_leaves_no_signal_ignored(from_wheel, home):
    def ignored_under(railctl):
        rank = ["grep", "SigIgn", "/proc/self/status"]
        return from_wheel.run(railctl, "run", "-n", "1", "--", *rank, variables={"TMPDIR": home})

    assert ignored_under("railctl") == ignored_under(from_wheel.package / "bin/railctl")


def test_a_c_program_builds_against_the_package(from_wheel, home):
    include, lib = (
        from_wheel.run("python", "-m", "railyard", flag).strip()
        for flag in ("--include-dir", "--lib-dir")
    )
    flags = [f"-I{include}", f"{lib}/librail.so.0", f"-Wl,-rpath,{lib}"]
    run("cc", CHECKOUT / "examples/allreduce.c", *flags, "-o", home / "allreduce")
    run("cc", CHECKOUT / "tests/tools/headers.c", *flags, "-o", home / "headers")
    run(home / "headers")
    launch = ["railctl", "run", "-n", "2", "--", home / "allreduce"]
    assert "rank 1 of 2" in from_wheel.run(*launch, variables={"TMPDIR": home})


def test_the_wheel_is_for_the_stable_abi_and_carries_types_and_notices(from_wheel, wheel):
    assert "-abi3-" in wheel.name
    assert (from_wheel.package / "py.typed").exists()
    assert (from_wheel.package / "_core.pyi").exists()
    for library in ("inih", "jansson", "libprotobuf-c", "libsodium", "liburing", "zlib"):
        assert "Copyright" in (from_wheel.package / "licenses" / library / "copyright").read_text()


def test_a_build_without_its_libraries_names_their_packages(scratch, borrowed, repository):
    venv = Venv.create(scratch / "unbuildable", borrowed)
    environment = BUILD_ENVIRONMENT | {"PKG_CONFIG_LIBDIR": str(scratch), "PKG_CONFIG_PATH": ""}
    url = f"git+{repository.as_uri()}"
    output = run(venv.python, *PIP_INSTALL, url, env=environment, check=False)
    assert re.search(
        "apt-get install .*liburing-dev libinih-dev libjansson-dev libsodium-dev", output
    )


def test_an_sdist_holds_the_sources(scratch, repository):
    hook = f"import mesonpy; mesonpy.build_sdist({str(scratch)!r})"
    run(sys.executable, "-c", hook, cwd=repository, env=BUILD_ENVIRONMENT)
    with tarfile.open(next(scratch.glob("railyard-*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"PKG-INFO", "meson.build", "daemon/main.c", "libclient/python/core/module.c"} <= names
