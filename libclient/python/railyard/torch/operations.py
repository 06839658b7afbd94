"""torch.distributed's operations, under the names that torch calls. Sizes are checked here."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._autoload import BACKEND_NAME
from . import cuda, memory, sparse, streams
from .call import Call, awaited, combine, refuse_early_read
from .elements import Element, for_moving, for_reducing
from .group import Group, seconds
from .work import Work

# Up to this mean size, copying a list of tensors costs less than an operation for each.
PACKED_BYTES = 64 * 1024


def _only(name: str, items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"{name} takes one tensor on each rank, not {len(items)}")
    return items[0]


def _check_dtypes(call: Call, first: Tensor, others: Sequence[Tensor]) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise ValueError(f"{call.name} takes one dtype, not {first.dtype} and {other.dtype}")


def _check_blocks(call: Call, whole: Tensor, block: Tensor) -> None:
    _check_dtypes(call, block, [whole])
    if whole.numel() != call.group.size * block.numel():
        raise ValueError(
            f"{call.name}: the larger tensor has {whole.numel()} elements, and should have "
            f"{block.numel()} for each of {call.group.size} ranks"
        )


def _counts(call: Call, blocks: Sequence[Tensor], own: Tensor, *, even: bool = False) -> list[int]:
    """Checks a list that has a tensor for each rank, of which this rank's is as large as `own`."""
    group = call.group
    if len(blocks) != group.size:
        raise ValueError(f"{call.name}: the list has {len(blocks)} tensors for {group.size} ranks")
    _check_dtypes(call, own, blocks)
    counts = [block.numel() for block in blocks]
    for rank in range(group.size) if even else [group.rank]:
        if counts[rank] != own.numel():
            raise ValueError(
                f"{call.name}: the list's tensor for rank {rank} has {counts[rank]} elements, "
                f"and should have {own.numel()}"
            )
    return counts


