"""Writes the traces that command.sh replays, into the current directory.

It encodes the wire format itself, so the reader meets bytes that our writer did not produce.
"""

import gzip
import json
import struct
from pathlib import Path

METADATA, MEM_LOAD, COMPUTE, SEND, RECV, COLLECTIVE = 1, 2, 4, 5, 6, 7
ALL_REDUCE, REDUCE, ALL_GATHER, GATHER, SCATTER, BROADCAST, ALL_TO_ALL = range(7)
REDUCE_SCATTER, REDUCE_SCATTER_BLOCK, BARRIER = 7, 8, 9
INT32, BF16, PREMUL_SUM, XOR = 2, 9, 5, 8
KIB = 1024


def varint(value):
    value &= (1 << 64) - 1
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def framed(message):
    return varint(len(message)) + message


def number(field, value):
    return varint(field << 3) + varint(value)


def nested(field, message):
    return varint(field << 3 | 2) + framed(message)


def integer_of_width(field, value):
    if field in (15, 17):
        return number(field, value << 1)
    if field in (19, 23):
        return varint(field << 3 | 5) + struct.pack("<I", value)
    if field in (21, 25):
        return varint(field << 3 | 1) + struct.pack("<Q", value)
    return number(field, value)


def attribute(name, value, width):
    if isinstance(value, str):
        encoded = nested(29, value.encode())
    elif isinstance(value, list):
        encoded = nested(width + 1, b"".join(number(1, item) for item in value))
    else:
        encoded = integer_of_width(width, value)
    return nested(10, nested(1, name.encode()) + encoded)


def node(identifier, kind, after=(), *, name="", us=0, width=9, packed=True, **attributes):
    out = number(1, identifier) if identifier else b""
    out += nested(2, name.encode()) + number(3, kind) + number(4, 12345) + number(7, us)
    if packed:
        out += nested(5, b"".join(map(varint, after)))
    else:
        out += b"".join(number(5, parent) for parent in after)
    return out + b"".join(attribute(*pair, width) for pair in attributes.items())


def collective(identifier, comm_type, size, after=(), **more):
    return node(identifier, COLLECTIVE, after, comm_type=comm_type, comm_size=size, **more)


def send(identifier, peer, size, after=(), **more):
    return node(identifier, SEND, after, comm_dst=peer, comm_size=size, **more)


def recv(identifier, peer, size, after=(), **more):
    return node(identifier, RECV, after, comm_src=peer, comm_size=size, **more)


def groups(identifier, members):
    listed = [{"pg_name": name, "pg_desc": 'it\'s "so"', "ranks": ranks} for name, ranks in members]
    values = nested(1, str([json.dumps(listed)]).encode())
    return node(identifier, METADATA, name="## process_group:init ##") + nested(8, values)


def encode(nodes):
    return b"".join(map(framed, [nested(1, b"0.0.4"), *nodes]))


def write(prefix, *ranks):
    for rank, nodes in enumerate(ranks):
        Path(f"{prefix}.{rank}.et").write_bytes(encode(nodes))


def every_kind(rank):
    """Each kind once, each in another integer width, and all of them ready at once."""
    sizes = [64 * KIB, 6, 1000, 64 * KIB, 4096, 64 * KIB, 4096, 4096, 4001]
    nodes = [collective(i, i, size, width=7 + 2 * i) for i, size in enumerate(sizes)]
    mine, theirs = [rank + peer * 2 for peer in range(4)], [peer + rank * 2 for peer in range(4)]
    uneven = {"rail_type": INT32, "rail_send_counts": mine, "rail_recv_counts": theirs}
    return [
        *nodes,
        node(9, COLLECTIVE, comm_type=BARRIER, width=25),
        collective(10, ALL_TO_ALL, 4 * sum(mine), **uneven),
        collective(11, ALL_GATHER, rank, rail_recv_counts=[0, 1, 2, 3], width=11),
        collective(12, REDUCE, 8, rail_type=BF16, rail_op=PREMUL_SUM, rail_root=3, rail_exact=1),
        collective(13, ALL_REDUCE, 8, rail_op=XOR),
        send(14, rank, 64 * KIB),
        recv(15, rank, 64 * KIB),
    ]


def ring(rank):
    """Each receive depends on a send that is too large to end by itself. Written backwards."""
    nodes = []
    for step in range(0, 9, 3):
        nodes += [
            send(step, (rank + 1) % 4, 128 * KIB, [step - 1] if step else [], packed=False),
            recv(step + 1, (rank - 1) % 4, 128 * KIB, [step]),
            node(step + 2, COMPUTE, [step + 1], us=7),
        ]
    return nodes[::-1]


