"""One-sided puts, gets, signals and barriers. The calls and the memory model are those of rma.h."""

import enum
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from ._buffers import NOTHING, Buffer, Span, span_of
from .communicator import Ranks

_WEAK, _STRONG, _COUNTED = 1, 2, 4
_ANYONE = 0xFFFFFFFF
_WORD = 1 << 64

_Memory = TypeVar("_Memory")
_Self = TypeVar("_Self", bound="BaseDomain[Any]")


class Team(enum.IntEnum):
    WORLD = 0
    NODE = 1  # one user's ranks on this node
    RAIL = 2  # the ranks with this one's index in their nodes


class Place(NamedTuple):
    """A number of bytes into a window, on whichever rank a call names."""

    window: "Window"
    offset: int


class Window:
    """Memory that each rank has exposed. It lasts until it or its domain is closed."""

    def __init__(self, domain: "BaseDomain[Any]", span: Span) -> None:
        self._core, self._call, self._spans = domain._core, domain._call, domain._spans
        self._key = object()
        self._id: int = self._call(
            self._core.create_window, self._key, span.owner, span.address, span.nbytes
        )
        self._spans[self._id] = span._replace(owner=None)
        self.nbytes = span.nbytes

    def at(self, offset: int = 0) -> Place:
        return Place(self, offset)

    def close(self) -> None:
        """Not collective. A peer's later transfer to it fails the communicator."""
        if self._spans.pop(self._id, None) is not None:
            self._call(self._core.destroy_window, self._key, self._id)


class Mark:
    """What had been posted on a context when `try_flush` was first given this."""

    def __init__(self) -> None:
        self._value = 0


def _notify(signal: int | None, add: int, strong: bool, counter: int | None) -> tuple[int, ...]:
    if strong and signal is None:
        raise ValueError("strong=True needs a signal")
    flags = 0 if signal is None else _STRONG if strong else _WEAK
    flags |= 0 if counter is None else _COUNTED
    return flags, signal or 0, counter or 0, 0 if signal is None else add % _WORD


