"""Puts the stand-in driver behind railyard.torch.cuda, since torch.cuda cannot start on it.

CPU tensors then pass for those of cuda:0, while streams, events and graphs are the driver's. So the
backend's ordering and librail's streams are real, and torch's allocator and futures are not.
"""

import contextlib
import types

import stand_in
import torch
from torch.overrides import TorchFunctionMode

from railyard.torch import cuda

DEVICE = torch.device("cuda", 0)

state = types.SimpleNamespace(current=None, kept_for=[], allocator=None)


class _CopiesOnStream(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), named=None):
        if function is not torch.Tensor.copy_:
            return function(*arguments, **named or {})

        def copy():
            with torch.inference_mode():
                function(*arguments)

        state.current.run(copy)
        return arguments[0]


@contextlib.contextmanager
def using(stream):
    before, state.current = state.current, stream
    try:
        with _CopiesOnStream():
            yield
    finally:
        state.current = before


def _device_of(tensor):
    if state.allocator is not None:
        state.allocator.append(tensor)
    return DEVICE if tensor.is_cpu and not tensor.is_sparse else None


def _empty(shape, dtype, device):
    tensor = torch.empty(shape, dtype=dtype)
    _device_of(tensor)
    return tensor


def _future_of(result, device):
    """A real one is complete at once, and makes streams wait for this point instead."""
    future = torch.futures.Future()
    if not state.current.is_capturing():
        state.current.run(lambda: future.set_result(result))
    return future


def install():
    """For the rest of the process. Put a list in `state.allocator` to keep tensors from being freed
    early, as the caching allocator's stream order would."""
    state.current = stand_in.Stream()
    replacements = {
        "Event": stand_in.Event,
        "is_started": lambda: True,
        "device_of": _device_of,
        "empty": _empty,
        "current_stream": lambda device: state.current,
        "new_stream": lambda device: stand_in.Stream(),
        "using": using,
        "is_capturing": lambda: state.current.is_capturing(),
        "keep_for": lambda tensor, stream: state.kept_for.append((tensor, stream)),
        "future_of": _future_of,
        "synchronize": lambda device: stand_in.call("cuCtxSynchronize"),
    }
    for name, replacement in replacements.items():
        assert hasattr(cuda, name), name
        setattr(cuda, name, replacement)