def grouped(rank):
    """A grid whose rows share a name. Its columns are listed backwards, and late."""
    row, column = rank // 2, rank % 2
    partner = (rank + 2) % 4
    two = [collective(1, ALL_REDUCE, 8, pg_name="0"), collective(2, BROADCAST, 24, pg_name="0")]
    return [
        *(two if rank else two[::-1]),
        collective(3, ALL_GATHER, 16 << row, pg_name="row"),
        (send if row else recv)(4, partner, 40, pg_name=f"column {column}", comm_tag=7),
        *([collective(5, ALL_REDUCE, 100, pg_name="unlisted")] if rank else []),
        groups(6, [("0", []), ("row", [2 * row, 2 * row + 1])]),
        *([] if rank else [groups(7, [("column 0", [2, 0]), ("column 1", [3, 1])])]),
    ]


def sound():
    write("kinds", *map(every_kind, range(4)))
    write("grouped", *map(grouped, range(4)))
    for rank in range(4):
        Path(f"ring.{rank}.et.gz").write_bytes(gzip.compress(encode(ring(rank))))
    # More than librail lets a rank have pending, and received in the opposite order.
    tags = range(1200)
    write(
        "fan",
        [send(tag, 1, 40 * KIB if tag % 8 else 8, comm_tag=tag) for tag in tags],
        [recv(tag, 0, 40 * KIB if tag % 8 else 8, comm_tag=tag) for tag in reversed(tags)],
    )
    write(
        "stages",
        [node(0, COMPUTE, us=20_000), send(1, 1, 8, [0])],
        [recv(0, 0, 8), node(1, COMPUTE, [0], us=20_000)],
    )
    write(
        "hasty",
        [collective(0, BROADCAST, 64 * KIB), send(1, 1, 8, [0])],
        [recv(0, 0, 8), collective(1, BROADCAST, 64 * KIB, [0])],
    )
    lacking = [
        node(0, COLLECTIVE, comm_size=8),
        node(1, COLLECTIVE, [0], comm_type="all_reduce", comm_size=8),
        collective(2, 77, 8, [1]),
        node(3, COLLECTIVE, [2], comm_type=ALL_REDUCE),
        node(4, SEND, [3], comm_size=8),
        recv(5, -1, 8, [4], width=7),
        node(6, MEM_LOAD, [5]),
        node(7, 99, [6]),
        collective(8, ALL_REDUCE, 8, [7, 1000]),
    ]
    write("lacking", lacking)


def broken():
    whole = encode([node(1, COMPUTE, name="first"), node(2, COMPUTE, name="second")])
    packed = gzip.compress(whole)
    for name, data in {
        "empty": b"",
        "text": b'{"nodes": []}' * 20,
        "cut": whole[:-1],
        "huge": whole + varint(1 << 31),
        "endless": whole + b"\xff" * 6,
        "garbled": whole + framed(b"\x0f\xff"),
        "gzip-cut": packed[:-4],
        "gzip-sum": packed[:-8] + bytes(4) + packed[-4:],
    }.items():
        Path(f"{name}.0.et").write_bytes(data)
    with Path("zeros.0.et").open("wb") as zeros:
        zeros.truncate(1 << 27)
    write("twice", [node(0, COMPUTE), node(0, COMPUTE, name="\x1b[2J")])
    write("cycle", [node(9, COMPUTE, [1]), *(node(i, COMPUTE, [(i + 1) % 3]) for i in range(3))])
    write("negative", [collective(1, ALL_REDUCE, -4)])
    write("large", [collective(1, ALL_REDUCE, 1 << 35)])
    write("rootless", [collective(1, BROADCAST, 4, rail_root=1)])
    write("uncounted", [collective(1, ALL_GATHER, 4, rail_recv_counts=[1, 2])])
    write("unparsed", [node(1, METADATA) + nested(8, nested(1, b"['[{\"pg_name\": ']"))])
    write("partial", [groups(1, [("0", [0, 1])])])


def unmatched():
    grads = collective(1, ALL_REDUCE, 8, name="grads")
    write("sizes", [grads], [collective(1, ALL_REDUCE, 16)])
    write("fewer", [grads], [collective(0, BROADCAST, 8, name="extra"), grads])
    write("tags", [send(1, 1, 8, comm_tag=1)], [recv(1, 0, 8, comm_tag=2)])
    write("stranger", [send(1, 2, 8)], [])
    write("outsider", [groups(0, [("7", [0])])], [collective(1, ALL_REDUCE, 8, pg_name="7")])
    write("members", [groups(0, [("7", [0, 1])])], [groups(0, [("7", [1, 0])])])
    write("deadlock", *([recv(1, peer, 8), send(2, peer, 8, [1])] for peer in (1, 0)))
    uneven = collective(1, ALL_TO_ALL, 3, rail_send_counts=[1, 2], rail_recv_counts=[1, 2])
    write("blocks", [uneven], [uneven])


if __name__ == "__main__":
    sound()
    broken()
    unmatched()
