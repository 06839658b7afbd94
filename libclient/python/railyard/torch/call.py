"""One torch operation: its buffers, the librail operations that carry it out, and its end."""

import copy
import errno
import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .. import _core
from . import cuda
from .elements import Element
from .errors import Error, translate
from .group import Group, seconds

NOTHING = Element(torch.uint8, _core.U8)

_orders = itertools.count()

# What calls wait on, within railyard.torch.after().
awaited: ContextVar[tuple[_core.Request, ...]] = ContextVar("awaited", default=())


def refuse_early_read(name: str, what: str) -> None:
    """Called before an input is copied, since what is awaited may not have written it yet."""
    if awaited.get():
        raise ValueError(
            f"{name} copies {what} as it is posted, which is too early within after(); "
            "wait() for the earlier work instead"
        )


def _is_plain(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Whether the tensor's memory is just its elements, in order, as librail takes them."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ValueError("this operation takes dense tensors; only all_reduce takes sparse ones")
    return (
        tensor.dtype is dtype
        and tensor.is_contiguous()
        and not tensor.is_conj()
        and not tensor.is_neg()
    )


def _local(tensor: Tensor) -> Tensor:
    """A functional collective's result stands in for a tensor that may not have arrived."""
    trigger_wait = getattr(tensor, "trigger_wait", None)
    return trigger_wait() if trigger_wait else tensor


def _memory_of(tensor: Tensor | None) -> object:
    """What a request must keep alive. A tensor would not do: it can be given other memory."""
    if tensor is None:
        return None
    storage = tensor.untyped_storage()
    if not storage.nbytes() and tensor.numel():
        raise ValueError(
            "the tensor's storage has been freed, as FSDP frees an unsharded parameter"
        )
    return storage


def _pieces(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


class Call:
    """Built by choosing buffers and adding steps, which posts nothing; then started."""

    # Defaults live on the class, since building a call is most of a small operation's cost.
    settled = False
    order = 0
    error: Exception | None = None
    is_owed = True  # other ranks are likely to be waiting for it
    lane: object = None  # calls of one group and lane end in order; None for collectives
    device: torch.device | None = None  # of its tensors; None for the CPU
    copied_to: Sequence[Tensor] = ()
    writes_late = False  # its tensors have the result only once it is settled
    _has_tensors = False

    def __init__(self, group: Group, name: str, result: list[Tensor]) -> None:
        self.group = group
        self.name = name
        self.result = result
        self.requests: list[_core.Request] = []
        # For each, what it needs alive, and librail's arguments.
        self.steps: list[tuple[Any, Any]] = []
        self._afterwards: list[Callable[[], object]] = []

    def _takes_as_it_is(self, tensor: Tensor, element: Element) -> bool:
        device = cuda.device_of(tensor)
        if device is not self.device and device != self.device:
            self._move_to(device)
        self._has_tensors = True
        return _is_plain(tensor, element.dtype)

    def _move_to(self, device: torch.device | None) -> None:
        if device and device.type != "cuda":
            raise ValueError(
                f'the backend "rail" takes CPU and CUDA tensors, and this one is on {device}; '
                "give such tensors a group with another backend"
            )
        if self._has_tensors:
            raise ValueError(
                f"{self.name} takes tensors on one device, "
                f"not {self.device or 'cpu'} and {device or 'cpu'}"
            )
        self.device = device

    def _scratch(self, shape: Sequence[int], element: Element) -> Tensor:
        if self.device:
            return cuda.empty(shape, element.dtype, self.device)
        return torch.empty(shape, dtype=element.dtype, device="cpu")

    def read(self, tensor: Tensor, element: Element) -> Tensor:
        """A buffer that holds the tensor's elements."""
        if type(tensor) is not Tensor:
            tensor = _local(tensor)
        if self._takes_as_it_is(tensor, element):
            return tensor
        refuse_early_read(self.name, "an input that is not contiguous or needs converting")
        return self._scratch(tensor.shape, element).copy_(tensor.detach())

    def write(self, tensor: Tensor, element: Element, *, read: bool = False) -> Tensor:
        """A buffer whose elements will be the tensor's."""
        if type(tensor) is not Tensor:
            tensor = _local(tensor)
        if self._takes_as_it_is(tensor, element):
            return tensor
        buffer = self.read(tensor, element) if read else self._scratch(tensor.shape, element)
        self._copy_back([tensor], [buffer])
        return buffer

    def read_all(self, tensors: Sequence[Tensor], element: Element) -> Tensor:
        """A buffer that holds the tensors' elements, end to end."""
        refuse_early_read(self.name, "a list of inputs")
        flat = self._flat_for(tensors, element)
        for piece, tensor in zip(_pieces(flat, tensors), tensors, strict=True):
            piece.copy_(_local(tensor).detach())
        return flat

    def write_all(
        self, tensors: Sequence[Tensor], element: Element, *, read: bool = False
    ) -> Tensor:
        flat = self.read_all(tensors, element) if read else self._flat_for(tensors, element)
        self._copy_back([_local(tensor) for tensor in tensors], _pieces(flat, tensors))
        return flat

    def _flat_for(self, tensors: Sequence[Tensor], element: Element) -> Tensor:
        for tensor in tensors:
            self._takes_as_it_is(tensor, element)
        return self._scratch([sum(tensor.numel() for tensor in tensors)], element)

    def _copy_back(self, tensors: list[Tensor], buffers: list[Tensor]) -> None:
        # Through `data`, autograd notices no more than it does of a direct write.
        targets = [tensor.data for tensor in tensors]
        if self.device:
            self.copied_to = [*self.copied_to, *targets]
        self.afterwards(lambda: [to.copy_(of) for to, of in zip(targets, buffers, strict=True)])

    def afterwards(self, action: Callable[[], object]) -> None:
        self._afterwards.append(action)
        self.writes_late = True

    def add(
        self,
        kind: int,
        send: Tensor | None = None,
        recv: Tensor | None = None,
        count: int = 0,
        element: Element = NOTHING,
        peer: int = 0,
        tag: int = 0,
        counts: list[int] | None = None,
    ) -> None:
        """Counts are in torch's elements. The caller has checked that the buffers hold them."""
        _, rail_type, width, op, scalar = element
        if scalar is not None and not scalar.is_cpu:
            scalar = scalar.to(self.device or "cpu")
        arguments = (
            kind,
            0 if send is None else send.data_ptr(),
            0 if recv is None else recv.data_ptr(),
            count * width,
            rail_type,
            op,
            peer,
            tag,
            0 if scalar is None else scalar.data_ptr(),
            counts and [each * width for each in counts],
        )
        memory = _memory_of(send), None if recv is send else _memory_of(recv), scalar
        if self.device is None:
            self.steps.append((memory, arguments))
            return
        tensors = [tensor.data for tensor in (send, recv, scalar) if tensor is not None]
        self.steps.append((tensors, (*arguments, scalar is not None and not scalar.is_cpu)))

    def start(self, options: Any) -> None:
        """Posts the steps. If torch is going to wait anyway, also does their work."""
        timeout = None if options is None else seconds(options.timeout)
        if self.lane is not None:
            # As in Gloo, a message may stay pending for as long as nobody waits for it.
            self._start_in_background(math.inf)
        elif options is None or options.asyncOp:
            self._start_in_background(timeout)
        else:
            self.run(timeout)

    def _post(self, will_wait: bool, timeout: float | None) -> None:
        post, after = self.group.communicator.post, awaited.get()
        try:
            for last, (owner, arguments) in enumerate(self.steps, 1 - len(self.steps)):
                step: Any = (*arguments, after)
                self.requests.append(post(owner, will_wait and not last, timeout, *step))
        except _core.Error as failure:
            raise translate(failure, self.group.global_ranks) from None
        self.steps.clear()
        self.group.collectives_started += self.lane is None

    def _start_in_background(self, timeout: float | None) -> None:
        group = self.group
        group.sweep()
        self.order = next(_orders)
        if group.coalesced is not None:
            group.coalesced.append(self)
        self._post(False, timeout)
        (group.collectives if self.lane is None else group.messages)[self] = None

    def run(self, timeout: float | None) -> None:
        """Returns or raises only once nothing touches the buffers any more."""
        try:
            self._post(True, timeout)
            self.wait(None)
        except BaseException:
            # As after Ctrl-C. The caller gets no handle, so nothing can be left pending.
            if self.requests and (self.steps or not self.wait(0)):
                self.group.communicator.abort()
                self.wait(None)
            raise
        self.raise_error()

    def wait(self, timeout: float | None) -> bool:
        """False if the time ran out. Otherwise the call is settled, perhaps with an error."""
        if self.settled:
            return True
        deadline = timeout and time.monotonic() + timeout
        error = None
        for request in self.requests:
            try:
                if not request.wait(deadline and max(deadline - time.monotonic(), 0)):
                    return False
            except _core.Error as failure:
                error = error or translate(failure, self.group.global_ranks)
        self._settle(error)
        return True

    def _settle(self, error: Error | None) -> None:
        group = self.group
        # Collectives end in order, and a program may rely on that without waiting for each.
        while self.lane is None and group.collectives and not error:
            with group.lock:
                first = next(iter(group.collectives), self)
            if first is self or self.settled or not first.wait(0):
                break
        with group.lock:
            if self.settled:
                return
            self.error = error or (self.finish() if self._afterwards else None)
            self._afterwards.clear()
            self.settled = True
            (group.collectives if self.lane is None else group.messages).pop(self, None)

    def raise_error(self) -> None:
        """Raises a copy, because a traceback would tie the error and this call in a cycle."""
        if self.error:
            raise copy.copy(self.error)

    def finish(self) -> Exception | None:
        try:
            # This may be another thread than the caller's, who may have been in inference mode.
            with torch.inference_mode():
                for action in self._afterwards:
                    action()
        except RuntimeError as failure:
            return Error(f"{self.name} could not write its result: {failure}", errno.EINVAL)
        return None


def combine(group: Group, calls: list[Call]) -> Call:
    """A call that ends when those, which have been started, all have."""
    whole = Call(group, "a coalesced operation", [t for call in calls for t in call.result])
    whole.lane = object()
    whole.requests = [request for call in calls for request in call.requests]
    for call in calls:
        whole.afterwards(functools.partial(call.wait, 0))
        whole.afterwards(call.raise_error)
    whole.writes_late = any(call.writes_late for call in calls)
    return whole