class BaseDomain(Generic[_Memory]):
    """A domain, whatever stands for memory.

    A transfer's local end is a contiguous view of a window's memory. Its remote end is a `Place`,
    or such a view, which stands for the same place in the peer's window. Waits release the GIL, and
    Ctrl-C in one aborts the communicator.
    """

    def __init__(self, ranks: Ranks, *shape: int) -> None:
        self._call = ranks.call
        self._core = ranks.call(ranks.communicator.open_domain, *shape)
        self._spans: dict[int, Span] = {}

    def _span_of(self, memory: _Memory, name: str) -> Span:
        raise NotImplementedError

    def _post(self, method: Callable[..., int], *numbers: int) -> None:
        self._call(method, *numbers)

    def _find(self, span: Span, name: str) -> tuple[int, int]:
        for window, whole in list(self._spans.items()):
            offset = span.address - whole.address if span.nbytes else 0
            if 0 <= offset <= whole.nbytes - span.nbytes:
                return window, offset
        self.check()
        raise ValueError(f"{name} does not lie in an open window of this domain")

    def _remote(self, place: Place | _Memory, name: str, nbytes: int) -> tuple[int, int]:
        if isinstance(place, Place):
            if place.window._core is not self._core:
                raise ValueError(f"{name} is in another domain's window")
            return place.window._id, place.offset
        span = self._span_of(place, name)
        if span.nbytes != nbytes:
            raise ValueError(f"{name} has {span.nbytes} bytes, but the transfer has {nbytes}")
        return self._find(span, name)

    def window(self, memory: _Memory | None) -> Window:
        """Collective. The memory is Railyard's own; ranks may give different lengths, or None."""
        return Window(self, NOTHING if memory is None else self._span_of(memory, "the window"))

    def team_size(self, team: Team) -> int:
        return self._call(self._core.team_size, team)

    def team_index(self, team: Team) -> int:
        return self._call(self._core.team_index, team)

    def world_rank(self, team: Team, index: int) -> int:
        return self._call(self._core.world_rank, team, index)

    def put(
        self,
        peer: int,
        to: Place | _Memory,
        source: _Memory,
        *,
        signal: int | None = None,
        add: int = 1,
        strong: bool = False,
        counter: int | None = None,
        context: int = 0,
        team: Team = Team.WORLD,
    ) -> None:
        """Returns once it is posted. The peer's `signal` rises by `add` when the data is there."""
        span = self._span_of(source, "source")
        places = *self._remote(to, "to", span.nbytes), *self._find(span, "source")
        notify = _notify(signal, add, strong, counter)
        self._post(self._core.put, context, team, peer, *places, span.nbytes, *notify)

    def put_value(
        self,
        peer: int,
        to: Place | _Memory,
        value: int,
        *,
        nbytes: int | None = None,
        signal: int | None = None,
        add: int = 1,
        strong: bool = False,
        counter: int | None = None,
        context: int = 0,
        team: Team = Team.WORLD,
    ) -> None:
        """Stores the value's low 1, 2, 4 or 8 bytes at once: by default a view's length, or 8."""
        if nbytes is None:
            nbytes = 8 if isinstance(to, Place) else self._span_of(to, "to").nbytes
        arguments = *self._remote(to, "to", nbytes), value % _WORD, nbytes
        notify = _notify(signal, add, strong, counter)
        self._post(self._core.put_value, context, team, peer, *arguments, *notify)

    def get(
        self,
        peer: int,
        to: _Memory,
        source: Place | _Memory,
        *,
        counter: int | None = None,
        context: int = 0,
        team: Team = Team.WORLD,
    ) -> None:
        """The data is here once the counter has risen, or after a flush."""
        span = self._span_of(to, "to")
        places = *self._find(span, "to"), *self._remote(source, "source", span.nbytes)
        notify = _notify(None, 0, False, counter)
        self._post(self._core.get, context, team, peer, *places, span.nbytes, *notify)

    def signal(
        self,
        peer: int,
        signal: int,
        add: int = 1,
        *,
        strong: bool = False,
        context: int = 0,
        team: Team = Team.WORLD,
    ) -> None:
        self._post(self._core.signal, context, team, peer, *_notify(signal, add, strong, None))

    def flush(self, *, context: int = 0) -> None:
        """Afterwards earlier puts' sources may be written again, and gets' data is here."""
        self._call(self._core.flush, context)

    def try_flush(self, mark: Mark | None = None, *, context: int = 0) -> bool:
        mark = mark or Mark()
        mark._value, is_done = divmod(self._call(self._core.try_flush, context, mark._value), 2)
        return bool(is_done)

    def read_signal(self, signal: int, *, context: int = 0) -> int:
        return self._call(self._core.signal_read, context, signal)

    def wait_signal(
        self,
        signal: int,
        least: int,
        *,
        bits: int = 64,
        sender: int | None = None,
        context: int = 0,
    ) -> None:
        """Compares the low `bits` bits, across a wrap. A timeout names the world rank `sender`."""
        sender = _ANYONE if sender is None else sender
        self._call(self._core.signal_wait, context, signal, least % _WORD, bits, sender)

    def reset_signal(self, signal: int, value: int = 0, *, context: int = 0) -> None:
        self._call(self._core.signal_reset, context, signal, value % _WORD)

    def add_shadow(self, signal: int, add: int = 1, *, context: int = 0) -> int:
        """Adds to this rank's tally of what it expects of the signal, and returns the tally."""
        return self._call(self._core.shadow_add, context, signal, add % _WORD)

    def wait_shadow(self, signal: int, *, bits: int = 64, context: int = 0) -> None:
        self._call(self._core.shadow_wait, context, signal, bits)

    def follow_shadow(
        self, signal: int, least_gain: int = 1, *, bits: int = 64, context: int = 0
    ) -> int:
        """Waits for the signal to pass its shadow, moves the shadow up, and returns by how much."""
        return self._call(self._core.shadow_follow, context, signal, least_gain, bits)

    def read_counter(self, counter: int, *, context: int = 0) -> int:
        return self._call(self._core.counter_read, context, counter)

    def wait_counter(self, counter: int, least: int, *, bits: int = 64, context: int = 0) -> None:
        self._call(self._core.counter_wait, context, counter, least % _WORD, bits)

    def reset_counter(self, counter: int, value: int = 0, *, context: int = 0) -> None:
        self._call(self._core.counter_reset, context, counter, value % _WORD)

    def wait_value(self, word: _Memory, least: int, *, sender: int | None = None) -> None:
        """Waits on 4 or 8 bytes of a window. A timeout names the world rank `sender`."""
        span = self._span_of(word, "word")
        if span.nbytes not in (4, 8) or span.address % span.nbytes:
            raise ValueError("word must be 4 or 8 bytes, at a multiple of that")
        self._find(span, "word")
        sender = _ANYONE if sender is None else sender
        self._call(self._core.value_wait, span.address, least % _WORD, 8 * span.nbytes, sender)

    def barrier(
        self, barrier: int = 0, *, release: bool = True, context: int = 0, team: Team = Team.WORLD
    ) -> None:
        """With `release`, members' earlier puts to this rank on the context are then visible."""
        self._post(self._core.barrier, context, barrier, team, release)

    def check(self) -> None:
        """Raises what has failed the communicator, if anything has."""
        self._call(self._core.check)

    def close(self) -> None:
        """Not collective, so end with a release barrier unless signals tell that all has come."""
        self._spans.clear()
        self._core.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Domain(BaseDomain[Buffer]):
    """Collective. Windows are views of `railyard.allocate()`. The counts are of each context."""

    def __init__(
        self,
        communicator: Ranks,
        *,
        contexts: int = 1,
        signals: int = 0,
        counters: int = 0,
        barriers: int = 0,
        ring_entries: int = 1024,
    ) -> None:
        super().__init__(communicator, contexts, signals, counters, barriers, ring_entries)

    def _span_of(self, memory: Buffer, name: str) -> Span:
        return span_of(memory, name)
