"""Loads a model, and tokenizes, generates and embeds with it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from . import _native
from ._arguments import count, text
from .reply import Reply, Stream

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack

Messages = str | Iterable[Mapping[str, str]]


class Options(TypedDict, total=False):
    """As the flags of `wayra run`, whose defaults stand for what is left out."""

    max_tokens: int | None
    stop: str | Iterable[str] | None
    seed: int | None
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    repeat_last_n: int
    repeat_penalty: float
    presence_penalty: float
    frequency_penalty: float
    ignore_eos: bool
    on_reasoning: Callable[[str], object] | None  # gets its pieces, on the thread that reads the reply


@dataclass(frozen=True)
class ModelInfo:
    architecture: str
    device: str
    context: int
    vocabulary: int
    embedding_width: int  # 0 for a model that generates
    has_chat_template: bool


class Model:
    """A GGUF file or a Hugging Face folder at `path`, or a `repository` to download: "owner/name[:quant]".

    Several threads may use it at once. Up to `parallel` replies are computed in one batch, and further ones wait.
    While it loads, `on_progress` is told of each job and the share of it that is done.
    """

    info: ModelInfo

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        repository: str | None = None,
        device: str | None = None,
        context: int | None = None,
        threads: int | None = None,
        parallel: int = 1,
        on_progress: Callable[[str, float], object] | None = None,
    ) -> None:
        if path is not None and b"\0" in os.fsencode(path):
            raise ValueError("path holds a NUL character")
        self._model = _native.load(
            None if path is None else os.fsencode(path),
            None if repository is None else text(repository, "repository"),
            text(device or "", "device"),
            count(context, "context"),
            count(threads, "threads"),
            count(parallel, "parallel"),
            _log,
            on_progress or (lambda job, share: None),
        )
        self.info = ModelInfo(*self._model.describe())

    @overload
    def chat(self, messages: Messages, *, stream: Literal[False] = False, **options: Unpack[Options]) -> Reply: ...
    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **options: Unpack[Options]) -> Stream: ...
    @overload
    def chat(self, messages: Messages, *, stream: bool, **options: Unpack[Options]) -> Reply | Stream: ...
    def chat(self, messages: Messages, *, stream: bool = False, **options: Unpack[Options]) -> Reply | Stream:
        """Answers one question, or messages such as {"role": "user", "content": "Hi"}, through the chat template."""
        roles, contents = [], []
        for index, message in enumerate(
            [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        ):
            if not isinstance(message, Mapping) or message.keys() != {"role", "content"}:
                raise ValueError(
                    f"messages[{index}] must be a dict with 'role' and 'content' alone, not {message!r:.200}"
                )
            roles.append(text(message["role"], f"the role of messages[{index}]"))
            contents.append(text(message["content"], f"the content of messages[{index}]"))
        return self._answer(roles, contents, stream, **options)

    @overload
    def generate(self, prompt: str, *, stream: Literal[False] = False, **options: Unpack[Options]) -> Reply: ...
    @overload
    def generate(self, prompt: str, *, stream: Literal[True], **options: Unpack[Options]) -> Stream: ...
    @overload
    def generate(self, prompt: str, *, stream: bool, **options: Unpack[Options]) -> Reply | Stream: ...
    def generate(self, prompt: str, *, stream: bool = False, **options: Unpack[Options]) -> Reply | Stream:
        """Continues the prompt as it stands: it may spell control tokens."""
        return self._answer([], [text(prompt, "prompt")], stream, **options)

    def embed(self, texts: str | Iterable[str]) -> NDArray[np.float32]:
        """A vector for one text, or a row for each of several, pooled and scaled as the model says."""
        if isinstance(texts, str):
            return self.embed([texts]).reshape(-1)
        return self._model.embed([text(one, f"texts[{index}]") for index, one in enumerate(texts)])

    def tokenize(self, text: str, *, add_special: bool = True, spell_control: bool = False) -> list[int]:
        """`add_special` adds BOS and EOS where the model asks for them. `spell_control` reads "</s>" as its token."""
        return self._model.tokenize(str.encode(text), bool(add_special), bool(spell_control))

    def detokenize(self, tokens: Iterable[int], *, spell_control: bool = False) -> str:
        """Control tokens are left out, unless `spell_control`. A part of a character becomes U+FFFD."""
        return self._model.detokenize([count(token, "a token", 0) for token in tokens], bool(spell_control))

    def close(self) -> None:
        """Frees the model's memory, as soon as the calls and streams that use it have ended."""
        self._model.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _answer(self, roles: list[str], texts: list[str], stream: bool, /, **options: Any) -> Reply | Stream:
        max_tokens = count(options.pop("max_tokens", None), "max_tokens")
        stop = options.pop("stop", None) or []
        stops = [text(one, "a stop text") for one in ([stop] if isinstance(stop, str) else stop)]
        on_reasoning = options.pop("on_reasoning", None)
        pieces = Stream(self._model.start(roles, texts, max_tokens, stops, self._sampling(options)), on_reasoning)
        return pieces if stream else pieces.result()

    def _sampling(self, options: Mapping[str, object]) -> _native.Sampling:
        sampling = self._model.default_sampling()
        for name, value in options.items():
            if name not in Options.__annotations__:
                raise TypeError(f"there is no option '{name}'; there are {', '.join(Options.__annotations__)}")
            try:
                if value is not None:
                    setattr(sampling, name, value)
            except TypeError:
                raise TypeError(f"{name} cannot be {value!r}") from None
        return sampling


def _log(line: str) -> None:
    logging.getLogger("wayra").log(logging.WARNING if line.startswith(("warning:", "note:")) else logging.INFO, line)
