"""What `import torch` calls. An exception here would fail that import, so this only registers."""

from typing import Any

BACKEND_NAME = "rail"


def register() -> None:
    """Make "rail" known to torch.distributed; needed only if torch's autoloading is off."""
    import torch.distributed as dist

    if dist.is_available():
        devices = ["cpu", "cuda"]
        dist.Backend.register_backend(BACKEND_NAME, _create, extended_api=True, devices=devices)


def _create(options: Any, _backend_options: object) -> Any:
    from .torch.factory import create

    return create(options)
