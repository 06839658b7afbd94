"""The state of a daemon with real jobs, as it was once handed over, and today's daemon with it."""

import json
import os
import re
import shlex
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import parcels
from records import COMMAND, FOLDER

PATH = FOLDER / "handover.json"
PATIENCE_S = 60
FOR_EVER_MS = 3_600_000
DAY_NS = 86_400 * 10**9
SETTINGS = [
    "node.bypass=no",
    "node.gpus=none",
    "node.sysfs=/dev/null",
    "link.transport=tcp",
    "link.timeout=1h",
    "engine.io_uring=no",
]
# Of the machine that made the record, and read by no other daemon.
PRIVATE = ("program", "own_config", "key_file", "cgroups", "groups")
# What status must say alike before the handover and after it.
LASTING = re.compile(
    r"\.(id|name|job|tenant|uid|rank|ranks|size|weight|collectives_done|collectives_posted)$"
    r"|^\.budgets.*\.used$|^\.budgets\.clients\.limit$|^\.failures.*\.(code|message)$"
)


def environment(**more):
    foreign = ("RAIL_", "SLURM_", "OMPI_", "PMI", "NOTIFY_SOCKET", "LISTEN_", "TORCHELASTIC_")
    return {k: v for k, v in os.environ.items() if not k.startswith(foreign)} | more


def start(stack, command, **arguments):
    process = stack.enter_context(subprocess.Popen(command, **arguments))
    stack.callback(process.kill)
    return process


def ask(folder, request):
    with socket.socket(socket.AF_UNIX) as door:
        door.settimeout(PATIENCE_S)
        door.connect(f"{folder}/status.sock")
        door.sendall(request.encode() + b"\n")
        return b"".join(iter(lambda: door.recv(65536), b"")).decode()


def status_once(folder, daemon, condition=lambda status: True):
    deadline = time.monotonic() + PATIENCE_S
    while daemon.poll() is None and time.monotonic() < deadline:
        try:
            if (text := ask(folder, "status")) and condition(status := json.loads(text)):
                return status
        except (FileNotFoundError, ConnectionError):
            pass
        time.sleep(0.02)
    raise RuntimeError(f"the daemon has ended, or is stuck:\n{(folder / 'log').read_text()}")


def start_daemon(stack, folder, name, parcel=None, listen="127.0.0.1:0", settings=()):
    folder.mkdir()
    (folder / "key").write_text("a key that guards nothing, for tests")
    (folder / "key").chmod(0o600)
    command = [os.environ["RAILD"], "--dir", ".", "--key-file", "key", "--listen", listen]
    for setting in [*SETTINGS, f"node.name={name}", *settings]:
        command += ["--set", setting]
    given = {} if parcel is None else {"RAIL_HANDOVER_FD": str(parcel)}
    with open(folder / "log", "w") as log:
        fds = [int(each) for each in given.values()]
        return start(stack, command, cwd=folder, stderr=log, env=environment(**given), pass_fds=fds)


