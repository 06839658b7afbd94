"""The fields that daemons show: the one with the stored state, and some that have what it lacks."""

import json
import os
import re
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path

from stored_state import answers, ask, environment, leaves, start, start_daemon, status_once

KINDS = {bool: "boolean", int: "number", float: "number", str: "string"}
EQUIPMENT = re.compile(
    r"\.(devices|leases|holders|domains|wiring|links|relaying\.communicators)\b|^topology|^metric"
)
# Whether these are null depends on the moment.
PASSING = re.compile(r"\.(reason|trouble|stall|waits_for)\b")


def fields_of(said):
    facts = {}
    events = [(f"event {each['kind']}", each) for each in said.get("events", [])]
    for name, tree in [("status", said["status"]), ("topology", said["topology"]), *events]:
        for path, owner, key in leaves(tree, name):
            if owner[key] is not None:
                facts[re.sub(r"\[\d+\]", "[]", path)] = KINDS[type(owner[key])]
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", said["metrics"], re.M):
        facts[f"metric {name}"] = kind
    return facts


def free_address(host):
    with socket.create_server((host, 0)) as server:
        return f"{host}:{server.getsockname()[1]}"


def start_triangle(stack, top):
    """The link from a to b is thin, so c is worth having as a relay."""
    places = {name: free_address(f"127.0.77.{i}") for i, name in enumerate("abc", 1)}
    with open(top / "cables", "w") as file:
        for one, other in combinations(places, 2):
            print(f"[link {one}{other}]", file=file)
            print(f"ends = {one} {places[one]}, {other} {places[other]}", file=file)
            print(f"rate = {100 if other == 'b' else 400}mbit", file=file)
    settings = [f"node.topology={top / 'cables'}", "node.gpus=auto"]
    daemons = {
        name: start_daemon(stack, top / name, name, listen=place, settings=settings)
        for name, place in places.items()
    }
    for name, daemon in daemons.items():
        status_once(top / name, daemon, lambda status: status["gpu"]["state"] != "starting")
    return daemons, places["a"]


def start_users(stack, top, root):
    """A lease, and two ranks that go from one one-sided barrier to the next."""
    railctl, quiet = os.environ["RAILCTL"], {"stdout": subprocess.DEVNULL}
    lease = [railctl, "lease", "--contexts", "1", "--signals", "1", "--", "cat"]
    start(stack, lease, env=environment(RAIL_DIR=str(top / "a")), stdin=subprocess.PIPE, **quiet)
    for rank, name in enumerate("ab"):
        place = {"RAIL_DIR": str(top / name), "RAIL_ROOT": root}
        variables = environment(RANK=str(rank), WORLD_SIZE="2", **place)
        command = [railctl, "bench", "barrier", "--kind", "counting", "--iters", "1000000"]
        start(stack, command, env=variables, stderr=subprocess.DEVNULL, **quiet)


def is_in_use(status):
    return status["leases"] and any(
        each["domains"] and each["wiring"] and each["wiring"]["relays"]
        for each in status["communicators"]
    )


def equipment_fields():
    conditions = {"a": is_in_use, "c": lambda status: status["relaying"]["communicators"]}
    facts = {}
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        daemons, root = start_triangle(stack, top)
        start_users(stack, top, root)
        for name, condition in conditions.items():
            said = {"status": status_once(top / name, daemons[name], condition)}
            said["topology"] = json.loads(ask(top / name, "topology"))
            facts |= fields_of(said | {"metrics": ask(top / name, "metrics")})
    return {k: v for k, v in facts.items() if EQUIPMENT.search(k) and not PASSING.search(k)}


def needs_missing_kernels(name):
    return os.environ["HAS_KERNELS"] == "false" and bool(re.search(r"gpu\.devices|_gpu_", name))


def read():
    return dict(sorted((fields_of(answers()) | equipment_fields()).items()))
