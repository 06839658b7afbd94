"""The stand-in CUDA driver of tests/cuda, through ctypes. Importing this does not import torch."""

import ctypes
import functools
import os
import threading
from pathlib import Path

import pytest
from harness import PATIENCE_S, wait_until

FOLDER = os.environ.get("CUDA_STAND_IN", "")
needs_stand_in = pytest.mark.skipif(
    not FOLDER, reason="needs the stand-in CUDA driver: run ./dev test where nvcc is installed"
)

_NOT_READY = 600
_NON_BLOCKING = 1
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_queued_functions = []


@functools.cache
def _driver():
    driver = ctypes.CDLL(str(Path(FOLDER) / "libcuda.so.1"))
    context = ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    return driver, context


def call(name, *arguments, allowed=(0,)):
    """Integers are passed as 64 bits."""
    driver, context = _driver()
    driver.cuCtxSetCurrent(context)
    widened = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    result = getattr(driver, name)(*widened)
    assert result in allowed, f"{name} returned {result}"
    return result


def _created(name, *arguments):
    handle = ctypes.c_uint64()
    call(name, ctypes.byref(handle), *arguments)
    return handle.value


def allocate(size):
    return _created("cuMemAlloc_v2", size)


class Event:
    def __init__(self):
        self.handle = _created("cuEventCreate", 0)

    def record(self, stream):
        call("cuEventRecord", self.handle, stream.cuda_stream)

    def query(self):
        return call("cuEventQuery", self.handle, allowed=(0, _NOT_READY)) == 0

    def synchronize(self):
        call("cuEventSynchronize", self.handle)


class Stream:
    """With the methods of torch.cuda.Stream that the backend uses."""

    def __init__(self):
        self.cuda_stream = _created("cuStreamCreateWithPriority", _NON_BLOCKING, 0)

    def wait_event(self, event):
        call("cuStreamWaitEvent", self.cuda_stream, event.handle, 0)

    def wait_stream(self, stream):
        event = Event()
        event.record(stream)
        self.wait_event(event)

    def query(self):
        return call("cuStreamQuery", self.cuda_stream, allowed=(0, _NOT_READY)) == 0

    def synchronize(self):
        wait_until(self.query, "the stream to end")

    def copy(self, to, source, size):
        call("cuMemcpyAsync", to, source, size, self.cuda_stream)

    def run(self, action):
        """Stands for a kernel."""
        once = [action]  # so that what it refers to is let go
        _queued_functions.append(_HostFunction(lambda _: once.pop()()))
        call("cuLaunchHostFunc", self.cuda_stream, _queued_functions[-1], None)

    def hold(self):
        """Later work does not start until the result is called."""
        gate = threading.Event()
        self.run(lambda: gate.wait(PATIENCE_S))
        return gate.set

    def is_capturing(self):
        status = ctypes.c_int()
        call("cuStreamIsCapturing", self.cuda_stream, ctypes.byref(status))
        return status.value != 0

    def capture(self, action):
        """Returns a function that replays what `action` queued."""
        graph = ctypes.c_uint64()
        call("cuStreamBeginCapture_v2", self.cuda_stream, 0)
        action()
        call("cuStreamEndCapture", self.cuda_stream, ctypes.byref(graph))
        executable = _created("cuGraphInstantiateWithFlags", graph.value, 0)
        return lambda: call("cuGraphLaunch", executable, self.cuda_stream)