def leaves(tree, path=""):
    """Each value that is not a list or an object, with its path and where it is kept."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        inner = f"{path}.{key}" if isinstance(tree, dict) else f"{path}[{key}]"
        if isinstance(value, dict | list):
            yield from leaves(value, inner)
        else:
            yield inner, tree, key


def lasting(status):
    return {path: owner[key] for path, owner, key in leaves(status) if LASTING.search(path)}


def port_of(status):
    return int(re.search(r"127\.0\.0\.1:(\d+)", json.dumps(status))[1])


def run_jobs(stack, folders, daemons):
    """Leaves a job idle, one waiting amid an all-reduce, one still joining, and one failed."""
    root = f"127.0.0.1:{port_of(status_once(folders[0], daemons[0]))}"
    status_once(folders[1], daemons[1])

    def job(name, size, *ranks):
        started = []
        for rank, (node, pause_ms) in enumerate(ranks):
            variables = environment(RAIL_DIR=str(folders[node]), RAIL_ROOT=root, RAIL_JOB=name)
            variables |= {"RAIL_TIMEOUT": "86400", "RANK": str(rank), "WORLD_SIZE": str(size)}
            command = [os.environ["STEADY_JOB"], "2", "4096", str(pause_ms), "never"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            started.append(start(stack, command, env=variables, cwd=folders[node], **pipes))
        for process in started if len(ranks) == size else []:
            assert process.stdout.readline() == b"exact\n"
        return started

    failed = job("failed", 2, (0, 0), (0, FOR_EVER_MS))
    failed[1].kill()
    failed[0].wait()
    job("idle", 3, (0, FOR_EVER_MS), (0, FOR_EVER_MS), (1, FOR_EVER_MS))
    job("waiting", 2, (0, 0), (1, FOR_EVER_MS))
    job("joining", 2, (0, 0))
    ask(folders[0], "set budget.clients=77")


def has_settled(status):
    return status["joins"] and any(each["stalled"] for each in status["communicators"])


def blank_private(tree, data):
    for path, extent, index in leaves(tree):
        if index == 1 and path.removesuffix("[1]").rpartition(".")[2] in PRIVATE:
            data[extent[0] : sum(extent)] = bytes(extent[1])


def record():
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folders = [top / "a", top / "b"]
        began_ns = time.monotonic_ns()
        daemons = [start_daemon(stack, folder, folder.name) for folder in folders]
        run_jobs(stack, folders, daemons)
        statuses = [status_once(folders[0], daemons[0], has_settled)]
        statuses.append(status_once(folders[1], daemons[1]))
        successor = top / "successor"
        successor.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, parcels.__file__])}\n")
        successor.chmod(0o700)
        ask(folders[0], f"upgrade {successor}")
        assert daemons[0].wait(PATIENCE_S) == 0
        stored = json.loads((folders[0] / "parcel.json").read_text())
    data = bytearray(parcels.expand(stored["bytes"]))
    blank_private(stored["tree"], data)
    stored |= {"bytes": parcels.squeeze(data), "began_ns": began_ns}
    stored |= {"ports": [port_of(each) for each in statuses], "status": lasting(statuses[0])}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items())
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def address(port):
    """As struct address, from the port on."""
    return struct.pack("<H4B12x", port, 127, 0, 0, 1)


def bring_up_to_date(stored, ports):
    """Moves its times to now, and its processes and ports to this test's own."""
    tree, data = stored["tree"], parcels.expand(stored["bytes"])
    shift_ns = time.monotonic_ns() - tree["paused_ns"]
    for path, owner, key in leaves(tree):
        if "_ns" in path and 0 <= owner[key] - stored["began_ns"] <= 2 * DAY_NS:
            owner[key] += shift_ns
        elif key == "pid":
            owner[key] = os.getpid()
    moves = {address(old): address(new) for old, new in zip(stored["ports"], ports, strict=True)}
    assert all(old in data for old in moves), "struct address has changed; mend address()"
    tree["program_fd"] = tree["requester"] = -1
    return tree, re.sub(b"|".join(map(re.escape, moves)), lambda match: moves[match[0]], data)


@cache
def answers():
    """What today's daemon says once it has taken the stored state over."""
    stored = json.loads(PATH.read_text())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "a")
        own, peer = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "ab")
        own.setblocking(False)
        fds = [parcels.stand_in(stack, each, own) for each in stored["descriptors"]]
        tree, data = bring_up_to_date(stored, [each.getsockname()[1] for each in (own, peer)])
        daemon = start_daemon(stack, folder, "a", parcels.pack(stack, tree, data, fds))
        return {
            "status": status_once(folder, daemon),
            "events": [json.loads(line) for line in ask(folder, "events recent").splitlines()],
            "topology": json.loads(ask(folder, "topology")),
            "metrics": ask(folder, "metrics"),
        }


def complaint():
    """None if today's daemon takes the stored state over, and loses none of it."""
    advice = (
        "Jobs would not survive an upgrade. Load the old state too (docs/upgrades.md). If the "
        f"control, layout, wire or planner version has been raised, run: {COMMAND}"
    )
    try:
        found = lasting(answers()["status"])
    except RuntimeError as error:
        return f"{error}{advice}"
    lost = [
        f"status{path} was {value!r}, and is {found.get(path)!r}"
        for path, value in json.loads(PATH.read_text())["status"].items()
        if found.get(path) != value
    ]
    return "\n".join([*lost, advice]) if lost else None
