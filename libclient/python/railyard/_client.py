"""The process's one attachment to its daemon, which all groups and allocations share."""

import os
import sys
import threading

from . import _core

NAME_BYTES = 63

_lock = threading.Lock()
_client: _core.Client | None = None
_serves_pool = False


def shorten(name: str) -> str:
    """As much of a name as librail takes."""
    return name.encode(errors="replace")[:NAME_BYTES].decode(errors="ignore")


def _job_name() -> str | None:
    """librail would name every job after the interpreter."""
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    return None if os.environ.get("RAIL_JOB") or not script.endswith(".py") else shorten(script)


def attached() -> _core.Client:
    """Attaches on first use, and anew after a fork or the loss of the daemon."""
    global _client
    with _lock:
        if _client is None or not _client.is_usable():
            _client = _core.Client(_job_name())
        if _serves_pool:
            _client.serve_pool()
        return _client


def serving_pool() -> _core.Client:
    """As attached(). This client, and each that replaces it, backs the GPU memory pools."""
    global _serves_pool
    _serves_pool = True
    return attached()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