def _split_counts(call: Call, tensor: Tensor, splits: Sequence[int] | None) -> list[int]:
    size, rows = call.group.size, tensor.size(0) if tensor.dim() else 1
    sizes = list(splits) if splits else [rows // size] * size
    if len(sizes) != size or sum(sizes) != rows or min(sizes) < 0:
        how = f"into {sizes}" if splits else "evenly"
        raise ValueError(f"{call.name}: {rows} rows cannot be split {how} among {size} ranks")
    return [each * tensor.shape[1:].numel() for each in sizes]


def _apart(send: Tensor, recv: Tensor, in_place_at: int | None) -> Tensor:
    """Copies an input that overlaps the output, unless it starts `in_place_at` bytes into it."""
    offset = send.data_ptr() - recv.data_ptr()
    overlaps = -send.nbytes < offset < recv.nbytes and offset != in_place_at
    if not overlaps:
        return send
    refuse_early_read("this collective", "an input that overlaps its output")
    return send.detach().clone()


def _add_all_gather(call: Call, output: Tensor, block: Tensor) -> None:
    _check_blocks(call, output, block)
    element = for_moving(block.dtype)
    send, recv = call.read(block, element), call.write(output, element)
    send = _apart(send, recv, call.group.rank * send.nbytes)
    call.add(_core.ALLGATHER, send, recv, send.numel(), element)


def _add_all_gather_list(call: Call, outputs: Sequence[Tensor], block: Tensor) -> None:
    counts, element = _counts(call, outputs, block), for_moving(block.dtype)
    send, recv = call.read(block, element), call.write_all(outputs, element)
    if min(counts) == max(counts):
        call.add(_core.ALLGATHER, send, recv, counts[0], element)
    else:
        call.add(_core.ALLGATHERV, send, recv, element=element, counts=counts)


def _add_reduce_scatter(call: Call, output: Tensor, whole: Tensor, options: Any) -> None:
    _check_blocks(call, whole, output)
    element = for_reducing(output.dtype, options)
    send, recv = call.read(whole, element), call.write(output, element)
    send = _apart(send, recv, -call.group.rank * recv.nbytes)
    call.add(_core.REDUCE_SCATTER, send, recv, recv.numel(), element)


def _add_all_reduce(call: Call, buffer: Tensor, element: Element) -> None:
    call.add(_core.ALLREDUCE, buffer, buffer, buffer.numel(), element)


def _start(call: Call, options: Any) -> dist.Work:
    if call.device:
        if awaited.get():
            raise ValueError(f"{call.name} runs on a CUDA stream, so it cannot be within after()")
        return streams.start(call, call.device, options)
    call.start(options)
    return Work(call)


def _root(options: Any) -> int:
    return 0 if options is None else int(options.rootRank)


class Operations:
    """The part that a Backend and a ProcessGroup have in common. Options may be left out."""

    _group: Group

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        tensor = _only("all_reduce", tensors)
        if tensor.is_sparse:
            return _start(sparse.all_reduce(self._group, tensor, opts), opts)
        call, element = (Call(self._group, "all_reduce", tensors), for_reducing(tensor.dtype, opts))
        _add_all_reduce(call, call.write(tensor, element, read=True), element)
        return _start(call, opts)

    def allreduce_sparse(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        return Operations.allreduce(self, tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        call = Call(self._group, "all_reduce_coalesced", tensors)
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
            alike = [tensor for tensor in tensors if tensor.dtype == dtype]
            element = for_reducing(dtype, opts)
            size = sum(tensor.numel() for tensor in alike) * dtype.itemsize
            if len(alike) > 1 and size <= len(alike) * PACKED_BYTES:
                _add_all_reduce(call, call.write_all(alike, element, read=True), element)
                continue
            for tensor in alike:
                _add_all_reduce(call, call.write(tensor, element, read=True), element)
        return _start(call, opts)

    def reduce(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        tensor, root = _only("reduce", tensors), _root(opts)
        call, element = (Call(self._group, "reduce", tensors), for_reducing(tensor.dtype, opts))
        recv = call.write(tensor, element, read=True) if root == self._group.rank else None
        send = call.read(tensor, element) if recv is None else recv
        call.add(_core.REDUCE, send, recv, send.numel(), element, root)
        return _start(call, opts)

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        tensor, root = _only("broadcast", tensors), _root(opts)
        call, element = (Call(self._group, "broadcast", tensors), for_moving(tensor.dtype))
        send = call.read(tensor, element) if root == self._group.rank else None
        recv = call.write(tensor, element) if send is None else send
        call.add(_core.BROADCAST, send, recv, recv.numel(), element, root)
        return _start(call, opts)

    def allgather(
        self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], opts: Any = None
    ) -> dist.Work:
        outputs = _only("all_gather", output_tensors)
        call = Call(self._group, "all_gather", outputs)
        _add_all_gather_list(call, outputs, _only("all_gather", input_tensors))
        return _start(call, opts)

    def allgather_coalesced(
        self, output_lists: list[list[Tensor]], input_list: list[Tensor], opts: Any = None
    ) -> dist.Work:
        """There is a list of outputs for each rank."""
        call = Call(self._group, "all_gather_coalesced", [t for row in output_lists for t in row])
        if any(len(outputs) != len(input_list) for outputs in output_lists):
            raise ValueError(f"{call.name}: each output list should have {len(input_list)} tensors")
        for index, block in enumerate(input_list):
            _add_all_gather_list(call, [outputs[index] for outputs in output_lists], block)
        return _start(call, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        call = Call(self._group, "all_gather_single", [output])
        _add_all_gather(call, output, input)
        return _start(call, opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> dist.Work:
        call = Call(self._group, "all_gather_single", outputs)
        for output, block in zip(outputs, inputs, strict=True):
            _add_all_gather(call, output, block)
        return _start(call, opts)

    def reduce_scatter(
        self, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], opts: Any = None
    ) -> dist.Work:
        call = Call(self._group, "reduce_scatter", output_tensors)
        output, blocks = (_only(call.name, output_tensors), _only(call.name, input_tensors))
        counts, element = (_counts(call, blocks, output), for_reducing(output.dtype, opts))
        send, recv = call.read_all(blocks, element), call.write(output, element)
        if min(counts) == max(counts):
            call.add(_core.REDUCE_SCATTER, send, recv, counts[0], element)
        else:
            for root, block in enumerate(send.split(counts)):
                own = recv if root == self._group.rank else None
                call.add(_core.REDUCE, block, own, counts[root], element, root)
        return _start(call, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        call = Call(self._group, "reduce_scatter_single", [output])
        _add_reduce_scatter(call, output, input, opts)
        return _start(call, opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> dist.Work:
        call = Call(self._group, "reduce_scatter_single", outputs)
        for output, whole in zip(outputs, inputs, strict=True):
            _add_reduce_scatter(call, output, whole, opts)
        return _start(call, opts)

    def gather(
        self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], opts: Any = None
    ) -> dist.Work:
        block, root, recv = _only("gather", input_tensors), _root(opts), None
        call, element = Call(self._group, "gather", []), for_moving(block.dtype)
        if root == self._group.rank:
            call.result = _only("gather", output_tensors)
            _counts(call, call.result, block, even=True)
            recv = call.write_all(call.result, element)
        call.add(_core.GATHER, call.read(block, element), recv, block.numel(), element, root)
        return _start(call, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        call, element = (Call(self._group, "gather_single", [output]), for_moving(input.dtype))
        send, recv, root = call.read(input, element), None, _root(opts)
        if root == self._group.rank:
            _check_blocks(call, output, input)
            recv = call.write(output, element)
            send = _apart(send, recv, root * send.nbytes)
        call.add(_core.GATHER, send, recv, send.numel(), element, root)
        return _start(call, opts)

    def scatter(
        self, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], opts: Any = None
    ) -> dist.Work:
        output, root, send = _only("scatter", output_tensors), _root(opts), None
        call, element = (Call(self._group, "scatter", output_tensors), for_moving(output.dtype))
        if root == self._group.rank:
            blocks = _only("scatter", input_tensors)
            _counts(call, blocks, output, even=True)
            send = call.read_all(blocks, element)
        call.add(_core.SCATTER, send, call.write(output, element), output.numel(), element, root)
        return _start(call, opts)

    def alltoall(
        self, output_tensors: list[Tensor], input_tensors: list[Tensor], opts: Any = None
    ) -> dist.Work:
        call, group = Call(self._group, "all_to_all", output_tensors), self._group
        own = input_tensors[group.rank] if group.rank < len(input_tensors) else torch.empty(0)
        sent, received = (_counts(call, input_tensors, own), _counts(call, output_tensors, own))
        element = for_moving(own.dtype)
        send, recv = (
            call.read_all(input_tensors, element),
            call.write_all(output_tensors, element),
        )
        call.add(_core.ALLTOALLV, send, recv, element=element, counts=received + sent)
        return _start(call, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int] | None = None,
        input_split_sizes: list[int] | None = None,
        opts: Any = None,
    ) -> dist.Work:
        """Always with counts, since one rank may spell out the even split that another omits."""
        call, element = (Call(self._group, "all_to_all_single", [output]), for_moving(input.dtype))
        _check_dtypes(call, input, [output])
        sent = _split_counts(call, input, input_split_sizes)
        received = _split_counts(call, output, output_split_sizes)
        send, recv = call.read(input, element), call.write(output, element)
        send = _apart(send, recv, 0 if sent == received else None)
        call.add(_core.ALLTOALLV, send, recv, element=element, counts=received + sent)
        return _start(call, opts)

    def barrier(self, opts: Any = None) -> dist.Work:
        """Once a GPU is in play, it also waits for the work on the current stream."""
        call, named = Call(self._group, "barrier", []), getattr(opts, "device", None)
        if named and named.type == "cuda" and cuda.is_available():
            call.device = cuda.resolve(named)
        else:
            call.device = self._group.gpu
        call.add(_core.BARRIER)
        return _start(call, opts)

    def barrier_within(self, timeout: timedelta) -> None:
        """A monitored barrier: every timeout names all the ranks that are absent."""
        call = Call(self._group, "monitored_barrier", [])
        call.add(_core.BARRIER)
        call.run(seconds(timeout))

    def _message(
        self, kind: int, name: str, tensors: list[Tensor], peer: int, tag: int
    ) -> dist.Work:
        tensor = _only(name, tensors)
        call, element = Call(self._group, name, tensors), for_moving(tensor.dtype)
        call.lane = (kind, peer, tag)
        call.is_owed = kind == _core.SEND
        send = call.read(tensor, element) if kind == _core.SEND else None
        recv = call.write(tensor, element) if kind == _core.RECV else None
        call.add(kind, send, recv, tensor.numel(), element, peer, tag)
        return _start(call, None)

    def send(self, tensors: list[Tensor], dstRank: int, tag: int = 0) -> dist.Work:
        return self._message(_core.SEND, f"send to rank {dstRank}", tensors, dstRank, tag)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int = 0) -> dist.Work:
        if srcRank < 0:
            raise ValueError(f"source {srcRank} is not a rank; leave it out to receive from any")
        return self._message(_core.RECV, f"recv from rank {srcRank}", tensors, srcRank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> dist.Work:
        return self._message(_core.RECV, "recv from any rank", tensors, _core.ANY_SOURCE, tag)

    def start_coalescing(self) -> None:
        """Calls on the CPU are not held back, since posting them one by one cannot deadlock."""
        self._group.coalesced, self._group.batch = [], None

    def end_coalescing(self) -> dist.Work:
        group = self._group
        calls, batch, group.coalesced, group.batch = (group.coalesced, group.batch, None, None)
        if batch is None:
            return Work(combine(group, calls or []))
        work = batch.launch()
        Work(combine(group, calls or [])).wait()  # torch takes one Work, and it is the stream's
        return work

    @property
    def supports_coalescing(self) -> bool:
        """Has batch_isend_irecv() coalesce, as streams need, at the price of one Work for all."""
        return cuda.is_started()

    def supports_tensor_alloc(self, device: object) -> bool:
        return True

    def allocate_tensor(self, size: int, *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return memory.empty(size, dtype=dtype, device=device)

    def _get_sequence_number_for_group(self) -> int:
        return self._group.collectives_started

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from zero already."""

    def getBackendName(self) -> str:
        return BACKEND_NAME

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.set_timeout(timeout)

    def abort(self) -> None:
        self._group.abort()

    def shutdown(self) -> None:
        self._group.shutdown()
