"""Each boundary that has a version: what it is made of, and what may change within a version."""

import os
import re
import subprocess
from pathlib import Path

import declarations
import status_fields
from records import Boundary, is_sized

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = [ROOT, *(ROOT / name / "include" for name in ("libclient", "ipc", "gpu"))]
ALL = None

PUBLIC = {f"railyard/{name}.h": ALL for name in ("rail", "rma", "rma_types", "moe", "graph")}
NCCL_NET = {"libclient/nccl/net/abi.h": ALL}
CONTROL = {"ipc/control.h": ALL, "ipc/lease_cost.h": ["enum lease_model"]}
OPERATIONS = {
    "plan/signature.h": ["enum operation_kind", "struct block_row"],
    "base/element.h": ["enum element_type", "enum reduction"],
}
LAYOUT = {
    "ipc/segment.h": ALL,
    "ipc/client_page.h": ALL,
    "ipc/descriptor.h": ALL,
    "ipc/lane_layout.h": ALL,
    "ipc/segment_timings.h": ALL,
    "ipc/tie_layout.h": ALL,
    "ipc/trace_ring.h": ["struct trace_ring", "enum trace_kind", "enum trace_flag"],
    "ipc/waits.h": ALL,
    "railyard/rma_types.h": ALL,
    **OPERATIONS,
}
WIRE = {
    "daemon/membership/protocol.h": ALL,
    "daemon/membership/membership.h": ["struct roster_seat"],
    "daemon/node_card.h": ALL,
    "daemon/peers/handshake.h": [
        "struct hello",
        "struct proof",
        "enum handshake_side",
        "enum connection_purpose",
        "enum reception",
    ],
    "daemon/peers/mail.h": ["struct letter_header", "LETTER_MAX_BYTES"],
    "daemon/peers/peers.h": ["enum peer_message_kind"],
    "daemon/peers/peer.h": ["struct link_wanted_message"],
    "daemon/relays/charter.h": ALL,
    "daemon/relays/parts.h": ["struct relay_message", "enum relay_message_kind"],
    "daemon/trace/relay.h": ALL,
    "daemon/why/facts.h": ALL,
    "proxy/engine/wire.h": ALL,
    "proxy/engine/relays/wire.h": ALL,
    "proxy/link/wire.h": ALL,
    "proxy/transport/ofi/wire.h": ALL,
    "proxy/transport/tcp_stream.h": ["struct tcp_record", "TCP_RECORD_CHUNK"],
    "proxy/transport/transport.h": ["struct transport_place", "TRANSPORT_CHUNK_BYTES"],
    "daemon/daemon.c": ["struct notice_message"],
    "daemon/peers/queue_pair.c": ["struct step_message", "enum step"],
    "daemon/probe/visit.c": ["struct visit_message", "enum visit_message_kind"],
    "daemon/why/facts.c": ["struct facts_header"],
    "daemon/why/why.c": ["struct why_query", "enum why_message_kind"],
    "proxy/transport/verbs/endpoint.c": ["struct offer", "enum verbs_network"],
    **OPERATIONS,
}
TRACE = {"ipc/trace_stream.h": ALL, "ipc/trace_ring.h": ["struct trace_record", "enum trace_kind"]}
# What the state holds as numbers or as bytes, and no other boundary fixes.
STATE = {
    "daemon/clients/site_record.h": ["enum member_state"],
    "daemon/config.h": ["enum listen_mode"],
    "daemon/relays/crew_state.h": ["enum relay_state"],
    "proxy/engine/rma/state.h": ["enum exchange_state"],
}
KEPT_NAME = re.compile(
    r'\barchive_(?!check|fail)(\w+)\(\s*(?:[^"(),;]+(?:\([^()]*\))?,\s*){1,2}"(\w+)"'
)
KIND_OF = {"append": "list", "count": "list", "item": "list", "for_each": "list", "length": "bytes"}


def output_of(*command):
    return subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})


def macro(file, name):
    return {
        "raised": f"{name} in {file}",
        "version": lambda: re.search(rf"#define {name} (\d+)", (ROOT / file).read_text())[1],
    }


def soname(variable):
    return lambda: re.search(r"SONAME +(\S+)", output_of("objdump", "-p", os.environ[variable]))[1]


def symbols(variable):
    """With their versions. Those of the sanitizers and the linker are not ours."""
    listing = output_of(
        "nm", "-D", "--defined-only", "--with-symbol-versions", os.environ[variable]
    )
    found = re.findall(r" [A-Z] ((?:rail_|p?nccl)\w+)@*(\S*)", listing)
    return {f"symbol {name}@{version}".rstrip("@"): "exported" for name, version in found}


def declared(sources, functions=()):
    return declarations.read(sources, FOLDERS, functions)


def librail():
    exported = symbols("LIBRAIL")
    return exported | declared(PUBLIC, {re.split("[ @]", name)[1]: 0 for name in exported})


def printed(variable):
    return dict(line.split(" = ") for line in output_of(os.environ[variable]).splitlines())


def layout():
    return declared(LAYOUT) | printed("PRINT_SEGMENT")


def state():
    facts = declared(STATE)
    for path in sorted([*ROOT.glob("daemon/**/*.c"), *ROOT.glob("proxy/**/*.c")]):
        for call, name in KEPT_NAME.findall(path.read_text()):
            facts[f"{KIND_OF.get(call, call)} {name}"] = "kept"
    return dict(sorted(facts.items()))


BOUNDARIES = [
    Boundary(
        "librail",
        "the first number of the version in meson.build",
        soname("LIBRAIL"),
        librail,
        allows_additions=True,
        may_grow=is_sized,
    ),
    Boundary(
        "nccl",
        "nothing, since this ABI is NVIDIA's,",
        soname("LIBNCCL"),
        lambda: symbols("LIBNCCL") | symbols("LIBNCCL_NET") | declared(NCCL_NET),
        allows_additions=True,
    ),
    Boundary(
        "control",
        **macro("ipc/control.h", "CONTROL_VERSION"),
        facts=lambda: declared(CONTROL),
        allows_additions=True,
        may_grow=lambda name, facts: name.startswith("struct control_"),
    ),
    Boundary("layout", **macro("ipc/segment_format.h", "LAYOUT_VERSION"), facts=layout),
    Boundary(
        "wire", **macro("daemon/peers/handshake.h", "WIRE_VERSION"), facts=lambda: declared(WIRE)
    ),
    Boundary(
        "planner", **macro("plan/tuning.h", "PLANNER_VERSION"), facts=lambda: printed("PRINT_PLANS")
    ),
    Boundary(
        "trace",
        **macro("ipc/trace_stream.h", "TRACE_STREAM_VERSION"),
        facts=lambda: declared(TRACE),
    ),
    Boundary(
        "state",
        **macro("daemon/handover/formats.h", "STATE_VERSION"),
        facts=state,
        allows_additions=True,
    ),
    Boundary(
        "status",
        **macro("daemon/status/report.h", "STATUS_VERSION"),
        facts=status_fields.read,
        is_unseen=status_fields.needs_missing_kernels,
        allows_additions=True,
    ),
]
