"""A reply, whole or as it is generated."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from . import _native

Finish = Literal["end", "stop", "max_tokens", "context_full", "cancelled"]  # in the order of wayra_finish


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str  # what a chat model thought before it answered
    finish: Finish
    prompt_tokens: int
    cached_tokens: int  # of those, the ones that an earlier call had computed
    generated_tokens: int

    def __str__(self) -> str:
        return self.text


class Stream(Iterator[str]):
    """The pieces of a reply, which is generated whether or not they are read. Closing or dropping it cancels that."""

    def __init__(self, generation: _native.Generation, on_reasoning: Callable[[str], object] | None) -> None:
        self._on_reasoning = on_reasoning
        self._generation = generation
        self._closed = False

    def __next__(self) -> str:
        try:
            while not self._closed and (note := self._generation.next()):
                piece, is_reasoning = note
                if not is_reasoning:
                    return piece
                if self._on_reasoning:
                    self._on_reasoning(piece)
        except BaseException:
            self.close()  # the traceback would keep it going
            raise
        raise StopIteration

    def result(self) -> Reply:
        """Waits for the end, and gives the whole reply, with the pieces that were already read."""
        with self:
            for _piece in self:
                pass
            text, reasoning, finish, *tokens = self._generation.result()
        return Reply(text, reasoning, get_args(Finish)[finish], *tokens)

    def close(self) -> None:
        """Cancels the reply, unless it has ended. Any thread may call it."""
        self._closed = True
        self._generation.cancel()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
