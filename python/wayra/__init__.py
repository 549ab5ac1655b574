"""Runs language models on GPUs and CPUs. `wayra.ops` has tensor ops on NumPy arrays."""

import contextlib

# A process has one OpenSSL. Were only Python's libcrypto loaded, as by hashlib, our newer libssl would refuse it.
with contextlib.suppress(ImportError):
    import ssl  # noqa: F401

from . import _native
from .errors import Error, TooLongError, UnsupportedError
from .model import Model, ModelInfo, Options
from .reply import Reply, Stream

__all__ = ["Error", "Model", "ModelInfo", "Options", "Reply", "Stream", "TooLongError", "UnsupportedError", "devices"]
__version__: str = _native.version


def devices() -> list[str]:
    """The names of the devices that work, the fastest first."""
    return _native.devices()
