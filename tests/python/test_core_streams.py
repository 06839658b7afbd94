"""The extension on GPU memory and streams of the stand-in driver, without torch."""

import array
import ctypes
import errno
from concurrent.futures import ThreadPoolExecutor

import pytest
import stand_in
from harness import PATIENCE_S, Cluster

from railyard import _core

pytestmark = stand_in.needs_stand_in

COUNT = 20_000
BYTES = 4 * COUNT


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", stand_in.FOLDER, prepend=":")
        daemons = Cluster(nodes=1)
    with daemons:
        yield daemons


@pytest.fixture
def stream():
    return stand_in.Stream()


@pytest.fixture
def client(cluster, stream):
    return _core.Client("core-test", str(cluster.directories[0]))


@pytest.fixture
def pair(client):
    identity = client.create_id()
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda r: client.join(identity, r, 2, "pair", PATIENCE_S), (0, 1)))


def step(kind, address, *, peer=0, op=_core.SUM, scalar=0):
    return (kind, address, address, COUNT, _core.I32, op, peer, 0, scalar, None, bool(scalar))


def upload(stream, address, first):
    numbers = array.array("i", range(first, first + COUNT))
    stream.copy(address, numbers.buffer_info()[0], BYTES)
    stream.synchronize()
    return address


def download(stream, address):
    numbers = array.array("i", bytes(BYTES))
    stream.synchronize()
    stream.copy(numbers.buffer_info()[0], address, BYTES)
    stream.synchronize()
    return numbers.tolist()


def test_a_sum_of_zero_copy_and_staged_memory_with_scalars_on_the_gpu(client, pair, stream):
    memory, streams = client.allocate(BYTES, 0), [stream, stand_in.Stream()]
    buffers = [upload(stream, memory.address(), 0), upload(stream, stand_in.allocate(BYTES), 0)]
    scalars = upload(stream, stand_in.allocate(BYTES), 2)
    requests = []
    for rank in (0, 1):
        each = step(_core.ALLREDUCE, buffers[rank], op=_core.PREMUL_SUM, scalar=scalars + 4 * rank)
        requests.append(pair[rank].queue(streams[rank].cuda_stream, True, None, [each]))
    assert all(request.wait(PATIENCE_S) for request in requests)
    for rank in (0, 1):
        assert download(streams[rank], buffers[rank]) == list(range(0, 5 * COUNT, 5))


def test_steps_are_one_group_and_can_be_captured(pair, stream):
    sent, received = stand_in.allocate(BYTES), stand_in.allocate(BYTES)
    steps = [step(_core.RECV, received), step(_core.SEND, sent)]
    replay = stream.capture(lambda: pair[0].queue(stream.cuda_stream, False, None, steps))
    for first in (1, 7):
        upload(stream, sent, first)
        replay()
        assert download(stream, received) == list(range(first, first + COUNT))


def test_a_bad_step_queues_nothing(pair, stream):
    good = step(_core.RECV, stand_in.allocate(BYTES), peer=1)
    with pytest.raises(TypeError):
        pair[0].queue(stream.cuda_stream, True, None, [good, list(good)])
    with pytest.raises(_core.Error, match="peer 9") as refusal:
        pair[0].queue(stream.cuda_stream, True, None, [good, step(_core.SEND, good[1], peer=9)])
    assert refusal.value.args[0] == errno.EINVAL
    stream.synchronize()


def test_the_pool_allocator_lends_and_takes_back_gpu_memory(cluster, client, stream):
    library = ctypes.CDLL(_core.__file__)
    allocate, free = library.railyard_pool_allocate, library.railyard_pool_free
    allocate.argtypes = ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
    allocate.restype = ctypes.c_void_p
    free.argtypes = ctypes.c_void_p, *allocate.argtypes

    def is_on_gpu(address):
        kind, asked = ctypes.c_uint(), ctypes.c_int(2)  # CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        answer = ctypes.pointer(ctypes.pointer(kind))
        stand_in.call("cuPointerGetAttributes", 1, ctypes.byref(asked), answer, address)
        return kind.value == 2

    client.serve_pool()
    address = allocate(BYTES, 0, None)
    assert is_on_gpu(address) and allocate(BYTES, 99, None) is None
    assert download(stream, upload(stream, address, 3)) == list(range(3, 3 + COUNT))
    # As after the loss of a daemon: memory goes back to the client that lent it.
    _core.Client("successor", str(cluster.directories[0])).serve_pool()
    free(address, BYTES, 0, None)
    assert not is_on_gpu(address)
