"""Checks that name the argument, where the bindings would only list their signature."""

import operator


def text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise ValueError(f"{name} holds a NUL character, which would cut it short")
    value.encode()  # refuses a lone surrogate
    return value


def count(value: int | None, name: str, least: int = 1) -> int:
    """None becomes 0, which the library takes for its default."""
    if value is None:
        return 0
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not least <= value < 2**31:
        raise ValueError(f"{name} must be from {least} to 2**31 - 1, not {value}")
    return operator.index(value)
