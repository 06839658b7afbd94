"""One end of a link's TCP goodput, both ways at once; compare.py launches it on each host.

    goodput.py CONGESTION_CONTROL SECONDS BYTES...

Each end streams without a pause. Rank 0 prints, as loop.c does, the microseconds that so many bytes
take each way at the steady rate: the mean of the two directions.
"""

import os
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

PORT = 29400
PATIENCE_S = 60
WARM_UP_SHARE = 0.3
BLOCK = bytes(range(256)) * 1024


def connect(rank: int, address: str) -> socket.socket:
    if rank == 0:
        with socket.create_server((address, PORT)) as server:
            server.settimeout(PATIENCE_S)
            return server.accept()[0]
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            return socket.create_connection((address, PORT))
        time.sleep(0.01)
    sys.exit("goodput.py: rank 0 never listened")


def send_until(link: socket.socket, stop: threading.Event) -> None:
    while not stop.is_set():
        link.sendall(BLOCK)
    link.shutdown(socket.SHUT_WR)


def receive_for(link: socket.socket, seconds: float) -> float:
    """Bytes a second, in whole blocks, each of which is checked."""
    began, received, block = time.monotonic(), 0, bytearray(len(BLOCK))
    while not received or time.monotonic() < began + seconds:
        if link.recv_into(block, 0, socket.MSG_WAITALL) != len(BLOCK) or block != BLOCK:
            sys.exit("goodput.py: the link gave wrong values")
        received += len(BLOCK)
    return received / (time.monotonic() - began)


def main() -> None:
    control, seconds, sizes = sys.argv[1], float(sys.argv[2]), map(int, sys.argv[3:])
    rank, address = int(os.environ["RANK"]), os.environ["RAIL_ROOT"]
    stop = threading.Event()
    with connect(rank, address) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, control.encode())
        threading.Thread(target=send_until, args=(link, stop), daemon=True).start()
        receive_for(link, seconds * WARM_UP_SHARE)
        rate = receive_for(link, seconds)
        # The ends swap rates before either stops, so that both were timed under the same load.
        with connect(rank, address) as side:
            side.sendall(struct.pack("d", rate))
            (other_rate,) = struct.unpack("d", side.recv(8, socket.MSG_WAITALL))
        stop.set()
        while link.recv(len(BLOCK)):
            pass
    if rank == 0:
        for size in sizes:
            print(f"{size} {size * 2e6 / (rate + other_rate):.4f}")


if __name__ == "__main__":
    main()
