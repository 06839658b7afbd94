"""Dispatch and combine on the stand-in driver's GPU, behind the tensors of fake_cuda."""

import contextlib
from unittest import mock

import fake_cuda
import pytest
import stand_in
import torch
from fake_cuda import state
from harness import World
from test_experts import SHAPE, batch, expected_rows, expected_sums, run_experts

import railyard
from railyard._buffers import Span
from railyard.moe import Exchange
from railyard.torch import Domain, ExpertBuffer, moe

pytestmark = stand_in.needs_stand_in


@pytest.fixture(scope="module")
def job():
    with World() as ranks:
        # The daemons start with the first call.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_LIBRARY_PATH", stand_in.FOLDER, prepend=":")
            ranks.run(install)
        yield ranks


def install(rank, size):
    fake_cuda.install()


@contextlib.contextmanager
def arrays_in_device_memory():
    """Each call's arrays go there and back on the current stream, so it must use that stream."""
    mirrors = []

    def mirror(tensor, name):
        if not tensor.nbytes:
            return Span(0, 0, None)
        mirrors.append((tensor, stand_in.allocate(tensor.nbytes)))
        return Span(mirrors[-1][1], tensor.nbytes, None)

    def settled(method):
        def call(*arguments, **named):
            assert named["stream"] == state.current.cuda_stream
            for tensor, address in mirrors:
                state.current.copy(address, tensor.data_ptr(), tensor.nbytes)
            result = method(*arguments, **named)
            while mirrors:
                tensor, address = mirrors.pop()
                state.current.copy(tensor.data_ptr(), address, tensor.nbytes)
                state.current.synchronize()
            return result

        return call

    methods = {name: settled(getattr(Exchange, name)) for name in ("route", "dispatch", "combine")}
    with mock.patch.object(moe, "span_of", mirror), mock.patch.multiple(Exchange, **methods):
        yield


def there_and_back(rank, size, capacity):
    x, choices, weights = batch(rank)
    expected = torch.cat(expected_rows(rank, size, [batch(source)[0] for source in range(size)]))
    with arrays_in_device_memory(), ExpertBuffer(**SHAPE, device="cuda:0") as buffer:
        rows, counts, handle = buffer.dispatch(x, choices, weights, capacity=capacity)
        used = len(expected)
        assert len(rows) == (capacity or used) and counts.sum() == used
        assert torch.equal(rows[:used], expected) and not rows[used:].any()
        rows[:used] = run_experts(rank, rows[:used], handle)
        assert torch.equal(buffer.combine(rows, handle), expected_sums(x, choices, weights))

        choices[:1] = 99
        with pytest.raises(railyard.Error, match="expert 99"):
            buffer.dispatch(x, choices, weights, capacity=capacity)
            buffer.check()


@pytest.mark.parametrize("capacity", [None, 40])
def test_dispatch_and_combine_run_on_the_current_stream(job, capacity):
    job.run(there_and_back, capacity)


def put_after_the_stream(rank, size):
    memory = railyard.zeros(2, dtype=torch.int64)
    with Domain(signals=1, barriers=1) as domain:
        domain.window(memory)
        release = state.current.hold()
        state.current.run(lambda: memory[:1].fill_(rank + 1))
        synchronize = state.current.synchronize
        with mock.patch.object(state.current, "synchronize", lambda: (release(), synchronize())):
            domain.put((rank + 1) % size, memory[1:], memory[:1], signal=0)
        domain.wait_signal(0, 1)
        assert memory[1] == (rank - 1) % size + 1
        domain.barrier()


def test_a_put_follows_the_current_stream(job):
    job.run(put_after_the_stream)
