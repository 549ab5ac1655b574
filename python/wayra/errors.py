"""Wayra's own exceptions. A wrong argument is a ValueError or a TypeError."""


class Error(RuntimeError):
    """A file, a download, a template or a device failed, or the model does not fit."""


class UnsupportedError(Error):
    """The model cannot do that, such as chat without a template."""


class TooLongError(Error):
    """A prompt or a text does not fit the context. Nothing is ever cut."""
