"""Turns a parcel (daemon/handover/parcel.c) into plain data, and that into a parcel of stand-ins.

Run as a program, it poses as a daemon's successor, and writes the parcel to ./parcel.json.
"""

import base64
import errno
import fcntl
import json
import os
import socket
import struct
import zlib

COUNT = struct.Struct("<Q")
BATCH_FDS = 253


def squeeze(data):
    return base64.b64encode(zlib.compress(data, 9)).decode()


def expand(text):
    return zlib.decompress(base64.b64decode(text))


def written_parts(fd):
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        end = os.lseek(fd, start, os.SEEK_HOLE)
        if any(data := os.pread(fd, end - start, start)):
            yield start, squeeze(data)


def describe(fd):
    target = os.readlink(f"/proc/self/fd/{fd}")
    if target.startswith("/memfd:"):
        return {"kind": "memory", "bytes": os.fstat(fd).st_size, "parts": list(written_parts(fd))}
    if target.startswith("socket:"):
        with socket.socket(fileno=os.dup(fd)) as it:
            listens = it.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            kind = "port" if it.family == socket.AF_INET else "door" if listens else "client"
            return {"kind": kind, "type": it.type}
    return {"kind": next((kind for kind in ("eventfd", "pidfd") if kind in target), "program")}


def unpack(parcel):
    total, (file,), _, _ = socket.recv_fds(parcel, COUNT.size, 1)
    fds = []
    while len(fds) < COUNT.unpack(total)[0]:
        fds += socket.recv_fds(parcel, COUNT.size, BATCH_FDS)[1]
    data = os.pread(file, os.fstat(file).st_size, 0)
    end = COUNT.size + COUNT.unpack_from(data)[0]
    return {
        "tree": json.loads(data[COUNT.size : end]),
        "bytes": squeeze(data[end:]),
        "descriptors": [describe(fd) for fd in fds],
    }


def own(stack, fd):
    stack.callback(os.close, fd)
    return fd


def memory(stack, size, parts):
    fd = own(stack, os.memfd_create("stand-in", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING))
    os.ftruncate(fd, size)
    for start, data in parts:
        os.pwrite(fd, data, start)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return fd


def stand_in(stack, what, port):
    """Its other end stays open and silent."""
    match what["kind"]:
        case "memory":
            return memory(stack, what["bytes"], ((at, expand(text)) for at, text in what["parts"]))
        case "port":
            return port.fileno()
        case "client" | "door":
            ends = socket.socketpair(type=what["type"] | socket.SOCK_NONBLOCK)
            near, _ = map(stack.enter_context, ends)
            return near.fileno()
        case "pidfd":
            return own(stack, os.pidfd_open(os.getpid()))
        case "eventfd":
            return own(stack, os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC))
    return own(stack, os.open(os.devnull, os.O_RDONLY))


def pack(stack, tree, data, fds):
    text = json.dumps(tree).encode()
    whole = COUNT.pack(len(text)) + text + data
    parcel, sender = map(stack.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
    batches = [fds[at : at + BATCH_FDS] for at in range(0, len(fds), BATCH_FDS)]
    for batch in [[memory(stack, len(whole), [(0, whole)])], *batches]:
        socket.send_fds(sender, [COUNT.pack(len(fds))], batch)
    return parcel.fileno()


if __name__ == "__main__":
    if "RAIL_HANDOVER_CHECK" in os.environ:
        print("raild would take over")
    else:
        unpacked = unpack(socket.socket(fileno=int(os.environ["RAIL_HANDOVER_FD"])))
        with open("parcel.json", "w") as output:
            json.dump(unpacked, output)
